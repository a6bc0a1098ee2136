"""A thread that makes pass after pass, and that a request can wait for."""

import threading
import time
from collections.abc import Callable
from typing import ParamSpec

import structlog
from sqlalchemy.exc import OperationalError

from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.store.database import NotLeader

log = structlog.get_logger()

_BUSY = 0.05
_AT_REST = 1.0
_WHOLE = "pass"

P = ParamSpec("P")


class ControlLoop:
    """`make_pass` says whether all is as it should be. Until it is, passes follow each other closely."""

    def __init__(self, name: str, make_pass: Callable[[], bool]) -> None:
        self._make_pass = make_pass
        self._changed = threading.Condition()
        self._asked = self._finished = 0
        self._stopping = False
        self._failures: dict[str, str] = {}
        """By step, why it failed when it was last tried."""
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float | None = None) -> None:
        self._stopping = True
        self.wake()
        self._thread.join(timeout)

    def wake(self) -> int:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            return self._asked

    def catch_up(self, timeout: float) -> None:
        """Wait for a pass that began after this call."""
        asked = self.wake()
        with self._changed:
            self._changed.wait_for(lambda: self._finished >= asked, timeout)

    def attempt(self, step: str, action: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Take one step of a pass, which goes on if the step raises. False if it did, or if it returned False.

        Losing the store or the lead ends the pass, since no further step could be trusted.
        """
        try:
            done = action(*args, **kwargs)
        except (NotLeader, OperationalError):
            raise
        except Exception as error:
            self._failed(step, error)
            return False
        self._failures.pop(step, None)
        return done is not False

    def failing(self, step: str = _WHOLE) -> bool:
        """The last pass ended early, or this step of it raised."""
        return _WHOLE in self._failures or step in self._failures

    def _run(self) -> None:
        pause = _BUSY
        while not self._stopping:
            asked = self._asked
            settled = self._pass()
            pause = _BUSY if asked != self._finished or settled else min(pause * 1.2, _AT_REST)
            with self._changed:
                self._finished = asked
                self._changed.notify_all()
                if self._asked == asked:
                    self._changed.wait(_AT_REST if settled or self.failing() else pause)

    def _pass(self) -> bool:
        try:
            settled = self._make_pass()
        except Exception as error:
            self._failed(_WHOLE, error)
            return False
        self._failures.pop(_WHOLE, None)
        return settled

    def _failed(self, step: str, error: Exception) -> None:
        """A failure that repeats is logged once. An outage is no fault of Duto's, and needs no traceback."""
        cause = str(error).partition("\n")[0] or type(error).__name__
        if cause != self._failures.get(step):
            fault = None if isinstance(error, ServiceUnavailable | OperationalError) else error
            log.error("the reconciler will try again", part=self._thread.name, step=step, error=cause, exc_info=fault)
        self._failures[step] = cause


def wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met
