"""Delivers and commits for a Transform.

The node processes a batch. Then its results, its dead letters and the offsets go into one Kafka transaction. After a
failure that transaction is aborted and the batch is processed again, so downstream nodes see each result once.
"""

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
"""The least time between transactions.

Kafka refuses one until the markers of the last are written, and librdkafka then waits 20 ms.
"""
BACKLOG = 5000
"""The batch size that shows a backlog. Deferring the commit of a smaller batch would add latency, and gain little."""


def transformed(node: Transform[Any], batch: Batch, targets: Mapping[str, Target]) -> Sequence[Result]:
    """Runs the node on a batch, and returns the results to send.

    A message is rejected if a topic cannot take one of its results. Results of messages that the node left for the next
    call are dropped, since it will make them again.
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
    """How long the node took to process the batch."""


class TransactionalHandler(DeliveryHandler):
    """Commits each batch in one transaction. That begins after the node has run, so a slow node delays no reader.

    Normally the commit follows `handle` at once. But if the batch is large and the node called `meanwhile`, the commit
    is deferred: it is made in the next batch's `meanwhile`, while another process works on that batch.
    """

    node: Transform[Any]

    def __init__(self, attempt: Attempt, writer: Writer, sender: ResultSender | None = None) -> None:
        """A stateful node has no `sender`, so its results carry no origin: they always show its newest state."""
        super().__init__(attempt)
        self._sender = sender
        self._writer = writer
        self._processed = PendingBatch()
        self._node_waited = False
        self._deferred = False
        """Whether the commit of the pending batch waits for the next batch's `meanwhile`."""
        self._next_batch_at = 0.0

    def on_assign(self) -> None:
        """Records where reading begins, so that a downstream Output can detect repeats after a restore."""
        copy = self._copy
        oldest = self._reader.oldest_unread()
        record_start(copy.state, copy.slot, Start([source.name for source in copy.spec.sources], oldest))

    def before_fetch(self) -> float:
        """Waits briefly after a quick batch, so that the next one is larger and Kafka is ready for its transaction."""
        time.sleep(max(0, self._next_batch_at - time.monotonic()))
        return 0 if self._deferred else POLL

    def handle(self, batch: Batch) -> None:
        began = time.monotonic()
        results = transformed(self.node, batch, self._copy.spec.targets)
        self._commit_deferred()  # The node may not have called `meanwhile` this time.
        self._processed = PendingBatch(batch, results, time.monotonic() - began)

    def meanwhile(self) -> None:
        """Commits the previous batch, if that was deferred. The node calls this within `process`, before it waits."""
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
            self._health.took_messages()  # The next batch is being processed, and is not committed.

    def _commit(self, pending: Pending) -> None:
        self._transact(pending.offsets)
        self._after_commit(pending)

    def _transact(self, offsets: Offsets) -> None:
        """Commits the processed batch and these offsets in one transaction."""
        processed, writer = self._processed, self._writer
        disk = self._copy.disk
        rejected = (message for message, _ in processed.batch.rejected())
        disk.require(disk.size_of(processed.results) + disk.size_of(rejected), len(processed.batch))
        with writer.transaction():
            if self._sender and (processed.batch.rejections or processed.batch.redrives):
                dead_letters = self._sender.send(processed.batch, processed.results)
            else:
                writer.send(processed.results)
                dead_letters = self._copy.dead_letters(processed.batch.rejected())
            writer.store(self._copy.spec.dead_letter_topic, dead_letters)
            self._store_state()
            writer.add_offsets(self._reader.commit_entries(offsets), self._reader.group_metadata())
        self._processed = PendingBatch()
        self._next_batch_at = time.monotonic() + _SETTLE_SECONDS - processed.seconds
        self._meter.count(processed.batch.handled, len(processed.results), len(dead_letters))

    def _store_state(self) -> None:
        """Writes the changes of state into the open transaction. Only a stateful node has any."""


@contextmanager
def open_transactional(attempt: Attempt, kind: type[Transform[Any]]) -> Iterator[DeliveryHandler]:
    writer = attempt.copy.writer()
    handler = TransactionalHandler(attempt, writer, ResultSender(attempt.copy, writer))
    try:
        with attempt.copy.opened(kind, meanwhile=handler.meanwhile) as handler.node:
            yield handler
    finally:
        vars(handler).pop("node", None)  # Otherwise their reference cycle would keep the producer alive.
