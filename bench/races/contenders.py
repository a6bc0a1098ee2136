"""Starts each contender, with a topic to read and a destination of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from bench import functions, orders
from bench.peers import connect, quix, streams
from bench.run_context import Lane, Node
from bench.table import Table
from bench.topic import Topic

Destination = TypeVar("Destination", Table, Topic)
DUTO = "Duto"


@dataclass(frozen=True)
class Contender(Generic[Destination]):
    name: str
    lane: Lane
    source: Topic
    destination: Destination
    pids: Callable[[], list[int]]
    """Raises `Failed` if the contender has."""


def duto_loader(lane: Lane, *, upsert: bool = False) -> Contender[Table]:
    table = Table(lane, keyed=upsert)
    config = {"mode": "upsert", "key": [orders.KEY]} if upsert else {"mode": "append"}
    return _duto(lane, table, [table.output(2, "n1", **config)])


def duto_function(lane: Lane, type: str, source: str) -> Contender[Topic]:
    target = Topic(lane, f"{lane.pipeline}-n2-out", f"{lane.pipeline}-n2-v1")
    return _duto(lane, target, functions.alone(lane, type, source))


def _duto(lane: Lane, destination: Destination, nodes: list[Node]) -> Contender[Destination]:
    """Starts Duto's pipeline, and leaves only node 2 running."""
    lane.publish([orders.INPUT, *nodes])
    for id in lane.healthy().keys() - {2}:
        lane.pause(id)
    return Contender(DUTO, lane, Topic(lane, f"{lane.pipeline}-n1-out"), destination, partial(lane.healthy_pids, 2))


def duto_intake(lane: Lane) -> tuple[Contender[Topic], str]:
    """One copy of an HTTP Input whose topic nothing of Duto's reads, and its URL."""
    lane.publish([orders.ONE_INPUT, Table(lane, keyed=False).output(2, "n1")])
    lane.pause(2)
    topic = Topic(lane, f"{lane.pipeline}-n1-out")
    return Contender(DUTO, lane, topic, topic, partial(lane.healthy_pids, 1)), lane.healthy()[1]["endpoint"]


def connect_loader(lane: Lane, *, upsert: bool = False, settings: Mapping[str, str] = {}) -> Contender[Table]:
    source, table = new_topic(lane, "in"), Table(lane, keyed=upsert)
    peer = connect.start(lane, source.name, table, {**(connect.UPSERT if upsert else {}), **settings})
    return Contender(peer.name, lane, source, table, peer.pids)


def streams_relay(lane: Lane, *, edit: bool) -> Contender[Topic]:
    source, target = new_topic(lane, "in"), new_topic(lane, "out")
    peer = streams.start(lane, source.name, target, streams.THROUGHPUT, edit=edit)
    return Contender(peer.name, lane, source, target, peer.pids)


def quix_editor(lane: Lane) -> Contender[Topic]:
    source, target = new_topic(lane, "in"), new_topic(lane, "out")
    peer = quix.start(lane, source.name, target)
    return Contender(peer.name, lane, source, target, peer.pids)


def new_topic(lane: Lane, suffix: str) -> Topic:
    topic = Topic(lane, f"{lane.pipeline}-{suffix}", lane.pipeline)
    topic.create()
    return topic
