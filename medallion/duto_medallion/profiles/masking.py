"""Which columns may be shown.

A table's shape has the marks that it inherited when it was built. The same values also lie in what a Silver read, and
in tables built before a mark was declared, so the projects' declared marks are laid over the shapes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec.structs import replace

from duto_medallion.base.catalog import Catalog
from duto_medallion.base.tables import STAMPS, Column, Shape, Table, sanitised
from duto_medallion.sql.names import Marks

MASK = "•••"

_Flag = Literal["pii", "hidden"]
_Names = defaultdict[str, set[str]]
"""By table, its marked columns."""
_REJECTED = Table("silver", "").rejected.name
_HARMLESS = {*(column.name for column in STAMPS), "_op"}


class Masks:
    def __init__(self, catalog: Catalog) -> None:
        self._tables = catalog.tables
        self._marks = [marks for project in catalog.marks.values() for marks in project]
        self._reads = {name: set(entry.reads) for name, entry in self._tables.items()}
        self._origins: dict[tuple[str, str], list[str]] = {}
        for marks in self._marks:
            self._reads.setdefault(marks.table, set()).update(marks.reads)
            for name, sources in marks.origins.items():
                self._origins.setdefault((marks.table, name), []).extend(sources)
        self._pii, self._hidden = self._raised("pii"), self._raised("hidden")
        for table, entry in self._tables.items():
            if table.startswith("bronze:") and (self._pii[table] or self._hidden[table]):
                self._pii[table].update(each.name for each in entry.shape.columns if _holds_anything(each))
        self._lower(self._pii, "pii")
        self._lower(self._hidden, "hidden")

    def shape(self, table: Table, shape: Shape | None = None) -> Shape:
        """With every mark that applies. By default, of the table as it is stored."""
        shape = shape or self._tables[str(table)].shape
        task = f"{table.layer}:{table.name.removeprefix(_REJECTED)}"
        pii, hidden = self._pii[task], self._hidden[task]
        columns = [
            replace(each, pii=each.pii or _is_named(each, pii), hidden=each.hidden or _is_named(each, hidden))
            for each in shape.columns
        ]
        if any(now.hidden and not built.hidden for now, built in zip(columns, shape.columns, strict=True)):
            # Its rows' reasons were written by a task that did not know of the mark, and may name the column.
            columns = [replace(each, pii=True) if each.name == "_reason" else each for each in columns]
        return Shape(tuple(columns), shape.grain)

    def hides(self, table: Table, name: str) -> bool:
        """Also for a column that the table no longer has."""
        column = self._tables[str(table)].shape.find(name) or Column(name)
        return column.hidden or _is_named(column, self._hidden[str(table)])

    def scrub(self, table: Table, reason: str) -> str:
        """A reason may be older than a mark, or come from a task that does not know of it."""
        tables = (str(table), *self._reads.get(str(table), ()))
        names = {spelling for each in tables for name in self._hidden[each] for spelling in (name, sanitised(name))}
        return Marks(hidden=sorted(names)).scrub(reason)

    def _raised(self, flag: _Flag) -> _Names:
        """The declared marks, and for a Silver's, the columns that their values came from."""
        names: _Names = defaultdict(set)
        due = [(marks.table, name) for marks in self._marks for name in getattr(marks, flag)]
        while due:
            table, name = due.pop()
            if name not in names[table]:
                names[table].add(name)
                if table.startswith("silver:"):
                    due += [(read, name) for read in self._reads.get(table, ())]
                    due += [(table, source) for source in self._origins.get((table, sanitised(name)), ())]
        return names

    def _lower(self, names: _Names, flag: _Flag) -> None:
        """To each reader that did not inherit the mark when it was built."""
        due = [(table, name) for table in names for name in names[table]]
        while due:
            table, name = due.pop()
            for reader in (each for each, read in self._reads.items() if table in read):
                for column in self._uninherited(table, reader, name, flag):
                    new = self._derived(reader, column) - names[reader]
                    names[reader] |= new
                    due += [(reader, each) for each in new]

    def _uninherited(self, table: str, reader: str, name: str, flag: _Flag) -> list[str]:
        if (read := self._tables.get(table)) is None:
            return []
        later = reader in self._tables and self._tables[reader].built_at >= read.built_at
        columns = (each for each in read.shape.columns if _is_named(each, {name}))
        return [each.name for each in columns if not (later and getattr(each, flag))]

    def _derived(self, table: str, column: str) -> set[str]:
        """The column, and those that a Silver makes from it."""
        origins = {name: set(map(sanitised, each)) for (of, name), each in self._origins.items() if of == table}
        found = {column}
        while more := {name for name, sources in origins.items() if sources & found} - found:
            found |= more
        return found


def visible(shape: Shape) -> list[Column]:
    return [column for column in shape.columns if not column.hidden]


def masked(columns: Iterable[Column], row: Mapping[str, Any], longest: int) -> dict[str, Any]:
    """Of the columns that are not hidden, with text cut to `longest` characters."""
    return {each.name: MASK if each.pii else cut(row[each.name], longest) for each in columns if not each.hidden}


def cut(value: Any, longest: int) -> Any:
    return f"{value[: longest - 1]}…" if isinstance(value, str) and len(value) > longest else value


def _is_named(column: Column, names: set[str]) -> bool:
    return column.original in names or column.name in map(sanitised, names)


def _holds_anything(column: Column) -> bool:
    """Such as a message's key, or a line that could not be parsed: any column's name or value may be in it."""
    return column.original is None and column.name not in _HARMLESS
