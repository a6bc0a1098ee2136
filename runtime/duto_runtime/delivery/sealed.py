"""Delivers and commits for a `SealedOutput`.

Batches are staged as for any Output. When a commit is due, the staged offsets are first recorded in Kafka as a seal.
Then the node sends, and then the offsets are committed. After a failure, the next assignment finds the seal, and
`resend` delivers exactly the same messages before any later ones.
"""

import math
import time
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Any, NamedTuple

from confluent_kafka import Message as Record

from duto_runtime.delivery.handler import Attempt, Pending
from duto_runtime.delivery.output import Counts, DeadLetterSink, OutputHandler
from duto_runtime.kafka.seals import OffsetRanges, read_ranges
from duto_runtime.kafka.windows import Windows
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.message import Offsets, Positions
from duto_runtime.sdk.node import Seal, SealedOutput

_WINDOW = "window"
"""The checkpoint that holds the end of the latest window, and the id of its first seal."""
_POLL_SECONDS = 1.0
_CLOCK_SKEW_MS = 1000
"""How long after its end a window is sealed, in case the broker's clock is behind."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class _InFlight(NamedTuple):
    """A seal that is being sent in the background, and what to commit after it."""

    sending: Future[None]
    pending: Pending
    counts: Counts


class SealedHandler(OutputHandler):
    """Seals and sends when the node says that it is due. At most one seal is being sent at a time."""

    _node: SealedOutput[Any]
    seals = True  # The reader must look for an unfinished seal, and call `resend` with it.

    def __init__(
        self, attempt: Attempt, node: SealedOutput[Any], dead_letters: DeadLetterSink, background: Executor
    ) -> None:
        super().__init__(attempt, node, dead_letters)
        self._batcher = attempt.batcher
        self._background = background
        self._in_flight: _InFlight | None = None
        self._last_seal_time = 0
        self._idle = False

    def stored_positions(self) -> Positions:
        return {}

    def stage(self, handled: list[Record], offsets: Offsets) -> None:
        super().stage(handled, offsets)
        self._idle = not handled

    def commit_if_due(self) -> None:
        if self._has_moved(self.pending) and self._node.due():
            super().flush()  # Unlike `self.flush`, this does not wait for a send in the background.
        if self._in_flight and (self._idle or self._in_flight.sending.done()):
            self._complete_send()

    def flush(self) -> None:
        super().flush()
        self._complete_send()

    def resend(self, seal: Seal, ranges: OffsetRanges) -> None:
        """Reads a seal's messages from Kafka, and sends them. A seal cannot shrink, so a halt holds back all of it."""
        if dead_letter_filter := self._filter:
            dead_letter_filter.sealed_at = seal.time / 1000
            read_following = seal.following
            seal = replace(seal, following=lambda: dead_letter_filter.apply(read_following()))
        try:
            with self._copy.cluster.scanner() as scanner:
                for records in read_ranges(scanner, self._copy.spec, ranges):
                    while records:
                        records = records[self._batcher.offer(records, self.handle) :]
            self._node.send(replace(seal, late=self._is_late(seal)))
        except Halted:
            raise self._batcher.halt_error() from None
        if dead_letter_filter:
            dead_letter_filter.sealed_at = math.inf
        self._health.took_messages()
        self._health.committed()
        self._meter.count(*self._take_counts())

    def _commit(self, pending: Pending) -> None:
        self._complete_send()  # Seals are sent and committed in order.
        if not self._has_moved(pending):
            return
        if pending.messages:
            self._health.took_messages()
        if self._written and self._node.staged():
            self._last_seal_time = max(now_ms(), self._last_seal_time + 1)
            seal, _ = self._reader.seal(pending.offsets, self._last_seal_time)
            if sending := self._node.detach(seal):
                self._in_flight = _InFlight(self._background.submit(sending), pending, self._take_counts())
                return
            self._node.send(seal)
        super()._commit(pending)

    def _complete_send(self) -> None:
        """Waits for the seal that is in flight, if any, and then commits its offsets."""
        if self._in_flight is None:
            return
        sending, pending, counts = self._in_flight
        sending.result()
        self._in_flight = None
        self._node.commit(dict(pending.offsets))
        self._meter.count(*counts)
        self._reader.commit(pending.offsets)
        self._after_commit(pending)
        if self.pending.messages:
            self._health.took_messages()

    def _is_late(self, seal: Seal) -> bool:
        """Returns whether another seal has already been sent for this window.

        A window's first seal is recorded before it is sent, so a retry gets the same answer.
        """
        if (end := self._node.window_end(seal.time)) is None:
            return False
        state = self._copy.state
        latest = state.checkpoints().get(_WINDOW)
        if latest is None or latest["end"] < end:
            state.save({_WINDOW: {"end": end, "seal": seal.id}})
            return False
        return bool(latest["seal"] != seal.id)


class WindowedHandler(SealedHandler):
    """Sends each window as one seal. Its messages stay in Kafka until it ends, so a restart has nothing to keep."""

    fetches = False  # The reader keeps the partitions assigned, but reads nothing from them.
    windows: Windows
    _next_poll_at = 0.0

    def stage(self, handled: list[Record], offsets: Offsets) -> None:
        """Does nothing, because this handler fetches nothing."""

    def commit_if_due(self) -> None:
        if self._reader.done and time.time() >= self._next_poll_at:
            self._next_poll_at = self._send_window()
            self._meter.waiting = self._next_poll_at > 0

    def _send_window(self) -> float:
        """Sends and commits the oldest window if it has ended. Returns the time at which to poll again."""
        reader, windows = self._reader, self.windows
        end_offsets = windows.end_offsets(reader.done)
        if (first_time := windows.first_time(reader.done, end_offsets)) is None:
            if reader.has_moved(end_offsets):
                reader.commit(end_offsets)
            return time.time() + _POLL_SECONDS
        window_end = self._node.window_end(first_time) or 0
        if now_ms() < window_end + _CLOCK_SKEW_MS:
            return (window_end + _CLOCK_SKEW_MS) / 1000
        if window_offsets := windows.offsets_before(reader.done, window_end):
            self._meter.waiting = False
            self.resend(*reader.seal(window_offsets, first_time))
            reader.commit(window_offsets)
            self._meter.committed(first_time)
        return 0
