"""What was seen of a node at one moment."""

from dataclasses import dataclass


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
