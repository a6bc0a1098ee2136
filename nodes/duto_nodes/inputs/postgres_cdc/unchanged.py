"""Fills in the values that the log leaves out, by reading them from the table, so that every event is a whole row.

The table may be ahead of the log. A value that has changed since is corrected by that change's own event. A row that is
gone gets no event, since the log will soon delete it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from duto_i18n import tr
from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.postgres_cdc.pgoutput import UNCHANGED, Row
from duto_nodes.inputs.postgres_cdc.relation import Change, Relation
from duto_nodes.inputs.postgres_cdc.rows import RowReader

_MAX_ROWS = 4096


@dataclass
class Completed:
    """The first changes of a batch, as many as fit in memory."""

    count: int
    changes: list[Change] = field(default_factory=list)
    """Those of them that are now whole."""
    to_snapshot: dict[str, str] = field(default_factory=dict)


class _TooLarge(Exception):
    pass


class UnchangedValues:
    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._rows = 16
        """How many rows to complete at once. It adapts to the size of their values."""

    def complete(self, changes: Sequence[Change]) -> Completed | None:
        """Completes the first changes, whose transactions must be visible.

        It returns None if a table is locked or has been altered.
        """
        ends = [index + 1 for index, change in enumerate(changes) if UNCHANGED in change[2]]
        while True:
            count = ends[self._rows - 1] if len(ends) > self._rows else len(changes)
            try:
                completed = self._complete_all(changes[:count], may_split=min(len(ends), self._rows) > 1)
            except _TooLarge:
                self._rows = min(len(ends), self._rows) // 2
            else:
                self._rows = min(self._rows + self._rows // 4 + 1, _MAX_ROWS)
                return completed

    def _complete_all(self, changes: Sequence[Change], *, may_split: bool) -> Completed | None:
        completed, size = Completed(len(changes)), 0
        partial_rows: dict[Relation, list[Row]] = defaultdict(list)
        for relation, _, row, _, _ in changes:
            if UNCHANGED in row:
                partial_rows[relation].append(row)
        current = {}
        for relation, rows in partial_rows.items():
            if (found := self._read(relation, rows, completed)) is None:
                return None
            current[relation] = found
        for relation, op, row, transaction, number in changes:
            if UNCHANGED in row:
                if (values := current[relation].get(tuple(row[index] for index in relation.key))) is None:
                    continue
                row = [
                    values.get(name) if text is UNCHANGED else text
                    for name, text in zip(relation.names, row, strict=True)
                ]
                size += sum(map(len, filter(None, row)))
            completed.changes.append((relation, op, row, transaction, number))
        if size > PAGE_BYTES and may_split:
            raise _TooLarge
        return completed

    def _read(
        self, relation: Relation, rows: Sequence[Row], completed: Completed
    ) -> dict[tuple[bytes | None, ...], dict[str, bytes | None]] | None:
        """Returns the current values of the columns that these rows lack, by key."""
        layout, key = relation.layout, list(relation.layout.key.types)
        lacking = [relation.names[index] for index in relation.sent if any(row[index] is UNCHANGED for row in rows)]
        for name in lacking:
            if name not in layout.types or layout.types[name].kind != relation.types[name].source_type.kind:
                cause = tr("the column {column} was altered before a large value in it could be read", column=name)
                completed.to_snapshot[layout.entry.route] = cause
                return {}
        keys = {tuple(row[index].decode() for index in relation.key) for row in rows}
        if (columns := self._reader.by_key(layout, [*key, *lacking], list(keys))) is None:
            return None
        if columns.is_cut:
            raise _TooLarge
        found = zip(*columns.texts, strict=True)
        return {texts[: len(key)]: dict(zip(lacking, texts[len(key) :], strict=True)) for texts in found}
