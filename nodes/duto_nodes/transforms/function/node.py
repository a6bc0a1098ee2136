"""A Transform that hands its batches to a child process, and charges a failure to the message that caused it."""

import sys
import time
from abc import abstractmethod
from typing import NamedTuple, TypeVar

from duto_i18n import tr
from duto_nodes.transforms.function.child import Child, Died, OutOfMemory, Program, TimedOut
from duto_nodes.transforms.function.config import FunctionConfig
from duto_nodes.transforms.function.protocol import (
    BATCH_WEIGHT,
    MESSAGE_WEIGHT,
    Ledger,
    Notice,
    Request,
    inherit_headers,
)
from duto_runtime.sdk.message import Batch, Result
from duto_runtime.sdk.node import Context, Transform

ConfigT = TypeVar("ConfigT", bound=FunctionConfig)

BATCH_SECONDS = 1.0
"""A batch ends early after this long, so that a slow function keeps no transaction open."""


class Attempt(NamedTuple):
    """How far one request got."""

    handled: int
    death: Died | None


class Function(Transform[ConfigT]):
    """A subclass says only which program to run."""

    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        self._child: Child | None = None
        self._ledger = Ledger(context.scratch)
        self._window = sys.maxsize
        self._need = 0
        """The most memory that a fresh child has taken."""
        self._alone = False
        """The next message gets a fresh child and all the room there is, to tell a leak from a need."""

    @abstractmethod
    def program(self) -> Program:
        """A program that speaks the child's half of `protocol`."""

    def open(self) -> None:
        self._ready_child()

    def close(self) -> None:
        self._end_child()
        self._ledger.close()

    def process(self, batch: Batch) -> list[Result]:
        deadline = time.monotonic() + BATCH_SECONDS
        results: list[Result] = []
        index, room = 0, BATCH_WEIGHT
        suspect = None
        while index < len(batch):
            if index and index != suspect and (room <= 0 or time.monotonic() >= deadline):
                batch.stop_at(index)
                break
            self._retire_full_child()
            alone = self._alone
            handled, death = self._attempt(batch, self._request(batch, index, deadline, room))
            results += self._ledger.results()
            room -= self._ledger.tally.weight
            index += handled
            if death is None:
                continue
            # A signal, or work left running by an earlier message, may be the cause: only a second death is proof.
            proven = alone if isinstance(death, OutOfMemory) else index == suspect
            self._alone = isinstance(death, OutOfMemory) and not proven
            if proven or isinstance(death, TimedOut):
                batch.reject(index, tr("the function stopped on this message: {death}", death=death))
                index += 1
            elif room > 0:
                suspect = index
        inherit_headers(results, batch.headers)
        return results

    def _request(self, batch: Batch, first: int, deadline: float, room: int) -> Request:
        part = slice(first, first + min(1 if self._alone else self._window, len(batch)))
        milliseconds = max(0, int((deadline - time.monotonic()) * 1000))
        columns = (batch.topics[part], batch.keys[part], batch.values[part], batch.headers[part])
        return Request(first, milliseconds, room, MESSAGE_WEIGHT, *columns)

    def _attempt(self, batch: Batch, request: Request) -> Attempt:
        """Run a request and record its rejections. A death is reported only if it left a message unhandled."""
        self.context.allow(2 * self.config.timeout)  # to start, and for one message
        child = self._ready_child()
        rejections: list[Notice] = []
        death = None
        self._ledger.clear()
        try:
            child.run(request, rejections)
            self._window = min(self._window * 2, sys.maxsize)
            if self._alone:
                child.gauge.check()
                self._learn_need(child)
        except Died as error:
            death = error
            self.context.memory.restarts += isinstance(death, OutOfMemory)
            self.context.log.warning(tr("the function's process ended"), cause=str(death))
            self._end_child()
            # Sending the whole rest again after every death would take quadratic time.
            self._window = 16
        self._alone = False
        handled = self._ledger.handled
        for rejection in rejections:
            if rejection.source < request.first + handled:
                batch.reject(rejection.source, rejection.reason)
        return Attempt(handled, death if handled < len(request.keys) else None)

    def _ready_child(self) -> Child:
        if self._child is None:
            self._child = Child(self.program(), self.config, self.context, self._ledger)
            self._child.await_ready()
            if not self._alone:
                self._learn_need(self._child)
        return self._child

    def _retire_full_child(self) -> None:
        if self._child is not None and self._child.gauge.is_nearly_full():
            self.context.log.warning(tr("the function is restarted, because it has nearly used up its memory"))
            self.context.memory.restarts += 1
            self._end_child()
            self._alone = True

    def _learn_need(self, child: Child) -> None:
        self._need = child.gauge.need = max(self._need, child.gauge.peak)

    def _end_child(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None
