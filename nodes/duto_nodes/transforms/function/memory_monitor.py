"""Kills a function's process when it exceeds its share of the node's memory."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from duto_runtime.sdk.memory import SAMPLE_SECONDS, MemoryLimit, used_by, used_by_descendants

_IDLE_SECONDS = 1.0
_SAMPLES_PER_FULL_CHECK = 5


class MemoryMonitor:
    """Samples a child's memory in its own thread, as the node commits one batch while the child works on the next."""

    def __init__(self, pid: int, limit: MemoryLimit, kill: Callable[[], None]) -> None:
        self.baseline: int | None = None
        """The bytes that a freshly started function needs.

        While it is None, the function may use all available memory.
        """
        self.peak = 0
        self.exceeded: int | None = None
        """The allowance in bytes, once the child has been killed for exceeding it."""
        self.busy = threading.Event()
        self.busy.set()
        self._pid = pid
        self._limit = limit
        self._kill = kill
        self._used_bytes = self._descendant_bytes = self._node_bytes = 0
        self._closed = threading.Event()
        with suppress(OSError):  # If the kernel must kill for memory, let it be the function.
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        self._thread = threading.Thread(target=self._watch, name="memory-monitor", daemon=True)
        self._thread.start()

    def check(self, *, full: bool = True) -> bool:
        """Kills the child if it is too large, and says whether it still lives.

        A `full` check also measures the child's descendants and the node's own process, which is slower.
        """
        if full:
            self._node_bytes, self._descendant_bytes = used_by(os.getpid()), used_by_descendants(self._pid)
        self._used_bytes = used_by(self._pid) + self._descendant_bytes
        self.peak = max(self.peak, self._used_bytes)
        if self._used_bytes > (allowance := self._allowance()):
            self.exceeded = allowance
            self._kill()
        return self.exceeded is None

    def is_nearly_full(self) -> bool:
        """Says whether it is better to restart the child now than to kill it in the middle of a message."""
        allowance = self._allowance()
        room_to_grow = max(0, allowance - (self.baseline or allowance))
        return bool(self.exceeded) or self._used_bytes > allowance - room_to_grow // 10

    def close(self) -> None:
        """Stops sampling. Call it before the process is reaped, because its pid may then be reused."""
        self._closed.set()
        self.busy.set()
        self._thread.join()

    def _allowance(self) -> int:
        return (
            self._limit.room(self._node_bytes)
            if self.baseline is None
            else self._limit.allowance(self._node_bytes, self.baseline)
        )

    def _watch(self) -> None:
        for sample in count():
            is_busy = self.busy.wait(_IDLE_SECONDS)
            if self._closed.wait(SAMPLE_SECONDS):
                return
            if not self.check(full=not is_busy or sample % _SAMPLES_PER_FULL_CHECK == 0):
                return
