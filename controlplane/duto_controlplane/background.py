"""Runs a function again and again in a background thread, and lets a request wait for its next iteration."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import ParamSpec

import structlog
from sqlalchemy.exc import OperationalError

from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.store.database import NotLeader

log = structlog.get_logger()

_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
"""The seconds between two iterations when there is nothing to do."""
_WHOLE_ITERATION = "iteration"
"""The name under which a failure outside any step is recorded."""

P = ParamSpec("P")


class ControlLoop:
    """Calls `iterate` repeatedly in a thread of its own.

    `iterate` returns True when it has nothing left to do. Until then, iterations follow each other closely.
    """

    def __init__(self, name: str, iterate: Callable[[], bool]) -> None:
        self._iterate = iterate
        self._changed = threading.Condition()
        self._requested = self._completed = 0
        """The number of the last `wake`, and that of the last one which an iteration has served."""
        self._stopping = False
        self._failures: dict[str, str] = {}
        """The cause of each step's failure, if it failed when it was last tried."""
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float | None = None) -> None:
        self._stopping = True
        self.wake()
        self._thread.join(timeout)

    def wake(self) -> int:
        """Asks for an iteration now, and returns the number of this request."""
        with self._changed:
            self._requested += 1
            self._changed.notify_all()
            return self._requested

    def wake_and_wait(self, timeout: float) -> None:
        """Wakes the loop, and waits for the end of an iteration that began after this call."""
        requested = self.wake()
        with self._changed:
            self._changed.wait_for(lambda: self._completed >= requested, timeout)

    def attempt(self, step: str, action: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Runs one step of an iteration, and returns False if the step raises or returns False.

        The iteration continues after an error. Only losing the store or the leadership ends it, because no later step
        could be trusted. `step` is the step's name in the log.
        """
        try:
            done = action(*args, **kwargs)
        except (NotLeader, OperationalError):
            raise
        except Exception as error:
            self._record_failure(step, error)
            return False
        self._failures.pop(step, None)
        return done is not False

    def failing(self, step: str = _WHOLE_ITERATION) -> bool:
        """Returns whether the last iteration ended early, or this step of it raised."""
        return _WHOLE_ITERATION in self._failures or step in self._failures

    def _run(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self._stopping:
            requested = self._requested
            settled = self._run_iteration()
            pause = _SHORTEST_PAUSE if requested != self._completed or settled else min(pause * 1.2, _LONGEST_PAUSE)
            with self._changed:
                self._completed = requested
                self._changed.notify_all()
                if self._requested == requested:
                    self._changed.wait(_LONGEST_PAUSE if settled or self.failing() else pause)

    def _run_iteration(self) -> bool:
        try:
            settled = self._iterate()
        except Exception as error:
            self._record_failure(_WHOLE_ITERATION, error)
            return False
        self._failures.pop(_WHOLE_ITERATION, None)
        return settled

    def _record_failure(self, step: str, error: Exception) -> None:
        """Logs a failure once, however often it repeats. An outage is not a bug, so it gets no traceback."""
        cause = str(error).partition("\n")[0] or type(error).__name__
        if cause != self._failures.get(step):
            unexpected = None if isinstance(error, ServiceUnavailable | OperationalError) else error
            log.error(
                "the reconciler will try again", part=self._thread.name, step=step, error=cause, exc_info=unexpected
            )
        self._failures[step] = cause


class Workers:
    """Runs a loop's slow calls in threads, so that the loop never waits. The process exits without waiting for them."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._busy: set[Hashable] = set()

    def start(self, key: Hashable, action: Callable[[], object]) -> bool:
        """Starts the action, and returns True, unless one with this key is running or the limit is reached."""
        if key in self._busy or len(self._busy) >= self._limit:
            return False
        self._busy.add(key)
        threading.Thread(target=self._run, args=(key, action), name=self._name, daemon=True).start()
        return True

    def _run(self, key: Hashable, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception:
            log.exception("the reconciler will try again", part=self._name)
        finally:
            self._busy.discard(key)


def wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    """Polls the condition, and returns whether it became true in time."""
    deadline = time.monotonic() + timeout
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met
