"""Hands a Transform's batches to a child process, and decides which message a crash is charged to."""

import sys
import time
from abc import abstractmethod
from typing import NamedTuple, TypeVar

from duto_i18n import plain, tr
from duto_nodes.transforms.function.child import ChildDied, ChildProcess, OutOfMemory, Program, RetryRequested, TimedOut
from duto_nodes.transforms.function.config import FunctionConfig
from duto_nodes.transforms.function.protocol import (
    BATCH_WEIGHT,
    MESSAGE_WEIGHT,
    Notice,
    Request,
    SharedResultBuffer,
    inherit_headers,
)
from duto_nodes.transforms.function.rejection_streak import RejectionStreak
from duto_runtime.sdk.message import Batch, Result
from duto_runtime.sdk.node import Context, Transform

ConfigT = TypeVar("ConfigT", bound=FunctionConfig)

BATCH_SECONDS = 1.0
"""A batch ends early after this long, so that a slow function does not keep a transaction open."""


class Attempt(NamedTuple):
    """The outcome of one request: how many messages the child handled, and why it died if it did."""

    handled: int
    death: ChildDied | None
    interrupted: bool
    """Whether the child was ended so that a new one can try the next message, which may then have to wait."""


class Function(Transform[ConfigT]):
    """The base of Transforms that run a function in a child process. A subclass only says which program to run."""

    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        self._child: ChildProcess | None = None
        self._buffer = SharedResultBuffer(context.scratch)
        self._max_request_messages = sys.maxsize
        self._baseline = 0
        """The most memory that a fresh child has used."""
        self._isolate_next = False
        """Whether the next message runs alone in a fresh child with all available memory, to rule out a leak."""
        self._streak = RejectionStreak()
        self._retry: RetryRequested | None = None
        """It is raised once the messages before the one that asked for it are committed."""

    @abstractmethod
    def program(self) -> Program:
        """Returns the program to run, which must implement the child's half of `protocol`."""

    def open(self) -> None:
        self._ensure_child()

    def close(self) -> None:
        self._stop_child()
        self._buffer.close()

    def process(self, batch: Batch) -> list[Result]:
        deadline = time.monotonic() + BATCH_SECONDS
        results: list[Result] = []
        index, weight_left = 0, BATCH_WEIGHT
        suspect = None  # The index of a message that the child has died on once.
        interrupted = False
        while index < len(batch):
            # The first message always runs, for progress. So does a suspect, as the next batch would forget its crash.
            may_stop = index > 0 and index != suspect
            if may_stop and (interrupted or weight_left <= 0 or time.monotonic() >= deadline):
                batch.stop_at(index)
                break
            self._restart_child_if_full()
            was_isolated = self._isolate_next
            request = self._build_request(batch, index, deadline, weight_left)
            handled, death, interrupted = self._attempt(batch, request)
            results += self._buffer.results()
            weight_left -= self._buffer.totals.weight
            index += handled
            if interrupted:
                suspect = None
            if death is None:
                continue
            if isinstance(death, OutOfMemory):
                # Earlier messages may have leaked the memory, unless this one ran alone in a fresh child.
                is_caused_by_message = was_isolated
                self._isolate_next = not was_isolated
            else:
                # A signal, or work that an earlier message left running, may cause a crash. So it must happen twice.
                is_caused_by_message = isinstance(death, TimedOut) or index == suspect
            if is_caused_by_message:
                batch.reject(index, tr("the function stopped on this message: {cause}", cause=death))
                index += 1
            elif weight_left > 0:
                suspect = index
        inherit_headers(results, batch.headers)
        return results

    def _build_request(self, batch: Batch, first: int, deadline: float, weight_left: int) -> Request:
        part = slice(first, first + min(1 if self._isolate_next else self._max_request_messages, len(batch)))
        milliseconds = max(0, int((deadline - time.monotonic()) * 1000))
        columns = (batch.topics[part], batch.keys[part], batch.values[part], batch.headers[part])
        return Request(first, milliseconds, weight_left, MESSAGE_WEIGHT, *columns)

    def _attempt(self, batch: Batch, request: Request) -> Attempt:
        """Runs a request and records its rejections. A death is reported only if it left a message unhandled."""
        if self._child is None:
            self.context.meanwhile()  # This commits the previous batch, which a failure to start would discard.
        if self._retry is not None:
            raise self._retry
        self.context.allow(2 * self.config.timeout)  # One timeout is for the start, and one for a message.
        child = self._ensure_child()
        rejections: list[Notice] = []
        death = None
        self._buffer.clear()
        try:
            child.run(request, rejections)
            self._max_request_messages = min(self._max_request_messages * 2, sys.maxsize)
            if self._isolate_next:
                child.memory.check()
                self._update_baseline(child)
        except RetryRequested as retry:
            self._retry = retry
            self._stop_child()
        except ChildDied as error:
            death = error
            self.context.memory.restarts += isinstance(death, OutOfMemory)
            self.context.log.warning("the function's process ended", cause=plain(str(death)))  # verbatim
            self._stop_child()
            # Sending the rest of the batch again after every death would take quadratic time.
            self._max_request_messages = 16
        self._isolate_next = False
        handled = self._buffer.handled
        again = self._replace_child_if_broken(range(request.first, request.first + handled), rejections)
        handled -= again
        for rejection in rejections:
            # A message that the buffer does not count as handled runs again, so its rejection does not count yet.
            if rejection.source < request.first + handled:
                batch.reject(rejection.source, rejection.reason)
        return Attempt(handled, death if handled < len(request.keys) else None, bool(again or self._retry))

    def _replace_child_if_broken(self, handled: range, rejections: list[Notice]) -> int:
        """Ends a child that only rejects. Returns how many of its last messages must run again in a new one."""
        if self._child is None:
            return 0
        if again := self._streak.to_run_again(handled, {rejection.source for rejection in rejections}):
            self.context.log.warning("the function is restarted, because it keeps rejecting messages")  # verbatim
            self._stop_child()
        return again

    def _ensure_child(self) -> ChildProcess:
        if self._child is None:
            self._child = ChildProcess(self.program(), self.config, self.context, self._buffer)
            self._child.wait_until_ready()
            if not self._isolate_next:
                self._update_baseline(self._child)
        return self._child

    def _restart_child_if_full(self) -> None:
        if self._child is not None and self._child.memory.is_nearly_full():
            self.context.log.warning("the function is restarted, because it has nearly used up its memory")  # verbatim
            self.context.memory.restarts += 1
            self._stop_child()
            self._isolate_next = True

    def _update_baseline(self, child: ChildProcess) -> None:
        self._baseline = child.memory.baseline = max(self._baseline, child.memory.peak)

    def _stop_child(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None
            self._streak.end()
