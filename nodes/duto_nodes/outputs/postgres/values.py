"""Converts JSON values to a column's type, and rejects those that PostgreSQL would silently change.

Each result is a string, a number, a boolean or null, whose text PostgreSQL reads as the value.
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
from duto_nodes.outputs.tables.rows import ABSENT, Absent, FieldValues, RawNumber
from duto_nodes.outputs.tables.types import (
    TypeFamily,
    as_decimal,
    as_json,
    as_text,
    decimal_places,
    encode,
    fits_double,
    from_base64,
    require_same_spelling,
    would_lose_digits,
)
from duto_runtime.sdk.errors import Rejected

INTEGERS = ("int2", "int4", "int8")
_JSON = ("json", "jsonb")
_SAFE_DIGITS = {"float4": 6, "float8": 15}
"""The significant digits that each float type always returns unchanged."""
_FAMILIES: dict[str, TypeFamily] = {"bool": "boolean", "text": "text"}
_FAMILIES |= dict.fromkeys((*INTEGERS, *_SAFE_DIGITS, "numeric"), "number")
_VARHDRSZ = 4  # PostgreSQL adds this to a length or a precision to make a type's modifier.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789E", b"000000000e")
_UTC_TIMES = re.compile(rb'\[(?:(?:null|"0000-00-00(?:[T ]00:00[0:.]*Z?)?")[],])*')
_ARRAY_ELEMENT = re.compile(r'[^{},"]+')
_TIMES = ("time", "timetz", "timestamp", "timestamptz")
_SUB_MICROSECONDS = re.compile(r"(\.[0-9]{6})([0-9]+)")
_EXACT_FLOAT_PAIRS = {(Kind.FLOAT32, "float4"), (Kind.FLOAT32, "float8"), (Kind.FLOAT64, "float8")}


def convert_field(field: FieldValues, column: Column, *, key: bool) -> FieldValues:
    """Converts a field's values for its column. Raises `Rejected`, naming the column."""
    if column.not_null and NoneType in field.value_types:
        raise Rejected(tr('column "{column}" is NOT NULL, and its field is null', column=column.name))
    try:
        if column.origin and (family := _FAMILIES.get(column.type.name)):
            require_same_spelling(field, family, key=key, keeps_zeros=column.sql_type == "numeric")
        convert = _source_converter(field, column.type, key)
        if convert is None and _needs_no_conversion(field, column.type):
            return field
        convert = convert or _converter(column.type)
        return FieldValues([value if value is None or value is ABSENT else convert(value) for value in field.values])
    except Rejected as error:
        raise Rejected(
            tr('column "{column}" is {type}: {error}', column=column.name, type=column.sql_type, error=error)
        ) from None
    except RecursionError:
        raise Rejected(tr('the value for column "{column}" is nested too deeply', column=column.name)) from None


def may_have_time_zone(field: FieldValues, column: Column) -> bool:
    """Says whether a `timestamp` column may get values with a time zone, which COPY would ignore."""
    base = column.type.element or column.type
    return base.name == "timestamp" and not _UTC_TIMES.fullmatch(_digit_pattern(field))


def _needs_no_conversion(field: FieldValues, type_: Type) -> bool:
    """Checks all the values at once, which is fast. When in doubt it returns False, and each value is converted."""
    value_types = field.value_types - {NoneType, Absent}
    if type_.element or dict in value_types or list in value_types:
        return False
    if type_.name in _JSON:
        return value_types <= {int, bool}
    if type_.name in INTEGERS:
        return RawNumber not in value_types
    if type_.name in _SAFE_DIGITS:
        pattern = _digit_pattern(field).replace(b".", b"")
        too_many_digits = b"0" * (_SAFE_DIGITS[type_.name] + 1)
        # An exponent or a hexadecimal number may stand for more digits than it shows.
        return b"e" not in pattern and b"x" not in pattern and too_many_digits not in pattern
    if (scale := _scale(type_)) is not None:
        pattern = _digit_pattern(field)
        too_many_places = b"." + b"0" * (scale + 1)
        return scale >= 0 and b"e" not in pattern and too_many_places not in pattern
    if (length := _max_length(type_)) is not None:
        texts = [value for value in field.values if type(value) is str] if field.value_types - {str} else field.values
        return value_types <= {str} and max(map(len, texts), default=0) <= length
    return True


def _digit_pattern(field: FieldValues) -> bytes:
    """Returns the values as JSON with every digit made a zero, so that one search finds any long number."""
    return encode(field.values).translate(_DIGITS_TO_ZERO)


def _source_converter(field: FieldValues, type_: Type, key: bool) -> Callable[[Any], Any] | None:
    """Returns a converter for a type that change events write differently from how PostgreSQL reads it."""
    if field.source_type is None:
        return None
    if (field.source_type.kind, type_.name) == (Kind.BYTES, "bytea"):
        return _to_bytea
    if (element := type_.element) and (field.source_type.kind, element.name) == (Kind.JSON, "bytea"):
        return lambda value: _to_array(value, element, _to_bytea)
    if (field.source_type.kind, type_.name) in _EXACT_FLOAT_PAIRS:
        return as_text  # The source's float fits this type, however many digits it is written with.
    if type_.name in _TIMES and b".0000000" in _digit_pattern(field):
        return lambda value: _to_microseconds(as_text(value), key)
    return None


def _to_bytea(value: Any) -> str:
    return "\\x" + from_base64(value).hex()


def _to_microseconds(text: str, key: bool) -> str:
    """Truncates a time to microseconds. Rounding could move it into the next day, or past the year 9999."""
    if key and (fraction := _SUB_MICROSECONDS.search(text)) and fraction[2].strip("0"):
        raise Rejected(
            tr(
                "the key {value} is finer than a microsecond, so it may match another key. Make the column text",
                value=text[:100],
            )
        )
    return _SUB_MICROSECONDS.sub(r"\1", text)


def _converter(type_: Type) -> Callable[[Any], Any]:
    if element := type_.element:
        convert = _converter(element)
        return lambda value: _to_array(value, element, convert)
    if type_.name in _JSON:
        return as_json
    if type_.name == "hstore":
        return _to_hstore
    if type_.name in INTEGERS:
        return _to_integer
    if type_.name in _SAFE_DIGITS:
        return lambda value: _require_exact(value, fits_double if type_.name == "float8" else _fits_real)
    if (scale := _scale(type_)) is not None:
        return lambda value: _require_exact(value, lambda number: decimal_places(number) <= scale)
    if (length := _max_length(type_)) is not None:
        return lambda value: _require_length(as_text(value), length, padded=type_.name == "bpchar")
    return as_text


def _to_hstore(value: Any) -> str:
    if not isinstance(value, dict):
        return as_text(value)
    return ",".join(
        f"{_quote_element(key)}=>{'NULL' if item is None else _quote_element(as_text(item))}"
        for key, item in value.items()
    )


def _quote_element(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _max_length(type_: Type) -> int | None:
    return type_.modifier - _VARHDRSZ if type_.name in ("varchar", "bpchar") and type_.modifier >= 0 else None


def _scale(type_: Type) -> int | None:
    """Returns the decimal places that the type keeps, or None if it sets no such limit."""
    if type_.name == "numeric" and type_.modifier >= 0:
        return (((type_.modifier - _VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400  # The scale is a signed number of 11 bits.
    return 2 if type_.name == "money" else None


def _require_length(text: str, length: int, *, padded: bool) -> str:
    """Rejects a long text. PostgreSQL would silently drop trailing spaces, which matter except in `char(n)`."""
    if len(text.rstrip(" ") if padded else text) > length:
        raise Rejected(tr("a value of {count} characters is too long", count=len(text)))
    return text


def as_integer(value: RawNumber) -> int | None:
    """Returns the integer that a number like `7.0` or `1e3` stands for, if it is one of at most 19 digits."""
    number = as_decimal(as_text(value))
    if number is None or (number and (number.adjusted() > 18 or decimal_places(number) > 0)):
        return None
    return int(number)


def _to_integer(value: Any) -> int | str:
    if not isinstance(value, RawNumber):
        return as_text(value)
    integer = as_integer(value)
    if integer is None:
        raise would_lose_digits(value)
    return integer


def _require_exact(value: Any, fits: Callable[[Decimal], bool]) -> str:
    text = as_text(value)
    number = as_decimal(text)
    if number and not fits(number):
        raise would_lose_digits(text)
    return text


def _fits_real(number: Decimal) -> bool:
    """Says whether a `real` would read back as the same number."""
    try:
        stored = struct.pack("<f", float(number))
        (single,) = struct.unpack("<f", stored)
        spellings = (f"{single:.{digits}e}" for digits in range(9))
        return Decimal(next(text for text in spellings if struct.pack("<f", float(text)) == stored)) == number
    except OverflowError:
        return False


def _to_array(value: Any, element: Type, convert: Callable[[Any], Any]) -> str:
    """Returns the array literal for a JSON array. A text is taken as a literal, once its numbers are checked."""
    if not isinstance(value, list):
        literal = as_text(value)
        if element.name in _SAFE_DIGITS or _scale(element) is not None:
            for part in _ARRAY_ELEMENT.findall(literal):
                convert(part)
        return literal
    items = []
    for item in value:
        if item is None:
            items.append("NULL")
        elif isinstance(item, list) and element.name not in _JSON:
            items.append(_to_array(item, element, convert))
        else:
            items.append(_quote_element(str(convert(item))))
    return "{" + ",".join(items) + "}"
