"""Stages the upserts that have `version` or `children`, together with the rows of their related tables.

A message's items are staged under its number, as rows to append to the child table. With them goes a delete of the
parent's key, for the items that they replace.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from duto_nodes.outputs.snowflake.catalog import TYPE_COMMENTS, VERSION_COLUMN, Column, Table
from duto_nodes.outputs.snowflake.schema import SchemaEditor
from duto_nodes.outputs.snowflake.staging import Converted, TableLoad
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.children import (
    Arrays,
    find_key_columns,
    item_rows,
    naming_array,
    position_comment,
    require_same_parent,
    split_arrays,
)
from duto_nodes.outputs.tables.columns import map_to_columns, match_name
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.related import POSITION
from duto_nodes.outputs.tables.rows import FieldValues, Rows
from duto_nodes.outputs.tables.types import TypeOrigin
from duto_nodes.outputs.tables.versions import VersionField, other_key_error


class ChildLoad(TableLoad):
    """Stages the items for one child table."""

    def __init__(
        self,
        number: int,
        table: Table,
        config: TableConfig,
        schema_editor: SchemaEditor,
        parent: TableName,
        foreign_keys: Sequence[Mapping[str, str]],
    ) -> None:
        """`parent` is the user's table, and `foreign_keys` are this table's to it."""
        super().__init__(number, table, config, schema_editor)
        self._parent = parent
        self._foreign_keys = foreign_keys

    def convert_items(
        self, field: str, arrays: Arrays, parents: Converted, numbers: Sequence[int]
    ) -> list[tuple[Converted, list[int]]]:
        """Returns the rows to stage for these arrays, in parts, each with its messages' numbers. Stages nothing."""
        own_key = self._key_columns(parents)
        planned = _follow_key(self.planned, {own: parents.planned.columns[name] for name, own in own_key.items()})
        if not self.planned.columns:
            position = Column(POSITION.upper(), "NUMBER(10,0)", comment=position_comment(planned.name, self._parent))
            planned = replace(planned, columns=planned.columns | {position.name: position})

        def key_of(indexes: Sequence[int]) -> tuple[dict[str, FieldValues], dict[str, pa.Array]]:
            texts = {own: parents.texts[name].take(pa.array(indexes, pa.int64())) for name, own in own_key.items()}
            return dict.fromkeys(texts, FieldValues(indexes)), texts

        fields, texts = key_of(list(arrays))
        deletes = Rows(len(arrays), fields, tuple(fields), list(range(len(arrays))))
        parts = [(Converted(planned, deletes, texts if arrays else {}), [numbers[index] for index in arrays])]
        for rows, indexes in item_rows(field, arrays, parents.rows, own_key):
            fields, texts = key_of(indexes)
            items = self._convert(planned, map_to_columns(rows, planned.columns, planned.column_name), given=texts)
            planned, rows = items.planned, Rows(rows.count, items.rows.fields | fields)
            parts.append((Converted(planned, rows, items.texts | texts), [numbers[index] for index in indexes]))
        return parts

    def _key_columns(self, parents: Converted) -> dict[str, str]:
        """Returns this table's column for each column of its parent's key."""
        if not self.planned.columns:
            return {name: name for name in parents.rows.key}
        return child_key_columns(self.planned, self._parent, parents.rows.key, self._foreign_keys)


class EventLoad(TableLoad):
    """Stages the rows for a parent table, and their items."""

    def __init__(
        self,
        number: int,
        table: Table,
        config: TableConfig,
        schema_editor: SchemaEditor,
        children: Mapping[str, ChildLoad],
        deleted: Table | None,
    ) -> None:
        super().__init__(number, table, config, schema_editor)
        self.children = children
        self.deleted = deleted
        """The table of deleted keys as it is in Snowflake, if `version` is set."""
        self.reread: set[int] = set()
        """The numbers of the deletes that the node had loaded before a replay."""

    def version_field(self, new_columns: Iterable[str] = ()) -> VersionField:
        columns = {*self.planned.columns, *new_columns}
        return VersionField(self._config.version or "", columns, self.planned.column_name)

    def plan_deleted(self) -> Table:
        """Returns the table of deleted keys as it must be. It has no columns until there is a delete."""
        assert self.deleted is not None
        key = {name: self.planned.columns[name] for name in self.key}
        if self.deleted.columns:
            if missing := [name for name in key if name not in self.deleted.columns]:
                raise other_key_error(self.deleted.name, missing[0])
            return _follow_key(self.deleted, key)
        if not self.deletes:
            return self.deleted
        table = _follow_key(self.deleted, key)
        return replace(table, columns=table.columns | {VERSION_COLUMN: Column(VERSION_COLUMN, "VARCHAR")})

    def stage(self, chunk: Messages, numbers: Sequence[int]) -> list[pa.RecordBatch]:
        if not (rows := self._read(chunk)).count:
            return []
        table, numbers = self.planned, numbers[-rows.count :]
        rows, arrays = split_arrays(
            rows, self.children, lambda field: bool(match_name(table.column_name(field), table.columns))
        )
        rows = self._match_columns(rows)
        if self.deleted:
            version = self.version_field(rows.fields)
            version.read(rows)
            if version.column in table.columns and table.columns[version.column].generated:
                raise version.generated_error(table.name)
        parents = self._convert(table, rows)
        items = []
        for field, child in self.children.items():
            with naming_array(field):
                items += [(child, *part) for part in child.convert_items(field, arrays[field], parents, numbers)]
        # Nothing is accepted before this point, so that a rejected message leaves nothing in any table.
        if reread := chunk.reread[-rows.count :]:
            self.reread.update(numbers[index] for index in rows.deletes if reread[index])
        return [self.accept(parents, numbers), *(child.accept(part, at) for child, part, at in items)]


def child_key_columns(
    child: Table, parent: TableName, key: Sequence[str], foreign_keys: Iterable[Mapping[str, str]]
) -> dict[str, str]:
    """Returns the child table's columns for its parent's key, or raises `Misconfigured`."""
    require_same_parent(child.name, parent, (column.comment for column in child.columns.values()))
    writable = {name: column.origin for name, column in child.columns.items() if not column.generated}
    unique_keys = [set(child.key), *({name} for name, column in child.columns.items() if column.is_identity)]
    return find_key_columns(child.name, parent, key, writable, unique_keys, foreign_keys)


def _follow_key(table: Table, key: Mapping[str, Column]) -> Table:
    """Returns a related table with copies of its parent's key columns, whose types follow the parent's.

    They have no constraint, since that would keep a type from changing.
    """
    origin = TypeOrigin.MIRRORED
    copies = {
        name: Column(name, column.sql_type, comment=TYPE_COMMENTS[origin], origin=origin)
        for name, column in key.items()
        if name not in table.columns or table.columns[name].origin is origin
    }
    return replace(table, columns=table.columns | copies)
