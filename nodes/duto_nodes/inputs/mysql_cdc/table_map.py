"""Parses the event that describes a table's columns before its rows, as they were when the rows were logged."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.mysql_cdc import packed
from duto_nodes.inputs.mysql_cdc.charsets import BINARY, Charsets
from duto_nodes.inputs.mysql_cdc.columns import BINARIES, GEOMETRIES, INTEGER_BYTES, TEXTS, Column
from duto_nodes.inputs.mysql_cdc.session import read_length

_FIXED = {1: "tinyint", 2: "smallint", 9: "mediumint", 3: "int", 8: "bigint", 13: "year", 10: "date"}
_FIXED_BYTES = {**INTEGER_BYTES, "year": 1, "date": 3}
_FLOATS = {4: "float", 5: "double"}
_TIMES = {17: ("timestamp", 4), 18: ("datetime", 5), 19: ("time", 3)}
_VARCHAR, _BIT, _DECIMAL, _ENUM, _SET, _STRING = 15, 16, 246, 247, 248, 254
_COMPRESSED_BLOB, _COMPRESSED_VARCHAR = 140, 141
_BLOBS = {252: "text", _COMPRESSED_BLOB: "text", 245: "json", 242: "vector", 255: "geometry"}
_SIGNEDNESS, _DEFAULT_CHARSET, _NAMES, _SET_LABELS, _ENUM_LABELS, _GEOMETRY_TYPES = 1, 2, 4, 5, 6, 7
_LABELS_DEFAULT_CHARSET = 10


class Unreadable(Exception):
    """The log does not hold all of a table's change. Its text is the cause, as a clause."""


class LoggedColumn(NamedTuple):
    """A column, and how its values are laid out in a row."""

    column: Column
    size: int = 0
    """The bytes of every value, if they all have the same."""
    prefix: int = 0
    """Otherwise, the bytes that give a value's length."""
    is_compressed: bool = False


def read_name(event: bytes) -> tuple[TableName, int]:
    """Returns the table's name, and the offset after it."""
    middle = 10 + event[8]
    end = middle + 1 + event[middle]
    return TableName(event[9 : middle - 1].decode(), event[middle + 1 : end].decode()), end + 1


def read_columns(event: bytes, charsets: Charsets, version: tuple[int, ...], *, is_mariadb: bool) -> list[LoggedColumn]:
    """Returns the columns of a table map that a server of this version wrote."""
    codes, at = _read_bytes(event, read_name(event)[1])
    metadata, at = _read_bytes(event, at)
    at += (len(codes) + 7) // 8  # These bits say which columns may be null.
    fields = {}
    while at < len(event):
        field = event[at]
        fields[field], at = _read_bytes(event, at + 1)
    if _NAMES not in fields:
        raise Unreadable(tr("rows were logged without their columns' names, since binlog_row_metadata was not FULL"))
    numbers = iter(metadata)
    names = (name.decode() for name in _strings(fields[_NAMES]))
    logged = [_read_column(name, code, numbers) for name, code in zip(names, codes, strict=True)]
    columns = _with_details([each.column for each in logged], fields, charsets, version, is_mariadb)
    return [each._replace(column=column) for each, column in zip(logged, columns, strict=True)]


def _read_column(name: str, code: int, metadata: Iterator[int]) -> LoggedColumn:
    if code in _FIXED:
        return LoggedColumn(Column(name, _FIXED[code]), _FIXED_BYTES[_FIXED[code]])
    if code in _FLOATS:
        return LoggedColumn(Column(name, _FLOATS[code]), next(metadata))
    if code in _TIMES:
        (type_, size), scale = _TIMES[code], next(metadata)
        return LoggedColumn(Column(name, type_, scale=scale), size + (scale + 1) // 2)
    if code in _BLOBS:
        return LoggedColumn(Column(name, _BLOBS[code]), 0, next(metadata), code == _COMPRESSED_BLOB)
    if code not in (_VARCHAR, _COMPRESSED_VARCHAR, _BIT, _DECIMAL, _STRING):
        raise Unreadable(tr("the column {column} was logged with the unknown type {code}", column=name, code=code))
    first, second = next(metadata), next(metadata)
    if code == _BIT:
        return LoggedColumn(Column(name, "bit", precision=8 * second + first), second + bool(first))
    if code == _DECIMAL:
        return LoggedColumn(Column(name, "decimal", precision=first, scale=second), packed.decimal_size(first, second))
    if code != _STRING:
        return LoggedColumn(Column(name, "varchar"), 0, 2 if second else 1, code == _COMPRESSED_VARCHAR)
    if first in (_ENUM, _SET):
        return LoggedColumn(Column(name, "enum" if first == _ENUM else "set"), second)
    length = second | (~first & 0x30) << 4  # The two highest bits of the length are inverted, inside the type.
    return LoggedColumn(Column(name, "char", length=length), 0, 2 if length > 255 else 1)


def _with_details(
    columns: list[Column], fields: dict[int, bytes], charsets: Charsets, version: tuple[int, ...], is_mariadb: bool
) -> Iterator[Column]:
    """Adds what `binlog_row_metadata=FULL` logs. Each field has a list with an item for each column of some types."""
    signs = (byte >> bit & 1 for byte in fields.get(_SIGNEDNESS, b"") for bit in reversed(range(8)))
    collations, label_collations = _collations(fields, _DEFAULT_CHARSET), _collations(fields, _LABELS_DEFAULT_CHARSET)
    labels = {"enum": _labels(fields.get(_ENUM_LABELS, b"")), "set": _labels(fields.get(_SET_LABELS, b""))}
    geometries = _numbers(fields.get(_GEOMETRY_TYPES, b""))
    year_has_sign = version >= (8, 0, 22)
    for column in columns:
        if column.type in (*INTEGER_BYTES, *_FLOATS.values(), "decimal") or (column.type == "year" and year_has_sign):
            yield column._replace(is_unsigned=bool(next(signs)))
        elif column.type in TEXTS:
            charset = charsets.name(next(collations))
            type_ = BINARIES[TEXTS.index(column.type)] if charset == BINARY else column.type
            yield column._replace(type=type_, charset=charset)
        elif column.type in labels:
            decode = charsets.decoder(charsets.name(next(label_collations)))
            yield column._replace(labels=tuple(map(decode, next(labels[column.type]))))
        else:
            if column.type == "vector" or (column.type == "geometry" and is_mariadb):
                next(collations)
            yield column._replace(type=GEOMETRIES[next(geometries)]) if column.type == "geometry" else column


def _collations(fields: dict[int, bytes], default_field: int) -> Iterator[int]:
    """Yields collations, from a field with a default and its exceptions, or from the next field, which lists all."""
    if default_field not in fields:
        yield from _numbers(fields[default_field + 1])
        return
    default, *pairs = _numbers(fields[default_field])
    exceptions = dict(zip(pairs[::2], pairs[1::2], strict=True))
    for index in count():
        yield exceptions.get(index, default)


def _labels(data: bytes) -> Iterator[list[bytes]]:
    at = 0
    while at < len(data):
        size, at = read_length(data, at)
        labels = []
        for _ in range(size):
            label, at = _read_bytes(data, at)
            labels.append(label)
        yield labels


def _numbers(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        number, at = read_length(data, at)
        yield number


def _strings(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        string, at = _read_bytes(data, at)
        yield string


def _read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    length, at = read_length(data, at)
    return data[at : at + length], at + length
