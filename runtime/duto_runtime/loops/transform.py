"""The loop of a Transform: results, dead letters and offsets go into one Kafka transaction."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from duto_runtime.kafka.reader import Reader
from duto_runtime.kafka.writer import Writer, unfit
from duto_runtime.loops.reading import ReadingLoop
from duto_runtime.message import Batch, Offsets, Result
from duto_runtime.node import Transform
from duto_runtime.node_copy import Copy
from duto_runtime.spec import Target
from duto_runtime.tracing import carry_trace

_SETTLE_SECONDS = 0.015
"""Kafka refuses a transaction until the last one's markers are written, and librdkafka then waits 20 ms."""
BACKLOG = 5000
"""A batch this large shows a backlog. Putting off the commit of a smaller one would cost latency, and gain little."""


class TransformLoop(ReadingLoop):
    def __init__(self, copy: Copy, kind: type[Transform[Any]]) -> None:
        super().__init__(copy)
        self._kind = kind
        self._waited = False

    def defers(self, messages: int) -> bool:
        waited, self._waited = self._waited, False
        return waited and messages >= BACKLOG

    def read(self, reader: Reader) -> None:
        writer = self.copy.writer()
        try:
            with self.copy.opened(self._kind, meanwhile=self._meanwhile) as node:
                relay = Relay(self.copy, node, reader, writer, lambda: self.commit_deferred())
                self.consume(reader, relay.process, relay.commit, tick=relay.settle)
        finally:
            self.commit_deferred = lambda: None  # It would keep this attempt's producer alive.

    def _meanwhile(self) -> None:
        self._waited = True
        self.commit_deferred()


def transformed(node: Transform[Any], batch: Batch, targets: Mapping[str, Target]) -> Sequence[Result]:
    """The results to send. A message with one that its topic cannot take is rejected."""
    results = node.process(batch)
    carry_trace(results, batch)
    for index, reason in unfit(results, targets):
        batch.reject(results[index].source, f"the function's result cannot be sent: {reason}")
    return [result for result in results if result.source not in batch.rejections] if batch.rejections else results


class Relay:
    """The transaction opens only after the function has run, so a slow function holds back no reader."""

    def __init__(
        self,
        copy: Copy,
        node: Transform[Any],
        reader: Reader,
        writer: Writer,
        commit_deferred: Callable[[], None] = lambda: None,
    ) -> None:
        self._commit_deferred = commit_deferred
        self._copy = copy
        self._node = node
        self._reader = reader
        self._writer = writer
        self._batch = Batch([])
        self._results: Sequence[Result] = ()
        self._took = self._next_batch_at = 0.0

    def settle(self) -> None:
        """After a quick batch, wait before taking the next, which then also holds what came meanwhile."""
        time.sleep(max(0, self._next_batch_at - time.monotonic()))

    def process(self, batch: Batch) -> None:
        began = time.monotonic()
        results = transformed(self._node, batch, self._copy.spec.targets)
        self._commit_deferred()  # In case the node did not wait this time.
        self._batch, self._results = batch, results
        self._took = time.monotonic() - began

    def commit(self, offsets: Offsets) -> None:
        batch, results, writer = self._batch, self._results, self._writer
        letters = self._copy.dead_letters(batch.rejected())
        with writer.transaction():
            writer.send(results)
            writer.store(self._copy.spec.dead_letter_topic, letters)
            self.store()
            writer.add_offsets(self._reader.partitions(offsets), self._reader.consumer.consumer_group_metadata())
        self._batch, self._results = Batch([]), ()
        self._next_batch_at = time.monotonic() + _SETTLE_SECONDS - self._took
        self._copy.status.meter.count(batch.handled, len(results), len(letters))

    def store(self) -> None:
        """Write whatever else belongs in the transaction."""
