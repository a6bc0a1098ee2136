"""Works out a node's health from its samples, which are given oldest first. A healthy node is one that progresses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from duto_controlplane.monitor.samples import Sample

RATE_SECONDS = 30.0
"""The time over which rates and trends are measured."""
BACKLOG_SECONDS = 10.0
"""Lag counts as a backlog once it has lasted this long. Until then it is a burst."""
IN_FLIGHT_SECONDS = 3.0
"""A node that keeps up still has about this many seconds of its work in flight."""
HISTORY_SECONDS = 60.0


@dataclass(frozen=True)
class Rates:
    """A node's throughput, in messages a second."""

    read: float
    written: float
    dead_letters: float


@dataclass(frozen=True)
class Stall:
    """A period in which a node has had lag and made no progress."""

    seconds: float
    """Its length, as far back as the samples go."""
    error: str | None
    """The last error in that period."""


@dataclass(frozen=True)
class Backlog:
    """Lag that has lasted, and that is more than a node has in flight when it keeps up."""

    messages: int
    catch_up_seconds: float | None
    """None when the node is not catching up."""


@dataclass(frozen=True)
class Health:
    """A node's rates, with its stall and its backlog if it has them."""

    rates: Rates | None = None
    stall: Stall | None = None
    backlog: Backlog | None = None
    """A stalled node has a backlog too."""


def assess(history: Sequence[Sample], stalled_after: float) -> Health:
    stalled = stall(history, stalled_after)
    return Health(rates(history), stalled, Backlog(history[-1].lag or 0, None) if stalled else backlog(history))


def rates(history: Sequence[Sample]) -> Rates | None:
    """Returns the node's rates, or None until there are two samples.

    Messages count as read when they are staged, unless a failure or a restart has undone that.
    """
    window = recent(history, RATE_SECONDS)
    if not window or (seconds := window[-1].time - window[0].time) <= 0:
        return None
    first, last = window[0], window[-1]
    staged = 0 if _failures_and_restarts(last) > _failures_and_restarts(first) else last.staged - first.staged
    return Rates(
        read=max(0, last.read - first.read + staged) / seconds,
        written=(last.written - first.written) / seconds,
        dead_letters=(last.dead_letters - first.dead_letters) / seconds,
    )


def stall(history: Sequence[Sample], stalled_after: float) -> Stall | None:
    """Returns the stall of a node that has had lag and committed nothing for `stalled_after` seconds.

    Being paused, or buffering messages for a file or a window, is not a stall.
    """
    _, stalled = _without_progress(history)
    if not stalled or (seconds := stalled[0].time - stalled[-1].time) < stalled_after:
        return None
    return Stall(seconds, next((each.error for each in stalled if each.error), None))


def backlog(history: Sequence[Sample]) -> Backlog | None:
    """Returns the node's backlog, if it has one."""
    window, rate = recent(history, BACKLOG_SECONDS), rates(history)
    if rate is None or window[-1].time - window[0].time < BACKLOG_SECONDS:
        return None
    if not all(unread_messages(sample) > rate.read * IN_FLIGHT_SECONDS for sample in window):
        return None
    last = window[-1]
    # The rate is measured from the peak, since the rise of a burst says nothing about how fast it drains.
    peak = max((each for each in recent(history, RATE_SECONDS) if each.time <= window[0].time), key=unread_messages)
    drain_rate = (unread_messages(peak) - unread_messages(last)) / (last.time - peak.time)
    return Backlog(unread_messages(last), unread_messages(last) / drain_rate if drain_rate > 0 and rate.read else None)


def bottleneck(nodes: Mapping[int, Health]) -> int | None:
    """Returns the node that will catch up last: a stalled one first, and among equals the one with most to read."""
    ranks = {
        id: (each.stall is not None, each.backlog.catch_up_seconds or math.inf, each.backlog.messages)
        for id, each in nodes.items()
        if each.backlog
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def compacted(history: Sequence[Sample]) -> list[Sample]:
    """Keeps the last minute of samples, and the few older ones that date a stall, however long it is."""
    kept = recent(history, HISTORY_SECONDS)
    idle, stalled = _without_progress(history)
    landmarks = [
        *idle[-1:],  # the first without progress
        *idle[len(stalled) : len(stalled) + 1],  # the last in which it was buffering
        *stalled[-1:],  # the first of the stall
        *[sample for sample in stalled if sample.error][:1],  # the last with an error
    ]
    older = {each.time: each for each in landmarks if each.time < kept[0].time}
    return [older[time] for time in sorted(older)] + kept


def recent(history: Sequence[Sample], seconds: float) -> list[Sample]:
    """Returns the fewest last samples that cover `seconds`, or all of them."""
    samples = []
    for sample in reversed(history):
        samples.append(sample)
        if samples[0].time - sample.time >= seconds:
            break
    return samples[::-1]


def _without_progress(history: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Returns, newest first, the last samples with lag and no commit, and those of them since it stopped buffering."""
    idle = list(takewhile(lambda each: each.copies and each.lag and each.read == history[-1].read, reversed(history)))
    # A copy that dies during a flush forgets its error, and buffers again. That is tolerated for one restart.
    tolerated_restarts = idle[-1].restarts + 1 if idle else 0
    return idle, list(takewhile(lambda each: each.restarts > tolerated_restarts or not _is_buffering(each), idle))


def _failures_and_restarts(sample: Sample) -> int:
    return sample.failures + sample.restarts


def _is_buffering(sample: Sample) -> bool:
    """Returns whether the node holds messages back on purpose, with nothing wrong.

    A copy keeps the error of a failed flush until one succeeds, and a flush in progress shows as a long step.
    """
    return bool(sample.staged or sample.waiting) and not sample.error and sample.blocked_seconds < IN_FLIGHT_SECONDS


def unread_messages(sample: Sample) -> int:
    """Returns the part of the lag that the node has not taken yet."""
    lag = sample.lag or 0
    # The lag may count a transaction marker for each staged message.
    may_all_be_staged = lag <= 2 * sample.staged
    if not sample.copies or (_is_buffering(sample) and (sample.waiting or may_all_be_staged)):
        return 0
    return max(0, lag - sample.staged)
