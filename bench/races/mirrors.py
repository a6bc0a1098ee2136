"""Races Debezium through a table's snapshot, and then through a backlog of its changes."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import IsolationLevel

from bench import sources
from bench.clock import wait_until
from bench.peers import debezium
from bench.races.figures import Figure
from bench.races.mirror_contenders import DebeziumMirror, DutoMirror, Mirror, rows_digest
from bench.report import MEGABYTE
from bench.run_context import RunContext
from bench.sources import TRANSACTION_ROWS, Source
from bench.testbed import Testbed
from bench.usage import Usage, total_usage
from duto_deploy.programs import Programs

_WARM_UP_SHARE = 5
_QUIET_SECONDS = 1.5


class Measurement(NamedTuple):
    rate: float
    cpu: float
    """Seconds per million rows."""
    megabytes: float
    start_up: float
    """Seconds until the first event, which the other figures leave out."""


class Laps(NamedTuple):
    snapshot: Measurement
    stream: Measurement


@dataclass(frozen=True)
class MirrorRace:
    server: Callable[[Programs], AbstractContextManager[Any]]
    source: Callable[[RunContext, Any], Source]
    """Given the server."""
    snapshot_lead: float
    stream_lead: float
    cpu_lead: float | None = None
    memory_lead: float | None = None
    to_table: bool = False

    def __call__(self, testbed: Testbed, rows: int, runs: int, *, with_peer: bool) -> list[Figure]:
        with self.server(testbed.programs) as server, debezium.Workers(testbed) as workers:
            run = partial(self._run, testbed, server, workers if with_peer else None)
            run(rows // _WARM_UP_SHARE, 1)
            results = [run(rows, -1 if number % 2 else 1) for number in range(runs)]
        return self._figures(results, with_peer)

    def _run(
        self, testbed: Testbed, server: Any, workers: debezium.Workers | None, rows: int, order: int
    ) -> list[Laps]:
        """Returns Duto's laps, and then the peer's. They take turns on one source, in reverse if `order` is -1."""
        context = RunContext(testbed, max(1, rows // TRANSACTION_ROWS) * TRANSACTION_ROWS)
        with context.resources:
            source = self.source(context, server)
            mirrors: list[Mirror] = [DutoMirror(context, source, to_table=self.to_table)]
            if workers:
                mirrors.append(DebeziumMirror(context, source, workers, debezium.THROUGHPUT, to_table=self.to_table))
            snapshots = _catch_up_in_turns(source, mirrors[::order])[::order]
            source.change()
            streams = _catch_up_in_turns(source, mirrors[::order])[::order]
        return list(map(Laps, snapshots, streams))

    def _figures(self, results: list[list[Laps]], with_peer: bool) -> list[Figure]:
        def figure(name: str, unit: str, value: Callable[[Laps], float], lead: float | None = None) -> Figure:
            ours, theirs = [value(run[0]) for run in results], [value(each) for run in results for each in run[1:]]
            return Figure(name, unit, ours, theirs, debezium.NAME, unit == "rows/s", lead if with_peer else None)

        rates = [
            figure("snapshot", "rows/s", lambda laps: laps.snapshot.rate, self.snapshot_lead),
            figure("stream", "rows/s", lambda laps: laps.stream.rate, self.stream_lead),
        ]
        costs = [
            figure("snapshot's CPU", "s per million", lambda laps: laps.snapshot.cpu, self.cpu_lead),
            figure("stream's CPU", "s per million", lambda laps: laps.stream.cpu, self.cpu_lead),
            figure("peak memory", "MB", lambda laps: max(lap.megabytes for lap in laps), self.memory_lead),
            figure("snapshot's start-up, left out", "s", lambda laps: laps.snapshot.start_up),
            figure("stream's start-up, left out", "s", lambda laps: laps.stream.start_up),
        ]
        return rates if self.to_table else rates + costs


def _catch_up_in_turns(source: Source, mirrors: list[Mirror]) -> list[Measurement]:
    expected, measurements = rows_digest(source.json_rows()), []
    for mirror in mirrors:
        measurements.append(_catch_up(source, mirror))
        mirror.stop()
        mirror.check(expected)
    return measurements


def _catch_up(source: Source, mirror: Mirror) -> Measurement:
    """Times a mirror from its first event in Kafka until its last is committed, in its table if it has one."""
    rows, totals = mirror.context.messages, source.totals()
    before = 0 if mirror.is_new else _offsets(mirror, IsolationLevel.READ_UNCOMMITTED)
    os.sync()  # Neither contender pays for writing out what came before it.
    asked = time.time()
    mirror.start()
    pids = mirror.pids()
    wait_until(lambda: _offsets(mirror, IsolationLevel.READ_UNCOMMITTED) > before, "the first event", mirror.pids)
    began, at_start = time.time(), total_usage(pids)
    ended, at_end = _await_events(mirror, pids, before + rows)
    if mirror.table:
        mirror.await_table(totals)
        ended = mirror.table.last_commit_time()
    cpu = (at_end.cpu_seconds - at_start.cpu_seconds) * 1_000_000 / rows
    return Measurement(rows / (ended - began), cpu, at_end.peak_bytes / MEGABYTE, began - asked)


def _await_events(mirror: Mirror, pids: list[int], least_offsets: int) -> tuple[float, Usage]:
    """Returns the time and the usage at the topic's last commit.

    Transaction markers take offsets too, so a topic that has enough offsets must also stay as it is for a while.
    """
    wait_until(lambda: _offsets(mirror) >= least_offsets, "the topic to fill", mirror.pids)
    moment, usage, offsets = time.time(), total_usage(pids), _offsets(mirror)

    def is_quiet() -> bool:
        nonlocal moment, usage, offsets
        if (latest := _offsets(mirror)) != offsets:
            moment, usage, offsets = time.time(), total_usage(pids), latest
        return time.time() - moment > _QUIET_SECONDS and mirror.topic.settled()

    wait_until(is_quiet, "the topic's last events", mirror.pids)
    return moment, usage


def _offsets(mirror: Mirror, isolation: IsolationLevel = IsolationLevel.READ_COMMITTED) -> int:
    return sum(mirror.topic.ends(isolation).values())


POSTGRES = MirrorRace(sources.postgres_server, sources.PostgresSource, 2, 1.2, cpu_lead=2, memory_lead=10)
MYSQL = MirrorRace(sources.mysql_server, sources.MySqlSource, 1.5, 0.5)
TO_TABLE = MirrorRace(sources.postgres_server, sources.PostgresSource, 2, 2, to_table=True)
