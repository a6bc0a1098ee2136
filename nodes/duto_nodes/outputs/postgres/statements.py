"""Encodes converted rows for COPY, and builds the statements for what COPY cannot do.

A statement takes its rows as one array for each column, so it needs no staging table.

A JSON array of strings, numbers, booleans and nulls is nearly a line of CSV with backslash escapes, and nearly an array
literal. So msgspec writes both, and only the brackets and the escapes of control characters need fixing.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from psycopg import Cursor, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.postgres.catalog import Column, Table
from duto_nodes.outputs.tables.rows import ABSENT, FieldValues, Rows
from duto_runtime.sdk.errors import Rejected

_INSERT = "INSERT INTO {table} {names} OVERRIDING SYSTEM VALUE SELECT {values} FROM s"

COPY_OPTIONS = "FORMAT csv, NULL 'null', ESCAPE E'\\\\'"

_CONTROL_ESCAPE = re.compile(rb"\\(?:[bfnrt]|u00..)")
_CONTROL_BYTES = {msgspec.json.encode(chr(code))[1:-1]: bytes([code]) for code in range(1, 32)}
_BACKSLASH = b"\xff"  # This is a placeholder for an escaped backslash. UTF-8 never has this byte.
_encoder = msgspec.json.Encoder()


class Statements:
    """Runs statements that apply some converted rows to their table.

    In the SQL, `t` is the table and `s` has the rows, which `s.n` numbers from 1. Field number 3 has its text in
    `s.v3`. If some rows lack that field, `s.has3` says which rows have it.
    """

    def __init__(self, connection: Connection, table: Table, rows: Rows) -> None:
        self._connection = connection
        self._table = table
        self._rows = rows
        self._field_numbers = {name: number for number, name in enumerate(rows.fields)}
        self._columns = [table.columns[name] for name in rows.fields]
        self._key = [table.columns[name] for name in rows.key]

    def insert(self) -> None:
        self._execute(_INSERT + " ORDER BY s.n", self._columns, **self._insert_parts())

    def upsert(self) -> int:
        """Updates the rows that exist and inserts the others. Returns how many it inserted. No key may occur twice.

        ON CONFLICT would refuse an update that lacks a NOT NULL column, and use up a serial number on each update.
        """
        changes = [
            sql.SQL("{} = {}").format(sql.Identifier(column.name), self._value_or_else(column, _target_column(column)))
            for column in self._columns
            if column.name not in self._rows.key and not column.insert_only
        ]
        existing = (
            "UPDATE {table} t SET {changes} FROM s WHERE {match} RETURNING s.n"
            if changes
            else "SELECT s.n FROM {table} t, s WHERE {match}"
        )
        statement = f", existing AS ({existing}) {_INSERT} WHERE s.n NOT IN (SELECT n FROM existing) ORDER BY s.n"
        parts = {"changes": _comma_list(changes), "match": self._key_condition(), **self._insert_parts()}
        return self._execute(statement, self._columns, **parts).rowcount

    def delete(self) -> None:
        self._execute("DELETE FROM {table} t USING s WHERE {match}", self._key, match=self._key_condition())

    def find_duplicates(self) -> list[list[int]]:
        """Returns the row indexes of each key that occurs more than once, as PostgreSQL compares keys."""
        statement = "SELECT json_agg(s.n - 1 ORDER BY s.n) FROM s GROUP BY {key} HAVING count(*) > 1"
        statement = f"SELECT coalesce(json_agg(indexes), '[]') FROM ({statement}) repeats (indexes)"
        key = _comma_list(map(self._cast_value, self._key))
        groups: list[list[int]] = next(self._execute(statement, self._key, key=key))[0]
        return groups

    def look_up(self, outputs: Sequence[tuple[Table, sql.Composable]]) -> list[list[Any]]:
        """Evaluates each expression on the row `t` that each key has in its table, with None where there is none."""
        select = sql.SQL("array_agg((SELECT {} FROM {} t WHERE {}) ORDER BY s.n)")
        lists = (select.format(output, table.sql, self._key_condition()) for table, output in outputs)
        return list(next(self._execute("SELECT {lists} FROM s", self._key, lists=_comma_list(lists))))

    def check_types(self) -> None:
        """Fails on a value that its column would refuse, without storing anything."""
        checks = (
            sql.SQL("count(CASE WHEN s.{} IS NOT NULL THEN {}::{} END)").format(
                self._source_column("v", column), self._cast_value(column), sql.SQL(column.sql_type)
            )
            for column in self._columns
        )
        self._execute("SELECT {checks} FROM s", self._columns, checks=_comma_list(checks))

    def select(self, output: str) -> list[tuple[Any, ...]]:
        """Evaluates SQL for each row, in order, as if it were stored in `t`. Nothing is stored."""
        stored = (
            sql.SQL("{}::{} AS {}").format(self._cast_value(each), sql.SQL(each.sql_type), sql.Identifier(each.name))
            for each in self._columns
        )
        statement = "SELECT {output} FROM s, LATERAL (SELECT {stored}) t ORDER BY s.n"
        return self._execute(statement, self._columns, output=sql.SQL(output), stored=_comma_list(stored)).fetchall()

    def _insert_parts(self) -> dict[str, sql.Composable]:
        names = _comma_list(sql.Identifier(column.name) for column in self._columns)
        return {
            "names": sql.SQL("({})").format(names) if self._columns else sql.SQL(""),
            "values": _comma_list(self._value_or_else(column, _default_value(column)) for column in self._columns),
        }

    def _key_condition(self) -> sql.Composed:
        return sql.SQL(" AND ").join(
            sql.SQL("{} = {}").format(_target_column(column), self._cast_value(column)) for column in self._key
        )

    def _cast_value(self, column: Column) -> sql.Composed:
        cast = column.type.cast
        if (column.type.element or column.type).name == "timestamp":
            cast = f"timestamptz{'[]' if column.type.element else ''}::{cast}"  # This converts a time zone to UTC.
        return sql.SQL("(s.{}::{})").format(self._source_column("v", column), sql.SQL(cast + column.collate_clause))

    def _value_or_else(self, column: Column, fallback: sql.Composable) -> sql.Composed:
        """Returns the column's value, with `fallback` in the rows that lack the field."""
        if not self._rows.fields[column.name].has_absent:
            return self._cast_value(column)
        choice = sql.SQL("CASE WHEN s.{}::boolean THEN {} ELSE {} END")
        return choice.format(self._source_column("has", column), self._cast_value(column), fallback)

    def _source_column(self, prefix: str, column: Column) -> sql.Identifier:
        return sql.Identifier(f"{prefix}{self._field_numbers[column.name]}")

    def _execute(self, statement: str, columns: list[Column], **parts: sql.Composable) -> Cursor[tuple[Any, ...]]:
        """Runs a statement after a WITH clause that defines `s` with these columns."""
        names, arrays = [], []
        for column in columns:
            field = self._rows.fields[column.name]
            names.append(self._source_column("v", column))
            arrays.append(array_literal(field))
            if field.has_absent:
                names.append(self._source_column("has", column))
                arrays.append(presence_literal(field))
        # The subqueries hide the arrays' length, so that the planner looks keys up rather than scan the table.
        sources = [sql.SQL("unnest((SELECT ${}::text[]))").format(number + 1) for number in range(len(arrays))]
        sources.append(sql.SQL("unnest((SELECT ARRAY(SELECT generate_series(1, {}))))").format(self._rows.count))
        source = sql.SQL("WITH s ({}) AS (SELECT {}) ").format(
            _comma_list([*names, sql.SQL("n")]), _comma_list(sources)
        )
        composed = source + sql.SQL(statement).format(table=self._table.sql, **parts)
        return self._connection.execute(composed, arrays)


def _target_column(column: Column) -> sql.Identifier:
    return sql.Identifier("t", column.name)


def _default_value(column: Column) -> sql.Composed:
    return sql.SQL("({})::{}").format(sql.SQL(column.default or "NULL"), sql.SQL(column.type.cast))


def _comma_list(parts: Iterable[sql.Composable]) -> sql.Composed:
    return sql.SQL(", ").join(parts)


def csv_lines(rows: Rows) -> bytes:
    lines = _encoder.encode_lines(zip(*map(_absent_as_null, rows.fields.values()), strict=True))
    return _unescape_controls(b"\n".join(lines[1:-2].split(b"]\n["))) + b"\n"


def array_literal(field: FieldValues) -> str:
    return "{" + _unescape_controls(_encoder.encode(_absent_as_null(field))[1:-1]).decode() + "}"


def presence_literal(field: FieldValues) -> str:
    """Returns an array of booleans that says which rows have the field."""
    return array_literal(FieldValues([value is not ABSENT for value in field.values]))


def _absent_as_null(field: FieldValues) -> Sequence[Any]:
    return [None if value is ABSENT else value for value in field.values] if field.has_absent else field.values


def _unescape_controls(text: bytes) -> bytes:
    """Turns JSON's escapes, such as a backslash and `n`, into the characters, as PostgreSQL does not read them."""
    if b"\\" not in text or not _CONTROL_ESCAPE.search(text):
        return text
    text = text.replace(b"\\\\", _BACKSLASH)
    if b"\\u0000" in text:
        raise Rejected(tr("a string contains a NUL character (\\u0000), which PostgreSQL cannot store"))
    return _CONTROL_ESCAPE.sub(lambda escape: _CONTROL_BYTES[escape[0]], text).replace(_BACKSLASH, b"\\\\")
