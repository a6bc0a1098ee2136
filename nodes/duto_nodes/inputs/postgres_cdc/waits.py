"""Warns when the node has been waiting for something at the source for a long time."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

_WARNING_SECONDS = 30


class Waits:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warn_at: dict[Hashable, float] = {}

    def go_on(self, subject: Hashable, warning: str) -> None:
        """Notes that a wait continues. The warning is given once."""
        now = time.monotonic()
        if now > self._warn_at.setdefault(subject, now + _WARNING_SECONDS):
            self._warn_at[subject] = math.inf
            self._warn(warning)

    @contextmanager
    def during(self, warning: str) -> Iterator[None]:
        """Gives the warning if the block takes long."""
        timer = threading.Timer(_WARNING_SECONDS, self._warn, [warning])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def end(self, subject: Hashable) -> None:
        self._warn_at.pop(subject, None)
