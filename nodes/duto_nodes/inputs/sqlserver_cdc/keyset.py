"""Reads a table by keyset pagination: each page continues after a given row, in the server's own order."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from duto_nodes.connections.sqlserver.session import Row, Session
from duto_nodes.inputs.sqlserver_cdc.columns import Column, decode_utf16

Condition = tuple[str, list[Any]]
"""A SQL condition and the values of its parameters."""

_MAX_FETCH_BYTES = 8 * 1024 * 1024
_MAX_FETCH_ROWS = 500


class SortColumn(NamedTuple):
    """One column of the index that orders the rows."""

    column: str
    placeholder: str = "?"
    descending: bool = False

    def equals(self, value: Any) -> Condition:
        return (f"{self.column} IS NULL", []) if value is None else (f"{self.column} = {self.placeholder}", [value])

    def follows(self, value: Any) -> Condition:
        if value is None:
            return f"{self.column} IS NOT NULL", []
        return f"{self.column} {'<' if self.descending else '>'} {self.placeholder}", [value]


@dataclass(frozen=True)
class KeysetQuery:
    """A query whose rows can be read from any position in its order."""

    expressions: Sequence[str]
    source: str
    order: Sequence[SortColumn]
    columns: Sequence[Column]
    """The columns that the first of `expressions` select."""

    def rows(
        self, session: Session, after: Sequence[Any], limit: int, until: Condition | None = None
    ) -> Generator[Row]:
        """Yields at most `limit` rows that follow `after`, which holds values for the first columns of the order."""
        order = ", ".join(f"{sort.column} DESC" if sort.descending else sort.column for sort in self.order)
        fetch_size = max(1, min(_MAX_FETCH_ROWS, _MAX_FETCH_BYTES // sum(column.width for column in self.columns)))
        utf16_indexes = [index for index, column in enumerate(self.columns) if column.is_utf16]
        remaining = limit
        for conditions in self._seek_conditions(after):
            conditions += [until] if until else []
            where = f" WHERE {' AND '.join(text for text, _ in conditions)}" if conditions else ""
            query = f"SELECT TOP ({limit}) {', '.join(self.expressions)} FROM {self.source}{where} ORDER BY {order}"
            parameters = [value for _, values in conditions for value in values]
            with closing(session.stream(query, parameters, fetch_size)) as rows:
                for row in rows:
                    yield decode_utf16(row, utf16_indexes) if utf16_indexes else row
                    remaining -= 1
                    if not remaining:
                        return

    def matching(self, keys: Sequence[Sequence[Any]]) -> Condition:
        """Returns the condition for the rows that have any of these values in the columns of the order."""
        by_key = [list(map(SortColumn.equals, self.order, key)) for key in keys]
        text = " OR ".join(" AND ".join(text for text, _ in conditions) for conditions in by_key)
        return f"({text})", [value for conditions in by_key for _, values in conditions for value in values]

    def _seek_conditions(self, after: Sequence[Any]) -> Iterator[list[Condition]]:
        """Yields the conditions of consecutive queries that cover all rows after `after`. Each is one index seek.

        If they were joined by OR, the server might scan a huge transaction from its start for every page.
        """
        if not after:
            yield []
        for depth in reversed(range(len(after))):
            yield [*map(SortColumn.equals, self.order[:depth], after), self.order[depth].follows(after[depth])]
