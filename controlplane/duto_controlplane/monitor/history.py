"""Keeps a node's recent metrics, for charts. It stores totals, and computes rates when they are asked for."""

from collections import deque
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel

from duto_controlplane.monitor.samples import Sample

STEP_SECONDS = 5.0
"""The shortest time between two points."""
MAX_POINTS = 180
SPAN_SECONDS = MAX_POINTS * STEP_SECONDS


class MetricsPoint(BaseModel):
    """A node's metrics at one time. Rates are messages a second since the previous point."""

    time: datetime
    read: float
    written: float
    dead_letters: float
    lag: int | None
    """The lag in offsets, with transaction markers. Null for an Input, while paused, and while Kafka is unavailable."""
    lag_exact: bool
    """Only a lag of 0 is known to be exact here. Any other is an upper bound."""
    copies: int
    """The number of copies that were running."""
    latency_seconds: float | None
    """The mean time from a commit's first message entering the topic to that commit. Null if there was none."""


class _Snapshot(NamedTuple):
    """A node's running totals at one time."""

    time: float
    read: int
    written: int
    dead_letters: int
    commits: int
    latency_seconds: float
    lag: int | None
    copies: int


class MetricsHistory:
    """The recent metrics of one node. One thread adds to it, and any thread may read it."""

    def __init__(self) -> None:
        self._snapshots: deque[_Snapshot] = deque(maxlen=MAX_POINTS + 1)

    def add(self, sample: Sample) -> None:
        snapshots = self._snapshots
        # A change in the number of copies is always kept, because after a pause no further sample may come.
        if snapshots and sample.time - snapshots[-1].time < STEP_SECONDS and sample.ready == snapshots[-1].copies:
            return
        counts = sample.read, sample.written, sample.dead_letters, sum(sample.latencies)
        snapshots.append(_Snapshot(sample.time, *counts, sample.latency_seconds, sample.lag, sample.ready))

    def points(self, clock: float, unix_time: float) -> list[MetricsPoint]:
        """Returns the points of the last `SPAN_SECONDS`, oldest first.

        Both arguments are the present time: `clock` on the samples' monotonic clock, and `unix_time` on the wall clock.
        """
        pairs = pairwise(self._snapshots.copy())
        return [
            _point(before, after, unix_time - clock)
            for before, after in pairs
            if after.time > max(clock - SPAN_SECONDS, before.time)
        ]


def _point(before: _Snapshot, now: _Snapshot, epoch: float) -> MetricsPoint:
    seconds, commits = now.time - before.time, now.commits - before.commits
    return MetricsPoint(
        time=datetime.fromtimestamp(epoch + now.time, UTC),
        read=(now.read - before.read) / seconds,
        written=(now.written - before.written) / seconds,
        dead_letters=(now.dead_letters - before.dead_letters) / seconds,
        lag=now.lag,
        lag_exact=not now.lag,
        copies=now.copies,
        latency_seconds=(now.latency_seconds - before.latency_seconds) / commits if commits else None,
    )
