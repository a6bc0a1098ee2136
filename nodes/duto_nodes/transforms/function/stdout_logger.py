"""Copies what a child process prints to the node's log."""

import re
import threading
from typing import IO

from structlog.typing import FilteringBoundLogger

MAX_LINE_BYTES = 8192
_CRASH_LINES = 60
_FLUSH_SECONDS = 5


class StdoutLogger:
    """Logs each line of a stream until it ends, and keeps the start of the last crash report in it."""

    def __init__(self, stream: IO[bytes], log: FilteringBoundLogger, crash_start: re.Pattern[str]) -> None:
        self.crash: list[str] = []
        self._stream = stream
        self._log = log
        self._crash_start = crash_start
        self._thread = threading.Thread(target=self._copy, name="stdout-logger", daemon=True)
        self._thread.start()

    def flush(self) -> None:
        """Waits for the end of the stream, but not for ever: a process that left the child's group may hold it open."""
        self._thread.join(_FLUSH_SECONDS)

    def _copy(self) -> None:
        with self._stream:
            while line := self._read_line():
                text = line.rstrip(b"\r\n").decode(errors="replace")
                self._log.info(text, origin="function")
                if start := self._crash_start.search(text):
                    self.crash = [text[start.start() :]]
                elif 0 < len(self.crash) < _CRASH_LINES:
                    self.crash.append(text)

    def _read_line(self) -> bytes:
        line = rest = self._stream.readline(MAX_LINE_BYTES)
        dropped = 0
        while len(rest) == MAX_LINE_BYTES and not rest.endswith(b"\n"):
            rest = self._stream.readline(MAX_LINE_BYTES)
            dropped += len(rest.rstrip(b"\r\n"))
        return b"%s [%d more bytes]" % (line, dropped) if dropped else line
