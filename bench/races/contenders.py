"""Starts each contender, with a topic to read and a destination of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from bench import functions, orders
from bench.peers import connect, quix, streams
from bench.run_context import Node, RunContext
from bench.table import Table
from bench.topic import Topic

Destination = TypeVar("Destination", Table, Topic)
DUTO = "Duto"


@dataclass(frozen=True)
class Contender(Generic[Destination]):
    name: str
    context: RunContext
    source: Topic
    destination: Destination
    pids: Callable[[], list[int]]
    """Raises `Failed` if the contender has."""


def duto_loader(context: RunContext, *, upsert: bool = False) -> Contender[Table]:
    table = Table(context, keyed=upsert)
    config = {"mode": "upsert", "key": [orders.KEY]} if upsert else {"mode": "append"}
    return _duto(context, table, [table.output(2, "n1", **config)])


def duto_function(context: RunContext, type: str, source: str) -> Contender[Topic]:
    return _duto_transform(context, functions.alone(context, type, source))


def duto_sql(context: RunContext) -> Contender[Topic]:
    return _duto_transform(context, functions.sql_edit(context))


def _duto_transform(context: RunContext, nodes: list[Node]) -> Contender[Topic]:
    return _duto(context, Topic(context, f"{context.pipeline}-n2-out", f"{context.pipeline}-n2-v1"), nodes)


def _duto(context: RunContext, destination: Destination, nodes: list[Node]) -> Contender[Destination]:
    """Starts Duto's pipeline, and leaves only node 2 running."""
    context.publish([orders.INPUT, *nodes])
    for id in context.healthy().keys() - {2}:
        context.pause(id)
    return Contender(
        DUTO, context, Topic(context, f"{context.pipeline}-n1-out"), destination, partial(context.healthy_pids, 2)
    )


def duto_intake(context: RunContext, node: Node = orders.ONE_INPUT) -> tuple[Contender[Topic], str]:
    """Returns one copy of an HTTP Input whose topic nothing of Duto's reads, and its URL."""
    context.publish([node, Table(context, keyed=False).output(2, "n1")])
    context.pause(2)
    topic = Topic(context, f"{context.pipeline}-n1-out")
    return Contender(DUTO, context, topic, topic, partial(context.healthy_pids, 1)), context.healthy()[1]["endpoint"]


def connect_loader(context: RunContext, *, upsert: bool = False, settings: Mapping[str, str] = {}) -> Contender[Table]:
    source, table = new_topic(context, "in"), Table(context, keyed=upsert)
    peer = connect.start(context, source.name, table, {**(connect.UPSERT if upsert else {}), **settings})
    return Contender(peer.name, context, source, table, peer.pids)


def streams_relay(context: RunContext, *, edit: bool) -> Contender[Topic]:
    source, target = new_topic(context, "in"), new_topic(context, "out")
    peer = streams.start(context, source.name, target, streams.THROUGHPUT, edit=edit)
    return Contender(peer.name, context, source, target, peer.pids)


def quix_editor(context: RunContext) -> Contender[Topic]:
    source, target = new_topic(context, "in"), new_topic(context, "out")
    peer = quix.start(context, source.name, target)
    return Contender(peer.name, context, source, target, peer.pids)


def new_topic(context: RunContext, suffix: str) -> Topic:
    topic = Topic(context, f"{context.pipeline}-{suffix}", context.pipeline)
    topic.create()
    return topic
