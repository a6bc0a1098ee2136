"""Holds the changes of XA transactions, which are logged when they are prepared, until they are committed.

They are held in the stored position, which must fit in a message. A table with more of them is snapshotted instead.
"""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from duto_nodes.formats.changes import TYPES_HEADER, Op, read_types
from duto_nodes.inputs.cdc.events import EventBuilder
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout
from duto_nodes.inputs.mysql_cdc.position import HeldChanges
from duto_nodes.inputs.mysql_cdc.row_decoder import Change

MAX_HELD_BYTES = 256 * 1024


class PreparedTransactions:
    def __init__(self, prepared: dict[str, dict[str, HeldChanges]]) -> None:
        self.prepared = prepared
        """By XID and route."""
        self._current: dict[str, HeldChanges] = {}
        """The changes of the transaction that is being read. A restart reads them again."""

    def hold(self, events: EventBuilder, changes: Sequence[Change]) -> None:
        types = dict(events.headers(Op.INSERT, []))[TYPES_HEADER] or b""
        held = self._current.setdefault(events.route, HeldChanges(types.decode(), []))
        if held.changes is not None:
            held.changes += ((op, key.decode(), value.decode() if value else None) for op, key, value in changes)
            if len(msgspec.json.encode([self.prepared, self._current])) > MAX_HELD_BYTES:
                self._current[events.route] = HeldChanges("", None)

    def distrust(self) -> None:
        """Forgets the changes so far of the transaction that is being read, since some of them were undone."""
        self._current = dict.fromkeys(self._current, HeldChanges("", None))

    def prepare(self, xid: str) -> None:
        self.prepared[xid], self._current = self._current, {}

    def roll_back(self, xid: str) -> None:
        self.prepared.pop(xid, None)

    def commit(
        self, xid: str, layouts: Mapping[str, MySqlLayout]
    ) -> Iterator[tuple[MySqlLayout, tuple[EventBuilder, list[Change]] | None]]:
        """Yields each table that the transaction may have changed, with its changes if they are known."""
        tables = self.prepared.pop(xid, None)
        for route, layout in layouts.items():
            # A transaction that was prepared before the log was first read may have changed any table.
            held = HeldChanges("", None) if tables is None else tables.get(route)
            if held is None:
                continue
            if held.changes is None or not (types := read_types(held.types.encode())).keys() <= layout.types.keys():
                yield layout, None
                continue
            changes = [(op, key.encode(), value.encode() if value else None) for op, key, value in held.changes]
            yield layout, (EventBuilder(route, layout.name, types, layout.key), changes)
