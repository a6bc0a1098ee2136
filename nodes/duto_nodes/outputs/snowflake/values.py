"""Converts JSON values to text that Snowflake casts to a column's type without changing it.

Rejecting a value here costs no query. Each type first tries one pattern on the whole column, and then goes value by
value. Dates and times must be ISO 8601: Snowflake would guess at other forms, and silently drop a time zone or digits.
"""

import re
from base64 import b64encode
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from duto_i18n import tr
from duto_nodes.formats.changes import Kind
from duto_nodes.outputs.snowflake.catalog import MAX_DIGITS, Column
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

_TIME_TYPES = ("DATE", "TIME", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ")

_DATE_PATTERN = r"[12]\d{3}-\d\d-\d\d"
_TIME_PATTERN = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_FRACTION = re.compile(r"(?<=:[0-9]{2}:[0-9]{2})[.,]([0-9]+)")
_EXTENDED_ISO = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}:[0-9]{2})[^.,]*")

SEMI_STRUCTURED: dict[str, type] = {"VARIANT": object, "OBJECT": dict, "ARRAY": list}
"""The Python type of the JSON values that each of these column types takes."""

_FAMILIES: dict[str, TypeFamily] = {"NUMBER": "number", "FLOAT": "number", "BOOLEAN": "boolean", "VARCHAR": "text"}
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), "false"
)
_NOT_FINITE = {"nan": "NaN", "inf": "inf", "infinity": "inf", "-inf": "-inf", "-infinity": "-inf"}
_MAYBE_A_DOUBLE = re.compile(r"[0-9][eE]|[0-9.]{38}")


def convert_field(field: FieldValues, column: Column, *, key: bool = False) -> pa.Array:
    """Converts a field's values to text for its column. Raises `Rejected`, naming the column."""
    if column.not_null and NoneType in field.value_types:
        raise Rejected(tr('column "{column}" is NOT NULL, and its field is null', column=column.name))
    try:
        if column.origin and (family := _FAMILIES.get(column.type)):
            require_same_spelling(field, family, key=key)
        if column.type in SEMI_STRUCTURED:
            return _convert_each(field, lambda value: _to_json(value, SEMI_STRUCTURED[column.type]))
        return _CONVERTERS.get(column.type, _convert_other)(field, column)
    except Rejected as error:
        raise Rejected(
            tr('column "{column}" is {type}: {error}', column=column.name, type=column.sql_type, error=error)
        ) from None
    except RecursionError:
        raise Rejected(tr('the value for column "{column}" is nested too deeply', column=column.name)) from None


def as_plain_numbers(field: FieldValues, whole: int, scale: int) -> pa.Array | None:
    """Returns the values as texts if all are numbers with no exponent and at most these digits, or else None.

    `whole` is the limit before the decimal point, and `scale` the limit after it.
    """
    texts = _as_texts(field)
    before = rf"\d{{1,{whole}}}" if whole else "0"
    return texts if _all_match(texts, rf"-?{before}(\.\d{{0,{scale}}}0*)?") else None


def count_digits(number: Decimal) -> tuple[int, int]:
    """Returns how many digits a number needs before the decimal point, and after it."""
    return (max(number.adjusted() + 1, 0), max(decimal_places(number), 0)) if number else (0, 0)


def _as_texts(field: FieldValues) -> pa.Array:
    if field.value_types <= {str, NoneType}:
        return pa.array(field.values, pa.string())
    if field.value_types <= {int, bool, RawNumber, NoneType, Absent}:
        texts = pc.split_pattern(pa.array([encode(field.values)[1:-1]], pa.string()), ",").flatten()
        return pc.if_else(pc.equal(texts, "null"), None, texts) if field.value_types & {NoneType, Absent} else texts
    return _convert_each(field, as_text)


def _convert_each(field: FieldValues, convert: Callable[[Any], str]) -> pa.Array:
    return pa.array(
        [None if value is None or value is ABSENT else convert(value) for value in field.values], pa.string()
    )


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^(?:{pattern})$"), min_count=0).as_py())


def _convert_other(field: FieldValues, _column: Column) -> pa.Array:
    return _as_texts(field)


def _convert_text(field: FieldValues, column: Column) -> pa.Array:
    texts = _as_texts(field)
    if column.size and (longest := pc.max(pc.utf8_length(texts)).as_py() or 0) > column.size:
        raise Rejected(tr("a value of {count} characters is too long", count=longest))
    return texts


def _convert_boolean(field: FieldValues, _column: Column) -> pa.Array:
    def convert(value: Any) -> str:
        if (boolean := _BOOLEANS.get(as_text(value).lower())) is None:
            raise Rejected(tr("{value} is neither true nor false", value=as_text(value)[:100]))
        return boolean

    return _as_texts(field) if field.value_types <= {bool, NoneType, Absent} else _convert_each(field, convert)


def _convert_number(field: FieldValues, column: Column) -> pa.Array:
    max_whole_digits = (column.size or MAX_DIGITS) - column.scale

    def convert(value: Any) -> str:
        number = _parse_number(value)
        whole, scale = count_digits(number)
        if whole > max_whole_digits or scale > column.scale:
            raise would_lose_digits(value)
        return _without_exponent(number)

    texts = as_plain_numbers(field, max_whole_digits, column.scale)
    needs_no_conversion = texts is not None and (pc.max(pc.binary_length(texts)).as_py() or 0) < MAX_DIGITS
    return texts if needs_no_conversion else _convert_each(field, convert)


def _convert_float(field: FieldValues, _column: Column) -> pa.Array:
    was_float = field.source_type is not None and field.source_type.kind in (Kind.FLOAT32, Kind.FLOAT64)

    def convert(value: Any) -> str:
        if special := _NOT_FINITE.get(as_text(value).lower()):
            return special
        number = _parse_number(value)
        if not (was_float or fits_double(number)):
            raise would_lose_digits(value)
        return repr(float(number))

    texts = as_plain_numbers(field, 9, 6)  # A double always keeps 15 digits.
    return _convert_each(field, convert) if texts is None else texts


def _convert_binary(field: FieldValues, column: Column) -> pa.Array:
    is_base64 = field.source_type is not None and field.source_type.kind == Kind.BYTES

    def convert(value: Any) -> str:
        try:
            content = from_base64(value) if is_base64 else bytes.fromhex(value)
        except (ValueError, TypeError):
            raise Rejected(tr("{value} is not hexadecimal", value=as_text(value)[:100])) from None
        if column.size and len(content) > column.size:
            raise Rejected(tr("a value of {count} bytes is too long", count=len(content)))
        return b64encode(content).decode()

    return _convert_each(field, convert)


def _convert_time(field: FieldValues, column: Column) -> pa.Array:
    texts = _as_texts(field)
    max_places = 9 if column.size is None else column.size
    if _all_match(texts, _canonical_time_pattern(column.type, max_places)) and _dates_exist(texts, column.type):
        return pc.utf8_rtrim(texts, "Z") if column.type == "TIMESTAMP_NTZ" else texts
    return _convert_each(field, lambda value: _normalize_time(as_text(value), column.type, max_places))


def _canonical_time_pattern(type_: str, max_places: int) -> str:
    """Returns a pattern for the dates or times that need no rewriting."""
    clock = _TIME_PATTERN + (rf"(\.\d{{1,{max_places}}})?" if max_places else "")
    zone = "Z?" if type_ == "TIMESTAMP_NTZ" else r"(Z|[+-](0\d|1[0-4]):[0-5]\d)?"
    return {"DATE": _DATE_PATTERN, "TIME": clock}.get(type_, f"{_DATE_PATTERN}T{clock}{zone}")


def _dates_exist(texts: pa.Array, type_: str) -> bool:
    try:
        if type_ != "TIME":
            pc.utf8_slice_codeunits(texts, 0, 10).cast(pa.date32())
    except pa.ArrowInvalid:
        return False
    return True


def _normalize_time(text: str, type_: str, max_places: int) -> str:
    """Rewrites a date or time in its canonical form, or raises `Rejected`."""
    # The fraction is carried apart, because Python keeps only microseconds.
    fraction = match[1].rstrip("0") if (match := _FRACTION.search(text)) else ""
    if len(fraction) > max_places:
        raise would_lose_digits(text)
    try:
        return _reformat_time(_FRACTION.sub("", text, count=1), type_, f".{fraction}" if fraction else "")
    except (ValueError, OverflowError):
        raise Rejected(
            tr("{value} is not valid ISO 8601 for this type, like 2031-05-06T07:08:09Z or its parts", value=text[:100])
        ) from None


def _reformat_time(text: str, type_: str, fraction: str) -> str:
    if not _EXTENDED_ISO.fullmatch(text):
        raise ValueError(text)
    if type_ == "DATE":
        return date.fromisoformat(text).isoformat()
    if type_ == "TIME":
        clock = time.fromisoformat(text)
        if clock.tzinfo:
            raise ValueError(text)
        return clock.isoformat() + fraction
    timestamp = datetime.fromisoformat(text)
    if type_ == "TIMESTAMP_NTZ" and timestamp.tzinfo:
        timestamp = timestamp.astimezone(UTC).replace(tzinfo=None)
    iso = timestamp.isoformat()
    return iso[:19] + fraction + iso[19:]


def _parse_number(value: Any) -> Decimal:
    if (number := as_decimal(as_text(value))) is None:
        raise Rejected(tr("{value} is not a number", value=as_text(value)[:100]))
    return number


def _without_exponent(number: Decimal) -> str:
    return f"{number:.{count_digits(number)[1]}f}" if number else "0"


def _to_json(value: Any, expected_type: type) -> str:
    if not isinstance(value, expected_type):
        raise Rejected(tr("{value} is of another JSON type", value=as_json(value)[:100]))
    text = as_json(value)
    return as_json(_with_exact_numbers(value)) if _MAYBE_A_DOUBLE.search(text) else text


def _with_exact_numbers(value: Any) -> Any:
    """Rewrites the numbers in a document so that PARSE_JSON keeps all their digits, or raises `Rejected`.

    PARSE_JSON makes a double of a number that has an exponent, or more than 38 digits.
    """
    if isinstance(value, dict):
        return {name: _with_exact_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_exact_numbers, value))
    if type(value) not in (int, RawNumber):
        return value
    number = _parse_number(value)
    whole, scale = count_digits(number)
    if max(whole, 1) + scale <= MAX_DIGITS:
        return RawNumber(_without_exponent(number))
    if not fits_double(number):
        raise would_lose_digits(value)
    return value


_CONVERTERS: dict[str, Callable[[FieldValues, Column], pa.Array]] = {
    "VARCHAR": _convert_text,
    "BOOLEAN": _convert_boolean,
    "NUMBER": _convert_number,
    "FLOAT": _convert_float,
    "BINARY": _convert_binary,
} | dict.fromkeys(_TIME_TYPES, _convert_time)
