"""A node's recent figures, for charts. Totals are kept as they come, and rates are worked out when asked for."""

from collections import deque
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel

from duto_controlplane.monitor.samples import Sample

STEP_SECONDS = 5.0
"""The least between two marks."""
KEPT = 180
SPAN_SECONDS = KEPT * STEP_SECONDS


class MetricsPoint(BaseModel):
    """Rates are messages a second since the moment before."""

    time: datetime
    read: float
    written: float
    dead_letters: float
    lag: int | None
    """In offsets, so with transaction markers. Null for an Input, while paused, and while Kafka is away."""
    lag_exact: bool
    """Only a lag of 0 is known to be exact here. Any other is an upper bound."""
    copies: int
    """Those that were running."""
    latency_seconds: float | None
    """The mean, over commits, of the time since their first message entered the topic. Null with no commit."""


class _Mark(NamedTuple):
    time: float
    read: int
    written: int
    dead_letters: int
    commits: int
    latency_seconds: float
    lag: int | None
    copies: int


class MetricsHistory:
    """One thread adds, and any may read."""

    def __init__(self) -> None:
        self._marks: deque[_Mark] = deque(maxlen=KEPT + 1)

    def add(self, sample: Sample) -> None:
        marks = self._marks
        # A change of copies is never left out: after a pause, no further sample may come.
        if marks and sample.time - marks[-1].time < STEP_SECONDS and sample.ready == marks[-1].copies:
            return
        counts = sample.read, sample.written, sample.dead_letters, sum(sample.latencies)
        marks.append(_Mark(sample.time, *counts, sample.latency_seconds, sample.lag, sample.ready))

    def moments(self, clock: float, unix_time: float) -> list[MetricsPoint]:
        """Those of the last `SPAN_SECONDS`, oldest first. Both arguments are now; `clock` is the samples'."""
        pairs = pairwise(self._marks.copy())
        return [_moment(a, b, unix_time - clock) for a, b in pairs if b.time > max(clock - SPAN_SECONDS, a.time)]


def _moment(before: _Mark, now: _Mark, epoch: float) -> MetricsPoint:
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
