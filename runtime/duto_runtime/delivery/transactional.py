"""Delivery by a Transform: results, dead letters and offsets go into one Kafka transaction."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from duto_i18n import tr
from duto_runtime.delivery.handler import POLL, Attempt, DeliveryHandler, Pending
from duto_runtime.kafka.starts import Start, record_start
from duto_runtime.kafka.writer import Writer, unsendable
from duto_runtime.redrive.results import ResultSender
from duto_runtime.sdk.message import Batch, Offsets, Result
from duto_runtime.sdk.node import Transform
from duto_runtime.sdk.spec import Target
from duto_runtime.sdk.tracing import carry_trace

_SETTLE_SECONDS = 0.015
"""Kafka refuses a transaction until the last one's markers are written, and librdkafka then waits 20 ms."""
BACKLOG = 5000
"""A batch this large shows a backlog. Putting off the commit of a smaller one would cost latency, and gain little."""


def transformed(node: Transform[Any], batch: Batch, targets: Mapping[str, Target]) -> Sequence[Result]:
    """The results to send. A message with one that its topic cannot take is rejected.

    What the node made of messages that it left for the next call is dropped, since it makes that again.
    """
    results = node.process(batch)
    if batch.handled < len(batch):
        results = [result for result in results if result.source < batch.handled]
    carry_trace(results, batch)
    for index, reason in unsendable(results, targets):
        batch.reject(results[index].source, tr("the function's result cannot be sent: {reason}", reason=reason))
    return [result for result in results if result.source not in batch.rejections] if batch.rejections else results


@dataclass
class PendingBatch:
    """A batch that the node has processed, and whose transaction has not begun."""

    batch: Batch = field(default_factory=lambda: Batch([]))
    results: Sequence[Result] = ()
    seconds: float = 0.0
    """How long the node took."""


class TransactionalHandler(DeliveryHandler):
    """The transaction opens only after the node has run, so a slow function holds back no reader.

    Under a backlog, a node that waits for another process has each batch committed while that works on the next.
    """

    node: Transform[Any]

    def __init__(self, attempt: Attempt, writer: Writer, sender: ResultSender | None = None) -> None:
        """Without a `sender`, results carry no origin. A stateful node's are its newest state, whatever caused them."""
        super().__init__(attempt)
        self._sender = sender
        self._writer = writer
        self._processed = PendingBatch()
        self._node_waited = False
        self._deferred = False
        """The pending batch is left for the next one's `meanwhile`."""
        self._next_batch_at = 0.0

    def on_assign(self) -> None:
        copy = self._copy
        oldest = self._reader.oldest_unread()
        record_start(copy.state, copy.slot, Start([source.name for source in copy.spec.sources], oldest))

    def before_fetch(self) -> float:
        """After a quick batch, wait before taking the next, which then also holds what came meanwhile."""
        time.sleep(max(0, self._next_batch_at - time.monotonic()))
        return 0 if self._deferred else POLL

    def handle(self, batch: Batch) -> None:
        began = time.monotonic()
        results = transformed(self.node, batch, self._copy.spec.targets)
        self._commit_deferred()  # In case the node did not wait this time.
        self._processed = PendingBatch(batch, results, time.monotonic() - began)

    def meanwhile(self) -> None:
        """The node calls this within `process`, before it waits."""
        self._node_waited = True
        self._commit_deferred()

    def commit_if_due(self) -> None:
        waited, self._node_waited = self._node_waited, False
        self._deferred = waited and len(self._processed.batch) >= BACKLOG
        if not self._deferred:
            self.flush()

    def flush(self) -> None:
        super().flush()
        self._deferred = False

    def _commit_deferred(self) -> None:
        if self._deferred:
            self.flush()
            self._health.took_messages()  # The next batch is in hand.

    def _commit(self, pending: Pending) -> None:
        self._transact(pending.offsets)
        self._committed(pending)

    def _transact(self, offsets: Offsets) -> None:
        processed, writer = self._processed, self._writer
        disk, rejected = self._copy.disk, (message for message, _ in processed.batch.rejected())
        disk.require(disk.weigh(processed.results) + disk.weigh(rejected), len(processed.batch))
        with writer.transaction():
            if self._sender and (processed.batch.rejections or processed.batch.redrives):
                letters = self._sender.send(processed.batch, processed.results)
            else:
                writer.send(processed.results)
                letters = self._copy.dead_letters(processed.batch.rejected())
            writer.store(self._copy.spec.dead_letter_topic, letters)
            self._store_state()
            writer.add_offsets(self._reader.partitions(offsets), self._reader.group_metadata())
        self._processed = PendingBatch()
        self._next_batch_at = time.monotonic() + _SETTLE_SECONDS - processed.seconds
        self._meter.count(processed.batch.handled, len(processed.results), len(letters))

    def _store_state(self) -> None:
        """Write whatever else belongs in the transaction."""


@contextmanager
def open_transactional(attempt: Attempt, kind: type[Transform[Any]]) -> Iterator[DeliveryHandler]:
    writer = attempt.copy.writer()
    handler = TransactionalHandler(attempt, writer, ResultSender(attempt.copy, writer))
    try:
        with attempt.copy.opened(kind, meanwhile=handler.meanwhile) as handler.node:
            yield handler
    finally:
        vars(handler).pop("node", None)  # The two refer to each other, which would keep the producer alive.
