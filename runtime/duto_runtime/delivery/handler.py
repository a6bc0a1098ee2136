"""What the reading loop asks of a handler, and the bookkeeping that all handlers share."""

from abc import abstractmethod
from dataclasses import dataclass, field

from confluent_kafka import Message as Record

from duto_runtime.delivery.batches import Batcher
from duto_runtime.delivery.health import Health
from duto_runtime.kafka.reader import Reader, RebalanceListener
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.message import Batch, Offsets

POLL = 0.25


@dataclass(frozen=True)
class Attempt:
    """What a handler works with, from the opening of its node until a stop or a failure."""

    copy: Copy
    reader: Reader
    batcher: Batcher
    health: Health


@dataclass
class Pending:
    """What has been handled and is not yet committed."""

    offsets: Offsets = field(default_factory=dict)
    """Where each partition stands after it."""
    messages: int = 0
    first_time: int | None = None
    """When the broker took its first message."""


class DeliveryHandler(RebalanceListener):
    """Each turn of the loop calls `before_fetch`, `handle` if anything came, `stage` and `commit_if_due`.

    Whatever a method raises ends the attempt, and the next one reads again from the last commit.
    """

    def __init__(self, attempt: Attempt) -> None:
        self._copy = attempt.copy
        self._reader = attempt.reader
        self._health = attempt.health
        self._screen = attempt.batcher.screen
        self._meter = attempt.copy.status.meter
        self.pending = Pending()

    def before_fetch(self) -> float:
        """Do what is due by the clock. Returns how many seconds the fetch may wait for messages."""
        return POLL

    @abstractmethod
    def handle(self, batch: Batch) -> None:
        """Give the batch to the node, which may leave its end for later."""

    def stage(self, handled: list[Record], offsets: Offsets) -> None:
        """Add what the node has handled to what is pending. Offsets also move with no record, over markers."""
        pending = self.pending
        pending.offsets.update(offsets)
        pending.messages += len(handled)
        if handled and pending.first_time is None:
            pending.first_time = handled[0].timestamp()[1]
        self._meter.staged += len(handled)

    @abstractmethod
    def commit_if_due(self) -> None:
        """Commit what is pending, unless it is better to gather more first."""

    def flush(self) -> None:
        """Commit all that is pending, and return once that has ended: before a stop, a halt or a rebalance."""
        pending, self.pending = self.pending, Pending()
        if self._has_moved(pending):
            self._commit(pending)

    def on_revoke(self) -> None:
        self.flush()
        if self._screen:
            self._screen.forget()

    @abstractmethod
    def _commit(self, pending: Pending) -> None:
        """Make it durable, and then call `_committed`."""

    def _has_moved(self, pending: Pending) -> bool:
        return bool(pending.offsets) and self._reader.moved(pending.offsets)

    def _committed(self, pending: Pending) -> None:
        self._reader.committed(pending.offsets)
        self._health.committed()
        self._meter.staged -= pending.messages
        if pending.first_time is not None:
            self._meter.committed(pending.first_time)
