"""Decides which columns are masked (`pii`) or left out (`hidden`) wherever a table is shown.

A table's shape has the marks that it inherited when it was built. The same values are also in the tables that a Silver
read, and in tables built before a mark was declared. So the projects' declared marks are applied on top of the shapes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec.structs import replace

from duto_medallion.base.catalog import Catalog
from duto_medallion.base.tables import INGEST_COLUMNS, Column, Shape, Table, sanitised
from duto_medallion.sql.marks import TaskMarks

MASK = "•••"

_Flag = Literal["pii", "hidden"]
_MarkedColumns = defaultdict[str, set[str]]
"""The names of the marked columns of each table."""
_REJECTED_PREFIX = Table("silver", "").rejected.name
_NEVER_MASKED = {*(column.name for column in INGEST_COLUMNS), "_op"}


class Masks:
    """Works out the marks of every table in a catalog, by following the declared marks along the lineage."""

    def __init__(self, catalog: Catalog) -> None:
        self._tables = catalog.tables
        self._marks = [marks for project in catalog.marks.values() for marks in project]
        self._reads = {name: set(entry.reads) for name, entry in self._tables.items()}
        self._origins: dict[tuple[str, str], list[str]] = {}
        for marks in self._marks:
            self._reads.setdefault(marks.table, set()).update(marks.reads)
            for name, sources in marks.origins.items():
                self._origins.setdefault((marks.table, name), []).extend(sources)
        self._pii, self._hidden = self._propagate_upstream("pii"), self._propagate_upstream("hidden")
        for table, entry in self._tables.items():
            has_marks = table.startswith("bronze:") and bool(self._pii[table] or self._hidden[table])
            if has_marks:
                # A marked value may also be in a message's key or in an unparsed line.
                self._pii[table].update(column.name for column in entry.shape.columns if _may_hold_any_value(column))
        self._propagate_downstream(self._pii, "pii")
        self._propagate_downstream(self._hidden, "hidden")

    def shape(self, table: Table, shape: Shape | None = None) -> Shape:
        """Returns the shape with every mark that applies. The default shape is the stored table's."""
        shape = shape or self._tables[str(table)].shape
        task = f"{table.layer}:{table.name.removeprefix(_REJECTED_PREFIX)}"
        pii, hidden = self._pii[task], self._hidden[task]
        columns = [
            replace(each, pii=each.pii or _is_named(each, pii), hidden=each.hidden or _is_named(each, hidden))
            for each in shape.columns
        ]
        hidden_since_built = any(
            now.hidden and not built.hidden for now, built in zip(columns, shape.columns, strict=True)
        )
        if hidden_since_built:
            # The task that wrote the rejection reasons did not know of the mark, so they may name the column.
            columns = [replace(each, pii=True) if each.name == "_reason" else each for each in columns]
        return Shape(tuple(columns), shape.grain)

    def hides(self, table: Table, name: str) -> bool:
        """Says whether a column is hidden, even if the table no longer has it."""
        column = self._tables[str(table)].shape.find(name) or Column(name)
        return column.hidden or _is_named(column, self._hidden[str(table)])

    def mask_hidden_names(self, table: Table, reason: str) -> str:
        """Masks hidden names in a reason, which may be older than a mark or come from a task that does not know it."""
        tables = (str(table), *self._reads.get(str(table), ()))
        names = {spelling for each in tables for name in self._hidden[each] for spelling in (name, sanitised(name))}
        return TaskMarks(hidden=sorted(names)).mask_hidden_names(reason)

    def _propagate_upstream(self, flag: _Flag) -> _MarkedColumns:
        """Returns the declared marks. A Silver's marks also cover the upstream columns that its values came from."""
        names: _MarkedColumns = defaultdict(set)
        pending = [(marks.table, name) for marks in self._marks for name in getattr(marks, flag)]
        while pending:
            table, name = pending.pop()
            if name not in names[table]:
                names[table].add(name)
                if table.startswith("silver:"):
                    pending += [(read, name) for read in self._reads.get(table, ())]
                    pending += [(table, source) for source in self._origins.get((table, sanitised(name)), ())]
        return names

    def _propagate_downstream(self, names: _MarkedColumns, flag: _Flag) -> None:
        """Adds each mark to the downstream tables that did not inherit it when they were built."""
        pending = [(table, name) for table in names for name in names[table]]
        while pending:
            table, name = pending.pop()
            for reader in (each for each, read in self._reads.items() if table in read):
                for column in self._uninherited_columns(table, reader, name, flag):
                    new = self._with_derived_columns(reader, column) - names[reader]
                    names[reader] |= new
                    pending += [(reader, each) for each in new]

    def _uninherited_columns(self, table: str, reader: str, name: str, flag: _Flag) -> list[str]:
        """Returns the columns of `table` with this name whose mark `reader` has not inherited."""
        if (read := self._tables.get(table)) is None:
            return []
        reader_is_newer = reader in self._tables and self._tables[reader].built_at >= read.built_at
        uninherited = []
        for column in read.shape.columns:
            # The reader inherited the mark only if the stored column had it when the reader was built.
            was_inherited = reader_is_newer and getattr(column, flag)
            if _is_named(column, {name}) and not was_inherited:
                uninherited.append(column.name)
        return uninherited

    def _with_derived_columns(self, table: str, column: str) -> set[str]:
        """Returns the column, and the columns that a Silver derives from it."""
        origins = {name: set(map(sanitised, each)) for (of, name), each in self._origins.items() if of == table}
        columns = {column}
        while more := {name for name, sources in origins.items() if sources & columns} - columns:
            columns |= more
        return columns


def visible(shape: Shape) -> list[Column]:
    return [column for column in shape.columns if not column.hidden]


def masked(columns: Iterable[Column], row: Mapping[str, Any], max_length: int) -> dict[str, Any]:
    """Returns a row for display: without hidden columns, with PII masked, and with long text truncated."""
    return {
        each.name: MASK if each.pii else truncate_text(row[each.name], max_length)
        for each in columns
        if not each.hidden
    }


def truncate_text(value: Any, max_length: int) -> Any:
    return f"{value[: max_length - 1]}…" if isinstance(value, str) and len(value) > max_length else value


def _is_named(column: Column, names: set[str]) -> bool:
    return column.original in names or column.name in map(sanitised, names)


def _may_hold_any_value(column: Column) -> bool:
    """Says whether a column, such as a message's key or an unparsed line, may hold any column's name or value."""
    return column.original is None and column.name not in _NEVER_MASKED
