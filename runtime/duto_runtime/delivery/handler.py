"""Defines what the reading loop asks of a handler, and the bookkeeping that all handlers share."""

from abc import abstractmethod
from dataclasses import dataclass, field

from confluent_kafka import Message as Record

from duto_runtime.delivery.batches import Batcher
from duto_runtime.delivery.health import Health
from duto_runtime.kafka.reader import Reader, RebalanceListener
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.message import Batch, Offsets

POLL = 0.25
"""The seconds that a fetch normally waits for messages."""


@dataclass(frozen=True)
class Attempt:
    """The objects that a handler works with, from the opening of its node until a stop or a failure."""

    copy: Copy
    reader: Reader
    batcher: Batcher
    health: Health


@dataclass
class Pending:
    """The work that has been handled and is not yet committed."""

    offsets: Offsets = field(default_factory=dict)
    """The offsets to commit."""
    messages: int = 0
    first_time: int | None = None
    """When the broker appended the first of the messages."""


class DeliveryHandler(RebalanceListener):
    """Gives batches to one kind of node, and decides when and how its work is committed.

    Each iteration of the loop calls `before_fetch`, then `handle` if any messages came, then `stage` and
    `commit_if_due`. Any exception ends the attempt, and the next attempt reads again from the last commit.
    """

    def __init__(self, attempt: Attempt) -> None:
        self._copy = attempt.copy
        self._reader = attempt.reader
        self._health = attempt.health
        self._filter = attempt.batcher.filter
        self._meter = attempt.copy.status.meter
        self.pending = Pending()

    def before_fetch(self) -> float:
        """Does what is due by the clock, and returns how many seconds the fetch may wait for messages."""
        return POLL

    @abstractmethod
    def handle(self, batch: Batch) -> None:
        """Gives the batch to the node, which may leave its last messages for the next call."""

    def stage(self, handled: list[Record], offsets: Offsets) -> None:
        """Adds what the node has handled to `pending`. Offsets can move without records, past transaction markers."""
        pending = self.pending
        pending.offsets.update(offsets)
        pending.messages += len(handled)
        if handled and pending.first_time is None:
            pending.first_time = handled[0].timestamp()[1]
        self._meter.staged += len(handled)

    @abstractmethod
    def commit_if_due(self) -> None:
        """Commits what is pending, unless it is better to gather more first."""

    def flush(self) -> None:
        """Commits everything that is pending, and returns when that is done."""
        pending, self.pending = self.pending, Pending()
        if self._has_moved(pending):
            self._commit(pending)

    def on_revoke(self) -> None:
        self.flush()
        if self._filter:
            self._filter.forget()

    @abstractmethod
    def _commit(self, pending: Pending) -> None:
        """Makes the work durable, and then calls `_after_commit`."""

    def _has_moved(self, pending: Pending) -> bool:
        return bool(pending.offsets) and self._reader.has_moved(pending.offsets)

    def _after_commit(self, pending: Pending) -> None:
        self._reader.mark_committed(pending.offsets)
        self._health.committed()
        self._meter.staged -= pending.messages
        if pending.first_time is not None:
            self._meter.committed(pending.first_time)
