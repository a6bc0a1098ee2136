"""A steady 1,000 messages a second through HTTP, a function and a table, beside Kafka Streams feeding Connect."""

from functools import partial
from statistics import median, quantiles
from typing import NamedTuple

import msgspec

from bench import functions, orders
from bench.clock import wait_until
from bench.peers import connect, streams
from bench.races import load
from bench.races.contenders import DUTO, Contender, duto_intake, new_topic
from bench.races.drains import in_turns
from bench.races.figures import Figure
from bench.run_context import RunContext
from bench.table import Table
from bench.testbed import Testbed
from bench.topic import Topic
from bench.usage import total_usage

_INTERVAL = 0.001
_MESSAGES = 15_000
_WARM_UPS = 4
"""For its first minutes under this load, a JVM spends nearly half a core on compiling."""
_PEER = "Streams and Connect"


class Delays(NamedTuple):
    """Holds the delays, in milliseconds, until the row's commit."""

    topic_p50: float
    topic_p99: float
    request_p99: float
    """This counts from when the request was due, so that a stalled sender hides nothing."""
    cpu: float
    """Percent of a core, from the topic on."""


def race(testbed: Testbed, _messages: int, runs: int) -> list[Figure]:
    ours, theirs = RunContext(testbed, _MESSAGES), RunContext(testbed, _MESSAGES)
    with ours.resources, theirs.resources:
        duto, peer = in_turns(
            [partial(_measure, *_duto(ours)), partial(_measure, *_peer(theirs))], runs, warm_ups=_WARM_UPS
        )
    p50, p99, whole, cpu = (
        ([measurement[field] for measurement in duto], [measurement[field] for measurement in peer])
        for field in range(len(Delays._fields))
    )
    return [
        Figure("topic to row, p50", "ms", *p50, _PEER),
        Figure("topic to row, p99", "ms", *p99, _PEER, lead=1),
        Figure("request to row, p99", "ms", *whole, _PEER, limit=250),
        Figure("CPU from the topic on", "% of a core", *cpu, _PEER),
    ]


def _duto(context: RunContext) -> tuple[Contender[Table], str]:
    table = Table(context, keyed=False)
    function = functions.transform("transform.go", functions.GO_PASS)
    context.publish([orders.ONE_INPUT, function, table.output(3, "n2", mode="append")])
    source = Topic(context, f"{context.pipeline}-n1-out")
    contender = Contender(DUTO, context, source, table, lambda: context.healthy_pids(2) + context.healthy_pids(3))
    return contender, context.healthy()[1]["endpoint"]


def _peer(context: RunContext) -> tuple[Contender[Table], str]:
    """Starts the peer.

    An HTTP Input feeds it too, so that both get the same keys and headers, in the same small batches.
    """
    intake, url = duto_intake(context)
    source, middle, table = intake.source, new_topic(context, "middle"), Table(context, keyed=False)
    relay = streams.start(context, source.name, middle, streams.LATENCY, edit=False)
    sink = connect.start(context, middle.name, table)
    return Contender(_PEER, context, source, table, lambda: relay.pids() + sink.pids()), url


def _measure(contender: Contender[Table], url: str) -> Delays:
    table, pids = contender.destination, contender.pids()
    before = total_usage(pids)
    began, ended = load.post(contender.context.testbed, url, _MESSAGES, interval=_INTERVAL)
    cpu = 100 * (total_usage(pids).cpu_seconds - before.cpu_seconds) / (ended - began)
    wait_until(lambda: table.count() >= _MESSAGES, "the table to fill", contender.pids)
    table.check()
    committed = table.commit_times()
    from_topic = [
        committed[msgspec.json.decode(record.value() or b"")[orders.KEY]] * 1000 - record.timestamp()[1]
        for record in contender.source.records()
    ]
    from_request = [(moment - began - (number - 1) * _INTERVAL) * 1000 for number, moment in committed.items()]
    table.clear()
    contender.source.clear()
    return Delays(median(from_topic), quantiles(from_topic, n=100)[-1], quantiles(from_request, n=100)[-1], cpu)
