"""Holds the changes of XA transactions, which are logged when they are prepared, until they are committed.

They are held in the stored position, which must fit in a message. A table with more of them is snapshotted instead.
"""

from collections.abc import Iterator, Sequence

import msgspec

from duto_nodes.formats.changes import write_types
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout
from duto_nodes.inputs.mysql_cdc.position import HeldChanges
from duto_nodes.inputs.mysql_cdc.row_decoder import Change, RowDecoder
from duto_nodes.inputs.mysql_cdc.statements import Tables

MAX_HELD_BYTES = 256 * 1024


class PreparedTransactions:
    def __init__(self, prepared: dict[str, list[HeldChanges]]) -> None:
        self.prepared = prepared
        self._current: dict[TableName, HeldChanges] = {}
        """The changes of the transaction that is being read. A restart reads them again."""

    def hold(self, decoder: RowDecoder, changes: Sequence[Change]) -> None:
        table = decoder.table
        held = self._current.setdefault(table, HeldChanges(table, write_types(decoder.types).decode(), []))
        if held.changes is not None:
            held.changes += (
                (op, key.decode(), value.decode() if value else None, nulls) for op, key, value, nulls in changes
            )
            if len(msgspec.json.encode([self.prepared, *self._current.values()])) > MAX_HELD_BYTES:
                self.lose(table)

    def lose(self, table: TableName) -> None:
        """Notes that the transaction has changes to a table that are not held. It may be mirrored by the commit."""
        self._current[table] = HeldChanges(table)

    def lose_all(self) -> None:
        self._current = {table: HeldChanges(table) for table in self._current}

    def prepare(self, xid: str) -> None:
        self.prepared[xid], self._current = list(self._current.values()), {}

    def roll_back(self, xid: str) -> None:
        self.prepared.pop(xid, None)

    def commit(self, xid: str, tables: Tables) -> Iterator[tuple[MySqlLayout, list[Change] | None]]:
        """Yields each table that the transaction may have changed, with its changes if they are held."""
        if xid not in self.prepared:  # It was prepared before the log was first read.
            yield from ((layout, None) for layout in tables.layouts)
        for held in self.prepared.pop(xid, ()):
            if not (layout := tables.find(held.table)):
                continue
            if held.changes is None or held.types != write_types(layout.types).decode():
                yield layout, None
                continue
            changes = [
                (op, key.encode(), value.encode() if value else None, nulls) for op, key, value, nulls in held.changes
            ]
            yield layout, changes
