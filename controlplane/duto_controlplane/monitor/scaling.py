"""How many copies a node needs: a pure function of its samples, and of what was decided before."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from duto_controlplane.monitor.health import IN_FLIGHT_SECONDS, rates, recent, unread
from duto_controlplane.monitor.samples import Sample
from duto_i18n import tr

LASTING_SECONDS = 6.0
"""A backlog or a load must last this long to get a copy."""
SETTLE_SECONDS = 4.0
"""After a change, what is left out of the measurements: the group rebalances, and functions start."""
MEASURE_SECONDS = 10.0
CATCH_UP_SECONDS = 15.0
"""A backlog that will be gone sooner gets no copy, and copies are added to end one in this time."""
LEAST_GAIN = 0.25
"""Added copies have helped if they bring this share of what as many of the earlier ones did."""
HEADROOM = 0.7
"""Copies leave only if the rest would be no busier than this."""
CALM_SECONDS = 30.0
LONGEST_CALM_SECONDS = 960.0
RELAPSE_SECONDS = 300.0
"""Needing copies this soon after some left doubles the calm that it takes for them to leave."""
BUSY_CORE, EASY_CORE = 0.7, 0.5
"""An Input gets copies when each uses more of a core than the first, and as many as bring that down to the second."""


class Bounds(NamedTuple):
    least: int
    most: int
    listens: bool = False
    """Senders push to it, so it has a load and no lag."""


class Pace(NamedTuple):
    """Messages a second that so many copies took from a backlog."""

    copies: int
    rate: float


@dataclass(frozen=True)
class Scaling:
    """The copies that are wanted, and all that the policy remembers."""

    copies: int
    steady_since: float | None = None
    """Since when they have all been running."""
    calm_since: float | None = None
    calm_needed: float = CALM_SECONDS
    lowered_at: float = -math.inf
    before: Pace | None = None
    """Before the last copies were added."""
    capacity: float = 0.0
    """The most that one copy has been seen to take."""
    held: str | None = None
    """The cause that was last given for adding none."""


@dataclass(frozen=True)
class Decision:
    kind: Literal["scaled", "held"]
    cause: Literal["backlog", "load", "calm", "failing", "no_gain", "partitions", "limit"]
    reason: str


def decide(state: Scaling, history: Sequence[Sample], bounds: Bounds) -> tuple[Scaling, Decision | None]:
    """Call after each sample. A hold is reported once, until its cause changes."""
    now = history[-1]
    if not bounds.least <= state.copies <= bounds.most:
        state = Scaling(min(max(state.copies, bounds.least), bounds.most))
    if bounds.least == bounds.most or (now.lag is None and not bounds.listens):
        return replace(state, calm_since=None), None
    lasting = recent(history, LASTING_SECONDS)
    if any(sample.error for sample in lasting) or now.failures > lasting[0].failures:
        state = replace(state, steady_since=None, calm_since=None)
        if not now.error or not unread(now):
            return state, None
        return _hold(state, "failing", tr("more copies would not help while it fails: {error}", error=now.error))
    if not now.ready == now.copies == state.copies:
        return replace(state, steady_since=None), None
    since = now.time if state.steady_since is None else state.steady_since
    state = replace(state, steady_since=since)
    steady = [sample for sample in history if sample.time >= since + (SETTLE_SECONDS if state.before else 0)]
    window = recent(steady, MEASURE_SECONDS)
    if _span(window) < LASTING_SECONDS:
        return state, None
    return _by_load(state, window, bounds) if bounds.listens else _by_lag(state, window, bounds)


def _by_lag(state: Scaling, window: Sequence[Sample], bounds: Bounds) -> tuple[Scaling, Decision | None]:
    now, lasting = window[-1], recent(window, LASTING_SECONDS)
    rate = _rate(lasting)
    in_hand = max(rate * IN_FLIGHT_SECONDS, state.copies)
    if unread(now) <= in_hand:
        enough = math.ceil(_rate(window) / (state.capacity * HEADROOM)) if state.capacity else bounds.least
        return _calm(state, now, enough, bounds, f"no backlog, at {_rate(window):,.0f} messages/s")
    state = replace(state, calm_since=None)
    if any(unread(sample) <= in_hand for sample in lasting):
        return state, None
    if all(unread(sample) > in_hand for sample in window):
        lasting, rate = list(window), _rate(window)
    state = replace(state, capacity=max(state.capacity, rate / state.copies))
    arriving = max(0.0, rate + (unread(now) - unread(lasting[0])) / _span(lasting))
    needed = arriving + unread(now) / CATCH_UP_SECONDS
    if needed <= rate or (state.before and _span(lasting) < MEASURE_SECONDS):
        return state, None
    facts = f"a backlog of up to {unread(now):,} with {arriving:,.0f} messages/s arriving and {rate:,.0f} taken"
    if (before := state.before) and rate <= before.rate * (1 + LEAST_GAIN * (state.copies / before.copies - 1)):
        gain = f"going from {before.copies} to {state.copies} copies did not help"
        return _hold(
            state,
            "no_gain",
            tr("{facts}, but {gain}: {rate:,.0f} were taken before", facts=facts, gain=gain, rate=before.rate),
        )
    if state.copies < bounds.most and now.partitions_behind <= state.copies:
        return _hold(
            state,
            "partitions",
            tr(
                "{facts}, but it lies in only {partitions_behind} partition(s)",
                facts=facts,
                partitions_behind=now.partitions_behind,
            ),
        )
    wanted = math.ceil(state.copies * needed / rate) if rate else state.copies + 1
    return _raise(state, now, min(wanted, now.partitions_behind), bounds, "backlog", facts, rate)


def _by_load(state: Scaling, window: Sequence[Sample], bounds: Bounds) -> tuple[Scaling, Decision | None]:
    now, lasting = window[-1], recent(window, LASTING_SECONDS)
    cores = (now.cpu_seconds - lasting[0].cpu_seconds) / _span(lasting)
    facts = tr("a load of {cores:.0%} of a core", cores=cores)
    if cores <= BUSY_CORE * state.copies:
        return _calm(state, now, math.ceil(cores / EASY_CORE), bounds, facts)
    return _raise(replace(state, calm_since=None), now, math.ceil(cores / EASY_CORE), bounds, "load", facts, 0.0)


def _raise(
    state: Scaling, now: Sample, wanted: int, bounds: Bounds, cause: Literal["backlog", "load"], facts: str, rate: float
) -> tuple[Scaling, Decision | None]:
    """At most doubling, so that each step can be judged."""
    if state.copies == bounds.most:
        return _hold(
            state,
            "limit",
            tr("{facts}, but scale.max or the partitions allow no more than {most}", facts=facts, most=bounds.most),
        )
    copies = min(wanted, 2 * state.copies, bounds.most)
    calm = state.calm_needed
    if state.before is None:
        relapse = now.time - state.lowered_at < RELAPSE_SECONDS + calm
        calm = min(2 * calm, LONGEST_CALM_SECONDS) if relapse else CALM_SECONDS
    raised = Scaling(copies, calm_needed=calm, before=Pace(state.copies, rate), capacity=state.capacity)
    return raised, Decision("scaled", cause, f"from {state.copies} to {copies} copies: {facts}")


def _calm(state: Scaling, now: Sample, enough: int, bounds: Bounds, facts: str) -> tuple[Scaling, Decision | None]:
    copies = max(enough, bounds.least)
    if copies >= state.copies:
        return replace(state, calm_since=None, held=None), None
    since = now.time if state.calm_since is None else state.calm_since
    if now.time - since < state.calm_needed:
        return replace(state, calm_since=since, held=None), None
    capacity = state.capacity if copies > bounds.least else 0.0
    lowered = Scaling(copies, calm_needed=state.calm_needed, lowered_at=now.time, capacity=capacity)
    reason = f"from {state.copies} to {copies} {'copy' if copies == 1 else 'copies'}: {facts}"
    return lowered, Decision("scaled", "calm", f"{reason}, after {now.time - since:.0f} s of calm")


def _hold(
    state: Scaling, cause: Literal["failing", "no_gain", "partitions", "limit"], reason: str
) -> tuple[Scaling, Decision | None]:
    return replace(state, held=cause), None if state.held == cause else Decision("held", cause, reason)


def _rate(window: Sequence[Sample]) -> float:
    found = rates(window)
    return found.read if found else 0.0


def _span(window: Sequence[Sample]) -> float:
    return window[-1].time - window[0].time if window else 0.0
