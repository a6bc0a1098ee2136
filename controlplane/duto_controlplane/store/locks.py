"""Allows one change to a pipeline at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary


class PipelineLocks:
    """One lock for each name, within this process."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def of(self, name: str) -> threading.Semaphore:
        with self._guard:
            return self._locks.setdefault(name, threading.Semaphore())

    @contextmanager
    def if_free(self, name: str) -> Iterator[bool]:
        """Holds the lock if nobody else does, and yields whether it got it. It never waits."""
        lock = self.of(name)
        free = lock.acquire(blocking=False)
        try:
            yield free
        finally:
            if free:
                lock.release()
