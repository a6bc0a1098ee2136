"""Describes a table, and tells which changes to its schema may have changed its rows without events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from psycopg import sql

from duto_i18n import tr
from duto_nodes.inputs.cdc.config import renamed_exclusion
from duto_nodes.inputs.cdc.log_source import Evolution, Layout
from duto_nodes.inputs.postgres_cdc.values import RowEncoder, ValueType


class Column(msgspec.Struct, frozen=True):
    """A row of `pg_attribute`."""

    name: str
    number: int
    type_oid: int
    modifier: int
    sql_type: str
    """The type's name, without a length that a cast would truncate to."""
    version: int
    """The transaction that last altered the column."""
    generated: str
    """`s` for a stored generated column, `v` for a virtual one, and otherwise empty."""
    fills_old_rows: bool
    """Whether it was added with a default, which the rows from before then have."""
    labels: dict[int, str]
    """If its values are enums, their labels by oid."""


class _StoredColumn(msgspec.Struct, array_like=True):
    number: int
    kind: str
    """Its `Kind`, followed by `Column.generated`."""
    version: int
    labels: dict[int, str]


class StoredSchema(msgspec.Struct):
    """What a table's checkpoint holds of its schema. Every later release must read it."""

    file: int
    columns: dict[str, _StoredColumn]
    last_number: int
    former_names: list[str]
    """The columns that its events once had. A destination may still hold their values."""
    excluded: dict[int, str]
    partitions: dict[int, str]


@dataclass(frozen=True, kw_only=True)
class TableLayout(Layout):
    oid: int
    file: int
    """The table's `relfilenode`, which changes when it is rewritten or truncated."""
    columns: list[Column]
    """The columns that are not excluded."""
    value_types: dict[str, ValueType]
    last_number: int
    """The highest number that any column has had."""
    dropped_numbers: list[int]
    version: str
    """Changes with any column."""
    excluded_numbers: dict[int, str]
    partitions: dict[int, str] | None
    """For a partitioned table, by each leaf's oid: its `relfilenode`, a slash, and what attached it."""
    operator_schemas: list[str]
    """The schemas other than `pg_catalog` that hold the operators of the key's index."""

    @cached_property
    def encoder(self) -> RowEncoder:
        return RowEncoder(self.value_types, list(self.key.types))

    @property
    def sql(self) -> sql.Composable:
        """Names the table with its partitions, but without tables that inherit from it."""
        name = sql.Identifier(*self.name)
        return sql.SQL("ONLY {}").format(name) if self.partitions is None else name

    def evolve(self, stored: Any) -> Evolution:
        old = msgspec.convert(stored, StoredSchema | None, str_keys=True)
        columns = {
            each.name: _StoredColumn(
                each.number, f"{self.types[each.name].kind}{each.generated}", each.version, each.labels
            )
            for each in self.columns
        }
        former = sorted({*old.former_names, *old.columns} - columns.keys()) if old else []
        new = StoredSchema(self.file, columns, self.last_number, former, self.excluded_numbers, self.partitions or {})
        schema = msgspec.to_builtins(new, str_keys=True)
        if old is None or old == new:
            return Evolution(schema)
        self._require_still_excluded(old)
        causes = (self._column_change(column, old, columns[column.name]) for column in self.columns)
        if cause := next(filter(None, causes), None):
            return Evolution(schema, cause)
        if newly_excluded := [name for name in self.excluded if name in old.columns]:
            return Evolution(schema, tr("the column {column} is now excluded", column=newly_excluded[0]))
        # PostgreSQL sends nothing for what is done to a whole partition.
        added = sorted(new.partitions.keys() - old.partitions.keys())
        # A new table's file is named after its oid, until the table is truncated or rewritten.
        has_new_file = any(not new.partitions[oid].startswith(f"{oid}/") for oid in added)
        if has_new_file or not old.partitions.items() <= new.partitions.items():
            return Evolution(schema, tr("a partition was detached, dropped, truncated or rewritten"))
        if added:
            return Evolution(schema, tr("a partition was added"), added)
        return Evolution(schema)

    def _require_still_excluded(self, old: StoredSchema) -> None:
        for column in self.columns:
            if (name := old.excluded.get(column.number, column.name)) != column.name:
                raise renamed_exclusion(self.name, name, column.name)

    def _column_change(self, column: Column, old: StoredSchema, now: _StoredColumn) -> str | None:
        was_rewritten = old.file != self.file
        before = old.columns.get(column.name)
        if before and before.number == column.number:
            if before.kind != now.kind or (was_rewritten and before.version != now.version):
                return tr("the type of the column {column} changed", column=column.name)
            if not before.labels.items() <= now.labels.items():
                return tr("a value of the column {column}'s enum was renamed", column=column.name)
            return None
        is_old_column = column.number <= old.last_number
        has_old_name = before is not None or column.name in old.former_names
        # A column that came and went between two looks at the catalog may have had this name.
        may_have_old_name = any(number > old.last_number for number in self.dropped_numbers)
        if is_old_column or has_old_name or may_have_old_name:
            return tr("the column {column} was renamed, replaced or taken out of `exclude`", column=column.name)
        if column.fills_old_rows or column.generated or was_rewritten:
            return tr("the column {column} was added with a default", column=column.name)
        return None
