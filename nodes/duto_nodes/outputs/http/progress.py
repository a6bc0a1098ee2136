"""What a copy knows beyond its committed offsets. It outlives the node's instance, which a failure ends."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from duto_nodes.outputs.http.poison import Refusal, Suspects
from duto_runtime.sdk.message import Message, Place

AWAY_SECONDS = 3.0
"""A partition that was out of sight for this long may have been with another copy."""


_CATCH_UP = 0.005
"""Timers fire late. Making up this many seconds lets a high cap be reached."""


class Pace:
    """Spaces requests evenly."""

    def __init__(self, rate: float | None) -> None:
        self._gap = 1 / rate if rate else 0.0
        self._next = -math.inf
        self._turn = asyncio.Lock()

    def on_new_loop(self) -> None:
        self._turn = asyncio.Lock()

    async def wait(self, stopped: Callable[[], bool]) -> bool:
        """Take the next turn, in the order of asking; or return False once `stopped`."""
        if not self._gap:
            return not stopped()
        async with self._turn:
            while not stopped():
                now = time.monotonic()
                if now >= self._next:
                    self._next = (self._next if now - self._next < _CATCH_UP else now) + self._gap
                    return True
                await asyncio.sleep(min(max(self._next - now, 0.001), 0.1))
            return False


@dataclass
class _Partition:
    answers: dict[int, tuple[bytes | None, Refusal]] = field(default_factory=dict)
    """The key and the answer, by offset."""
    doubted: set[int] = field(default_factory=set)
    """The offsets that were delivered, and must go again."""
    committed: int = -1
    seen: float = 0.0

    def doubt(self) -> None:
        """Another copy may have repeated a key's older message and stopped there, so its newest must go again."""
        delivered = defaultdict(list)
        for offset, (key, refusal) in self.answers.items():
            if key is not None and refusal is None:
                delivered[key].append(offset)
        for offsets in delivered.values():
            if len(offsets) > 1:
                del self.answers[max(offsets)]
                self.doubted.add(max(offsets))


class Answers:
    """The final answers to messages that are not committed."""

    def __init__(self) -> None:
        self._partitions: defaultdict[tuple[str, int], _Partition] = defaultdict(_Partition)

    def recall(self, messages: Sequence[Message]) -> dict[int, Refusal]:
        """Those that are known, by index."""
        known, now = {}, time.monotonic()
        for index, message in enumerate(messages):
            topic, number, offset = message.place
            partition = self._partitions[topic, number]
            if offset <= partition.committed:
                # A commit was lost. What follows a repeated message must be repeated too.
                partition.answers.clear()
                partition.committed = -1
            if now - partition.seen > AWAY_SECONDS:
                partition.doubt()
            partition.seen = now
            if answer := partition.answers.get(offset):
                known[index] = answer[1]
        return known

    def is_repeat(self, message: Message) -> bool:
        topic, number, offset = message.place
        return offset in self._partitions[topic, number].doubted

    def keep(self, messages: Sequence[Message], answers: dict[int, Refusal]) -> None:
        now = time.monotonic()
        for index, message in enumerate(messages):
            topic, number, offset = message.place
            partition = self._partitions[topic, number]
            partition.seen = now
            if index in answers:
                partition.answers[offset] = message.key, answers[index]

    def drop(self, committed: Sequence[Message]) -> None:
        for place, offset in {each.place[:2]: each.place[2] for each in committed}.items():
            partition = self._partitions[place]
            partition.committed = offset
            partition.answers = {later: answer for later, answer in partition.answers.items() if later > offset}
            partition.doubted = {later for later in partition.doubted if later > offset}


@dataclass
class Progress:
    pace: Pace
    messages: Answers = field(default_factory=Answers)
    seal: str = ""
    requests: dict[str, Refusal] = field(default_factory=dict)
    """The final answers within `seal`, by idempotency key."""
    suspects: Suspects = field(default_factory=Suspects)
    probes: set[tuple[Place, int]] = field(default_factory=set)
    """The place and timestamp of each message that got its final answer alone, ahead of its batch."""
    unsure_probes: set[tuple[Place, int]] = field(default_factory=set)
    """Those that may have been taken so. Each must go alone again, for the receiver to know its key."""
    uncertain_at: float = field(default_factory=time.monotonic)
    """When a request may last have been left running: at the start, or when one got no answer."""


@lru_cache(maxsize=8)
def progress_of(scratch: Path, generation: int, rate: float | None) -> Progress:
    """The same for each instance in one copy, which its scratch folder identifies."""
    return Progress(Pace(rate))
