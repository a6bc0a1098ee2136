"""Decides how many copies a node needs, as a pure function of its samples and of the previous decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from duto_controlplane.monitor.health import IN_FLIGHT_SECONDS, rates, recent, unread_messages
from duto_controlplane.monitor.samples import Sample
from duto_i18n import tr, trn

SUSTAINED_SECONDS = 6.0
"""A backlog or a load must last this long before a copy is added."""
SETTLE_SECONDS = 4.0
"""The time after adding copies that is not measured, because the group rebalances and functions start."""
MEASURE_SECONDS = 10.0
"""The time over which the effect of added copies is measured."""
CATCH_UP_SECONDS = 15.0
"""A backlog that will be gone sooner gets no copy. Otherwise, enough are added to end it in this time."""
MIN_GAIN = 0.25
"""Added copies have helped if each brings this part of what each earlier copy did."""
MAX_UTILIZATION = 0.7
"""Copies are removed only if the rest would be no busier than this."""
CALM_SECONDS = 30.0
"""How long a node must need fewer copies (be calm) before any is removed."""
MAX_CALM_SECONDS = 960.0
FLAPPING_SECONDS = 300.0
"""Needing copies this soon after some were removed doubles the calm that the next removal waits for."""
SCALE_UP_CPU, TARGET_CPU = 0.7, 0.5
"""An Input gets copies when each uses more of a core than the first, and enough to bring that to the second."""


class Bounds(NamedTuple):
    min_copies: int
    max_copies: int
    listens: bool = False
    """Whether senders push to the node, which then has a CPU load and no lag."""


class Throughput(NamedTuple):
    """The messages a second that this many copies took from a backlog."""

    copies: int
    rate: float


@dataclass(frozen=True)
class Scaling:
    """The number of copies that should run, and everything else that the policy remembers."""

    copies: int
    steady_since: float | None = None
    """The time since which all of them have been running."""
    calm_since: float | None = None
    """The time since which fewer would have been enough."""
    calm_needed: float = CALM_SECONDS
    scaled_down_at: float = -math.inf
    before: Throughput | None = None
    """The throughput before copies were last added."""
    capacity: float = 0.0
    """The highest rate that one copy has been seen to reach."""
    hold_cause: str | None = None
    """The cause that was last reported for adding no copy."""


@dataclass(frozen=True)
class Decision:
    """A change in the number of copies (`scaled`), or the reason for adding none despite a need (`held`)."""

    kind: Literal["scaled", "held"]
    cause: Literal["backlog", "load", "calm", "failing", "no_gain", "partitions", "limit"]
    reason: str


_Outcome = tuple[Scaling, Decision | None]


def decide(state: Scaling, history: Sequence[Sample], bounds: Bounds) -> _Outcome:
    """Returns the new state, and any decision to report. Call it after each sample.

    A hold is reported once, until its cause changes.
    """
    now = history[-1]
    if not bounds.min_copies <= state.copies <= bounds.max_copies:
        state = Scaling(min(max(state.copies, bounds.min_copies), bounds.max_copies))
    if bounds.min_copies == bounds.max_copies or (now.lag is None and not bounds.listens):
        return replace(state, calm_since=None), None
    sustained = recent(history, SUSTAINED_SECONDS)
    if any(sample.error for sample in sustained) or now.failures > sustained[0].failures:
        state = replace(state, steady_since=None, calm_since=None)
        if not now.error or not unread_messages(now):
            return state, None
        return _hold(state, "failing", tr("more copies would not help while it fails: {error}", error=now.error))
    if not now.ready == now.copies == state.copies:
        return replace(state, steady_since=None), None
    since = now.time if state.steady_since is None else state.steady_since
    state = replace(state, steady_since=since)
    steady = [sample for sample in history if sample.time >= since + (SETTLE_SECONDS if state.before else 0)]
    window = recent(steady, MEASURE_SECONDS)
    if _duration(window) < SUSTAINED_SECONDS:
        return state, None
    return _by_load(state, window, bounds) if bounds.listens else _by_lag(state, window, bounds)


def _by_lag(state: Scaling, window: Sequence[Sample], bounds: Bounds) -> _Outcome:
    """Scales a node that reads topics, by its backlog."""
    now, sustained = window[-1], recent(window, SUSTAINED_SECONDS)
    rate, backlog = _read_rate(sustained), unread_messages(now)
    in_flight = max(rate * IN_FLIGHT_SECONDS, state.copies)
    if backlog <= in_flight:
        load = _read_rate(window)
        enough = math.ceil(load / (state.capacity * MAX_UTILIZATION)) if state.capacity else bounds.min_copies
        return _scale_down_if_calm(state, now, enough, bounds, tr("no backlog, at {rate:,.0f} messages/s", rate=load))
    state = replace(state, calm_since=None)
    if any(unread_messages(sample) <= in_flight for sample in sustained):
        return state, None
    if all(unread_messages(sample) > in_flight for sample in window):
        sustained, rate = list(window), _read_rate(window)
    state = replace(state, capacity=max(state.capacity, rate / state.copies))
    arriving = max(0.0, rate + (backlog - unread_messages(sustained[0])) / _duration(sustained))
    needed = arriving + backlog / CATCH_UP_SECONDS
    catches_up_in_time = needed <= rate
    still_measuring = state.before and _duration(sustained) < MEASURE_SECONDS
    if catches_up_in_time or still_measuring:
        return state, None
    situation = tr(
        "a backlog of up to {backlog:,} with {arriving:,.0f} messages/s arriving and {rate:,.0f} taken",
        backlog=backlog,
        arriving=arriving,
        rate=rate,
    )
    if (before := state.before) and rate <= before.rate * (1 + MIN_GAIN * (state.copies / before.copies - 1)):
        reason = tr(
            "{situation}, but going from {before} to {after} copies did not help: {rate:,.0f} were taken before",
            situation=situation,
            before=before.copies,
            after=state.copies,
            rate=before.rate,
        )
        return _hold(state, "no_gain", reason)
    if state.copies < bounds.max_copies and now.partitions_behind <= state.copies:
        reason = trn(
            "{situation}, but it lies in only {count} partition",
            "{situation}, but it lies in only {count} partitions",
            now.partitions_behind,
            situation=situation,
        )
        return _hold(state, "partitions", reason)
    wanted = math.ceil(state.copies * needed / rate) if rate else state.copies + 1
    return _scale_up(state, now, min(wanted, now.partitions_behind), bounds, "backlog", situation, rate)


def _by_load(state: Scaling, window: Sequence[Sample], bounds: Bounds) -> _Outcome:
    """Scales an Input that senders push to, by its CPU load."""
    now, sustained = window[-1], recent(window, SUSTAINED_SECONDS)
    cores = (now.cpu_seconds - sustained[0].cpu_seconds) / _duration(sustained)
    situation = tr("a load of {load:.0%} of a core", load=cores)
    enough = math.ceil(cores / TARGET_CPU)
    if cores <= SCALE_UP_CPU * state.copies:
        return _scale_down_if_calm(state, now, enough, bounds, situation)
    return _scale_up(replace(state, calm_since=None), now, enough, bounds, "load", situation, 0.0)


def _scale_up(
    state: Scaling,
    now: Sample,
    wanted: int,
    bounds: Bounds,
    cause: Literal["backlog", "load"],
    situation: str,
    rate: float,
) -> _Outcome:
    """Adds copies. It at most doubles them, so that the effect of each step can be measured."""
    if state.copies == bounds.max_copies:
        reason = tr(
            "{situation}, but scale.max or the partitions allow no more than {copies}",
            situation=situation,
            copies=bounds.max_copies,
        )
        return _hold(state, "limit", reason)
    copies = min(wanted, 2 * state.copies, bounds.max_copies)
    calm = state.calm_needed
    if state.before is None:
        is_flapping = now.time - state.scaled_down_at < FLAPPING_SECONDS + calm
        calm = min(2 * calm, MAX_CALM_SECONDS) if is_flapping else CALM_SECONDS
    scaled_up = Scaling(copies, calm_needed=calm, before=Throughput(state.copies, rate), capacity=state.capacity)
    return scaled_up, Decision("scaled", cause, _change(state.copies, copies, situation))


def _scale_down_if_calm(state: Scaling, now: Sample, enough: int, bounds: Bounds, situation: str) -> _Outcome:
    """Goes down to `enough` copies, once fewer have been enough for `calm_needed` seconds."""
    copies = max(enough, bounds.min_copies)
    if copies >= state.copies:
        return replace(state, calm_since=None, hold_cause=None), None
    since = now.time if state.calm_since is None else state.calm_since
    if now.time - since < state.calm_needed:
        return replace(state, calm_since=since, hold_cause=None), None
    capacity = state.capacity if copies > bounds.min_copies else 0.0
    scaled_down = Scaling(copies, calm_needed=state.calm_needed, scaled_down_at=now.time, capacity=capacity)
    change = _change(state.copies, copies, situation)
    reason = tr("{change}, after {seconds:.0f} s of calm", change=change, seconds=now.time - since)
    return scaled_down, Decision("scaled", "calm", reason)


def _change(before: int, after: int, situation: str) -> str:
    return trn(
        "from {before} to {count} copy: {situation}",
        "from {before} to {count} copies: {situation}",
        after,
        before=before,
        situation=situation,
    )


def _hold(state: Scaling, cause: Literal["failing", "no_gain", "partitions", "limit"], reason: str) -> _Outcome:
    already_reported = state.hold_cause == cause
    return replace(state, hold_cause=cause), None if already_reported else Decision("held", cause, reason)


def _read_rate(window: Sequence[Sample]) -> float:
    measured = rates(window)
    return measured.read if measured else 0.0


def _duration(window: Sequence[Sample]) -> float:
    return window[-1].time - window[0].time if window else 0.0
