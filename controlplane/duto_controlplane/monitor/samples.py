"""What was seen of a node at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from duto_deploy.runner import Replica
from duto_runtime.sdk.spec import Activity


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    """Its totals add up every copy that this control plane has seen of the node, so they never fall."""

    time: float
    """Seconds on a monotonic clock."""
    copies: int
    """How many are wanted."""
    ready: int
    """How many answered, and are running."""
    lag: int | None
    """Uncommitted messages, `staged` included. None for an Input, and while Kafka is away."""
    partitions_behind: int = 0
    staged: int = 0
    waiting: bool = False
    blocked_seconds: float = 0.0
    """The longest among its copies."""
    error: str | None = None
    read: int = 0
    written: int = 0
    dead_letters: int = 0
    failures: int = 0
    restarts: int = 0
    memory_restarts: int = 0
    """Of copies and of their functions."""
    memory_bytes: int = 0
    """Of its largest copy."""
    cpu_seconds: float = 0.0
    latencies: tuple[int, ...] = ()
    latency_seconds: float = 0.0


_NOTHING = Activity(started=0)


class Totals:
    """What a copy did between its last answer and its exit is not counted."""

    def __init__(self) -> None:
        self._sum = Sample(time=0, copies=0, ready=0, lag=None)
        self._activities: dict[int, Activity] = {}
        self._restarts: dict[int, int] = {}

    def sample(self, time: float, copies: int, replicas: Sequence[Replica]) -> Sample:
        """Its lag is for the caller to fill in."""
        activities = {each.slot: each.report.activity for each in replicas if each.report.activity}
        for slot, now in activities.items():
            before = self._activities.get(slot, _NOTHING)
            self._add(now, before if before.started == now.started else _NOTHING)
        self._activities |= activities
        restarts = {each.slot: max(0, each.restarts - self._restarts.get(each.slot, 0)) for each in replicas}
        for_memory = sum(restarts[each.slot] for each in replicas if each.out_of_memory)
        self._restarts = {each.slot: each.restarts for each in replicas}
        self._sum = replace(
            self._sum,
            time=time,
            copies=copies,
            ready=sum(each.report.state == "running" for each in replicas),
            staged=sum(each.staged for each in activities.values()),
            waiting=any(each.waiting for each in activities.values()),
            blocked_seconds=max((each.blocked_seconds for each in activities.values()), default=0.0),
            error=next((each.report.error for each in replicas if each.report.error), None),
            restarts=self._sum.restarts + sum(restarts.values()),
            memory_restarts=self._sum.memory_restarts + for_memory,
            memory_bytes=max((each.memory_bytes for each in activities.values()), default=0),
        )
        return self._sum

    def _add(self, now: Activity, before: Activity) -> None:
        total = self._sum
        buckets = zip_longest(total.latencies, now.latencies, before.latencies, fillvalue=0)
        self._sum = replace(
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
