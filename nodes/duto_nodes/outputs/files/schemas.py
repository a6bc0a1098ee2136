"""Keeps the columns of a node's files, on which all its copies agree permanently.

They are a chain of `Context.agree` values, `schema/1`, `schema/2` and so on, each of which adds columns to one table:
`{"table": "…", "time": MILLISECONDS, "columns": [[NAME, TYPE, GUESSED], …]}`. No column ever moves or changes its type.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from duto_nodes.outputs.files.column_types import ColumnType, parse_column_type

Columns = Mapping[str, ColumnType]


class _SchemaChange(msgspec.Struct):
    table: str
    time: int
    columns: list[tuple[str, str, bool]]


class Schema:
    """Holds one table's columns, in order."""

    def __init__(self, propose: Callable[[Columns], None]) -> None:
        self.propose = propose
        """Adds columns, unless another copy has just added some. Read `columns` again afterwards."""
        self.columns: dict[str, ColumnType] = {}
        self.added_at: dict[str, int] = {}
        """When each column was proposed."""
        self._used: set[str] = set()

    def mark_used(self, names: Iterable[str]) -> None:
        """Notes the columns that the staged rows need."""
        self._used.update(names)

    def columns_for_seal(self, sealed_at: float) -> Columns:
        """Returns the columns as of that time, and any later ones that the staged rows need. A retry gets the same."""
        used, self._used = self._used, set()
        count = 0
        for number, (name, added_at) in enumerate(self.added_at.items(), 1):
            if added_at <= sealed_at or name in used:
                count = number
        return dict(list(self.columns.items())[:count])


class AgreedSchemas:
    """Holds the schema of each table, and keeps them in step with the other copies."""

    def __init__(self, agree: Callable[[str, Any], Any]) -> None:
        self._agree = agree
        self._by_table: dict[str, Schema] = {}
        self._change_count = 0

    def __getitem__(self, table: str) -> Schema:
        if table not in self._by_table:
            self._by_table[table] = Schema(lambda columns: self._propose(table, columns))
        return self._by_table[table]

    def refresh(self) -> None:
        """Reads the columns that other copies and earlier runs have added."""
        while self._agree_on_next(None):
            pass

    def _propose(self, table: str, columns: Columns) -> None:
        count = self._change_count
        self.refresh()
        another_copy_added_columns = self._change_count != count
        if not another_copy_added_columns:
            listed = [[name, str(column_type), column_type.guessed] for name, column_type in columns.items()]
            self._agree_on_next({"table": table, "time": time.time_ns() // 1_000_000, "columns": listed})

    def _agree_on_next(self, proposal: Any) -> bool:
        """Applies the chain's next change, which is `proposal` if there was none. Returns False if neither exists."""
        if (agreed := self._agree(f"schema/{self._change_count + 1}", proposal)) is None:
            return False
        change = msgspec.convert(agreed, _SchemaChange)
        schema = self[change.table]
        for name, column_type, guessed in change.columns:
            schema.columns[name] = parse_column_type(column_type, guessed=guessed)
            schema.added_at[name] = change.time
        self._change_count += 1
        return True
