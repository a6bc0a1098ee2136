"""Converts PostgreSQL's text output to the JSON of change events.

Snapshots and changes both come as this text, so they give equal values. A converter takes all of a column's values
that are not null, so that Python runs for each column and not for each value. No text holds a NUL.
"""

import re
from base64 import b64decode, b64encode
from binascii import unhexlify
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from duto_nodes.formats.changes import Kind, SourceType

Texts = Sequence[bytes]
Converter = Callable[[Texts], Texts]

_encoder = msgspec.json.Encoder()
_ESCAPED_IN_JSON = bytes(range(1, 32)) + b'"\\'
_BOOLEANS = {b"t": b"true", b"f": b"false"}
_SPECIAL_NUMBERS = {b"NaN": b'"NaN"', b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"', b"-0": b"-0.0"}
_LONGEST_NUMBER = 1000
"""A longer number is written as a string, since JSON parsers limit the digits of a number."""
_WHOLE_HOUR_OFFSET = re.compile(rb"([+-]\d\d)(?=\0|$)")
_ARRAY_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)


class ValueType(NamedTuple):
    """How the values of a PostgreSQL type become JSON, and how the value of a key becomes text again."""

    source_type: SourceType
    to_json: Converter
    to_text: Callable[[Any], str] = lambda value: value if isinstance(value, str) else _encoder.encode(value).decode()


def _to_strings(texts: Texts) -> Texts:
    joined = b"\0".join(texts)
    if len(joined.translate(None, _ESCAPED_IN_JSON)) == len(joined):
        return _quoted(joined)
    return _encoder.encode_lines(joined.decode().split("\0")).split(b"\n")[:-1]


def _quoted(joined: bytes) -> Texts:
    """Returns texts that were joined by NUL as JSON strings. They must need no escapes."""
    return (b'"%b"' % joined.replace(b"\0", b'"\0"')).split(b"\0")


def _to_numbers(texts: Texts) -> Texts:
    if max(map(len, texts)) > _LONGEST_NUMBER:
        texts = [b'"%b"' % text if len(text) > _LONGEST_NUMBER else text for text in texts]
    return list(map(_SPECIAL_NUMBERS.get, texts, texts))


def _to_timestamps(texts: Texts) -> Texts:
    """Writes ISO 8601. The session's time zone is UTC. A year before 1 keeps PostgreSQL's suffix `BC`."""
    return _quoted(b"\0".join(texts).replace(b" ", b"T").replace(b"TBC", b" BC").replace(b"+00", b"Z"))


def _plain(kind: Kind) -> ValueType:
    return ValueType(SourceType(kind), lambda texts: _quoted(b"\0".join(texts)))


TEXT = ValueType(SourceType(Kind.TEXT), _to_strings)
_JSON = ValueType(SourceType(Kind.JSON), list, lambda value: _encoder.encode(value).decode())
BUILT_IN = {
    "bool": ValueType(SourceType(Kind.BOOL), lambda texts: list(map(_BOOLEANS.__getitem__, texts))),
    "int2": ValueType(SourceType(Kind.INT16), list),
    "int4": ValueType(SourceType(Kind.INT32), list),
    "int8": ValueType(SourceType(Kind.INT64), list),
    "oid": ValueType(SourceType(Kind.INT64), list),
    "float4": ValueType(SourceType(Kind.FLOAT32), _to_numbers),
    "float8": ValueType(SourceType(Kind.FLOAT64), _to_numbers),
    "bytea": ValueType(
        SourceType(Kind.BYTES),
        lambda texts: [b'"%b"' % b64encode(unhexlify(text[2:])) for text in texts],
        lambda value: "\\x" + b64decode(value).hex(),
    ),
    "date": _plain(Kind.DATE),
    "time": _plain(Kind.TIME),
    "timetz": ValueType(
        SourceType(Kind.TIMETZ), lambda texts: _quoted(_WHOLE_HOUR_OFFSET.sub(rb"\1:00", b"\0".join(texts)))
    ),
    "timestamp": ValueType(SourceType(Kind.TIMESTAMP), _to_timestamps),
    "timestamptz": ValueType(SourceType(Kind.TIMESTAMPTZ), _to_timestamps),
    "interval": _plain(Kind.INTERVAL),
    "uuid": _plain(Kind.UUID),
    "json": _JSON,
    "jsonb": _JSON,
}
"""The types of `pg_catalog` that are not `TEXT`, apart from `numeric`, `money` and arrays."""


def numeric(modifier: int) -> ValueType:
    precision, scale = divmod(modifier - 4, 1 << 16)
    # A scale that is negative or above the precision has no `decimal(p,s)`.
    bounds = (precision, scale) if modifier >= 0 and scale <= precision else ()
    return ValueType(SourceType(Kind.DECIMAL, *bounds), _to_numbers)


def money(scale: int) -> ValueType:
    """Returns the type of amounts that the server writes for its own locale, with `scale` decimal places."""

    def to_number(text: bytes) -> bytes:
        whole, fraction = divmod(int(re.sub(rb"\D", b"", text)), 10**scale)
        sign = b"-" if b"-" in text or b"(" in text else b""
        return b"%b%d.%0*d" % (sign, whole, scale, fraction) if scale else b"%b%d" % (sign, whole)

    return ValueType(SourceType(Kind.DECIMAL, 19, scale), lambda texts: list(map(to_number, texts)))


def array(element: ValueType, delimiter: str) -> ValueType:
    """Returns the type of an array, which becomes a JSON array.

    One whose index does not start at 1 stays PostgreSQL's text, such as `"[0:1]={7,8}"`, which alone can say that.
    """
    items = re.compile(rb'("(?:[^"\\]++|\\.)*+"|[^{}"%b]+)' % re.escape(delimiter.encode()), re.DOTALL)
    punctuation = bytes.maketrans(b"{}" + delimiter.encode(), b"[],")

    def to_json(text: bytes) -> bytes:
        if text.startswith(b"["):
            return _to_strings([text])[0]
        parts = items.split(text)
        parts[::2] = [part.translate(punctuation) for part in parts[::2]]
        parts[1::2] = convert(element.to_json, [_unquote_item(item) for item in parts[1::2]])
        return b"".join(parts)

    def to_text(value: Any) -> str:
        return value if isinstance(value, str) else "{" + delimiter.join(map(item_to_text, value)) + "}"

    def item_to_text(item: Any) -> str:
        if isinstance(item, list) and element is not _JSON:
            return to_text(item)
        return "NULL" if item is None else '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", element.to_text(item)))

    return ValueType(SourceType(Kind.JSON), lambda texts: list(map(to_json, texts)), to_text)


def _unquote_item(item: bytes) -> bytes | None:
    if item.startswith(b'"'):
        return _ARRAY_ESCAPE.sub(rb"\1", item[1:-1])
    return None if item == b"NULL" else item


def convert(to_json: Converter, texts: Sequence[Any]) -> Texts:
    """Converts texts, of which any may be None for a null."""
    if all(texts) or None not in texts:  # The first test is the quicker.
        return to_json(texts) if texts else ()
    converted = iter(convert(to_json, [text for text in texts if text is not None]))
    return [b"null" if text is None else next(converted) for text in texts]


class RowEncoder:
    """Writes the keys and values of events."""

    def __init__(self, types: dict[str, ValueType], key: Sequence[str]) -> None:
        self._converters = [type_.to_json for type_ in types.values()]
        self._value, self._key = _template(list(types)), _template(key)
        self._json_columns = [(index, name) for index, name in enumerate(types) if types[name] is _JSON]
        unbounded = SourceType(Kind.DECIMAL)
        self._key_columns = [(list(types).index(name), types[name].source_type == unbounded) for name in key]

    def encode(self, columns: Sequence[Sequence[bytes | None]]) -> tuple[list[bytes], list[bytes]]:
        """Takes the texts of each column, and returns the key and the value of each row."""
        values = list(map(convert, self._converters, columns))
        # A `numeric` with no scale may spell one key as 1.5 and as 1.50, which Kafka would take for two.
        keys = [map(_trim_zeros, values[index]) if trim else values[index] for index, trim in self._key_columns]
        return (
            list(map(self._key.__mod__, zip(*keys, strict=True))),
            list(map(self._value.__mod__, zip(*values, strict=True))),
        )

    def json_nulls(self, columns: Sequence[Sequence[bytes | None]]) -> dict[int, list[str]]:
        """Returns the columns that hold the JSON document `null`, by row."""
        found = defaultdict(list)
        for index, name in self._json_columns:
            for row, text in enumerate(columns[index]):
                if text and text.strip() == b"null":
                    found[row].append(name)
        return found


def _template(names: Sequence[str]) -> bytes:
    return b"{%b}" % b",".join(_encoder.encode(name).replace(b"%", b"%%") + b":%b" for name in names)


def _trim_zeros(number: bytes) -> bytes:
    return number.rstrip(b"0").rstrip(b".") if b"." in number else number
