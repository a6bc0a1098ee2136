"""Delivers and commits for a stateful Transform.

It works as for any Transform, but the changes of state join the transaction, and a `tick` that makes results or changes
is committed too. At each assignment, and so after each failure, the state is restored from the changelog.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from duto_i18n import tr
from duto_runtime.delivery.handler import POLL, Attempt, DeliveryHandler
from duto_runtime.delivery.transactional import PendingBatch, TransactionalHandler
from duto_runtime.kafka.changelog import read_changelog
from duto_runtime.kafka.writer import Writer
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.node import Changes, StatefulTransform


class StatefulHandler(TransactionalHandler):
    """Adds a `StatefulTransform`'s changes to each transaction, and restores its state."""

    node: StatefulTransform[Any]

    def __init__(self, attempt: Attempt, writer: Writer, changelog: str) -> None:
        super().__init__(attempt, writer)
        self._changelog = changelog
        self._tick_changes: Changes = {}
        """The changes of the last tick, until they are stored."""

    def on_assign(self) -> None:
        """Restores the state. The group's offsets are final by now, so the changelog matches them."""
        numbers = {partition.number for partition in self._reader.done}
        has_same_partitions_of_every_source = len(self._reader.done) == len(numbers) * len(self._copy.spec.sources)
        if not has_same_partitions_of_every_source:
            raise Unavailable(tr("waiting for every copy to read the same topics"))
        super().on_assign()
        self.node.restore(read_changelog(self._copy.cluster, self._changelog, numbers))

    def before_fetch(self) -> float:
        """Runs the node's `tick`, and commits what it made.

        The transaction includes the unchanged offsets, because Kafka then refuses it to a copy that lost its
        partitions.
        """
        if self._reader.done:
            self._processed = PendingBatch(results=self.node.tick())
            self._tick_changes = self.node.changes()
            if self._processed.results or self._tick_changes:
                self._transact(self._reader.done)
        return POLL

    def _store_state(self) -> None:
        changes = self._tick_changes or self.node.changes()
        self._tick_changes = {}
        for partition, entries in changes.items():
            self._writer.store(self._changelog, entries.items(), partition)


@contextmanager
def open_stateful(attempt: Attempt, kind: type[StatefulTransform[Any]]) -> Iterator[DeliveryHandler]:
    copy, spec = attempt.copy, attempt.copy.spec
    if spec.changelog is None:
        raise Misconfigured(tr("{type} has no changelog topic: its traits must say `stateful`", type=spec.type))
    copy.cluster.require_topics({spec.changelog.name: spec.changelog.id})
    handler = StatefulHandler(attempt, copy.writer(), spec.changelog.name)
    with copy.opened(kind, group=spec.group, targets=spec.targets) as handler.node:
        yield handler
