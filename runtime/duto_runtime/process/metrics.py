"""Counts what a copy does."""

import time
from bisect import bisect_left

from duto_runtime.sdk.memory import MemoryLimit
from duto_runtime.sdk.spec import LATENCY_BOUNDS, Activity


class Meter:
    """A copy's counters and heartbeat. The loop writes them, and the status thread reads them."""

    def __init__(self) -> None:
        self.memory = MemoryLimit()
        self.memory_bytes = 0
        self.read = self.written = self.dead_letters = self.failures = self.staged = 0
        self.waiting = self.swap_pending = False
        self._started = time.time()
        self._beat = time.monotonic()
        self._latencies = [0] * len(LATENCY_BOUNDS)
        self._latency_seconds = 0.0

    def beat(self, rest: float = 0.0) -> None:
        """Records a heartbeat of the loop, which may then block for `rest` seconds before its next step."""
        self._beat = time.monotonic() + rest

    def await_swap(self, pending: bool) -> None:
        self.swap_pending = pending

    def blocked_seconds(self) -> float:
        return max(0.0, time.monotonic() - self._beat)

    def count(self, read: int, written: int, rejected: int) -> None:
        self.read += read
        self.written += written
        self.dead_letters += rejected

    def committed(self, timestamp: int) -> None:
        """Records a commit's latency, from when the broker appended its first message (in milliseconds)."""
        age = max(0.0, time.time() - timestamp / 1000)
        self._latencies[bisect_left(LATENCY_BOUNDS, age)] += 1
        self._latency_seconds += age

    def activity(self) -> Activity:
        return Activity(
            started=self._started,
            read=self.read,
            written=self.written,
            dead_letters=self.dead_letters,
            failures=self.failures,
            staged=self.staged,
            waiting=self.waiting,
            swap_pending=self.swap_pending,
            blocked_seconds=self.blocked_seconds(),
            cpu_seconds=time.process_time(),
            memory_bytes=self.memory_bytes,
            memory_restarts=self.memory.restarts,
            latencies=list(self._latencies),
            latency_seconds=self._latency_seconds,
        )
