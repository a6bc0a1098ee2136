"""One change to a pipeline at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary


class PipelineLocks:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def of(self, name: str) -> threading.Semaphore:
        with self._guard:
            return self._locks.setdefault(name, threading.Semaphore())

    @contextmanager
    def if_free(self, name: str) -> Iterator[bool]:
        """Hold the lock if nobody does, and say whether that was so."""
        lock = self.of(name)
        free = lock.acquire(blocking=False)
        try:
            yield free
        finally:
            if free:
                lock.release()
