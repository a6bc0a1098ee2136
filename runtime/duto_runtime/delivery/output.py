"""Delivery by an Output: write, store the dead letters, commit at the destination, commit in Kafka."""

from functools import cached_property
from typing import Any, NamedTuple

from confluent_kafka import Producer

from duto_runtime.delivery.handler import Attempt, DeliveryHandler, Pending
from duto_runtime.errors import Halted
from duto_runtime.kafka.clients import deliver
from duto_runtime.message import Batch, Offsets
from duto_runtime.node import Output, Rejections


class Counts(NamedTuple):
    read: int
    written: int
    rejected: int


class DeadLetterSink:
    """Stores an Output's rejections, or halts at the first."""

    def __init__(self, attempt: Attempt) -> None:
        self._copy = attempt.copy
        self._batcher = attempt.batcher
        self.count = 0

    @cached_property
    def _producer(self) -> Producer:
        return self._copy.cluster.producer()

    def store(self, rejections: Rejections) -> None:
        copy = self._copy
        if rejections and copy.spec.on_error == "halt":
            self._batcher.halt_at(*rejections[0])
            raise Halted(None, rejections[0][1])
        if rejections:
            deliver(self._producer, copy.spec.dead_letter_topic, copy.dead_letters(rejections))
            self.count += len(rejections)


class OutputHandler(DeliveryHandler):
    def __init__(self, attempt: Attempt, node: Output[Any], dead_letters: DeadLetterSink) -> None:
        super().__init__(attempt)
        self._node = node
        self._dead_letters = dead_letters
        self._written = 0

    def stored_offsets(self) -> Offsets:
        return self._node.stored_offsets()

    def handle(self, batch: Batch) -> None:
        self._node.write(batch)
        self._dead_letters.store(batch.rejected())
        self._written += batch.handled

    def commit_if_due(self) -> None:
        if self._has_moved(self.pending) and self._node.due():
            self.flush()

    def _commit(self, pending: Pending) -> None:
        self._node.commit(dict(pending.offsets))
        self._meter.count(*self._take_counts())
        self._reader.commit(pending.offsets)
        self._committed(pending)

    def _take_counts(self) -> Counts:
        read, rejected = self._written, self._dead_letters.count
        self._written = self._dead_letters.count = 0
        return Counts(read, max(0, read - rejected), rejected)
