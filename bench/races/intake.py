"""The HTTP Input beside a bare server that also waits for Kafka's acknowledgement."""

import socket
import sys
from dataclasses import replace
from functools import partial

import msgspec

from bench import orders
from bench.clock import wait_until
from bench.job import Digest
from bench.peers.process import Peer
from bench.races import load
from bench.races.contenders import Contender, duto_intake, new_topic
from bench.races.drains import Measurement, compare, in_turns
from bench.races.figures import Figure
from bench.report import MEGABYTE
from bench.run_context import RunContext
from bench.testbed import Testbed
from bench.topic import Topic
from bench.usage import total_usage
from duto_deploy.host.ports import LOOPBACK, free_port

BARE = "bare server"
_SECRET = "signs-the-benchmark"
_LINES = 100
"""In each NDJSON request."""


def race(testbed: Testbed, messages: int, runs: int) -> list[Figure]:
    ours, theirs = RunContext(testbed, messages // 10), RunContext(testbed, messages // 10)
    with ours.resources, theirs.resources:
        duto, url = duto_intake(ours)
        bare_topic = new_topic(theirs, "in")
        peer, bare_url = _bare_server(theirs, "receiver", bare_topic)
        bare = Contender(BARE, theirs, bare_topic, bare_topic, peer.pids)
        turns = (
            partial(_measure, duto, url, ours.messages, 1),
            partial(_measure, bare, bare_url, ours.messages, 1),
            partial(_measure, duto, url, messages, _LINES),
        )
        single, rival, ndjson = in_turns(turns, runs)
    rates = [measurement.rate for measurement in ndjson], [measurement.rate for measurement in rival]
    return [
        *compare(single, rival, BARE, rate_lead=0.8),
        Figure("NDJSON rate", "messages/s", *rates, BARE, more_is_better=True, lead=8),
        Figure("NDJSON CPU", "s per million", [measurement.cpu for measurement in ndjson]),
        Figure("NDJSON peak memory", "MB", [ndjson[-1].megabytes]),
    ]


def webhook_race(testbed: Testbed, messages: int, runs: int) -> list[Figure]:
    """Both check a signature, and commit each delivery's id with its message."""
    ours, theirs = RunContext(testbed, messages // 200), RunContext(testbed, messages // 200)
    config = {"key": orders.KEY, "auth": {"type": "shopify", "secret": testbed.secret(_SECRET)}}
    with ours.resources, theirs.resources:
        duto, url = duto_intake(ours, orders.INPUT | {"config": config})
        topic, ids = new_topic(theirs, "in"), new_topic(theirs, "ids")
        index = str(testbed.scratch / f"{ids.name}.db")
        peer, bare_url = _bare_server(theirs, "webhook_receiver", topic, ids.name, index, _SECRET)
        bare = Contender(BARE, theirs, topic, topic, peer.pids)
        turns = [partial(_measure, *each, ours.messages, 1, _SECRET) for each in ((duto, url), (bare, bare_url))]
        signed, rival = in_turns(turns, runs)
    rate, cpu, memory = compare(signed, rival, BARE, rate_lead=0.7)
    return [rate, cpu, replace(memory, limit=300)]


def _bare_server(context: RunContext, module: str, topic: Topic, *more: str) -> tuple[Peer, str]:
    port = free_port()
    arguments = [context.testbed.bootstrap_servers, topic.name, str(port), *more]
    peer = Peer(context, BARE, [sys.executable, "-m", f"bench.bare.{module}", *arguments])

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    wait_until(listens, "the bare server", peer.pids)
    return peer, f"http://{LOOPBACK}:{port}/"


def _measure(contender: Contender[Topic], url: str, count: int, lines: int, secret: str = "") -> Measurement:
    pids, topic = contender.pids(), contender.destination
    before = total_usage(pids)
    began, ended = load.post(contender.context.testbed, url, count, lines=lines, secret=secret)
    after = total_usage(pids)
    wait_until(topic.settled, "the last transaction to end")
    sent = Digest.of(map(msgspec.json.encode, orders.orders(count)))
    sent.require(Digest.of(record.value() or b"" for record in topic.records()), f"topic {topic.name}")
    topic.clear()
    cpu = after.cpu_seconds - before.cpu_seconds
    return Measurement(count / (ended - began), cpu * 1_000_000 / count, after.peak_bytes / MEGABYTE)
