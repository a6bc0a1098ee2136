"""The types of Avro and Parquet columns: reading a JSON value as one, and guessing one from the first values."""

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
MISFITS = (ValueError, KeyError, ArithmeticError)

_USUAL_SCALE = 18
"""It leaves 20 digits before the point, which hold any integer of 64 bits."""
_NUMBER_STARTS = b"-0123456789"
_COMPUTED = re.compile(rb"-?[0-9]+\.[0-9]{13,}(e.*)?")
"""The look of floating-point arithmetic, whose next result may have any number of places."""
_NOT_FINITE = (b'"NaN"', b'"Infinity"', b'"-Infinity"')
_DECIMAL = re.compile(r"decimal\( *(\d{1,2}) *, *(\d{1,2}) *\)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_LONG = range(-(2**63), 2**63)
_string = msgspec.json.Decoder(str).decode


def text(value: bytes) -> str:
    """A JSON string's content, or any other JSON value as it was written."""
    if value.startswith(b'"'):
        return _string(value)
    return (msgspec.json.format(value, indent=-1) if value[0] in b"[{" else value).decode()


def _number(content: str) -> Decimal:
    if not _NUMBER.fullmatch(content):
        raise ValueError(content)
    return Decimal(content)


@cache
def _bounds(precision: int, scale: int) -> tuple[Context, Decimal]:
    return Context(prec=precision, traps=[Inexact, InvalidOperation]), Decimal((0, (1,), -scale))


def _exact(content: str, precision: int, scale: int) -> Decimal:
    context, step = _bounds(precision, scale)
    return context.plus(context.quantize(_number(content), step))


def _integer(content: str) -> int:
    number = int(content if len(content) < 19 and content.isascii() and content.isdigit() else _exact(content, 19, 0))
    if number not in _LONG:
        raise ValueError(content)
    return number


def _float(content: str) -> float:
    number = float(_number(content))
    if math.isinf(number):
        raise ValueError(content)
    return number


def _unrounded_float(value: bytes) -> float:
    """Of a number that is a float's shortest spelling, or its spelling in 17 digits."""
    if value in _NOT_FINITE:
        return float(value[1:-1])
    number = _float(content := value.decode())
    if Decimal(content) not in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
        raise ValueError(content)
    return number


def _timestamp(content: str) -> datetime:
    if _BELOW_MICROSECONDS.search(content):
        raise ValueError(content)
    moment = datetime.fromisoformat(content)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_READERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "integer": _integer,
    "float": _float,
    "boolean": {"true": True, "false": False}.__getitem__,
    "date": date.fromisoformat,
    "timestamp": _timestamp,
}


@dataclass(frozen=True)
class ColumnType:
    name: str
    precision: int = 0
    scale: int = 0
    guessed: bool = False
    """Duto chose it, so it takes only values that it gives back as they were: no `"007"` as 7, and no rounding."""

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.precision else self.name

    def read(self, value: bytes | None) -> Any:
        """Raises any of `MISFITS` for a JSON value that does not fit exactly."""
        if value is None:
            return None
        content = text(value)
        if self.guessed and self.name != "text":
            if self.name == "float":
                return _unrounded_float(value)
            if value.startswith(b'"'):
                raise ValueError(content)
        return _exact(content, self.precision, self.scale) if self.precision else _READERS[self.name](content)

    def fits(self, value: bytes | None) -> bool:
        try:
            self.read(value)
        except MISFITS:
            return False
        return True


TEXT = ColumnType("text", guessed=True)
_BOOLEAN = ColumnType("boolean", guessed=True)
_DOUBLE = ColumnType("float", guessed=True)
_OF_SOURCE = {
    Kind.BOOL: _BOOLEAN,
    **dict.fromkeys((Kind.INT16, Kind.INT32, Kind.INT64), ColumnType("integer", guessed=True)),
    **dict.fromkeys((Kind.FLOAT32, Kind.FLOAT64), _DOUBLE),
}


def column_type(declared: str, *, guessed: bool = False) -> ColumnType:
    if declared in _READERS:
        return ColumnType(declared, guessed=guessed)
    found = _DECIMAL.fullmatch(declared)
    if found and max(1, int(found[2])) <= int(found[1]) <= MAX_PRECISION:
        return ColumnType("decimal", int(found[1]), int(found[2]), guessed)
    raise ValueError(
        tr(
            "a type is one of {readers}, or decimal(P,S) with P digits, at most {max_precision}, of which S "
            "follow the point",
            readers=", ".join(_READERS),
            max_precision=MAX_PRECISION,
        )
    )


def guess(values: Collection[bytes], source: SourceType | None) -> ColumnType:
    """A type for a column's first values, none of them null, with as much room as can be for those to come."""
    return next(kind for kind in _candidates(values, source) if all(map(kind.fits, values)))


def _candidates(values: Collection[bytes], source: SourceType | None) -> Iterator[ColumnType]:
    if source and source.kind in _OF_SOURCE:
        yield _OF_SOURCE[source.kind]
    elif source and source.kind is not Kind.DECIMAL:
        yield TEXT
    elif source and 0 < source.precision <= MAX_PRECISION:
        yield _decimal(max(source.scale, min(_USUAL_SCALE, MAX_PRECISION - source.precision + source.scale)))
    if values or source:
        if values:
            yield _BOOLEAN
        numbers = all(value[0] in _NUMBER_STARTS for value in values)
        if numbers and any(map(_COMPUTED.fullmatch, values)):
            yield _DOUBLE
        for scale in (_USUAL_SCALE, 28, 9, 0) if numbers else ():
            yield _decimal(scale)
            yield _DOUBLE
    yield TEXT


def _decimal(scale: int) -> ColumnType:
    return ColumnType("decimal", MAX_PRECISION, scale, guessed=True)
