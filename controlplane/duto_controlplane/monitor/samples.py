"""Builds a node's samples, by adding up the counters of its copies as they start and exit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from duto_deploy.runner import Replica
from duto_runtime.sdk.spec import Activity


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    """What was seen of a node at one time.

    Its totals add up every copy of the node that this control plane has seen, so they never fall.
    """

    time: float
    """Seconds on a monotonic clock."""
    copies: int
    """The number of copies that should run."""
    ready: int
    """The number of copies that answered and are running."""
    lag: int | None
    """The uncommitted messages, including `staged`. None for an Input, and while Kafka is unavailable."""
    partitions_behind: int = 0
    staged: int = 0
    """The messages that copies have taken and not yet committed."""
    waiting: bool = False
    """Whether a copy is waiting on purpose, as for a window to close."""
    blocked_seconds: float = 0.0
    """The longest time that any copy has spent in its current step."""
    error: str | None = None
    read: int = 0
    written: int = 0
    dead_letters: int = 0
    failures: int = 0
    restarts: int = 0
    memory_restarts: int = 0
    """The restarts at the memory limit, of copies and of their functions."""
    memory_bytes: int = 0
    """The memory that its largest copy uses."""
    cpu_seconds: float = 0.0
    latencies: tuple[int, ...] = ()
    """The number of commits in each bucket of the latency histogram. `latency_seconds` is their sum."""
    latency_seconds: float = 0.0


_NO_ACTIVITY = Activity(started=0)


class Totals:
    """The running totals of one node. What a copy did between its last report and its exit is not counted."""

    def __init__(self) -> None:
        self._total = Sample(time=0, copies=0, ready=0, lag=None)
        self._activities: dict[int, Activity] = {}
        self._restarts: dict[int, int] = {}

    def sample(self, time: float, copies: int, replicas: Sequence[Replica]) -> Sample:
        """Adds the copies' latest reports, and returns the sample. The caller fills in its lag."""
        activities = {each.slot: each.report.activity for each in replicas if each.report.activity}
        for slot, now in activities.items():
            before = self._activities.get(slot, _NO_ACTIVITY)
            is_same_process = before.started == now.started
            self._add(now, before if is_same_process else _NO_ACTIVITY)
        self._activities |= activities
        restarts = {each.slot: max(0, each.restarts - self._restarts.get(each.slot, 0)) for each in replicas}
        memory_restarts = sum(restarts[each.slot] for each in replicas if each.out_of_memory)
        self._restarts = {each.slot: each.restarts for each in replicas}
        self._total = replace(
            self._total,
            time=time,
            copies=copies,
            ready=sum(each.report.state == "running" for each in replicas),
            staged=sum(each.staged for each in activities.values()),
            waiting=any(each.waiting for each in activities.values()),
            blocked_seconds=max((each.blocked_seconds for each in activities.values()), default=0.0),
            error=next((each.report.error for each in replicas if each.report.error), None),
            restarts=self._total.restarts + sum(restarts.values()),
            memory_restarts=self._total.memory_restarts + memory_restarts,
            memory_bytes=max((each.memory_bytes for each in activities.values()), default=0),
        )
        return self._total

    def _add(self, now: Activity, before: Activity) -> None:
        total = self._total
        buckets = zip_longest(total.latencies, now.latencies, before.latencies, fillvalue=0)
        self._total = replace(
            total,
            read=total.read + now.read - before.read,
            written=total.written + now.written - before.written,
            dead_letters=total.dead_letters + now.dead_letters - before.dead_letters,
            failures=total.failures + now.failures - before.failures,
            memory_restarts=total.memory_restarts + now.memory_restarts - before.memory_restarts,
            cpu_seconds=total.cpu_seconds + now.cpu_seconds - before.cpu_seconds,
            latencies=tuple(kept + new - old for kept, new, old in buckets),
            latency_seconds=total.latency_seconds + now.latency_seconds - before.latency_seconds,
        )
