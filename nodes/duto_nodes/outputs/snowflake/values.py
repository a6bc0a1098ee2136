"""Fitting JSON values to a column's type, as text that Snowflake casts without changing it.

Refusing a value here costs no query. Each type first tries one pattern on the whole column, then value by value.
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

TYPES = ("DATE", "TIME", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ")

_DAY = r"[12]\d{3}-\d\d-\d\d"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_FRACTION = re.compile(r"(?<=:[0-9]{2}:[0-9]{2})[.,]([0-9]+)")
_EXTENDED = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}:[0-9]{2})[^.,]*")


def usual_pattern(type_: str, fraction: int) -> str:
    """Of values that need no rewriting."""
    clock = _CLOCK + (rf"(\.\d{{1,{fraction}}})?" if fraction else "")
    zone = "Z?" if type_ == "TIMESTAMP_NTZ" else r"(Z|[+-](0\d|1[0-4]):[0-5]\d)?"
    return {"DATE": _DAY, "TIME": clock}.get(type_, f"{_DAY}T{clock}{zone}")


def on_real_days(texts: pa.Array, type_: str) -> bool:
    try:
        if type_ != "TIME":
            pc.utf8_slice_codeunits(texts, 0, 10).cast(pa.date32())
    except pa.ArrowInvalid:
        return False
    return True


def normal(text: str, type_: str, fraction: int) -> str:
    """The fraction is carried apart, because Python keeps only microseconds."""
    digits = found[1].rstrip("0") if (found := _FRACTION.search(text)) else ""
    if len(digits) > fraction:
        raise Rejected(tr("{text} would lose digits", text=text[:100]))
    try:
        return _normal(_FRACTION.sub("", text, count=1), type_, f".{digits}" if digits else "")
    except (ValueError, OverflowError):
        raise Rejected(
            tr("{text} is not such a value in ISO 8601, like 2031-05-06T07:08:09Z or its parts", text=text[:100])
        ) from None


def _normal(text: str, type_: str, fraction: str) -> str:
    if not _EXTENDED.fullmatch(text):
        raise ValueError(text)
    if type_ == "DATE":
        return date.fromisoformat(text).isoformat()
    if type_ == "TIME":
        clock = time.fromisoformat(text)
        if clock.tzinfo:
            raise ValueError(text)
        return clock.isoformat() + fraction
    moment = datetime.fromisoformat(text)
    if type_ == "TIMESTAMP_NTZ" and moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    written = moment.isoformat()
    return written[:19] + fraction + written[19:]


SEMI_STRUCTURED: dict[str, type] = {"VARIANT": object, "OBJECT": dict, "ARRAY": list}

_FAMILIES: dict[str, Family] = {"NUMBER": "number", "FLOAT": "number", "BOOLEAN": "boolean", "VARCHAR": "text"}
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), "false"
)
_NOT_FINITE = {"nan": "NaN", "inf": "inf", "infinity": "inf", "-inf": "-inf", "-infinity": "-inf"}
_MAYBE_A_DOUBLE = re.compile(r"[0-9][eE]|[0-9.]{38}")


def fit(cells: Cells, column: Column, *, key: bool = False) -> pa.Array:
    if column.required and NoneType in cells.kinds:
        raise Rejected(tr('column "{column}" is NOT NULL, and its field is null', column=column.name))
    try:
        if column.origin and (family := _FAMILIES.get(column.type)):
            require_as_sent(cells, family, key=key)
        if column.type in SEMI_STRUCTURED:
            return _each(cells, lambda value: _document(value, SEMI_STRUCTURED[column.type]))
        return _FITTERS.get(column.type, _fit_other)(cells, column)
    except Rejected as error:
        raise Rejected(
            tr('column "{column}" is {declared}: {error}', column=column.name, declared=column.declared, error=error)
        ) from None
    except RecursionError:
        raise Rejected(tr('the value for column "{column}" is nested too deeply', column=column.name)) from None


def within(cells: Cells, whole: int, scale: int) -> pa.Array | None:
    """The numbers, if they are plainly written with no more digits than these before and after the point."""
    texts = _texts(cells)
    before = rf"\d{{1,{whole}}}" if whole else "0"
    return texts if _all_match(texts, rf"-?{before}(\.\d{{0,{scale}}}0*)?") else None


def digits(number: Decimal) -> tuple[int, int]:
    """How many it needs before the point, and after."""
    return (max(number.adjusted() + 1, 0), max(decimals(number), 0)) if number else (0, 0)


def _texts(cells: Cells) -> pa.Array:
    if cells.kinds <= {str, NoneType}:
        return pa.array(cells.values, pa.string())
    if cells.kinds <= {int, bool, Number, NoneType, Absent}:
        texts = pc.split_pattern(pa.array([encode(cells.values)[1:-1]], pa.string()), ",").flatten()
        return pc.if_else(pc.equal(texts, "null"), None, texts) if cells.kinds & {NoneType, Absent} else texts
    return _each(cells, as_text)


def _each(cells: Cells, convert: Callable[[Any], str]) -> pa.Array:
    return pa.array(
        [None if value is None or value is ABSENT else convert(value) for value in cells.values], pa.string()
    )


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^(?:{pattern})$"), min_count=0).as_py())


def _fit_other(cells: Cells, _column: Column) -> pa.Array:
    return _texts(cells)


def _fit_text(cells: Cells, column: Column) -> pa.Array:
    texts = _texts(cells)
    if column.size and (longest := pc.max(pc.utf8_length(texts)).as_py() or 0) > column.size:
        raise Rejected(tr("a value of {longest} characters is too long", longest=longest))
    return texts


def _fit_boolean(cells: Cells, _column: Column) -> pa.Array:
    def convert(value: Any) -> str:
        if (found := _BOOLEANS.get(as_text(value).lower())) is None:
            raise Rejected(f"{as_text(value)[:100]} is neither true nor false")
        return found

    return _texts(cells) if cells.kinds <= {bool, NoneType, Absent} else _each(cells, convert)


def _fit_number(cells: Cells, column: Column) -> pa.Array:
    room = (column.size or MAX_DIGITS) - column.scale

    def convert(value: Any) -> str:
        number = _number(value)
        whole, scale = digits(number)
        if whole > room or scale > column.scale:
            raise Rejected(f"{as_text(value)[:100]} would lose digits")
        return _plain(number)

    texts = within(cells, room, column.scale)
    plain = texts is not None and (pc.max(pc.binary_length(texts)).as_py() or 0) < MAX_DIGITS
    return texts if plain else _each(cells, convert)


def _fit_float(cells: Cells, _column: Column) -> pa.Array:
    was_float = cells.source is not None and cells.source.kind in (Kind.FLOAT32, Kind.FLOAT64)

    def convert(value: Any) -> str:
        if special := _NOT_FINITE.get(as_text(value).lower()):
            return special
        number = _number(value)
        if not (was_float or fits_double(number)):
            raise Rejected(f"{as_text(value)[:100]} would lose digits")
        return repr(float(number))

    texts = within(cells, 9, 6)
    return _each(cells, convert) if texts is None else texts


def _fit_binary(cells: Cells, column: Column) -> pa.Array:
    is_base64 = cells.source is not None and cells.source.kind == Kind.BYTES

    def convert(value: Any) -> str:
        try:
            content = from_base64(value) if is_base64 else bytes.fromhex(value)
        except (ValueError, TypeError):
            raise Rejected(f"{as_text(value)[:100]} is not hexadecimal") from None
        if column.size and len(content) > column.size:
            raise Rejected(tr("a value of {count} bytes is too long", count=len(content)))
        return b64encode(content).decode()

    return _each(cells, convert)


def _fit_time(cells: Cells, column: Column) -> pa.Array:
    texts, fraction = _texts(cells), 9 if column.size is None else column.size
    if _all_match(texts, usual_pattern(column.type, fraction)) and on_real_days(texts, column.type):
        return pc.utf8_rtrim(texts, "Z") if column.type == "TIMESTAMP_NTZ" else texts
    return _each(cells, lambda value: normal(as_text(value), column.type, fraction))


def _number(value: Any) -> Decimal:
    if (number := as_decimal(as_text(value))) is None:
        raise Rejected(f"{as_text(value)[:100]} is not a number")
    return number


def _plain(number: Decimal) -> str:
    return f"{number:.{digits(number)[1]}f}" if number else "0"


def _document(value: Any, kind: type) -> str:
    if not isinstance(value, kind):
        raise Rejected(f"{as_json(value)[:100]} is of another kind")
    text = as_json(value)
    return as_json(_exact(value)) if _MAYBE_A_DOUBLE.search(text) else text


def _exact(value: Any) -> Any:
    """PARSE_JSON makes a double of a number that has an exponent, or more than 38 digits."""
    if isinstance(value, dict):
        return {name: _exact(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_exact, value))
    if type(value) not in (int, Number):
        return value
    number = _number(value)
    whole, scale = digits(number)
    if max(whole, 1) + scale <= MAX_DIGITS:
        return Number(_plain(number))
    if not fits_double(number):
        raise Rejected(f"{as_text(value)[:100]} would lose digits")
    return value


_FITTERS: dict[str, Callable[[Cells, Column], pa.Array]] = {
    "VARCHAR": _fit_text,
    "BOOLEAN": _fit_boolean,
    "NUMBER": _fit_number,
    "FLOAT": _fit_float,
    "BINARY": _fit_binary,
} | dict.fromkeys(TYPES, _fit_time)
