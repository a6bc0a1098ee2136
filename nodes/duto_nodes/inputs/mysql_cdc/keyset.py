"""Writes the queries that read a table's rows in the order of its key. The server compares the keys."""

import json
import re
import socket
import struct
from base64 import b64decode
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from duto_i18n import tr
from duto_nodes.formats.changes import Kind
from duto_nodes.inputs.cdc.events import MAX_VALUE_BYTES
from duto_nodes.inputs.mysql_cdc.charsets import Charsets
from duto_nodes.inputs.mysql_cdc.columns import BINARIES, FIXED_BINARY_BYTES, INTEGER_BYTES, TEXTS
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout, TableColumn
from duto_nodes.inputs.mysql_cdc.session import quote_name
from duto_runtime.sdk.errors import Misconfigured


class Keyset:
    def __init__(self, layout: MySqlLayout, charsets: Charsets) -> None:
        self._layout, self._charsets = layout, charsets
        by_name = {each.column.name: each for each in layout.columns}
        self._key = [by_name[name] for name in layout.key.types]

    def after(self, last_key: str | None, limit: int, columns: str | None = None, offset: int = 0) -> str:
        """Returns the query for the rows after a key. It selects `columns`, or else the values for events."""
        if last_key is None:
            return self._query("TRUE", limit, columns, offset)
        if "NULL" in (literals := self._literals(last_key)):
            raise Misconfigured(
                tr("the snapshot of {table} cannot continue after its last key", table=self._layout.name)
            )
        # MySQL uses no index for a comparison of whole rows.
        alternatives = [
            " AND ".join([*self._equal(literals[:index]), _greater(each, literals[index])])
            for index, each in enumerate(self._key)
        ]
        return self._query(" OR ".join(alternatives), limit, columns, offset)

    def among(self, keys: Sequence[bytes]) -> str:
        """Returns the query for the rows with these keys."""
        alternatives = [" AND ".join(self._equal(self._literals(key))) for key in keys]
        return self._query(" OR ".join(alternatives) or "FALSE", len(keys))

    def _query(self, condition: str, limit: int, columns: str | None = None, offset: int = 0) -> str:
        columns = columns or ", ".join(map(_select_expression, self._layout.columns))
        order = ", ".join(map(_name, self._key))
        table = f"{quote_name(*self._layout.name)} t"
        rows = f"FROM {table} WHERE {condition} ORDER BY {order} LIMIT {limit} OFFSET {offset}"
        if (index := self._layout.unsorted_index) is None:
            return f"SELECT {columns} {rows}"
        # Only the keys are sorted, since a large value does not fit in MySQL's sort buffer. The index is forced,
        # since the server would sort the whole rows after a hash join.
        keys = [f"k.{quote_name(each.column.name)}" for each in self._key]
        same_key = " AND ".join(self._equal(keys))
        joined = f"(SELECT {order} {rows}) k STRAIGHT_JOIN {table} FORCE INDEX ({quote_name(index)}) ON {same_key}"
        return f"SELECT {columns} FROM {joined} ORDER BY {', '.join(keys)}"

    def _equal(self, literals: Sequence[str]) -> list[str]:
        return [f"{_name(each)} = {literal}" for each, literal in zip(self._key, literals, strict=False)]

    def _literals(self, key: str | bytes) -> list[str]:
        fields = json.loads(key, parse_float=Decimal)
        return [self._literal(each, fields[each.column.name]) for each in self._key]

    def _literal(self, each: TableColumn, value: Any) -> str:
        """Returns a key's value as SQL. One that the column cannot hold is NULL, which matches no row."""
        try:
            if each.column.type in TEXTS:
                literal = self._charsets.literal(value, each.column.charset)
                return literal if literal == "NULL" else f"{literal} COLLATE {quote_name(each.collation or '')}"
            return _literal(each, value)
        except (ValueError, ArithmeticError, OSError):
            return "NULL"


def _name(each: TableColumn) -> str:
    return f"t.{quote_name(each.column.name)}"


def _select_expression(each: TableColumn) -> str:
    column, name = each.column, _name(each)
    if column.type in ("float", "double"):  # As itself, a `float` has only six digits.
        return f"{name} * 1e0"
    if column.type == "year" or each.declaration.endswith("zerofill"):
        return f"{name} + 0"
    if column.type in FIXED_BINARY_BYTES:
        return f"UNHEX(HEX({name}))"
    if column.type in (*TEXTS, *BINARIES) and column.length > MAX_VALUE_BYTES:
        return f"LEFT({name}, {MAX_VALUE_BYTES})"
    return name


def _greater(each: TableColumn, literal: str) -> str:
    if each.column.type == "enum":  # An index on an enum serves only equality.
        later = range(int(literal) + 1, len(each.column.labels) + 1)
        return f"{_name(each)} IN ({', '.join(map(str, later))})" if later else "FALSE"
    return f"{_name(each)} > {literal}"


def _literal(each: TableColumn, value: Any) -> str:
    column = each.column
    if column.type in (*INTEGER_BYTES, "decimal", "year") or column.source_type.kind == Kind.BOOL:
        return f"{Decimal(value):f}"
    if column.type in ("float", "double"):
        number = float(value)
        return f"{struct.unpack('f', struct.pack('f', number))[0] if column.type == 'float' else number:.17e}"
    if column.type == "bit":
        return str(int(value, 2))
    # These two are sorted by their numbers.
    if column.type == "enum":
        return str(column.labels.index(value) + 1 if value or value in column.labels else 0)
    if column.type == "set":
        return str(sum(1 << column.labels.index(label) for label in value.split(",") if value))
    if column.type in (*BINARIES, *FIXED_BINARY_BYTES):
        return f"X'{_TO_BYTES.get(column.type, b64decode)(value).hex()}'"
    return _time_literal(value) if column.type == "time" else _date_literal(value)


def _date_literal(value: str) -> str:
    if value == "-infinity":
        return "'0000-00-00'"
    text = value.replace("T", " ").removesuffix("Z")
    return f"'{text}'" if re.fullmatch(r"[-0-9 :.]+", text) else "NULL"


def _time_literal(value: str) -> str:
    parts = {unit: count for count, unit in re.findall(r"([0-9.]+)([HMS])", value)}
    hours, minutes, seconds = (Decimal(parts.get(unit, 0)) for unit in "HMS")
    return f"CAST('{'-' * ('-' in value)}{hours}:{minutes:02}:{seconds:09.6f}' AS TIME(6))"


_TO_BYTES: dict[str, Callable[[str], bytes]] = {
    "uuid": lambda text: UUID(text).bytes,
    "inet4": partial(socket.inet_pton, socket.AF_INET),
    "inet6": partial(socket.inet_pton, socket.AF_INET6),
}
