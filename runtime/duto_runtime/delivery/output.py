"""Delivers and commits for an Output.

Each batch is written, and its dead letters are stored. When the node says that a commit is `due`, it commits at the
destination, and only then are the offsets committed in Kafka. A failure between those two repeats messages, unless the
destination stores the offsets too.
"""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from confluent_kafka import Producer

from duto_runtime.delivery.handler import POLL, Attempt, DeliveryHandler, Pending
from duto_runtime.kafka.clients import deliver
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.end_offsets import confirm_end_offset
from duto_runtime.kafka.starts import Start
from duto_runtime.redrive.upserts import UpsertGuard
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.message import DEAD_LETTERS, Anchor, Anchors, Batch, Position, Positions
from duto_runtime.sdk.node import Output, Rejections

VERIFY_SECONDS = 15.0


class Counts(NamedTuple):
    """The numbers of messages in one commit, for the metrics."""

    read: int
    written: int
    rejected: int


class DeadLetterSink:
    """Stores an Output's rejections as dead letters or, under `on_error: halt`, halts at the first."""

    def __init__(self, attempt: Attempt) -> None:
        self._copy = attempt.copy
        self._batcher = attempt.batcher
        self.count = 0
        self.anchors: Anchors = {}
        """The anchor of the last dead letter. The destination stores it, to detect that a restore lost dead letters."""

    @cached_property
    def _producer(self) -> Producer:
        return self._copy.cluster.producer()

    def store(self, rejections: Rejections) -> None:
        copy = self._copy
        if rejections and copy.spec.on_error == "halt":
            self._batcher.halt_at(*rejections[0])
            raise Halted(None, rejections[0][1])
        if rejections:
            self.write(copy.dead_letters(rejections))

    def write(self, records: Sequence[tuple[bytes, bytes | None]]) -> None:
        self._copy.disk.require(sum(len(key) + len(value or b"") for key, value in records))
        last = deliver(self._producer, self._copy.spec.dead_letter_topic, records)
        self.anchors = {DEAD_LETTERS: Anchor(last, 0)}
        self.count += len(records)

    def has_lost(self, stored: Anchor) -> bool:
        """Returns whether the topic now ends before this dead letter. If so, the next commit stores the real end."""
        spec, cluster = self._copy.spec, self._copy.cluster
        end = confirm_end_offset(cluster, spec.dead_letter_topic, 0, stored.offset + 1)
        is_lost = end <= stored.offset
        if is_lost:
            self.anchors = {DEAD_LETTERS: Anchor(end - 1, 0)}
        return is_lost


class OutputHandler(DeliveryHandler):
    """Writes batches to an `Output`, and commits at the destination before it commits in Kafka."""

    def __init__(self, attempt: Attempt, node: Output[Any], dead_letters: DeadLetterSink) -> None:
        super().__init__(attempt)
        self._node = node
        self._dead_letters = dead_letters
        self._written = 0
        self._verify_at = time.monotonic() + VERIFY_SECONDS
        self._has_committed = False

    def stored_positions(self) -> Positions:
        anchors = self._node.stored_anchors()
        return {at: Position(offset, anchors.get(at)) for at, offset in self._node.stored_offsets().items()}

    def has_lost_dead_letters(self) -> bool:
        stored = self._node.stored_anchors().get(DEAD_LETTERS)
        return stored is not None and self._dead_letters.has_lost(stored)

    def tolerates_repeats(self, start: Start) -> bool:
        traits = self._copy.config.traits()
        return traits.on_repeat == "harmless" or (traits.mirrors and start.changes)

    def on_truncation(self) -> None:
        self._node.source_cut()

    def before_fetch(self) -> float:
        if time.monotonic() >= self._verify_at and not self._has_moved(self.pending):
            self._node.verify()
            self._verify_at = time.monotonic() + VERIFY_SECONDS
        return POLL

    def handle(self, batch: Batch) -> None:
        if batch.redrives and not self.seals:
            UpsertGuard(self._copy, self._reader).write(batch, self)
        else:
            self.write(batch)

    def hold_back(self, dead_letters: Sequence[DeadLetter], unwritten: int) -> None:
        """Stores the dead letters of redriven messages that `UpsertGuard` did not write, or wrote only in part."""
        if dead_letters:
            self._dead_letters.write([letter.record() for letter in dead_letters])
        self._written += unwritten

    def write(self, batch: Batch) -> None:
        self._node.write(batch)
        self._dead_letters.store(batch.rejected())
        self._written += batch.handled

    def commit_if_due(self) -> None:
        if self._has_moved(self.pending) and self._node.due():
            self.flush()

    def _commit(self, pending: Pending) -> None:
        self._node.commit(dict(pending.offsets))
        self._verify_at = time.monotonic() + VERIFY_SECONDS
        # The first commit shows whether the destination stores offsets. If it does, losing them later is an error.
        if not (self._has_committed or self._reader.exactly_once):
            self._reader.exactly_once = bool(self.stored_positions())
        self._has_committed = True
        self._meter.count(*self._take_counts())
        self._reader.commit(pending.offsets)
        self._after_commit(pending)

    def _take_counts(self) -> Counts:
        """Returns the counts since the last call, and resets them."""
        read, rejected = self._written, self._dead_letters.count
        self._written = self._dead_letters.count = 0
        return Counts(read, max(0, read - rejected), rejected)
