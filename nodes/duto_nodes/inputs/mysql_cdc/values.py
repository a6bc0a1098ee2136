"""Writes as JSON the values that a query returns. The log's values end in the same functions, so the two agree."""

import json
import socket
import struct
from binascii import b2a_base64
from collections.abc import Callable
from functools import partial
from itertools import repeat
from uuid import UUID

import msgspec

from duto_nodes.formats import geometry
from duto_nodes.formats.changes import Kind
from duto_nodes.formats.logical import float_to_json
from duto_nodes.inputs.mysql_cdc.charsets import Charsets
from duto_nodes.inputs.mysql_cdc.columns import BINARIES, GEOMETRIES, TEXTS, Column

NULL = b"null"
JSON_NULL = bytes(bytearray(NULL))
"""The document `null`. It is another object than `NULL`, which stands for no value at all."""
ZERO_DATE = b'"-infinity"'
"""Stands for `0000-00-00`, which is not NULL and is before every date."""

_UTF8 = ("utf8mb4", "utf8mb3")

Writer = Callable[[bytes], bytes]

encode = msgspec.json.Encoder().encode


def write_column(column: Column, charsets: Charsets, values: list[bytes | None]) -> list[bytes]:
    """Writes one column of many rows."""
    if (write := text_writer(column, charsets)) is None:
        return [value or NULL for value in values]
    present = [value for value in values if value is not None]
    written = (present and _write_at_once(column, present)) or list(map(write, present))
    if len(present) == len(values):
        return written
    following = iter(written).__next__
    return [NULL if value is None else following() for value in values]


def _write_at_once(column: Column, values: list[bytes]) -> list[bytes] | None:
    """Writes the usual values of the usual types without a call of Python for each. It returns None for any others."""
    if column.charset in _UTF8 and column.source_type.kind == Kind.TEXT:
        try:
            return list(map(encode, map(bytes.decode, values)))
        except UnicodeDecodeError:
            return None
    if column.type == "double":
        return encode(list(map(float, values)))[1:-1].split(b",")
    if column.type not in ("date", "datetime", "timestamp"):
        return None
    if column.scale:
        values = list(map(bytes.rstrip, map(bytes.rstrip, values, repeat(b"0")), repeat(b".")))
    end = b'Z"' if column.type == "timestamp" else b'"'
    text = b'"' + (end + b',"').join(values).replace(b" ", b"T") + end
    return None if b"0000-00-00" in text else text.split(b",")


def text_writer(column: Column, charsets: Charsets) -> Writer | None:
    """Returns what writes a value of the column's `select_expression`, or None if that is JSON already."""
    if column.type in (*TEXTS, "enum", "set"):
        if column.charset in _UTF8:
            return partial(_write_utf8, charsets.decoder(column.charset))
        decode = charsets.decoder(column.charset)
        return lambda data: write_text(decode(data))
    if column.type in BINARIES:
        return lambda data: b'"%b"' % b2a_base64(data, newline=False)
    if column.type in GEOMETRIES:
        return partial(_write_geometry, column.type == "point")
    if column.source_type.kind == Kind.BOOL:
        return lambda data: b"true" if data[0] else b"false"
    if column.type == "bit":
        return lambda data: encode(f"{int.from_bytes(data):0{column.precision}b}")
    return _WRITERS.get(column.type)


def write_text(text: str) -> bytes:
    try:
        return encode(text)
    except UnicodeEncodeError:  # It has half of a surrogate pair, which JSON can hold only as an escape.
        return json.dumps(text).encode()


def write_float(number: float) -> bytes:
    return encode(float_to_json(number))


def write_date(text: bytes) -> bytes:
    return ZERO_DATE if text == b"0000-00-00" else b'"%b"' % text


def write_datetime(text: bytes, template: bytes = b'"%b"') -> bytes:
    if len(text) > 19:
        text = text.rstrip(b"0").removesuffix(b".")
    return ZERO_DATE if text == b"0000-00-00 00:00:00" else template % text.replace(b" ", b"T")


def write_timestamp(text: bytes) -> bytes:
    return write_datetime(text, b'"%bZ"')


def write_time(is_negative: bool, hours: int, minutes: int, microseconds: int) -> bytes:
    seconds = f"{microseconds / 1e6:f}".rstrip("0").removesuffix(".")
    parts = zip((str(hours), str(minutes), seconds), "HMS", strict=True)
    return encode(
        "PT" + ("".join(f"{'-' * is_negative}{count}{unit}" for count, unit in parts if count != "0") or "0S")
    )


def _write_time_text(text: bytes) -> bytes:
    hours, minutes, seconds = text.split(b":")
    return write_time(text.startswith(b"-"), abs(int(hours)), int(minutes), round(float(seconds) * 1e6))


def _write_utf8(decode: Callable[[bytes], str], data: bytes) -> bytes:
    try:
        return encode(data.decode())
    except UnicodeDecodeError:
        return write_text(decode(data))


def _write_geometry(is_point_column: bool, data: bytes) -> bytes:
    """Writes a geometry as it is written when it comes from Debezium, where a plain `point` is PostgreSQL's own."""
    srid = int.from_bytes(data[:4], "little")
    try:
        text = geometry.to_well_known_text(data[4:], srid)
    except ValueError:  # A column that was added as NOT NULL is empty in older rows.
        return encode(data.hex())
    return encode(text.removeprefix("POINT").replace(" ", ",") if is_point_column and not srid else text)


_WRITERS: dict[str, Writer] = {
    "float": lambda text: write_float(float(text)),
    "double": lambda text: encode(float(text)),
    "date": write_date,
    "datetime": write_datetime,
    "timestamp": write_timestamp,
    "time": _write_time_text,
    # The server breaks the lines of base64 in a document, and does not escape those breaks.
    "json": lambda text: JSON_NULL if text == NULL else text.replace(b"\n", b"\\n"),
    "vector": lambda data: encode([float_to_json(number) for (number,) in struct.iter_unpack("<f", data)]),
    "uuid": lambda data: encode(UUID(bytes=data)),
    "inet4": lambda data: encode(socket.inet_ntop(socket.AF_INET, data)),
    "inet6": lambda data: encode(socket.inet_ntop(socket.AF_INET6, data)),
}
