"""Decodes the rows in the log's events to the same JSON that a snapshot gives for them."""

import struct
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from duto_i18n import tr
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.cdc.events import EventBuilder
from duto_nodes.inputs.cdc.keys import Key, is_same_key
from duto_nodes.inputs.mysql_cdc import packed, values
from duto_nodes.inputs.mysql_cdc.binary_json import write_document
from duto_nodes.inputs.mysql_cdc.charsets import Charsets
from duto_nodes.inputs.mysql_cdc.columns import FIXED_BINARY_BYTES, INTEGER_BYTES, Column
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout
from duto_nodes.inputs.mysql_cdc.row_format import RowFormat
from duto_nodes.inputs.mysql_cdc.table_map import LoggedColumn, Unreadable
from duto_nodes.inputs.mysql_cdc.values import NULL, Writer

Change = tuple[Op, bytes, bytes | None, Sequence[str]]
"""An event's operation, key and value, and its columns that hold the document `null`."""

_ImageReader = Callable[[bytes, int], tuple[tuple[bytes, ...], int]]
_MICROSECONDS = (0, 10_000, 100, 1)
"""The unit of a fraction of a second that takes this many bytes."""


class RowDecoder:
    """Decodes the rows of one table map.

    It leaves out the columns that the table no longer has, since one of them may be excluded under a later name.
    It also leaves out the `hidden` ones.
    """

    def __init__(
        self, logged: Sequence[LoggedColumn], layout: MySqlLayout, charsets: Charsets, hidden: Collection[str]
    ) -> None:
        self._logged = logged
        self._charsets = charsets
        current = {
            each.column.name.lower(): each.column for each in layout.columns if each.column.name.lower() not in hidden
        }
        self._columns = {
            index: _as_declared(each.column, current[each.column.name.lower()])
            for index, each in enumerate(logged)
            if each.column.name.lower() in current
        }
        self.has_other_columns = any(
            index not in self._columns and not layout.entry.excludes(each.column.name)
            for index, each in enumerate(logged)
        )
        self.table = layout.name
        self.types = types = {column.name: column.source_type for column in self._columns.values()}
        key = Key.of({name: types[name] for name in layout.key.types if name in types})
        self.has_same_key = is_same_key(key.signature, layout.key.signature)
        """If it is false, no row can be decoded."""
        if self.has_same_key:
            self.events = EventBuilder(layout.entry.route, layout.name, types, key)
            self._row_format = RowFormat(types, list(key.types))
            self._key_format = RowFormat({name: types[name] for name in types if name in key.types}, list(key.types))
        self._key_indexes = [index for index, column in self._columns.items() if column.name in key.types]
        self._bitmap_bytes = (len(logged) + 7) // 8
        self._readers: dict[tuple[bytes, bool], _ImageReader] = {}

    def decode(self, op: Op, data: bytes) -> Iterator[Change]:
        """Yields the changes of an event, whose data starts at the bits that say which columns its rows have."""
        at, size, row_format = 0, self._bitmap_bytes, self._row_format
        if op != Op.INSERT:
            read_old, at = self._reader(data[:size], is_key=True), size
        if op != Op.DELETE:
            read_new, at = self._reader(data[at : at + size], is_key=False), at + size
        while at < len(data):
            if op != Op.INSERT:
                row, at = read_old(data, at)
                old_key = self._key_format.write_key(row)
            if op == Op.DELETE:
                yield op, old_key, None, ()
                continue
            row, at = read_new(data, at)
            key, value = row_format.write_key(row), row_format.write_value(row)
            nulls = row_format.json_nulls(row) if row_format.documents else ()
            if op == Op.UPDATE and key != old_key:
                yield Op.DELETE, old_key, None, ()
                yield Op.INSERT, key, value, nulls
            else:
                yield op, key, value, nulls
        if at != len(data):
            raise Unreadable(tr("a row in the binary log is longer than its event"))

    def _reader(self, bitmap: bytes, *, is_key: bool) -> _ImageReader:
        if reader := self._readers.get((bitmap, is_key)):
            return reader
        bits = int.from_bytes(bitmap, "little")
        wanted = self._key_indexes if is_key else self._columns
        if not all(bits >> index & 1 for index in wanted):
            raise Unreadable(tr("a session logged only some columns of a row, since its binlog_row_image was not FULL"))
        steps = [
            (each.size, each.prefix, self._writer(index) if index in wanted else None)
            for index, each in enumerate(self._logged)
            if bits >> index & 1
        ]
        reader = self._readers[bitmap, is_key] = partial(_read_image, steps, (len(steps) + 7) // 8)
        return reader

    def _writer(self, index: int) -> Writer:
        write = _binary_writer(self._columns[index], self._charsets)
        return (lambda data: write(_decompress(data))) if self._logged[index].is_compressed else write


def _read_image(
    steps: list[tuple[int, int, Writer | None]], null_bytes: int, data: bytes, at: int
) -> tuple[tuple[bytes, ...], int]:
    nulls = int.from_bytes(data[at : at + null_bytes], "little")
    at += null_bytes
    row = []
    for size, prefix, write in steps:
        if not nulls & 1:
            if prefix:
                size = data[at] if prefix == 1 else int.from_bytes(data[at : at + prefix], "little")
                at += prefix
            if write:
                row.append(write(data[at : at + size]))
            at += size
        elif write:
            row.append(NULL)
        nulls >>= 1
    return tuple(row), at


def _as_declared(logged: Column, current: Column) -> Column:
    """Adds what only the catalog knows: the log shows some of MariaDB's types as plain bytes."""
    is_fixed = logged.type == "binary" and logged.length == FIXED_BINARY_BYTES.get(current.type)
    is_vector = (logged.type, current.type) == ("varbinary", "vector")
    return logged._replace(name=current.name, type=current.type if is_fixed or is_vector else logged.type)


def _binary_writer(column: Column, charsets: Charsets) -> Writer:
    if column.type in INTEGER_BYTES:
        is_signed, from_bytes = not column.is_unsigned, int.from_bytes
        return lambda data: b"%d" % from_bytes(data, "little", signed=is_signed)
    if column.type == "decimal":
        return packed.decimal_reader(column.precision, column.scale)
    if column.type == "enum":
        labels = [values.write_text(label) for label in ("", *column.labels)]
        return lambda data: labels[int.from_bytes(data, "little")]
    if column.type == "set":
        return partial(_write_set, column.labels)
    if column.type in _WRITERS:
        return _WRITERS[column.type]
    write = values.text_writer(column, charsets)
    assert write is not None
    if column.type in ("binary", *FIXED_BINARY_BYTES):  # The log leaves out their last zero bytes.
        return lambda data: write(data.ljust(column.length, b"\0"))
    return write


def _write_set(labels: Sequence[str], data: bytes) -> bytes:
    bits = int.from_bytes(data, "little")
    return values.write_text(",".join(label for index, label in enumerate(labels) if bits >> index & 1))


def _write_date(data: bytes) -> bytes:
    fields = int.from_bytes(data, "little")
    return values.write_date(b"%04d-%02d-%02d" % (fields >> 9, fields >> 5 & 15, fields & 31))


def _write_datetime(data: bytes) -> bytes:
    return values.write_datetime(packed.datetime_text(int.from_bytes(data[:5]) - (1 << 39)) + _fraction(data[5:]))


def _write_timestamp(data: bytes) -> bytes:
    if not any(data):
        return values.ZERO_DATE
    text = b"%04d-%02d-%02d %02d:%02d:%02d" % time.gmtime(int.from_bytes(data[:4]))[:6]
    return values.write_timestamp(text + _fraction(data[4:]))


def _write_time(data: bytes) -> bytes:
    number = int.from_bytes(data) - (1 << (8 * len(data) - 1))
    fields, fraction = divmod(abs(number), 1 << 8 * (len(data) - 3))
    hours, minutes, seconds = packed.time_parts(fields)
    return values.write_time(number < 0, hours, minutes, seconds * 10**6 + fraction * _MICROSECONDS[len(data) - 3])


def _fraction(data: bytes) -> bytes:
    return data and b".%06d" % (int.from_bytes(data) * _MICROSECONDS[len(data)])


def _decompress(data: bytes) -> bytes:
    """Reads a value of one of MariaDB's `COMPRESSED` columns. Its first byte is 0 if it was left as it is."""
    if not data or not data[0]:
        return data[1:]
    has_no_header = data[0] & 8
    return zlib.decompress(data[1 + (data[0] & 7) :], -zlib.MAX_WBITS if has_no_header else zlib.MAX_WBITS)


_WRITERS: dict[str, Writer] = {
    "float": lambda data: values.write_float(struct.unpack("<f", data)[0]),
    "double": lambda data: values.encode(struct.unpack("<d", data)[0]),
    "year": lambda data: b"%d" % (data[0] and 1900 + data[0]),
    "date": _write_date,
    "datetime": _write_datetime,
    "timestamp": _write_timestamp,
    "time": _write_time,
    "json": write_document,
}
