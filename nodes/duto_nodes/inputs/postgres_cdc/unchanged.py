"""Fills in the values that the log leaves out, by reading them from the table, so that every event is a whole row.

The table may be ahead of the log. A value that has changed since is corrected by that change's own event. A row that is
gone gets no event, since the log will soon delete it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psycopg import DataError, IntegrityError

from duto_i18n import tr
from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.postgres_cdc.batches import Batch
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.pgoutput import UNCHANGED, Row
from duto_nodes.inputs.postgres_cdc.relation import Change, Relation, by_relation
from duto_nodes.inputs.postgres_cdc.rows import RowReader

_MAX_ROWS = 4096
_ALTERED = tr("a column was altered before a value that the log leaves out could be read")

_Values = dict[tuple[bytes | None, ...], dict[str, bytes | None]]
"""The current values of some columns, by key."""


class Completed(NamedTuple):
    taken: int
    """How many of the batch's first changes were dealt with. More might not fit in memory."""
    changes: list[Change]
    """Those of them that are now whole."""


class TableBusy(Exception):
    """A table is locked, or has been altered since it was described."""


class _TooLarge(Exception):
    pass


class UnchangedValues:
    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._rows = 16
        """How many rows to complete at once. It adapts to the size of their values."""

    def complete(self, batch: Batch, layouts: Mapping[int, TableLayout]) -> Completed:
        """Completes the first changes, whose transactions must be visible. It may raise `TableBusy`."""
        ends = [index + 1 for index, change in enumerate(batch.changes) if UNCHANGED in change[2]]
        while True:
            rows = min(len(ends), self._rows)
            count = ends[rows - 1] if rows < len(ends) else len(batch.changes)
            try:
                whole = self._fill(batch, batch.changes[:count], layouts, may_split=rows > 1)
            except _TooLarge:
                self._rows = rows // 2
            else:
                self._rows = min(self._rows + self._rows // 4 + 1, _MAX_ROWS)
                return Completed(count, whole)

    def _fill(
        self, batch: Batch, changes: Sequence[Change], layouts: Mapping[int, TableLayout], *, may_split: bool
    ) -> list[Change]:
        current: dict[Relation, _Values] = {}
        size = 0
        for relation, group in by_relation([change for change in changes if UNCHANGED in change[2]]).items():
            rows = [change[2] for change in group]
            if (found := self._read(relation, layouts[relation.oid], rows)) is None:
                batch.to_snapshot[relation.oid] = _ALTERED
            current[relation] = found = found or {}
            size += sum(len(text or b"") for row in rows for text in found.get(_key(relation, row), {}).values())
            if size > PAGE_BYTES and may_split:
                raise _TooLarge
        whole = []
        for relation, op, row, transaction, number in changes:
            if UNCHANGED in row:
                if (values := current[relation].get(_key(relation, row))) is None:
                    continue
                row = [
                    values[name] if text is UNCHANGED else text for name, text in zip(relation.names, row, strict=True)
                ]
            whole.append((relation, op, row, transaction, number))
        return whole

    def _read(self, relation: Relation, layout: TableLayout, rows: Sequence[Row]) -> _Values | None:
        """Reads the columns that these rows lack. Returns None if those, or the rows' keys, no longer fit the table."""
        key = list(layout.key.types)
        lacking = [name for index, name in enumerate(relation.names) if any(row[index] is UNCHANGED for row in rows)]
        for name in lacking:
            if name not in layout.types or layout.types[name].kind != relation.types[name].source_type.kind:
                return None
        keys = {tuple(row[index].decode() for index in relation.key) for row in rows}
        try:
            columns = self._reader.by_key(layout, [*key, *lacking], list(keys))
        except (DataError, IntegrityError):
            return None
        if columns is None:
            raise TableBusy(str(layout.name))
        if columns.is_cut:
            raise _TooLarge
        found = zip(*columns.texts(), strict=True)
        return {texts[: len(key)]: dict(zip(lacking, texts[len(key) :], strict=True)) for texts in found}


def _key(relation: Relation, row: Row) -> tuple[bytes | None, ...]:
    return tuple(row[index] for index in relation.key)
