"""Measures a copy's memory in a thread, and stops the copy when only a new process will do."""

import os
import threading
from collections.abc import Callable

import structlog

from duto_runtime import sandbox
from duto_runtime.process.metrics import Meter
from duto_runtime.sdk.memory import MemoryLimit, format_size, used_by, used_by_descendants
from duto_runtime.sdk.spec import EXIT_OUT_OF_MEMORY

_POLL_SECONDS = 1.0
log = structlog.get_logger()


class MemoryWatchdog:
    """Stops the copy if it stays above its memory limit, or if its sandbox hides the machine's new DNS settings.

    The copy commits its work first, so it makes progress between restarts however low its limit is.
    """

    def __init__(self, limit: int | None, meter: Meter, stopping: threading.Event, stop: Callable[[], None]) -> None:
        self.exit_status = 0
        self._meter = meter
        self._stopping = stopping
        self._stop = stop
        meter.memory = MemoryLimit(limit)
        meter.memory.restart_copy = self._out_of_memory

    def start(self, *, sandboxed: bool) -> None:
        files = sandbox.name_service_files() if sandboxed else None
        threading.Thread(target=self._watch, args=(files,), name="memory-watchdog", daemon=True).start()

    def _watch(self, files: list[int] | None) -> None:
        meter, restarts = self._meter, 0
        while True:
            previous, meter.memory_bytes = meter.memory_bytes, _used()
            # One sample may catch a peak, or a function that its node is about to restart.
            stays_above_limit = min(previous, meter.memory_bytes) > meter.memory.bytes
            function_was_restarted = meter.memory.restarts != restarts
            if stays_above_limit and not function_was_restarted:
                self._out_of_memory()
            restarts = meter.memory.restarts
            if files is not None and files != sandbox.name_service_files():
                log.warning("restarting, so that the sandbox lets in the machine's new settings for resolving names")
                self._stop()
                return
            if self._stopping.wait(_POLL_SECONDS):
                return

    def _out_of_memory(self) -> None:
        if not self.exit_status and not self._stopping.is_set():
            self.exit_status = EXIT_OUT_OF_MEMORY
            log.error(f"restarting for memory, at {format_size(_used())}. Raise the node's `memory`")
            self._stop()


def _used() -> int:
    return used_by(os.getpid()) + used_by_descendants(os.getpid())
