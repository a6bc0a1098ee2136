"""Holds a transaction's changes until its commit, since the log may say later that they were rolled back.

The server logs undone rows if their transaction also made a temporary table, or changed one that cannot roll back.
"""

from collections.abc import Mapping
from typing import NamedTuple

from duto_nodes.inputs.cdc.events import PAGE_BYTES, EventBuilder
from duto_nodes.inputs.mysql_cdc.row_decoder import Change

_MAX_SAVEPOINTS = 1000


class Batch(NamedTuple):
    events: EventBuilder
    changes: list[Change]
    end: int
    """How many changes the transaction has logged for this table, up to the last of these."""


class UncommittedChanges:
    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._rows = self._bytes = 0
        self._counts: dict[str, int] = {}
        self._savepoints: dict[str, dict[str, int]] = {}

    def add(self, events: EventBuilder, changes: list[Change], sent: Mapping[str, int]) -> None:
        """After a restart, the transaction is read from its start, and the changes that were `sent` are counted off."""
        before = self._counts.get(events.route, 0)
        count = self._counts[events.route] = before + len(changes)
        if changes := changes[max(0, sent.get(events.route, 0) - before) :]:
            self._batches.append(Batch(events, changes, count))
            self._rows += len(changes)
            self._bytes += sum([len(value or key) for _, key, value, _ in changes])

    def fills_page(self, limit: int) -> bool:
        return self._rows >= limit or self._bytes >= PAGE_BYTES

    def take(self) -> list[Batch]:
        batches, self._batches, self._rows, self._bytes = self._batches, [], 0, 0
        return batches

    def set_savepoint(self, name: str) -> None:
        self._savepoints[name] = dict(self._counts)
        if len(self._savepoints) > _MAX_SAVEPOINTS:
            del self._savepoints[next(iter(self._savepoints))]

    def roll_back(self, savepoint: str | None, sent: Mapping[str, int]) -> set[str]:
        """Drops the changes after a savepoint, or all of them. Returns the routes that need a snapshot even so."""
        kept = {} if savepoint is None else self._savepoints.get(savepoint)
        if kept is None:
            self.take()
            return set(self._counts)
        while self._batches and self._batches[-1].end > kept.get(self._batches[-1].events.route, 0):
            self._batches.pop()
        return {route for route, count in sent.items() if count > kept.get(route, 0)}
