"""Parses the replication stream into batches of changes, and notices what the catalog cannot tell of their tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from duto_i18n import tr
from duto_nodes.formats.changes import Kind, Op
from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.cdc.keys import Key
from duto_nodes.inputs.postgres_cdc import pgoutput
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.pgoutput import BODY, DELETE, INSERT, TRUNCATE, TYPE, UNCHANGED, UPDATE, Row
from duto_nodes.inputs.postgres_cdc.relation import Change, Relation
from duto_nodes.inputs.postgres_cdc.stream import Stream
from duto_nodes.inputs.postgres_cdc.types import Types

_OPS = {INSERT: Op.INSERT, UPDATE: Op.UPDATE, DELETE: Op.DELETE}
_OTHER_KEY = tr("some of its changes were logged with another key")


@dataclass
class Batch:
    """What has been taken from the stream and not yet sent. Tables are named by their oids."""

    changes: list[Change] = field(default_factory=list)
    is_full: bool = False
    """Whether it ended only because it had enough changes."""
    has_partial_rows: bool = False
    """Whether some rows hold `UNCHANGED`."""
    truncated: list[int] = field(default_factory=list)
    """The tables that were emptied after the last change."""
    to_snapshot: dict[int, str] = field(default_factory=dict)
    partitions: dict[int, int] = field(default_factory=dict)
    """The partitions that the stream has announced, each with its table."""
    has_new_columns: bool = False
    """Whether it ends with columns that differ from their table's layout."""
    is_rechecked: bool = False
    """Whether the catalog was read again for it."""


class BatchReader:
    def __init__(self, stream: Stream, types: Types) -> None:
        self._stream, self._types = stream, types
        self._layouts: Mapping[int, TableLayout] = {}
        self._logged_columns: dict[int, list[pgoutput.RelationColumn]] = {}
        self._relations: dict[int, Relation | None] = {}
        self._parent: int | None = None
        """A partitioned table that was just described. The server describes one of its partitions next."""

    def follow(self, layouts: Mapping[int, TableLayout]) -> None:
        if layouts != self._layouts:
            self._layouts, self._relations = layouts, {}

    def read(self, limit: int, wait: float) -> Batch:
        batch, stream, relations, size = Batch(), self._stream, self._relations, 0
        for data in stream.messages(wait):
            kind = data[BODY]
            if kind not in _OPS:
                self._take_other(batch, kind, data)
                if batch.has_new_columns or batch.truncated:
                    break
                continue
            oid = pgoutput.read_oid(data)
            size += len(data)
            if relation := relations[oid] if oid in relations else self._bind(batch, oid):
                old, new = pgoutput.read_rows(data, relation.width)
                op = self._compare(batch, relation, old, new) if old else _OPS[kind]
                if new:
                    new += relation.unlogged
                    for index in relation.withheld:
                        new[index] = None
                    batch.has_partial_rows |= UNCHANGED in new
                    batch.changes.append((relation, op, new, stream.transaction, stream.changes))  # type: ignore[arg-type]
                size += relation.events.overhead
            batch.is_full = len(batch.changes) >= limit
            if batch.is_full or size >= PAGE_BYTES:
                break
        return batch

    def find_unknown(self, batch: Batch) -> dict[int, str]:
        """Returns the tables of which the batch shows a partition or an enum's value that their layouts lack.

        Either that is new, or it came and went while the node was not looking, and its rows changed without events.
        """
        found = {}
        for partition, oid in batch.partitions.items():
            if oid in self._layouts and partition not in (self._layouts[oid].partitions or ()):
                found[oid] = tr("a partition was detached or dropped")
        for relation in {change[0] for change in batch.changes}:
            layout = self._layouts.get(relation.oid)
            for column in layout.columns if layout else ():
                type_ = relation.types.get(column.name)
                if column.labels and type_ and type_.source_type.kind == Kind.TEXT:
                    index = relation.names.index(column.name)
                    texts = {change[2][index] for change in batch.changes if change[0] is relation}
                    if texts - {None, UNCHANGED, *map(str.encode, column.labels.values())}:
                        found[relation.oid] = tr(
                            "a value of the column {column}'s enum was renamed", column=column.name
                        )
        return found

    def _take_other(self, batch: Batch, kind: int, data: bytes) -> None:
        if kind == TYPE:
            self._types.remember(*pgoutput.read_type(data))
            return
        parent, self._parent = self._parent, None
        if kind == TRUNCATE:
            batch.truncated = pgoutput.read_truncate(data)
            return
        oid, columns = pgoutput.read_oid(data), pgoutput.read_relation(data)
        layout = self._layouts.get(oid)
        if layout is None and parent:
            batch.partitions[oid] = parent
        elif layout and layout.partitions is not None:
            self._parent = oid
        if columns != self._logged_columns.get(oid):
            self._logged_columns[oid] = columns
            self._relations.pop(oid, None)
            batch.has_new_columns = layout is not None and _differ(columns, layout)

    def _bind(self, batch: Batch, oid: int) -> Relation | None:
        """Returns how to read a table's changes, or None if they are to be passed over."""
        self._relations[oid] = None
        if (layout := self._layouts.get(oid)) is None:
            return None
        columns = self._logged_columns[oid]
        logged = {column.name: self._types.get(column.type_oid, column.modifier) for column in columns}
        identity = {column.name for column in columns if column.is_identity}
        key = Key.of({name: logged[name].source_type for name in layout.key.types if name in identity})
        if key.signature != layout.key.signature:
            batch.to_snapshot[oid] = _OTHER_KEY
            return None
        relation = self._relations[oid] = Relation(logged, layout)
        if relation.may_be_renamed:
            batch.to_snapshot[oid] = tr("a column may have been renamed")
        return relation

    def _compare(self, batch: Batch, relation: Relation, old: Row, new: Row | None) -> Op:
        """Adds a delete if the old key is gone, and fills in the new row from the old. Returns the new row's op."""
        if new:
            # An old row that holds only its key has nulls elsewhere. An unchanged value is never null.
            new[:] = (was if now is UNCHANGED and was is not None else now for was, now in zip(old, new, strict=True))
            if relation.key_of(new) == relation.key_of(old):
                return Op.UPDATE
        key: Row = [None] * len(relation.names)
        for index in relation.key:
            key[index] = old[index]
        if any(old[index] in (None, UNCHANGED) for index in relation.key):
            batch.to_snapshot[relation.oid] = _OTHER_KEY
        elif self._stream.transaction:
            batch.changes.append((relation, Op.DELETE, key, self._stream.transaction, self._stream.changes))
        return Op.INSERT


def _differ(columns: list[pgoutput.RelationColumn], layout: TableLayout) -> bool:
    logged = {column.name: (column.type_oid, column.modifier) for column in columns}
    known = {column.name: (column.type_oid, column.modifier) for column in layout.columns if not column.generated}
    has_new_name = logged.keys() - layout.types.keys() - set(layout.excluded)
    return bool(has_new_name) or not known.items() <= logged.items()
