"""Reads JSON values without losing a digit, and holds the rules for a column whose type Duto chose.

Such a column takes no value that would read back differently, and its type only ever widens.
"""

import base64
import re
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from types import NoneType
from typing import Any, Literal

import msgspec

from duto_i18n import tr
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.tables.rows import Absent, FieldValues, RawNumber
from duto_runtime.sdk.errors import Rejected

encode = msgspec.json.Encoder(enc_hook=lambda _absent: None).encode
"""Encodes JSON, with null for `ABSENT`."""


def as_json(value: Any) -> str:
    return encode(value).decode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_decimal(text: str) -> Decimal | None:
    """Parses a finite number, or returns None."""
    try:
        number = Decimal(text)
    except ArithmeticError:
        return None
    return number if number.is_finite() else None


def decimal_places(number: Decimal) -> int:
    """Counts from the decimal point to the last digit that is not zero: 2 for 1.250, and -2 for 1200."""
    _, digits, exponent = number.as_tuple()
    return len(bytes(digits).rstrip(b"\0")) - len(digits) - int(exponent)


def fits_double(number: Decimal) -> bool:
    """Says whether a double would read back as the same number."""
    return Decimal(repr(float(number))) == number


def from_base64(value: Any) -> bytes:
    """Decodes the `bytes` field of a change event."""
    try:
        return base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise Rejected(tr("{value} is not base64", value=as_text(value)[:100])) from None


def would_lose_digits(value: Any) -> Rejected:
    return Rejected(tr("{value} would lose digits", value=as_text(value)[:100]))


class TypeOrigin(StrEnum):
    """Says how Duto chose a column's type. This is a stored format: the value ends the column's comment."""

    NULLS = "Takes its type from its first value."  # verbatim
    """The column has had only nulls so far."""
    GUESSED = "Typed by its first value."  # verbatim
    MIRRORED = "Follows its source's type."  # verbatim
    """Change events gave the type."""
    FIXED = "Keeps its type."  # verbatim
    """Something in the database depends on the type, so Duto no longer changes it."""


TypeFamily = Literal["number", "boolean", "text"]

_INTEGER_DIGITS = {Kind.INT16: 5, Kind.INT32: 10, Kind.INT64: 19}
_FLOATS = (Kind.FLOAT32, Kind.FLOAT64)
_NUMBERS = {*_INTEGER_DIGITS, *_FLOATS, Kind.DECIMAL}
_WIDENING_ORDERS = (
    tuple(_INTEGER_DIGITS),
    _FLOATS,
    (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ),
    (Kind.TIME, Kind.INTERVAL),
)
"""The orders in which types widen. In each, a later type holds all the values of an earlier one."""
_DOUBLE_DIGITS = 15
_SHORTEST_NUMBER = re.compile(r"0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")
"""Matches a number with no exponent, and no zero that could be left out."""
_PLAIN_NUMBER = re.compile(rf"({_SHORTEST_NUMBER.pattern})|(0|-?[1-9][0-9]*)\.0+|-?(0|[1-9][0-9]*)\.0*[1-9][0-9]*")
"""Matches what `_SHORTEST_NUMBER` does, and also a number with trailing zeros after the point."""


@lru_cache(maxsize=1024)
def common_type(one: SourceType, other: SourceType) -> SourceType:
    """Returns the narrowest type that holds the values of both.

    A column needs both, and not only the newer, since a replay brings back values of the source's earlier type.
    """
    kinds = {one.kind, other.kind}
    if one == other:
        return one
    for order in _WIDENING_ORDERS:
        if kinds.issubset(order):
            return SourceType(max(kinds, key=order.index))
    if not kinds <= _NUMBERS:
        return SourceType(Kind.TEXT)
    # This has the precision and scale of each type that is not a float. A precision of 0 means unbounded.
    exact = [(_INTEGER_DIGITS.get(kind, digits), scale) for kind, digits, scale in (one, other) if kind not in _FLOATS]
    if not all(digits for digits, _ in exact):
        return SourceType(Kind.DECIMAL)
    one_is_a_float = len(exact) == 1
    if one_is_a_float:
        return SourceType(Kind.FLOAT64 if exact[0][0] <= _DOUBLE_DIGITS else Kind.DECIMAL)
    whole_digits = max(digits - scale for digits, scale in exact)
    scale = max(scale for _, scale in exact)
    return SourceType(Kind.DECIMAL, whole_digits + scale, scale)


def require_safe_without_widening(field: FieldValues, column: str, column_type: SourceType) -> None:
    """Rejects values of a wider source type for a column that cannot widen, where a date would truncate a timestamp."""
    # The values for these types are checked one by one as they are converted.
    each_value_is_checked = column_type.kind in (*_NUMBERS, Kind.BOOL, Kind.JSON)
    if not field.source_type or each_value_is_checked:
        return
    needs_wider_type = common_type(column_type, field.source_type) != column_type
    if needs_wider_type and field.first_non_null() is not None:
        raise Rejected(
            tr(
                'column "{column}" holds {type}, and cannot follow its source to {source_type} while something '
                "depends on it. Change its type yourself",
                column=column,
                type=column_type,
                source_type=field.source_type,
            )
        )


def require_same_spelling(field: FieldValues, family: TypeFamily, *, key: bool, keeps_zeros: bool = False) -> None:
    """Rejects a value that a column of this family would spell differently, such as "007" or "n".

    `keeps_zeros` says that the column returns 1.50 as 1.50. As a key, that would still match the row of 1.5.
    """
    if family == "text":
        if key and RawNumber in field.value_types and not field.source_type:
            _reject_fractional_key(field)
    elif family == "boolean":
        if field.value_types - {bool, NoneType, Absent}:
            _require_boolean_texts(field)
    elif str in field.value_types:
        # A change event may write a decimal or a float as a string, and it is still a number.
        is_source_number = field.source_type and field.source_type.kind in (Kind.DECIMAL, *_FLOATS)
        if not is_source_number:
            _require_number_texts(field, _PLAIN_NUMBER if keeps_zeros and not key else _SHORTEST_NUMBER)


def _reject_fractional_key(field: FieldValues) -> None:
    number = as_json(next(value for value in field.values if type(value) is RawNumber))[:100]
    raise Rejected(tr("the key {value} would not match other spellings of it. Send it as a string", value=number))


def _require_boolean_texts(field: FieldValues) -> None:
    others = (value for value in field.values if type(value) not in (bool, NoneType, Absent))
    if invalid := [value for value in others if value not in ("true", "false")]:
        text = as_json(invalid[0])[:100]
        raise Rejected(
            tr("{value} would not be stored as it was sent. Send a boolean, or make the column text", value=text)
        )


def _require_number_texts(field: FieldValues, pattern: re.Pattern[str]) -> None:
    if invalid := [value for value in field.values if type(value) is str and not pattern.fullmatch(value)]:
        text = as_json(invalid[0])[:100]
        raise Rejected(
            tr("{value} would not be stored as it was sent. Send a number, or make the column text", value=text)
        )
