"""Runs a node attempt after attempt, with exponential backoff between failures."""

import gc
import random
import time
from abc import ABC, abstractmethod

from confluent_kafka import KafkaException

from duto_runtime.process.node_copy import Copy, classify_error
from duto_runtime.sdk.errors import Failure, Fenced, Stuck, Unavailable

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 10.0


class Loop(ABC):
    """The base of the loops. A subclass implements one `attempt`, and `run` repeats it."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self._backoff = FIRST_BACKOFF

    @abstractmethod
    def attempt(self) -> None:
        """Opens the node and works until the copy is stopping, then commits what is pending. Raises on a failure."""

    def wait(self, timeout: float) -> None:
        """Passes some of the time between two attempts."""
        self.copy.stopping.wait(timeout)

    def mark_working(self) -> None:
        """Resets the backoff and clears the error. Call it when the cause of the last failure is known to be gone."""
        self._backoff = FIRST_BACKOFF
        self.copy.status.healthy()

    def run(self) -> None:
        """Makes attempts until the copy is stopping. Raises only `Fenced`."""
        while not self.copy.stopping.is_set():
            self.copy.status.meter.beat()
            try:
                self.attempt()
            except Fenced:
                raise
            except Exception as error:
                is_expected = isinstance(error, Failure | KafkaException)
                self.copy.status.failed(classify_error(error), None if is_expected else error)
                pause = self._pause_after(error)
            else:
                continue
            # An error's traceback can keep the attempt's clients in a reference cycle, where they would reconnect.
            gc.collect()
            until = time.monotonic() + pause
            while (left := self._seconds_left(until)) > 0 and not self.copy.stopping.is_set():
                self.copy.status.meter.beat()
                self.wait(min(left, 0.25))

    def _seconds_left(self, until: float) -> float:
        """Returns the seconds left to wait. The wait does not end while the disk has no room."""
        return float("inf") if self.copy.disk.is_waiting() else until - time.monotonic()

    def _pause_after(self, error: Exception) -> float:
        if isinstance(error, Stuck):
            return float("inf")
        pause = self._backoff * random.uniform(0.7, 1.0)
        self._backoff = min(self._backoff * 2, LONGEST_BACKOFF)
        return max(pause, error.retry_after) if isinstance(error, Unavailable) else pause
