"""Delivery by a `SealedOutput`: fix the offsets in Kafka, send, and then commit."""

import math
import time
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Any, NamedTuple

from confluent_kafka import Message as Record

from duto_runtime.delivery.handler import Attempt, Pending
from duto_runtime.delivery.output import Counts, DeadLetterSink, OutputHandler
from duto_runtime.kafka.seals import Spans, read_spans
from duto_runtime.kafka.windows import Windows
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.message import Offsets, Positions
from duto_runtime.sdk.node import Seal, SealedOutput

_WINDOW = "window"
_LOOK_EVERY = 1.0
_CLOCK_SKEW_MS = 1000
"""How long after its end a window is cut, in case the broker's clock is behind."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class _InFlight(NamedTuple):
    """A seal that is being sent in the background, and what to commit after it."""

    sending: Future[None]
    pending: Pending
    counts: Counts


class SealedHandler(OutputHandler):
    _node: SealedOutput[Any]
    seals = True

    def __init__(
        self, attempt: Attempt, node: SealedOutput[Any], dead_letters: DeadLetterSink, background: Executor
    ) -> None:
        super().__init__(attempt, node, dead_letters)
        self._batcher = attempt.batcher
        self._background = background
        self._in_flight: _InFlight | None = None
        self._last_time = 0
        self._idle = False

    def stored_positions(self) -> Positions:
        return {}

    def stage(self, handled: list[Record], offsets: Offsets) -> None:
        super().stage(handled, offsets)
        self._idle = not handled

    def commit_if_due(self) -> None:
        if self._has_moved(self.pending) and self._node.due():
            super().flush()
        if self._in_flight and (self._idle or self._in_flight.sending.done()):
            self._complete_send()

    def flush(self) -> None:
        super().flush()
        self._complete_send()

    def resend(self, seal: Seal, spans: Spans) -> None:
        """Read a seal's messages, and send them. A seal cannot shrink, so a halt within it holds back all of it."""
        if screen := self._screen:
            screen.sealed_at, following = seal.time / 1000, seal.following
            seal = replace(seal, following=lambda: screen.taken(following()))
        try:
            with self._copy.cluster.scanner() as scanner:
                for records in read_spans(scanner, self._copy.spec, spans):
                    while records:
                        records = records[self._batcher.offer(records, self.handle) :]
            self._node.send(replace(seal, late=self._is_late(seal)))
        except Halted:
            raise self._batcher.stuck() from None
        if screen:
            screen.sealed_at = math.inf
        self._health.took_messages()
        self._health.committed()
        self._meter.count(*self._take_counts())

    def _commit(self, pending: Pending) -> None:
        self._complete_send()
        if not self._has_moved(pending):
            return
        if pending.messages:
            self._health.took_messages()
        if self._written and self._node.staged():
            self._last_time = max(now_ms(), self._last_time + 1)
            seal, _ = self._reader.seal(pending.offsets, self._last_time)
            if sending := self._node.detach(seal):
                self._in_flight = _InFlight(self._background.submit(sending), pending, self._take_counts())
                return
            self._node.send(seal)
        super()._commit(pending)

    def _complete_send(self) -> None:
        """Wait for the seal that is in flight, if one is, and commit its offsets."""
        if self._in_flight is None:
            return
        sending, pending, counts = self._in_flight
        sending.result()
        self._in_flight = None
        self._node.commit(dict(pending.offsets))
        self._meter.count(*counts)
        self._reader.commit(pending.offsets)
        self._committed(pending)
        if self.pending.messages:
            self._health.took_messages()

    def _is_late(self, seal: Seal) -> bool:
        """A window belongs to its first seal. That is stored before it is sent, so a retry gets the same answer."""
        if (end := self._node.window_end(seal.time)) is None:
            return False
        state = self._copy.state
        latest = state.checkpoints().get(_WINDOW)
        if latest is None or latest["end"] < end:
            state.save({_WINDOW: {"end": end, "seal": seal.id}})
            return False
        return bool(latest["seal"] != seal.id)


class WindowedHandler(SealedHandler):
    """Leaves each window's messages in Kafka until it has ended, so that a restart has nothing to keep."""

    fetches = False
    windows: Windows
    _look_at = 0.0

    def stage(self, handled: list[Record], offsets: Offsets) -> None:
        """Nothing is fetched, so nothing is ever pending."""

    def commit_if_due(self) -> None:
        if self._reader.done and time.time() >= self._look_at:
            self._look_at = self._send_window()
            self._meter.waiting = self._look_at > 0

    def _send_window(self) -> float:
        """Send the oldest window if it has ended. Returns when to look again."""
        reader, windows = self._reader, self.windows
        ends = windows.ends(reader.done)
        if (first := windows.first_time(reader.done, ends)) is None:
            if reader.moved(ends):
                reader.commit(ends)
            return time.time() + _LOOK_EVERY
        end = self._node.window_end(first) or 0
        if now_ms() < end + _CLOCK_SKEW_MS:
            return (end + _CLOCK_SKEW_MS) / 1000
        if cut := windows.cut(reader.done, end):
            self._meter.waiting = False
            self.resend(*reader.seal(cut, first))
            reader.commit(cut)
            self._meter.committed(first)
        return 0
