"""Reads a CDC Input's tables for `duto verify`, as the Input itself would send their rows."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic

import msgspec

from duto_i18n import tr
from duto_nodes.formats.changes import POSITION_HEADER, Op
from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.events import EventBuilder
from duto_nodes.inputs.cdc.keys import Key, coarse_type
from duto_nodes.inputs.cdc.log_source import POSITION, Database, LayoutT, Rows, Watermark
from duto_nodes.inputs.cdc.log_table import LogCheckpoint
from duto_nodes.inputs.cdc.repairs import Repairs, to_checkpoints
from duto_nodes.inputs.cdc.table import Snapshot, TableCheckpoint
from duto_runtime.sdk.comparison import RangeHash, SourcePage, SourceSide
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.node import Context


class CdcSide(SourceSide):
    def __init__(self, entry: Entry, events: EventBuilder, key: Key, context: Context) -> None:
        self.name = str(entry.table)
        self.headers = events.headers(Op.SNAPSHOT, [(POSITION_HEADER, b"")])
        self.key = {name: coarse_type(type_) for name, type_ in key.types.items()}
        self._entry, self._context = entry, context

    @abstractmethod
    def is_current(self, checkpoint: Any) -> bool:
        """Says whether the Input knows the table as it is now, and has nothing to send but its changes."""

    def unfinished_work(self, checkpoints: Mapping[str, Any]) -> str | None:
        route, node = self._entry.route, self._context.node
        stored = msgspec.convert(checkpoints.get(route), TableCheckpoint | None)
        wanted = self._context.topic_ids[route], self._entry.snapshot
        if stored is None or stored.snapshot or (stored.topic_id, stored.snapshot_number) != wanted:
            return tr("n{node} has not finished the snapshot of {table}", node=node, table=self.name)
        if not self.is_current(checkpoints[route]):
            return tr("n{node} has not finished following a change to all of {table}", node=node, table=self.name)
        if Repairs(checkpoints).first([route]):
            return tr("n{node} has not finished the repair of {table}", node=node, table=self.name)
        return None

    def repair_checkpoints(self, keys: Sequence[bytes]) -> dict[str, Any]:
        return to_checkpoints(self._entry.route, keys)


class LogSide(CdcSide, Generic[LayoutT]):
    def __init__(self, database: Database[LayoutT], layout: LayoutT, context: Context) -> None:
        super().__init__(layout.entry._replace(table=layout.name), layout.events, layout.key, context)
        self._database, self._layout = database, layout

    def read_page(self, after: bytes | None, limit: int) -> SourcePage | None:
        snapshot = Snapshot(end_offsets=[], last_key=after.decode() if after else None)
        return to_source_page(self._database.read_page(self._layout, snapshot, limit, self.headers))

    def read_keys(self, keys: Sequence[bytes]) -> SourcePage | None:
        return to_source_page(self._database.read_keys(self._layout, keys, self.headers))

    def hash_range(
        self, columns: Sequence[str], after: bytes | None, limit: int
    ) -> tuple[RangeHash, bytes | None] | None:
        return self._database.hash_range(self._layout, columns, after, limit)

    def watermark(self) -> Watermark:
        return self._database.watermark()

    def has_passed(self, checkpoints: Mapping[str, Any], watermark: Watermark) -> bool:
        return POSITION in checkpoints and self._database.has_passed(checkpoints[POSITION], watermark)

    def is_current(self, checkpoint: Any) -> bool:
        stored = msgspec.convert(checkpoint, LogCheckpoint)
        is_same_table = stored.source.startswith(f"{self._layout.source}/")
        return is_same_table and not stored.truncating and self._layout.evolve(stored.schema).cause is None

    def is_unchanged(self) -> bool:
        return self._database.describe([self._layout.entry]) == [self._layout]


def to_source_page(rows: Rows | None) -> SourcePage | None:
    if rows is None:
        return None
    unsendable = [Message(message.key, b"{}") for message, _ in rows.page.rejected]
    return SourcePage([*rows.page.messages, *unsendable], rows.last_key.encode() if rows.last_key else None)
