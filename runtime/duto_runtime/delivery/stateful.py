"""Delivery by a stateful Transform: its changes of state join the transaction of its results and offsets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from duto_i18n import tr
from duto_runtime.delivery.handler import POLL, Attempt, DeliveryHandler
from duto_runtime.delivery.transactional import PendingBatch, TransactionalHandler
from duto_runtime.kafka.changelog import read_changelog
from duto_runtime.kafka.writer import Writer
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.stateful import Changes, StatefulTransform


class StatefulHandler(TransactionalHandler):
    node: StatefulTransform[Any]

    def __init__(self, attempt: Attempt, writer: Writer, changelog: str) -> None:
        super().__init__(attempt, writer)
        self._changelog = changelog
        self._ticked: Changes = {}

    def on_assign(self) -> None:
        """Comes after the group's offsets are known to be final, so the state read here is the one that they imply."""
        numbers = {partition.number for partition in self._reader.done}
        if len(self._reader.done) != len(numbers) * len(self._copy.spec.sources):
            raise Unavailable(tr("waiting for every copy to read the same topics"))
        super().on_assign()
        self.node.restore(read_changelog(self._copy.cluster, self._changelog, numbers))

    def before_fetch(self) -> float:
        """The offsets are committed again though they have not moved: that fails for a copy that has lost them."""
        if self._reader.done:
            self._processed, self._ticked = PendingBatch(results=self.node.tick()), self.node.changes()
            if self._processed.results or self._ticked:
                self._transact(self._reader.done)
        return POLL

    def _store_state(self) -> None:
        changes, self._ticked = self._ticked or self.node.changes(), {}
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
