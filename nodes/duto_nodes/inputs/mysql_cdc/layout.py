"""Holds a table as the catalog describes it, and finds the changes to it that alter rows without events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from duto_i18n import join, tr
from duto_nodes.inputs.cdc.log_source import Evolution, Layout
from duto_nodes.inputs.mysql_cdc.columns import Column
from duto_nodes.inputs.mysql_cdc.row_format import RowFormat
from duto_runtime.sdk.errors import Misconfigured

AUTO_INCREMENT = "AUTO_INCREMENT"


class TableColumn(NamedTuple):
    """A column, with what only the catalog says about it."""

    column: Column
    declaration: str
    """Its `COLUMN_TYPE`, like `decimal(12,2) unsigned`."""
    collation: str | None
    is_nullable: bool
    has_default: bool
    expression: str
    """What a generated column is computed from, or `AUTO_INCREMENT`."""


class StoredColumn(msgspec.Struct, omit_defaults=True):
    """A column in a table's checkpoint."""

    declaration: str
    length: int = 0
    charset: str | None = None
    required: bool = False
    expression: str = ""
    key_collation: str | None = None
    """The collation of a column of the key, in whose order a snapshot reads."""


class Schema(msgspec.Struct):
    """What a table's checkpoint holds of its columns. Every later release must read it."""

    columns: dict[str, StoredColumn]
    absent: list[str]
    """The columns that are excluded or were dropped. A destination may have wrong values under these names."""
    excluded: list[str] = []


@dataclass(frozen=True, kw_only=True)
class MySqlLayout(Layout):
    columns: tuple[TableColumn, ...]
    """The columns of its events, in order."""
    charset: str
    """The character set of a column that declares none."""
    unsorted_index: str | None = None
    """The key's index, if it does not give the rows in ascending order, as with a prefix or DESC."""

    @cached_property
    def row_format(self) -> RowFormat:
        return RowFormat(self.types, list(self.key.types))

    def column(self, name: str) -> TableColumn | None:
        return next((each for each in self.columns if each.column.name.lower() == name.lower()), None)

    def evolve(self, stored: Any) -> Evolution:
        columns = {each.column.name: self._to_stored(each) for each in self.columns}
        old = Schema(columns, []) if stored is None else msgspec.convert(stored, Schema)
        self._require_still_excluded(old)
        dropped = old.columns.keys() - columns.keys()
        absent = {name.lower() for name in (*old.absent, *dropped, *self.excluded)} - set(map(str.lower, columns))
        causes = (
            _find_cause(each, columns[each.column.name], old, may_be_renamed=bool(dropped)) for each in self.columns
        )
        schema = Schema(columns, sorted(absent), list(self.excluded))
        return Evolution(msgspec.to_builtins(schema), next(filter(None, causes), None))

    def _require_still_excluded(self, old: Schema) -> None:
        """Raises if an excluded column may have a new name. The log does not show that after a gap or a swap."""
        before, now = (
            {name.lower() for name in names} for names in ((*old.columns, *old.excluded), (*self.types, *self.excluded))
        )
        gone = [name for name in old.excluded if name.lower() not in now]
        new = [name for name in self.types if name.lower() not in before]
        if new and len(gone) > sum(name.lower() not in before for name in self.excluded):
            raise Misconfigured(
                tr(
                    "the excluded column {column} of {table} is gone, and may now be named {names}. Add the new name "
                    "to `exclude`. If it is another column, take it out again once the node has run",
                    column=gone[0],
                    table=self.name,
                    names=join(", ", new),
                )
            )

    def _to_stored(self, each: TableColumn) -> StoredColumn:
        return StoredColumn(
            declaration=each.declaration,
            length=each.column.length,
            charset=each.column.charset if each.collation else None,
            required=not each.is_nullable,
            expression=each.expression,
            key_collation=each.collation if each.column.name in self.key.types else None,
        )


def _find_cause(each: TableColumn, new: StoredColumn, schema: Schema, *, may_be_renamed: bool) -> str | None:
    name = each.column.name
    if (old := schema.columns.get(name)) is None:
        is_empty = each.is_nullable and not each.has_default and not each.expression
        if is_empty and not may_be_renamed and name.lower() not in schema.absent:
            return None
        return tr("its column {column} is new, and its rows may have values there", column=name)
    if old == new:
        return None
    keeps_nulls = each.is_nullable or old.required
    old_column = Column.parse(name, old.declaration, old.length, old.charset)
    keeps_rules = (new.expression, new.key_collation) == (old.expression, old.key_collation)
    if keeps_nulls and keeps_rules and each.column.keeps_values_of(old_column):
        return None
    return tr("its column {column} was changed in a way that may alter values", column=name)
