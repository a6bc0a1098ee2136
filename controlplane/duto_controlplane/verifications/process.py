"""Runs the process that compares one Output's tables."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue

import msgspec

from duto_i18n import tr
from duto_i18n.wire import from_wire
from duto_runtime.verification.protocol import Command, Request, Update

_WATCH_SECONDS = 0.5


class ComparisonProcess:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="duto-verify-", ignore_cleanup_errors=True)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "duto_runtime.verification"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**environment, "TMPDIR": self._folder.name},
            start_new_session=True,
        )
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._read_lines, name="verification-output", daemon=True).start()

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._folder.cleanup()

    def run(self, step: Request | Command, show: Callable[[str], None], obstacle: Callable[[], str | None]) -> Update:
        """Runs one step, and returns its last update. If `obstacle` gives a reason, the step ends with that error."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(step) + b"\n")
            self._process.stdin.flush()
        while not (reason := obstacle()):
            with suppress(Empty):
                if not (line := self._lines.get(timeout=_WATCH_SECONDS)).endswith(b"\n"):
                    status = self._process.wait()
                    return Update(error=tr("the comparison crashed, with exit status {status}", status=status))
                if (update := from_wire(msgspec.json.decode(line), Update)).done:
                    return update
                show(update.progress or "")
        return Update(error=reason)

    def _read_lines(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")
