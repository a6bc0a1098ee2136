"""When each request may start: after the earlier ones of its keys, and within the rate cap."""

import asyncio
import heapq
import math
import time
from collections.abc import Awaitable, Callable, Iterable

from duto_runtime.sdk.errors import Halted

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


class Schedule:
    """Runs numbered jobs, the lowest first. One starts only when every earlier job that shares a key has finished."""

    def __init__(self, keys: Iterable[Iterable[bytes | None]], seconds: float = math.inf) -> None:
        """`keys` has those of each job. No job starts after `seconds`, or after another has failed."""
        self.failures: list[Exception | Halted] = []
        self._seconds = seconds
        self._deadline = math.inf
        self._blockers: list[int] = []
        self._followers: dict[int, list[int]] = {}
        last: dict[bytes, int] = {}
        for job, own in enumerate(keys):
            earlier = set()
            for key in own:
                if key is not None:
                    earlier.add(last.get(key, job))
                    last[key] = job
            earlier.discard(job)
            self._blockers.append(len(earlier))
            for other in earlier:
                self._followers.setdefault(other, []).append(job)
        self._ready = [job for job, count in enumerate(self._blockers) if not count]
        self._workers = 0

    def stopped(self) -> bool:
        return bool(self.failures) or time.monotonic() > self._deadline

    async def run(self, do: Callable[[int], Awaitable[bool]], concurrency: int) -> None:
        """`do` returns whether it finished the job. Jobs under way are awaited, so that their outcome is known."""
        self._deadline = time.monotonic() + self._seconds

        def hire(wanted: int) -> None:
            for _ in range(min(wanted, concurrency - self._workers)):
                self._workers += 1
                group.create_task(work())

        async def work() -> None:
            try:
                while self._ready and await do(job := heapq.heappop(self._ready)):
                    if (freed := self._release(job)) > 1:
                        hire(freed - 1)
            except (Exception, Halted) as failure:
                self.failures.append(failure)
            self._workers -= 1

        async with asyncio.TaskGroup() as group:
            hire(len(self._ready))

    def failure(self) -> Exception | Halted | None:
        """A halt comes first, and then the failure that asks for the longest wait."""
        return max(
            self.failures,
            key=lambda each: (isinstance(each, Halted), getattr(each, "retry_after", 0)),
            default=None,
        )

    def _release(self, job: int) -> int:
        before = len(self._ready)
        for follower in self._followers.get(job, ()):
            self._blockers[follower] -= 1
            if not self._blockers[follower]:
                heapq.heappush(self._ready, follower)
        return len(self._ready) - before
