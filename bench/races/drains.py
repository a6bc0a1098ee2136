"""Races through a backlog."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import IsolationLevel

from bench import functions
from bench.clock import wait_until
from bench.races import contenders
from bench.races.backlog import Backlog
from bench.races.contenders import Contender
from bench.races.figures import Figure
from bench.report import MEGABYTE
from bench.run_context import RunContext
from bench.table import Table
from bench.testbed import Testbed
from bench.topic import Topic
from bench.usage import total_usage

T = TypeVar("T")
Start = Callable[[RunContext], Contender[Any]]


class Measurement(NamedTuple):
    rate: float
    cpu: float
    """Seconds per million messages."""
    megabytes: float


@dataclass(frozen=True)
class Drain:
    duto: Start
    peer: Start
    check: Callable[[Any], None]
    """Given the destination."""
    rate_lead: float
    cpu_lead: float | None = None
    memory_lead: float | None = None
    memory_limit: float | None = None

    def __call__(self, testbed: Testbed, messages: int, runs: int) -> list[Figure]:
        contexts = RunContext(testbed, messages), RunContext(testbed, messages)
        with contexts[0].resources, contexts[1].resources:
            duto, peer = self.duto(contexts[0]), self.peer(contexts[1])
            ours, theirs = in_turns(
                [partial(self._measure_and_check, duto), partial(self._measure_and_check, peer)], runs
            )
        rate, cpu, memory = compare(ours, theirs, peer.name, self.rate_lead, self.cpu_lead, self.memory_lead)
        return [rate, cpu, replace(memory, limit=self.memory_limit)]

    def _measure_and_check(self, contender: Contender[Any]) -> Measurement:
        result = measure_drain(contender)
        self.check(contender.destination)
        contender.destination.clear()
        return result


def in_turns(turns: Sequence[Callable[[], T]], runs: int, warm_ups: int = 1) -> list[list[T]]:
    """Returns the results of each, without its warm-ups. The order of the turns is reversed for every other run."""
    results: list[list[T]] = [[] for _ in turns]
    for run in range(warm_ups + runs):
        for index in range(len(turns))[:: -1 if run % 2 else 1]:
            results[index].append(turns[index]())
    return [each[warm_ups:] for each in results]


def compare(
    ours: list[Measurement],
    theirs: list[Measurement],
    peer: str,
    rate_lead: float,
    cpu_lead: float | None = None,
    memory_lead: float | None = None,
) -> list[Figure]:
    """Takes memory as a process's high-water mark, so the last measurement covers them all."""
    rates = [each.rate for each in ours], [each.rate for each in theirs]
    return [
        Figure("rate", "messages/s", *rates, peer, more_is_better=True, lead=rate_lead),
        Figure("CPU", "s per million", [each.cpu for each in ours], [each.cpu for each in theirs], peer, lead=cpu_lead),
        Figure("peak memory", "MB", [ours[-1].megabytes], [theirs[-1].megabytes], peer, lead=memory_lead),
    ]


def measure_drain(contender: Contender[Any]) -> Measurement:
    """Times a backlog, from its release until the destination has committed all of it."""
    count = contender.context.messages
    backlog = Backlog(contender.context, contender.source, count)
    ends = contender.source.ends(IsolationLevel.READ_UNCOMMITTED)
    os.sync()  # Neither contender pays for writing out what came before it.
    pids = contender.pids()
    before, began = total_usage(pids), time.time()
    backlog.release()
    ended = _await_table(contender) if isinstance(contender.destination, Table) else _await_topic(contender, ends)
    after = total_usage(pids)
    contender.source.clear()
    cpu = after.cpu_seconds - before.cpu_seconds
    return Measurement(count / (ended - began), cpu * 1_000_000 / count, after.peak_bytes / MEGABYTE)


def _await_table(contender: Contender[Table]) -> float:
    table, count = contender.destination, contender.context.messages
    wait_until(lambda: table.quiet() and table.count() >= count, "the table to fill", contender.pids)
    return table.last_commit_time()


def _await_topic(contender: Contender[Topic], ends: dict[int, int]) -> float:
    """Waits until the topic is loaded. The offsets commit with the messages."""
    source, target = contender.source, contender.destination

    def done() -> bool:
        offsets = contender.context.group_offsets(target.group)
        return all(offsets.get((source.name, number), 0) >= end for number, end in ends.items()) and target.settled()

    wait_until(done, "the topic to fill", contender.pids)
    return time.time()


APPEND = Drain(contenders.duto_loader, contenders.connect_loader, Table.check, 3, cpu_lead=5, memory_lead=4)
UPSERT = Drain(
    partial(contenders.duto_loader, upsert=True), partial(contenders.connect_loader, upsert=True), Table.check, 2
)
GO_PASS = Drain(
    partial(contenders.duto_function, type="transform.go", source=functions.GO_PASS),
    partial(contenders.streams_relay, edit=False),
    Topic.check,
    1.2,
)
GO_EDIT = Drain(
    partial(contenders.duto_function, type="transform.go", source=functions.GO_EDIT),
    partial(contenders.streams_relay, edit=True),
    Topic.check_totals,
    1,
)
PYTHON_EDIT = Drain(
    partial(contenders.duto_function, type="transform.python", source=functions.PYTHON_EDIT),
    contenders.quix_editor,
    Topic.check_totals,
    3,
)
SQL_EDIT = Drain(contenders.duto_sql, contenders.quix_editor, Topic.check_totals, 3, memory_limit=300)
