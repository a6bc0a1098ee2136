"""The thread that measures a copy's memory, and has the copy replaced when only a new process will do."""

import os
import threading
from collections.abc import Callable

import structlog

from duto_runtime import sandbox
from duto_runtime.process.metrics import Meter
from duto_runtime.sdk.memory import MemoryLimit, in_words, used_by, used_by_descendants
from duto_runtime.sdk.spec import EXIT_OUT_OF_MEMORY

_LOOK_SECONDS = 1.0
log = structlog.get_logger()


class Upkeep:
    """The copy drains first, so it keeps what it has done, and gets further each time however low its limit is."""

    def __init__(self, limit: int | None, meter: Meter, stopping: threading.Event, stop: Callable[[], None]) -> None:
        self.exit_status = 0
        self._meter = meter
        self._stopping = stopping
        self._stop = stop
        meter.memory = MemoryLimit(limit)
        meter.memory.restart_copy = self._out_of_memory

    def start(self, *, sandboxed: bool) -> None:
        files = sandbox.name_service_files() if sandboxed else None
        threading.Thread(target=self._watch, args=(files,), name="upkeep", daemon=True).start()

    def _watch(self, files: list[int] | None) -> None:
        meter, restarts = self._meter, 0
        while True:
            before, meter.memory_bytes = meter.memory_bytes, _used()
            # One look may catch a peak, or a function that its node is about to restart.
            if min(before, meter.memory_bytes) > meter.memory.bytes and meter.memory.restarts == restarts:
                self._out_of_memory()
            restarts = meter.memory.restarts
            if files is not None and files != sandbox.name_service_files():
                log.warning("restarting, so that the sandbox lets in the machine's new settings for resolving names")
                self._stop()
                return
            if self._stopping.wait(_LOOK_SECONDS):
                return

    def _out_of_memory(self) -> None:
        if not self.exit_status and not self._stopping.is_set():
            self.exit_status = EXIT_OUT_OF_MEMORY
            log.error(f"restarting for memory, at {in_words(_used())}. Raise the node's `memory`")
            self._stop()


def _used() -> int:
    return used_by(os.getpid()) + used_by_descendants(os.getpid())
