"""The rules for a column whose type Duto chose: it takes no value that would read differently, and only ever widens."""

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
from duto_nodes.outputs.tables.rows import Absent, Cells, Number
from duto_runtime.sdk.errors import Rejected

encode = msgspec.json.Encoder(enc_hook=lambda _absent: None).encode


def as_json(value: Any) -> str:
    return encode(value).decode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_decimal(text: str) -> Decimal | None:
    """None for what is no finite number."""
    try:
        number = Decimal(text)
    except ArithmeticError:
        return None
    return number if number.is_finite() else None


def decimals(number: Decimal) -> int:
    """The place of the last digit that is not zero, counted from the decimal point."""
    _, digits, exponent = number.as_tuple()
    return len(bytes(digits).rstrip(b"\0")) - len(digits) - int(exponent)


def fits_double(number: Decimal) -> bool:
    """Whether it would be read back as the same number."""
    return Decimal(repr(float(number))) == number


def from_base64(value: Any) -> bytes:
    """The bytes of a change event's field."""
    try:
        return base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise Rejected(f"{as_text(value)[:100]} is not base64") from None


class Origin(StrEnum):
    """Where Duto got a column's type. A stored format: each value ends the comment of such a column."""

    NULLS = tr("Takes its type from its first value.")
    GUESSED = tr("Typed by its first value.")
    MIRRORED = tr("Follows its source's type.")
    FIXED = tr("Keeps its type.")


Family = Literal["number", "boolean", "text"]

_INTEGER_DIGITS = {Kind.INT16: 5, Kind.INT32: 10, Kind.INT64: 19}
_FLOATS = (Kind.FLOAT32, Kind.FLOAT64)
_NUMBERS = {*_INTEGER_DIGITS, *_FLOATS, Kind.DECIMAL}
_LADDERS = (tuple(_INTEGER_DIGITS), _FLOATS, (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ))
_DOUBLE_DIGITS = 15
_SHORTEST_NUMBER = re.compile(r"0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")
_PLAIN_NUMBER = re.compile(rf"({_SHORTEST_NUMBER.pattern})|(0|-?[1-9][0-9]*)\.0+|-?(0|[1-9][0-9]*)\.0*[1-9][0-9]*")


@lru_cache(maxsize=1024)
def wider(own: SourceType, other: SourceType) -> SourceType:
    """The narrowest type that holds the values of both, since a replay brings a source's earlier type back."""
    kinds = {own.kind, other.kind}
    if own == other:
        return own
    for ladder in _LADDERS:
        if kinds.issubset(ladder):
            return SourceType(max(kinds, key=ladder.index))
    if not kinds <= _NUMBERS:
        return SourceType(Kind.TEXT)
    exact = [(_INTEGER_DIGITS.get(kind, digits), scale) for kind, digits, scale in (own, other) if kind not in _FLOATS]
    if not all(digits for digits, _ in exact):
        return SourceType(Kind.DECIMAL)
    if len(exact) == 1:
        return SourceType(Kind.FLOAT64 if exact[0][0] <= _DOUBLE_DIGITS else Kind.DECIMAL)
    scale = max(scale for _, scale in exact)
    return SourceType(Kind.DECIMAL, max(digits - places for digits, places in exact) + scale, scale)


def require_held(cells: Cells, column: str, own: SourceType) -> None:
    """For a column that cannot follow its source. A date would cut a timestamp, and has no check of each value."""
    checked = own.kind in (*_NUMBERS, Kind.BOOL, Kind.JSON)
    if cells.source and not checked and wider(own, cells.source) != own and cells.first() is not None:
        raise Rejected(
            tr(
                'column "{column}" holds {own}, and cannot follow its source to {source} while something '
                "depends on it. Change its type yourself",
                column=column,
                own=own,
                source=cells.source,
            )
        )


def require_as_sent(cells: Cells, family: Family, *, key: bool, keeps_zeros: bool = False) -> None:
    """Refuse a value that a column of this family would spell otherwise, as it would "007" or "n".

    `keeps_zeros` says that the column gives 1.50 back as 1.50. In a key that would still be the row of 1.5.
    """
    strays: list[Any] = []
    if family == "text":
        if key and Number in cells.kinds and not cells.source:
            number = next(value for value in cells.values if type(value) is Number)
            raise Rejected(
                f"the key {as_json(number)[:100]} would not match other spellings of it. Send it as a string"
            )
    elif family == "boolean":
        if cells.kinds - {bool, NoneType, Absent}:
            given = (value for value in cells.values if type(value) not in (bool, NoneType, Absent))
            strays = [value for value in given if value not in ("true", "false")]
    elif str in cells.kinds and not (cells.source and cells.source.kind in (Kind.DECIMAL, *_FLOATS)):
        pattern = _PLAIN_NUMBER if keeps_zeros and not key else _SHORTEST_NUMBER
        strays = [value for value in cells.values if type(value) is str and not pattern.fullmatch(value)]
    if strays:
        raise Rejected(
            f"{as_json(strays[0])[:100]} would not be stored as it was sent. Send a {family}, or make the column text"
        )
