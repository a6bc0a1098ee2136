"""What a node takes while idle, and as its backlog grows."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any

from bench import functions
from bench.clock import Failed
from bench.peers import connect
from bench.races import contenders
from bench.races.contenders import Contender
from bench.races.drains import Start, measure_drain
from bench.races.figures import Figure
from bench.report import MEGABYTE
from bench.run_context import RunContext
from bench.table import Table
from bench.testbed import Testbed
from bench.topic import Topic
from bench.usage import resident_bytes, total_usage

_SETTLE_SECONDS = 10
_IDLE_SECONDS = 15
_FLAT = 1.25
"""The most that peak memory may grow with a backlog ten times as long."""
_NODES: dict[str, Start] = {
    "PostgreSQL Output": contenders.duto_loader,
    "Go Function": partial(contenders.duto_function, type="transform.go", source=functions.GO_PASS),
    "Python Transform": partial(contenders.duto_function, type="transform.python", source=functions.PYTHON_EDIT),
}


def idle(testbed: Testbed, _messages: int, runs: int) -> list[Figure]:
    """Measures idle contenders after 1,000 messages each. They run together, since none takes CPU from another."""
    starts = {**_NODES, connect.NAME: contenders.connect_loader}
    memory: dict[str, list[float]] = {name: [] for name in starts}
    cpu: dict[str, list[float]] = {name: [] for name in starts}
    for _ in range(runs):
        contexts = {name: RunContext(testbed, 1000) for name in starts}
        with ExitStack() as resources:
            for context in contexts.values():
                resources.push(context.resources)
            pids = {name: _used(start(contexts[name])).pids() for name, start in starts.items()}
            time.sleep(_SETTLE_SECONDS)
            before = {name: total_usage(pids[name]).cpu_seconds for name in starts}
            time.sleep(_IDLE_SECONDS)
            for name in starts:
                cpu[name].append(100 * (total_usage(pids[name]).cpu_seconds - before[name]) / _IDLE_SECONDS)
                memory[name].append(resident_bytes(pids[name]) / MEGABYTE)
    peer = connect.NAME
    return [
        *(Figure(f"{name}, memory", "MB", memory[name], memory[peer], peer, lead=5) for name in _NODES),
        *(Figure(f"{name}, CPU", "% of a core", cpu[name], cpu[peer], peer, limit=1) for name in _NODES),
    ]


def growth(testbed: Testbed, messages: int, _runs: int) -> list[Figure]:
    """Measures how memory grows. One run of each: a peak is already the worst of hundreds of batches."""
    figures = []
    for name, start in _NODES.items():
        short, long = (_peak(RunContext(testbed, count), start) for count in (messages // 5, messages * 2))
        figures += [
            Figure(f"{name}, {messages // 5:,} messages", "MB", [short]),
            Figure(f"{name}, {messages * 2:,} messages", "MB", [long], limit=round(_FLAT * short)),
        ]
    return figures


def _used(contender: Contender[Any]) -> Contender[Any]:
    measure_drain(contender)
    return contender


def _peak(context: RunContext, start: Start) -> float:
    with context.resources:
        contender = start(context)
        megabytes = measure_drain(contender).megabytes
        destination: Table | Topic = contender.destination
        if (found := destination.count()) != context.messages:
            raise Failed(f"{found:,} messages arrived, and {context.messages:,} were sent")
        return megabytes
