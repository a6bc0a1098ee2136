"""Defines the types of Avro and Parquet columns, casts JSON values to them, and guesses them from the first values."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import cache
from typing import Any

import msgspec

from duto_i18n import tr
from duto_nodes.formats.changes import Kind, SourceType

MAX_PRECISION = 38
CAST_ERRORS = (ValueError, KeyError, ArithmeticError)

_DEFAULT_SCALE = 18
"""This scale leaves 20 digits before the point, which hold any integer of 64 bits."""
_NUMBER_STARTS = b"-0123456789"
_FLOAT_RESULT = re.compile(rb"-?[0-9]+\.[0-9]{13,}(e.*)?")
"""Matches what looks like floating-point arithmetic, whose next result may have any number of places."""
_NOT_FINITE = (b'"NaN"', b'"Infinity"', b'"-Infinity"')
_DECIMAL = re.compile(r"decimal\( *(\d{1,2}) *, *(\d{1,2}) *\)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_INT64_RANGE = range(-(2**63), 2**63)
_decode_string = msgspec.json.Decoder(str).decode


def as_text(value: bytes) -> str:
    """Returns a JSON string's content, or any other JSON value as it was written."""
    if value.startswith(b'"'):
        return _decode_string(value)
    return (msgspec.json.format(value, indent=-1) if value[0] in b"[{" else value).decode()


def _parse_number(content: str) -> Decimal:
    if not _NUMBER.fullmatch(content):
        raise ValueError(content)
    return Decimal(content)


@cache
def _decimal_context(precision: int, scale: int) -> tuple[Context, Decimal]:
    return Context(prec=precision, traps=[Inexact, InvalidOperation]), Decimal((0, (1,), -scale))


def _parse_decimal(content: str, precision: int, scale: int) -> Decimal:
    context, step = _decimal_context(precision, scale)
    return context.plus(context.quantize(_parse_number(content), step))


def _parse_integer(content: str) -> int:
    is_short_and_plain = len(content) < 19 and content.isascii() and content.isdigit()
    number = int(content if is_short_and_plain else _parse_decimal(content, 19, 0))
    if number not in _INT64_RANGE:
        raise ValueError(content)
    return number


def _parse_float(content: str) -> float:
    number = float(_parse_number(content))
    if math.isinf(number):
        raise ValueError(content)
    return number


def _parse_exact_float(value: bytes) -> float:
    """Accepts only a float's shortest spelling, or its spelling in 17 digits, so that nothing is rounded."""
    if value in _NOT_FINITE:
        return float(value[1:-1])
    number = _parse_float(content := value.decode())
    if Decimal(content) not in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
        raise ValueError(content)
    return number


def _parse_timestamp(content: str) -> datetime:
    if _BELOW_MICROSECONDS.search(content):
        raise ValueError(content)
    time = datetime.fromisoformat(content)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "integer": _parse_integer,
    "float": _parse_float,
    "boolean": {"true": True, "false": False}.__getitem__,
    "date": date.fromisoformat,
    "timestamp": _parse_timestamp,
}


@dataclass(frozen=True)
class ColumnType:
    """A column's type. Its `str` is the form that the setting `types` and the agreed schema use."""

    name: str
    precision: int = 0
    scale: int = 0
    guessed: bool = False
    """Whether Duto chose the type. It then takes only values that it gives back unchanged: no `"007"` as 7."""

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.precision else self.name

    def cast(self, value: bytes | None) -> Any:
        """Converts a JSON value to this type. Raises one of `CAST_ERRORS` if it does not fit exactly."""
        if value is None:
            return None
        content = as_text(value)
        if self.guessed and self.name != "text":
            if self.name == "float":
                return _parse_exact_float(value)
            if value.startswith(b'"'):
                raise ValueError(content)
        return _parse_decimal(content, self.precision, self.scale) if self.precision else _PARSERS[self.name](content)

    def fits(self, value: bytes | None) -> bool:
        try:
            self.cast(value)
        except CAST_ERRORS:
            return False
        return True


TEXT = ColumnType("text", guessed=True)
_BOOLEAN = ColumnType("boolean", guessed=True)
_DOUBLE = ColumnType("float", guessed=True)
_BY_SOURCE_KIND = {
    Kind.BOOL: _BOOLEAN,
    **dict.fromkeys((Kind.INT16, Kind.INT32, Kind.INT64), ColumnType("integer", guessed=True)),
    **dict.fromkeys((Kind.FLOAT32, Kind.FLOAT64), _DOUBLE),
}


def parse_column_type(declared: str, *, guessed: bool = False) -> ColumnType:
    if declared in _PARSERS:
        return ColumnType(declared, guessed=guessed)
    match = _DECIMAL.fullmatch(declared)
    if match and max(1, int(match[2])) <= int(match[1]) <= MAX_PRECISION:
        return ColumnType("decimal", int(match[1]), int(match[2]), guessed)
    raise ValueError(
        tr(
            "a type is one of {types}, or decimal(P,S) with P digits, at most {limit}, of which S follow the point",
            types=", ".join(_PARSERS),
            limit=MAX_PRECISION,
        )
    )


def guess_type(values: Collection[bytes], source: SourceType | None) -> ColumnType:
    """Picks a type that holds a column's first non-null values, with as much room as possible for later ones."""
    return next(candidate for candidate in _candidates(values, source) if all(map(candidate.fits, values)))


def _candidates(values: Collection[bytes], source: SourceType | None) -> Iterator[ColumnType]:
    """Yields the types to try, the best first. The source database's own type leads, if it is known."""
    if source and source.kind in _BY_SOURCE_KIND:
        yield _BY_SOURCE_KIND[source.kind]
    elif source and source.kind is not Kind.DECIMAL:
        yield TEXT
    elif source and 0 < source.precision <= MAX_PRECISION:
        yield _widest_decimal(max(source.scale, min(_DEFAULT_SCALE, MAX_PRECISION - source.precision + source.scale)))
    if values or source:
        if values:
            yield _BOOLEAN
        all_numbers = all(value[0] in _NUMBER_STARTS for value in values)
        if all_numbers and any(map(_FLOAT_RESULT.fullmatch, values)):
            yield _DOUBLE
        for scale in (_DEFAULT_SCALE, 28, 9, 0) if all_numbers else ():
            yield _widest_decimal(scale)
            yield _DOUBLE
    yield TEXT


def _widest_decimal(scale: int) -> ColumnType:
    return ColumnType("decimal", MAX_PRECISION, scale, guessed=True)
