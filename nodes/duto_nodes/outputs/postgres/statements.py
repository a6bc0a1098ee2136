"""The statements for what COPY cannot do. Each takes its rows as one array per column, so it needs no staging table."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from psycopg import Cursor, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.postgres.catalog import Column, Table
from duto_nodes.outputs.tables.rows import ABSENT, Cells, Rows
from duto_runtime.sdk.errors import Rejected

_INSERT = "INSERT INTO {table} {names} OVERRIDING SYSTEM VALUE SELECT {values} FROM s"


class Statements:
    """What can be done with some fitted rows in their table, where they appear as `s`, numbered by `s.n`."""

    def __init__(self, connection: Connection, table: Table, rows: Rows) -> None:
        self._connection = connection
        self._table = table
        self._rows = rows
        self._numbers = {name: number for number, name in enumerate(rows.fields)}
        self._columns = [table.columns[name] for name in rows.fields]
        self._key = [table.columns[name] for name in rows.key]

    def insert(self) -> None:
        self._execute(_INSERT + " ORDER BY s.n", self._columns, **self._insertion())

    def upsert(self) -> int:
        """Update the rows that exist and insert the others; no key may come twice. Returns how many were inserted.

        ON CONFLICT would refuse an update that lacks a NOT NULL column, and use up a serial number on each update.
        """
        changes = [
            sql.SQL("{} = {}").format(sql.Identifier(column.name), self._value_or(column, _stored(column)))
            for column in self._columns
            if column.name not in self._rows.key and not column.insert_only
        ]
        existing = (
            "UPDATE {table} t SET {changes} FROM s WHERE {match} RETURNING s.n"
            if changes
            else "SELECT s.n FROM {table} t, s WHERE {match}"
        )
        statement = f", existing AS ({existing}) {_INSERT} WHERE s.n NOT IN (SELECT n FROM existing) ORDER BY s.n"
        parts = {"changes": _listed(changes), "match": self._match(), **self._insertion()}
        return self._execute(statement, self._columns, **parts).rowcount

    def delete(self) -> None:
        self._execute("DELETE FROM {table} t USING s WHERE {match}", self._key, match=self._match())

    def repeats(self) -> list[list[int]]:
        """The indexes of the rows that share each key, by PostgreSQL's idea of equal."""
        statement = "SELECT json_agg(s.n - 1 ORDER BY s.n) FROM s GROUP BY {key} HAVING count(*) > 1"
        statement = f"SELECT coalesce(json_agg(indexes), '[]') FROM ({statement}) repeats (indexes)"
        found: list[list[int]] = next(self._execute(statement, self._key, key=_listed(map(self._value, self._key))))[0]
        return found

    def check_types(self) -> None:
        """Fail on a value that its column would refuse, without storing anything."""
        checks = (
            sql.SQL("count(CASE WHEN s.{} IS NOT NULL THEN {}::{} END)").format(
                self._cell("v", column), self._value(column), sql.SQL(column.declared)
            )
            for column in self._columns
        )
        self._execute("SELECT {checks} FROM s", self._columns, checks=_listed(checks))

    def _insertion(self) -> dict[str, sql.Composable]:
        names = _listed(sql.Identifier(column.name) for column in self._columns)
        return {
            "names": sql.SQL("({})").format(names) if self._columns else sql.SQL(""),
            "values": _listed(self._value_or(column, _default(column)) for column in self._columns),
        }

    def _match(self) -> sql.Composed:
        return sql.SQL(" AND ").join(
            sql.SQL("{} = {}").format(_stored(column), self._value(column)) for column in self._key
        )

    def _value(self, column: Column) -> sql.Composed:
        cast = column.type.cast
        if (column.type.element or column.type).name == "timestamp":
            cast = f"timestamptz{'[]' if column.type.element else ''}::{cast}"  # Applies an offset, giving UTC.
        collation = f" COLLATE {column.collation}" if column.collation else ""
        return sql.SQL("(s.{}::{})").format(self._cell("v", column), sql.SQL(cast + collation))

    def _value_or(self, column: Column, otherwise: sql.Composable) -> sql.Composed:
        if not self._rows.fields[column.name].partial:
            return self._value(column)
        choice = sql.SQL("CASE WHEN s.{}::boolean THEN {} ELSE {} END")
        return choice.format(self._cell("has", column), self._value(column), otherwise)

    def _cell(self, kind: str, column: Column) -> sql.Identifier:
        return sql.Identifier(f"{kind}{self._numbers[column.name]}")

    def _execute(self, statement: str, columns: list[Column], **parts: sql.Composable) -> Cursor[tuple[Any, ...]]:
        names, arrays = [], []
        for column in columns:
            cells = self._rows.fields[column.name]
            names.append(self._cell("v", column))
            arrays.append(array_literal(cells))
            if cells.partial:
                names.append(self._cell("has", column))
                arrays.append(presence_literal(cells))
        # The subqueries hide the arrays' length, so that the planner looks keys up rather than scan the table.
        sources = [sql.SQL("unnest((SELECT ${}::text[]))").format(number + 1) for number in range(len(arrays))]
        sources.append(sql.SQL("unnest((SELECT ARRAY(SELECT generate_series(1, {}))))").format(self._rows.count))
        source = sql.SQL("WITH s ({}) AS (SELECT {}) ").format(_listed([*names, sql.SQL("n")]), _listed(sources))
        composed = source + sql.SQL(statement).format(table=self._table.sql, **parts)
        return self._connection.execute(composed, arrays)


def _stored(column: Column) -> sql.Identifier:
    return sql.Identifier("t", column.name)


def _default(column: Column) -> sql.Composed:
    return sql.SQL("({})::{}").format(sql.SQL(column.default or "NULL"), sql.SQL(column.type.cast))


def _listed(parts: Iterable[sql.Composable]) -> sql.Composed:
    return sql.SQL(", ").join(parts)


COPY_OPTIONS = "FORMAT csv, NULL 'null', ESCAPE E'\\\\'"

_CONTROL = re.compile(rb"\\(?:[bfnrt]|u00..)")
_CONTROLS = {msgspec.json.encode(chr(code))[1:-1]: bytes([code]) for code in range(1, 32)}
_BACKSLASH = b"\xff"  # Stands for an escaped backslash: UTF-8 never has this byte.
_encoder = msgspec.json.Encoder()


def csv_lines(rows: Rows) -> bytes:
    lines = _encoder.encode_lines(zip(*map(_nulled, rows.fields.values()), strict=True))
    return _unescaped(b"\n".join(lines[1:-2].split(b"]\n["))) + b"\n"


def array_literal(cells: Cells) -> str:
    return "{" + _unescaped(_encoder.encode(_nulled(cells))[1:-1]).decode() + "}"


def presence_literal(cells: Cells) -> str:
    return array_literal(Cells([value is not ABSENT for value in cells.values]))


def _nulled(cells: Cells) -> Sequence[Any]:
    return [None if value is ABSENT else value for value in cells.values] if cells.partial else cells.values


def _unescaped(text: bytes) -> bytes:
    if b"\\" not in text or not _CONTROL.search(text):
        return text
    text = text.replace(b"\\\\", _BACKSLASH)
    if b"\\u0000" in text:
        raise Rejected(tr("a string holds a NUL character (\\u0000), which PostgreSQL cannot store"))
    return _CONTROL.sub(lambda escape: _CONTROLS[escape[0]], text).replace(_BACKSLASH, b"\\\\")
