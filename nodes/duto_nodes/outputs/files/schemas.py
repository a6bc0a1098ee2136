"""The columns of a node's files, on which all its copies agree, for good.

They are a chain of `Context.agree` values, `schema/1`, `schema/2` and so on, each of which adds columns to one table:
`{"table": "…", "time": MILLISECONDS, "columns": [[NAME, TYPE, GUESSED], …]}`. No column ever moves or changes its type.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from duto_nodes.outputs.files.column_types import ColumnType, column_type

Columns = Mapping[str, ColumnType]


class _Version(msgspec.Struct):
    table: str
    time: int
    columns: list[tuple[str, str, bool]]


class Schema:
    """One table's columns, in order."""

    def __init__(self, propose: Callable[[Columns], None]) -> None:
        self.propose = propose
        """Adds columns, unless another copy has just added some. Look at `columns` again afterwards."""
        self.columns: dict[str, ColumnType] = {}
        self.added: dict[str, int] = {}
        """When each column was proposed."""
        self._used: set[str] = set()

    def use(self, names: Iterable[str]) -> None:
        """Note the columns that staged rows need."""
        self._used.update(names)

    def seal(self, until: float) -> Columns:
        """The columns as they were at a time, and any later that staged rows need. A retry gets the same."""
        used, self._used = self._used, set()
        needed = [at for at, (name, added) in enumerate(self.added.items()) if added <= until or name in used]
        return dict(list(self.columns.items())[: max(needed, default=-1) + 1])


class Schemas:
    def __init__(self, agree: Callable[[str, Any], Any]) -> None:
        self._agree = agree
        self._tables: dict[str, Schema] = {}
        self._count = 0

    def __getitem__(self, table: str) -> Schema:
        if table not in self._tables:
            self._tables[table] = Schema(lambda columns: self._propose(table, columns))
        return self._tables[table]

    def refresh(self) -> None:
        """Take in what other copies and earlier runs have added."""
        while self._next(None):
            pass

    def _propose(self, table: str, columns: Columns) -> None:
        count = self._count
        self.refresh()
        if self._count == count:
            listed = [[name, str(kind), kind.guessed] for name, kind in columns.items()]
            self._next({"table": table, "time": time.time_ns() // 1_000_000, "columns": listed})

    def _next(self, proposal: Any) -> bool:
        if (agreed := self._agree(f"schema/{self._count + 1}", proposal)) is None:
            return False
        version = msgspec.convert(agreed, _Version)
        schema = self[version.table]
        for name, kind, guessed in version.columns:
            schema.columns[name] = column_type(kind, guessed=guessed)
            schema.added[name] = version.time
        self._count += 1
        return True
