"""The control plane at 200 pipelines and 1,000 topics: listing them with their lag, and doing nothing."""

import time
from statistics import median
from typing import Any

import psutil

from bench import orders
from bench.clock import Failed, wait_until
from bench.report import met_text
from bench.testbed import Testbed
from duto_controlplane.cli.client import route
from duto_runtime.kafka.writer import fence

PIPELINES = 200
RUNNING = 10
"""The rest are paused, since 600 processes need more memory than most machines have."""
LIST_SECONDS = 1.0
IDLE_SHARE = 0.05

_ROUTES = ["a", "b", "c"]
_BACKLOG = 12
_IDLE_SECONDS = 300
"""Long enough to hold one trimming of every topic."""


def run(testbed: Testbed, runs: int) -> bool:
    print(f"{PIPELINES} pipelines of 3 nodes and 5 topics, {RUNNING} of them running", flush=True)
    names = [f"fleet-{number:03}" for number in range(PIPELINES)]
    _publish(testbed, names)
    _fill(testbed, names[RUNNING:])
    for name in names[:RUNNING]:
        testbed.api.call("POST", route("pipelines", name, "resume"))
        wait_until(lambda: {node["state"] for node in testbed.nodes(name).values()} == {"running"}, name)  # noqa: B023
    wait_until(lambda: _is_exact(_topics(testbed), set(names[RUNNING:])), "every topic's exact lag")
    topics = _timed(testbed, "/topics", runs)
    pipelines = _timed(testbed, "/pipelines", runs)
    idle = _idle_share(testbed)
    for name in names:
        testbed.api.call("DELETE", route("pipelines", name), allow_data_loss=True)
    print(
        f"  {'listing topics':<20}{_spread(topics)}, target {LIST_SECONDS} s: {met_text(median(topics) < LIST_SECONDS)}"
    )
    print(f"  {'listing pipelines':<20}{_spread(pipelines)}")
    print(f"  {'idle':<20}{idle:.1%} of a core, target {IDLE_SHARE:.0%}: {met_text(idle < IDLE_SHARE)}")
    return median(topics) < LIST_SECONDS and idle < IDLE_SHARE


def _publish(testbed: Testbed, names: list[str]) -> None:
    function = {"source": "def process(message):\n    return [message]\n", "routes": _ROUTES}
    table = {"dsn": testbed.secret(testbed.postgres.dsn()), "table": "fleet"}
    nodes = [
        orders.INPUT,
        {"id": 2, "type": "transform.python", "from": ["n1"], "config": function},
        {"id": 3, "type": "output.postgres", "from": ["n2"], "config": table},
    ]
    for name in names:
        testbed.api.call("PUT", route("pipelines", name, "draft"), {"name": name, "nodes": nodes})
        testbed.api.call("POST", route("pipelines", name, "publish"), {})
        testbed.api.call("POST", route("pipelines", name, "pause"))


def _fill(testbed: Testbed, names: list[str]) -> None:
    """Fills the topics. A Transform's topics are written in transactions, whose markers a lag must leave out."""
    plain, transactional = testbed.kafka.producer({}), fence(testbed.kafka, "fleet")
    for name in names:
        transactional.begin_transaction()
        for number in range(_BACKLOG):
            plain.produce(f"{name}-n1-out", b"{}", partition=number % 6)
            for suffix in ("out", *_ROUTES):
                transactional.produce(f"{name}-n2-{suffix}", b"{}", partition=number % 6)
        transactional.commit_transaction()
    plain.flush()


def _topics(testbed: Testbed) -> list[Any]:
    topics = list(testbed.api.items("/topics"))
    if len(topics) != PIPELINES * 5:
        raise Failed(f"{len(topics)} topics are listed")
    return topics


def _is_exact(topics: list[Any], filled: set[str]) -> bool:
    return all(
        [group["lag"] for group in each["groups"]] == [_BACKLOG * (each["pipeline"] in filled)] for each in topics
    )


def _timed(testbed: Testbed, path: str, runs: int) -> list[float]:
    seconds = []
    for _ in range(runs):
        began = time.perf_counter()
        list(testbed.api.items(path))
        seconds.append(time.perf_counter() - began)
    return seconds


def _idle_share(testbed: Testbed) -> float:
    """Returns the idle CPU share of `duto up` and its child that polls groups, without the broker or the nodes."""
    server = psutil.Process(testbed.pid)
    own = [server, *(child for child in server.children() if "duto_controlplane" in " ".join(child.cmdline()))]

    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in own)

    before = used()
    time.sleep(_IDLE_SECONDS)
    return (used() - before) / _IDLE_SECONDS


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
