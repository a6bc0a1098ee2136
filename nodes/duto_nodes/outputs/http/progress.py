"""Remembers what a copy has sent beyond its committed offsets, and when it may send next.

A failure ends the node's instance. This state outlives it, so that the next instance does not send everything again.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from duto_nodes.outputs.http.poison import Outcome, PoisonDetector
from duto_runtime.sdk.message import Message, Place

HANDOVER_SECONDS = 3.0
"""A partition that this copy has not seen for this long may have been assigned to another copy meanwhile."""
_CATCH_UP_SECONDS = 0.005
"""Timers fire late. Making up this much lost time lets a high rate limit be reached."""


class RateLimiter:
    """Spaces requests evenly."""

    def __init__(self, rate: float | None) -> None:
        self._interval = 1 / rate if rate else 0.0
        self._next_at = -math.inf
        self._lock = asyncio.Lock()

    def on_new_loop(self) -> None:
        """Replaces the lock, which belongs to one event loop."""
        self._lock = asyncio.Lock()

    async def wait(self, stopped: Callable[[], bool]) -> bool:
        """Waits until the caller may send, first come first served. Returns False once `stopped` is true."""
        if not self._interval:
            return not stopped()
        async with self._lock:
            while not stopped():
                now = time.monotonic()
                if now >= self._next_at:
                    started_at = self._next_at if now - self._next_at < _CATCH_UP_SECONDS else now
                    self._next_at = started_at + self._interval
                    return True
                await asyncio.sleep(min(max(self._next_at - now, 0.001), 0.1))
            return False


@dataclass
class _Partition:
    outcomes: dict[int, tuple[bytes | None, Outcome]] = field(default_factory=dict)
    """The key and the outcome of each message, by offset."""
    to_resend: set[int] = field(default_factory=set)
    """The offsets that were delivered, and must be sent again."""
    committed: int = -1
    last_seen: float = 0.0

    def resend_newest_of_each_key(self) -> None:
        """Guards against another copy that repeated a key's older message and stopped there, leaving a stale value."""
        delivered = defaultdict(list)
        for offset, (key, outcome) in self.outcomes.items():
            if key is not None and outcome is None:
                delivered[key].append(offset)
        for offsets in delivered.values():
            if len(offsets) > 1:
                del self.outcomes[max(offsets)]
                self.to_resend.add(max(offsets))


class UncommittedOutcomes:
    """Stores the final outcomes of the messages that were sent one by one and are not yet committed."""

    def __init__(self) -> None:
        self._partitions: defaultdict[tuple[str, int], _Partition] = defaultdict(_Partition)

    def look_up(self, messages: Sequence[Message]) -> dict[int, Outcome]:
        """Returns the outcomes of the messages that need not be sent again, by index."""
        outcomes, now = {}, time.monotonic()
        for index, message in enumerate(messages):
            topic, number, offset = message.place
            partition = self._partitions[topic, number]
            if offset <= partition.committed:
                # A commit was lost. To keep the order, all that follows a repeated message must be repeated too.
                partition.outcomes.clear()
                partition.committed = -1
            if now - partition.last_seen > HANDOVER_SECONDS:
                partition.resend_newest_of_each_key()
            partition.last_seen = now
            if key_and_outcome := partition.outcomes.get(offset):
                outcomes[index] = key_and_outcome[1]
        return outcomes

    def is_resend(self, message: Message) -> bool:
        topic, number, offset = message.place
        return offset in self._partitions[topic, number].to_resend

    def store(self, messages: Sequence[Message], outcomes: dict[int, Outcome]) -> None:
        now = time.monotonic()
        for index, message in enumerate(messages):
            topic, number, offset = message.place
            partition = self._partitions[topic, number]
            partition.last_seen = now
            if index in outcomes:
                partition.outcomes[offset] = message.key, outcomes[index]

    def mark_committed(self, messages: Sequence[Message]) -> None:
        last_offsets = {message.place[:2]: message.place[2] for message in messages}
        for topic_partition, offset in last_offsets.items():
            partition = self._partitions[topic_partition]
            partition.committed = offset
            partition.outcomes = {later: outcome for later, outcome in partition.outcomes.items() if later > offset}
            partition.to_resend = {later for later in partition.to_resend if later > offset}


@dataclass
class Progress:
    """Holds all the state that a copy keeps from one instance of the node to the next."""

    rate_limiter: RateLimiter
    poison: PoisonDetector = field(default_factory=PoisonDetector)
    last_unanswered_at: float = field(default_factory=time.monotonic)
    """When a request may last have been left running: when the copy started, or when a request got no response."""

    # Only `PerMessageMode` uses this.
    message_outcomes: UncommittedOutcomes = field(default_factory=UncommittedOutcomes)

    # Only `BatchMode` uses these. A message is identified by its place and timestamp.
    seal_id: str = ""
    request_outcomes: dict[str, Outcome] = field(default_factory=dict)
    """The final outcomes of that seal's requests, by idempotency key."""
    finished_probes: set[tuple[Place, int]] = field(default_factory=set)
    """The messages that were sent alone as probes, ahead of their batch, and got a final outcome."""
    uncertain_probes: set[tuple[Place, int]] = field(default_factory=set)
    """The probes that failed but may have arrived. Each must be sent alone again, to keep its idempotency key."""


@lru_cache(maxsize=8)
def progress_of(scratch: Path, generation: int, rate: float | None) -> Progress:
    """Returns the same object to each instance of the node in one copy. The scratch folder identifies the copy."""
    return Progress(RateLimiter(rate))
