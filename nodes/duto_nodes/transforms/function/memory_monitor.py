"""Holding a function's process to its share of the node's memory."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from duto_runtime.sdk.memory import LOOK_SECONDS, MemoryLimit, used_by, used_by_descendants

_IDLE_SECONDS = 1.0
_LOOKS_PER_SURVEY = 5


class MemoryGauge:
    """Has a thread of its own, because the node's commits one batch while the function works on the next."""

    def __init__(self, pid: int, limit: MemoryLimit, kill: Callable[[], None]) -> None:
        self.need: int | None = None
        """The bytes that the function needs when fresh. While None, it may have all the room there is."""
        self.peak = 0
        self.exceeded: int | None = None
        """The allowance that it was killed for passing."""
        self.busy = threading.Event()
        self.busy.set()
        self._pid = pid
        self._limit = limit
        self._kill = kill
        self._used = self._descendants = self._node = 0
        self._closed = threading.Event()
        with suppress(OSError):  # If the kernel must kill for memory, let it be the function.
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        self._thread = threading.Thread(target=self._watch, name="gauge", daemon=True)
        self._thread.start()

    def check(self, *, survey: bool = True) -> bool:
        """Kill it if it is too large, and say whether it lives. A survey measures its children and the node too."""
        if survey:
            self._node, self._descendants = used_by(os.getpid()), used_by_descendants(self._pid)
        self._used = used_by(self._pid) + self._descendants
        self.peak = max(self.peak, self._used)
        if self._used > (allowance := self._allowance()):
            self.exceeded = allowance
            self._kill()
        return self.exceeded is None

    def is_nearly_full(self) -> bool:
        """Then the process is better replaced now than in the middle of a message."""
        allowance = self._allowance()
        return bool(self.exceeded) or self._used > allowance - max(0, allowance - (self.need or allowance)) // 10

    def close(self) -> None:
        """Call before the process is reaped, after which its number may be another's."""
        self._closed.set()
        self.busy.set()
        self._thread.join()

    def _allowance(self) -> int:
        return self._limit.room(self._node) if self.need is None else self._limit.allowance(self._node, self.need)

    def _watch(self) -> None:
        for look in count():
            is_busy = self.busy.wait(_IDLE_SECONDS)
            if self._closed.wait(LOOK_SECONDS):
                return
            if not self.check(survey=not is_busy or look % _LOOKS_PER_SURVEY == 0):
                return
