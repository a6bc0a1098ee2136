"""Running a node attempt after attempt, for as long as it takes."""

import gc
import random
import time
from abc import ABC, abstractmethod

from confluent_kafka import KafkaException

from duto_runtime.process.node_copy import Copy, failure_of
from duto_runtime.sdk.errors import Failure, Fenced, Stuck, Unavailable

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 10.0


class Loop(ABC):
    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self._backoff = FIRST_BACKOFF

    @abstractmethod
    def attempt(self) -> None:
        """Work until the copy is stopping, and then drain; or raise."""

    def wait(self, timeout: float) -> None:
        self.copy.stopping.wait(timeout)

    def working(self) -> None:
        """Call when the cause of the last failure is shown to be gone."""
        self._backoff = FIRST_BACKOFF
        self.copy.status.healthy()

    def run(self) -> None:
        """Return after a stop. Raises only `Fenced`."""
        while not self.copy.stopping.is_set():
            self.copy.status.meter.beat()
            try:
                self.attempt()
            except Fenced:
                raise
            except Exception as error:
                self.copy.status.failed(
                    failure_of(error), None if isinstance(error, Failure | KafkaException) else error
                )
                pause = self._pause_after(error)
            else:
                continue
            # An error's traceback can keep the attempt's clients in a cycle, where they would go on connecting.
            gc.collect()
            until = time.monotonic() + pause
            while (left := self._wait_left(until)) > 0 and not self.copy.stopping.is_set():
                self.copy.status.meter.beat()
                self.wait(min(left, 0.25))

    def _wait_left(self, until: float) -> float:
        return float("inf") if self.copy.disk.is_waiting() else until - time.monotonic()

    def _pause_after(self, error: Exception) -> float:
        if isinstance(error, Stuck):
            return float("inf")
        pause = self._backoff * random.uniform(0.7, 1.0)
        self._backoff = min(self._backoff * 2, LONGEST_BACKOFF)
        return max(pause, error.retry_after) if isinstance(error, Unavailable) else pause
