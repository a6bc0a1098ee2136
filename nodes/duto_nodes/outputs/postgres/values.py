"""Fitting JSON values to a column's type, and refusing those that PostgreSQL would silently change.

What comes out is a string, a number, a boolean or null, whose text PostgreSQL reads as the value.
"""

import re
import struct
from collections.abc import Callable
from decimal import Decimal
from types import NoneType
from typing import Any

from duto_i18n import tr
from duto_nodes.formats.changes import Kind
from duto_nodes.outputs.postgres.catalog import Column, Type
from duto_nodes.outputs.tables.rows import ABSENT, Absent, Cells, Number
from duto_nodes.outputs.tables.types import (
    Family,
    as_decimal,
    as_json,
    as_text,
    decimals,
    encode,
    fits_double,
    from_base64,
    require_as_sent,
)
from duto_runtime.sdk.errors import Rejected

INTEGERS = ("int2", "int4", "int8")
_JSON = ("json", "jsonb")
_SAFE_DIGITS = {"float4": 6, "float8": 15}
_FAMILIES: dict[str, Family] = {"bool": "boolean", "text": "text"}
_FAMILIES |= dict.fromkeys((*INTEGERS, *_SAFE_DIGITS, "numeric"), "number")
_HEADER = 4  # What PostgreSQL adds to a length or a precision to make a type's modifier.
_ZEROED = bytes.maketrans(b"123456789E", b"000000000e")
_UTC_TIMES = re.compile(rb'\[(?:(?:null|"0000-00-00(?:[T ]00:00[0:.]*Z?)?")[],])*')
_LITERAL_ELEMENT = re.compile(r'[^{},"]+')
_TIMES = ("time", "timetz", "timestamp", "timestamptz")
_SUB_MICROSECONDS = re.compile(r"(\.[0-9]{6})([0-9]+)")
_FLOATS = {(Kind.FLOAT32, "float4"), (Kind.FLOAT32, "float8"), (Kind.FLOAT64, "float8")}


def fit(cells: Cells, column: Column, *, key: bool) -> Cells:
    if column.required and NoneType in cells.kinds:
        raise Rejected(tr('column "{column}" is NOT NULL, and its field is null', column=column.name))
    try:
        if column.origin and (family := _FAMILIES.get(column.type.name)):
            require_as_sent(cells, family, key=key, keeps_zeros=column.declared == "numeric")
        convert = _source_converter(cells, column.type, key)
        if convert is None and _fits_already(cells, column.type):
            return cells
        convert = convert or _converter(column.type)
        return Cells([value if value is None or value is ABSENT else convert(value) for value in cells.values])
    except Rejected as error:
        raise Rejected(
            tr('column "{column}" is {declared}: {error}', column=column.name, declared=column.declared, error=error)
        ) from None
    except RecursionError:
        raise Rejected(tr('the value for column "{column}" is nested too deeply', column=column.name)) from None


def may_have_offsets(cells: Cells, column: Column) -> bool:
    """Whether a `timestamp` column has values from which COPY might drop an offset."""
    base = column.type.element or column.type
    return base.name == "timestamp" and not _UTC_TIMES.fullmatch(_outline(cells))


def _fits_already(cells: Cells, type_: Type) -> bool:
    """A quick look at the whole column. When in doubt it says no, and each value is converted."""
    kinds = cells.kinds - {NoneType, Absent}
    if type_.element or dict in kinds or list in kinds:
        return False
    if type_.name in _JSON:
        return str not in kinds
    if type_.name in INTEGERS:
        return Number not in kinds
    if type_.name in _SAFE_DIGITS:
        outline = _outline(cells).replace(b".", b"")
        return b"e" not in outline and b"x" not in outline and b"0" * (_SAFE_DIGITS[type_.name] + 1) not in outline
    if (scale := _scale(type_)) is not None:
        outline = _outline(cells)
        return scale >= 0 and b"e" not in outline and b"." + b"0" * (scale + 1) not in outline
    if (length := _length(type_)) is not None:
        texts = [value for value in cells.values if type(value) is str] if cells.kinds - {str} else cells.values
        return kinds <= {str} and max(map(len, texts), default=0) <= length
    return True


def _outline(cells: Cells) -> bytes:
    """The column as JSON, with every digit a zero."""
    return encode(cells.values).translate(_ZEROED)


def _source_converter(cells: Cells, type_: Type, key: bool) -> Callable[[Any], Any] | None:
    """For what a change event writes otherwise than PostgreSQL reads it."""
    if cells.source is None:
        return None
    if (cells.source.kind, type_.name) == (Kind.BYTES, "bytea"):
        return _bytea
    if (element := type_.element) and (cells.source.kind, element.name) == (Kind.JSON, "bytea"):
        return lambda value: _array(value, element, _bytea)
    if (cells.source.kind, type_.name) in _FLOATS:
        return as_text  # It was a float of this size, with however many digits it is written.
    if type_.name in _TIMES and b".0000000" in _outline(cells):
        return lambda value: _to_microseconds(as_text(value), key)
    return None


def _bytea(value: Any) -> str:
    return "\\x" + from_base64(value).hex()


def _to_microseconds(text: str, key: bool) -> str:
    """PostgreSQL would round, and so move the last instant of a day, or of the year 9999, into the next."""
    if key and (found := _SUB_MICROSECONDS.search(text)) and found[2].strip("0"):
        raise Rejected(
            tr(
                "the key {text} is finer than a microsecond, so may match another. Make the column text",
                text=text[:100],
            )
        )
    return _SUB_MICROSECONDS.sub(r"\1", text)


def _converter(type_: Type) -> Callable[[Any], Any]:
    if element := type_.element:
        convert = _converter(element)
        return lambda value: _array(value, element, convert)
    if type_.name in _JSON:
        return as_json
    if type_.name == "hstore":
        return _hstore
    if type_.name in INTEGERS:
        return _integer
    if type_.name in _SAFE_DIGITS:
        return lambda value: _unrounded(value, fits_double if type_.name == "float8" else _fits_real)
    if (scale := _scale(type_)) is not None:
        return lambda value: _unrounded(value, lambda number: decimals(number) <= scale)
    if (length := _length(type_)) is not None:
        return lambda value: _uncut(as_text(value), length, padded=type_.name == "bpchar")
    return as_text


def _hstore(value: Any) -> str:
    if not isinstance(value, dict):
        return as_text(value)
    return ",".join(
        f"{_quoted(key)}=>{'NULL' if item is None else _quoted(as_text(item))}" for key, item in value.items()
    )


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _length(type_: Type) -> int | None:
    return type_.modifier - _HEADER if type_.name in ("varchar", "bpchar") and type_.modifier >= 0 else None


def _scale(type_: Type) -> int | None:
    if type_.name == "numeric" and type_.modifier >= 0:
        return (((type_.modifier - _HEADER) & 0x7FF) ^ 0x400) - 0x400  # A signed number of 11 bits.
    return 2 if type_.name == "money" else None


def _uncut(text: str, length: int, *, padded: bool) -> str:
    """PostgreSQL would silently cut trailing spaces, which mean something except in `char(n)`."""
    if len(text.rstrip(" ") if padded else text) > length:
        raise Rejected(tr("a value of {count} characters is too long", count=len(text)))
    return text


def whole_number(value: Number) -> int | None:
    """The integer that a number like `7.0` or `1e3` stands for, if it is one of at most 19 digits."""
    number = as_decimal(as_text(value))
    if number is None or (number and (number.adjusted() > 18 or decimals(number) > 0)):
        return None
    return int(number)


def _integer(value: Any) -> int | str:
    if not isinstance(value, Number):
        return as_text(value)
    whole = whole_number(value)
    if whole is None:
        raise Rejected(f"{as_text(value)[:100]} would lose digits")
    return whole


def _unrounded(value: Any, fits: Callable[[Decimal], bool]) -> str:
    text = as_text(value)
    number = as_decimal(text)
    if number and not fits(number):
        raise Rejected(tr("{text} would lose digits", text=text[:100]))
    return text


def _fits_real(number: Decimal) -> bool:
    try:
        stored = struct.pack("<f", float(number))
        (single,) = struct.unpack("<f", stored)
        spellings = (f"{single:.{digits}e}" for digits in range(9))
        return Decimal(next(text for text in spellings if struct.pack("<f", float(text)) == stored)) == number
    except OverflowError:
        return False


def _array(value: Any, element: Type, convert: Callable[[Any], Any]) -> str:
    if not isinstance(value, list):
        literal = as_text(value)
        if element.name in _SAFE_DIGITS or _scale(element) is not None:
            for part in _LITERAL_ELEMENT.findall(literal):
                convert(part)
        return literal
    items = []
    for item in value:
        if item is None:
            items.append("NULL")
        elif isinstance(item, list) and element.name not in _JSON:
            items.append(_array(item, element, convert))
        else:
            items.append(_quoted(str(convert(item))))
    return "{" + ",".join(items) + "}"
