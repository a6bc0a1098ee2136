"""Converts MySQL's binary form of a JSON document to the very text that a query returns for it."""

import struct
from base64 import encodebytes
from decimal import Decimal

from duto_nodes.inputs.mysql_cdc import packed
from duto_nodes.inputs.mysql_cdc.values import JSON_NULL, NULL, encode, write_text

_LARGE_ARRAY, _LITERAL, _DOUBLE, _STRING, _OPAQUE = 3, 4, 11, 12, 15
_LITERALS = (NULL, b"true", b"false")
_INTEGERS = {code: struct.Struct(f"<{letter}") for code, letter in enumerate("hHiIqQ", 5)}
_TIMESTAMP, _DATE, _TIME, _DATETIME, _DECIMAL, _VAR_STRING = 7, 10, 11, 12, 246, 253


def write_document(data: bytes) -> bytes:
    text = _write(data, data[0], 1) if data else NULL  # A column that was added as NOT NULL is empty in older rows.
    return JSON_NULL if text == NULL else text


def _write(data: bytes, type_: int, at: int) -> bytes:
    if type_ <= _LARGE_ARRAY:
        return _write_container(data, at, is_array=bool(type_ & 2), width=4 if type_ & 1 else 2)
    if type_ == _STRING:
        return _write_string(_read_bytes(data, at))
    if type_ == _LITERAL:
        return _LITERALS[data[at]]
    if type_ == _DOUBLE:
        return _write_double(struct.unpack_from("<d", data, at)[0])
    if type_ == _OPAQUE:
        return _write_opaque(data[at], _read_bytes(data, at + 1))
    return b"%d" % _INTEGERS[type_].unpack_from(data, at)[0]


def _write_container(data: bytes, start: int, *, is_array: bool, width: int) -> bytes:
    """Writes an object or an array, whose counts and offsets take `width` bytes."""

    def number(at: int, size: int = width) -> int:
        return int.from_bytes(data[at : at + size], "little")

    count, at, keys, items = number(start), start + 2 * width, [], []
    for _ in range(0 if is_array else count):
        key_start = start + number(at)
        keys.append(_write_string(data[key_start : key_start + number(at + width, 2)]))
        at += width + 2
    for _ in range(count):
        type_ = data[at]
        is_inline = type_ == _LITERAL or (type_ in _INTEGERS and _INTEGERS[type_].size <= width)
        items.append(_write(data, type_, at + 1 if is_inline else start + number(at + 1)))
        at += 1 + width
    if is_array:
        return b"[%b]" % b", ".join(items)
    return b"{%b}" % b", ".join(map(b": ".join, zip(keys, items, strict=True)))


def _read_bytes(data: bytes, at: int) -> bytes:
    """Reads bytes that follow their length, which has seven bits in each byte."""
    length = shift = 0
    while True:
        byte, at = data[at], at + 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return data[at : at + length]
        shift += 7


def _write_string(data: bytes) -> bytes:
    return write_text(data.decode(errors="surrogatepass"))


def _write_double(value: float) -> bytes:
    number = Decimal(repr(value)).normalize()
    has_fraction = not value.is_integer()
    if number.adjusted() < -15 or (number.adjusted() >= 15 and not has_fraction):
        return f"{number:e}".replace("+", "").encode()
    return f"{number:f}{'' if has_fraction else '.0'}".encode()


def _write_opaque(field_type: int, data: bytes) -> bytes:
    """Writes a value of an SQL type that JSON lacks."""
    if field_type == _DECIMAL:
        return packed.decimal_reader(data[0], data[1])(data[2:])
    if field_type == _VAR_STRING:
        return _write_string(data)
    if field_type not in (_TIMESTAMP, _DATE, _TIME, _DATETIME):
        return encode(f"base64:type{field_type}:{encodebytes(data).decode().rstrip()}")  # verbatim
    number = int.from_bytes(data, "little", signed=True)
    fields, microseconds = divmod(abs(number), 1 << 24)
    if field_type == _TIME:
        return b'"%b%02d:%02d:%02d.%06d"' % (b"-" * (number < 0), *packed.time_parts(fields), microseconds)
    text = packed.datetime_text(fields)
    return b'"%b"' % text[:10] if field_type == _DATE else b'"%b.%06d"' % (text, microseconds)
