"""Turning one JSON value into the number, text or bytes that Avro stores for it, exactly or not at all."""

import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial
from typing import Any
from uuid import UUID

from duto_i18n import tr
from duto_nodes.formats.logical import DIGITS

Convert = Callable[[Any], Any]
"""Takes a JSON value whose fractions are `Decimal`. Raises `Misfit`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_CLOCK = r"(?P<clock>\d\d:\d\d)(?:(?P<second>:\d\d)(?:[.,](?P<fraction>\d+))?)?"
_TIME = re.compile(_CLOCK, re.ASCII)
_MOMENT = re.compile(rf"(?P<day>\d{{4}}-\d\d-\d\d)[Tt ]{_CLOCK}(?P<zone>[Zz]|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,9})?", re.ASCII)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_LARGEST = {"float": 3.4028235e38, "double": 1.7976931348623157e308}


class Misfit(Exception):
    """`path` leads to the value from the top of the message, and is filled in on the way up."""

    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem = problem
        self.path = list(path)


def needs(wanted: str, value: Any) -> Misfit:
    if isinstance(value, dict | list):
        found = tr("an object") if isinstance(value, dict) else tr("an array")
    elif isinstance(value, str):
        found = f'"{value[:40]}"'
    else:
        found = "null" if value is None else str(value).lower()[:40]
    return Misfit(tr("must be {wanted}, and is {found}", wanted=wanted, found=found))


def scalar(schema: Mapping[str, Any]) -> Convert:
    """A logical type that is unknown, or on the wrong type, counts as the type under it, as Avro prescribes."""
    kind, logical = schema["type"], str(schema.get("logicalType"))
    family, _, unit = logical.rpartition("-")
    if logical == "decimal" and kind in ("bytes", "fixed") and "precision" in schema:
        return _decimal(schema["precision"], schema.get("scale", 0), schema.get("size"))
    if logical == "uuid" and (kind == "string" or schema.get("size") == 16):
        return _uuid if kind == "string" else lambda value: UUID(_uuid(value)).bytes
    if (kind, logical) == ("int", "date"):
        return _date
    if (kind, logical) in (("int", "time-millis"), ("long", "time-micros")):
        return partial(_time, DIGITS[unit])
    if kind == "long" and family in ("timestamp", "local-timestamp") and unit in DIGITS:
        return partial(_timestamp, DIGITS[unit], family == "timestamp")
    if kind == "enum":
        return partial(_symbol, dict.fromkeys(schema["symbols"]))
    if kind in ("bytes", "fixed"):
        return partial(_bytes, schema.get("size"))
    return _PRIMITIVES[kind]


def _exactly(kind: type, wanted: str, value: Any) -> Any:
    if type(value) is not kind:
        raise needs(wanted, value)
    return value


def _whole(limit: int, value: Any) -> int:
    if type(value) is int and -limit <= value < limit:
        return value
    if type(value) is Decimal and -limit <= value < limit and value == value.to_integral_value():
        return int(value)
    raise needs(f"a whole number of {limit.bit_length()} bits", value)


def _floating(kind: str, value: Any) -> float:
    if type(value) in (int, Decimal) and abs(number := float(Decimal(value))) <= _LARGEST[kind]:
        return number
    raise needs(tr("a number that a {kind} can hold", kind=kind), value)


_PRIMITIVES: dict[str, Convert] = {
    "null": partial(_exactly, type(None), "null"),
    "boolean": partial(_exactly, bool, tr("true or false")),
    "string": partial(_exactly, str, tr("a text")),
    "int": partial(_whole, 2**31),
    "long": partial(_whole, 2**63),
    "float": partial(_floating, "float"),
    "double": partial(_floating, "double"),
}


def _symbol(symbols: Mapping[str, None], value: Any) -> str:
    if type(value) is not str or value not in symbols:
        raise needs(tr("one of {symbols}", symbols=", ".join(symbols)[:200]), value)
    return value


def _bytes(size: int | None, value: Any) -> bytes:
    try:
        content = b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise needs(tr("a text in base64"), value) from None
    if size not in (None, len(content)):
        raise needs(tr("{size} bytes in base64", size=size), value)
    return content


def _uuid(value: Any) -> str:
    if type(value) is not str or not _UUID.fullmatch(value):
        raise needs("a UUID", value)
    return value


def _decimal(precision: int, scale: int, size: int | None) -> Convert:
    exact, step = Context(prec=precision, traps=[Inexact, InvalidOperation]), Decimal(f"1e-{scale}")

    def convert(value: Any) -> bytes:
        if type(value) not in (int, Decimal) and not (type(value) is str and _NUMBER.fullmatch(value)):
            raise needs(tr("a number"), value)
        try:
            units = int(exact.scaleb(exact.quantize(Decimal(value), step), scale))
        except ArithmeticError:
            raise needs(
                tr(
                    "a number that decimal({precision},{scale}) holds without rounding",
                    precision=precision,
                    scale=scale,
                ),
                value,
            ) from None
        return units.to_bytes(size or (units + (units < 0)).bit_length() // 8 + 1, signed=True)

    return convert


def _date(value: Any) -> int:
    if type(value) is int:
        return _whole(2**31, value)
    try:
        return (date.fromisoformat(value) - _EPOCH.date()).days
    except (ValueError, TypeError):
        raise needs(tr("a date like 2031-05-06"), value) from None


def _time(digits: int, value: Any) -> int:
    if type(value) is int and 0 <= value < 86_400 * 10**digits:
        return value
    try:
        parts = _parts(_TIME, value)
        clock = time.fromisoformat(parts["clock"] + parts["second"])
    except ValueError:
        raise needs(tr("a time like 07:08:09"), value) from None
    return _units(clock.hour * 3600 + clock.minute * 60 + clock.second, parts["fraction"], digits, value)


def _timestamp(digits: int, zoned: bool, value: Any) -> int:
    if type(value) is int:
        return _whole(2**63, value)
    try:
        parts = _parts(_MOMENT, value)
        zone = parts["zone"].upper() or "Z"
        moment = datetime.fromisoformat(f"{parts['day']}T{parts['clock']}{parts['second']}{zone}")
    except ValueError:
        raise needs(f"a timestamp like 2031-05-06T07:08:09{'Z' if zoned else ''}", value) from None
    if parts["zone"] and not zoned:
        raise needs(tr("a local timestamp, with no offset"), value)
    units = _units((moment - _EPOCH) // _SECOND, parts["fraction"], digits, value)
    if not -(2**63) <= units < 2**63:
        raise needs(tr("between the years 1677 and 2262"), value)
    return units


def _parts(pattern: re.Pattern[str], value: Any) -> dict[str, str]:
    if type(value) is not str or not (match := pattern.fullmatch(value)):
        raise ValueError
    return match.groupdict("")


def _units(seconds: int, fraction: str, digits: int, value: str) -> int:
    if fraction[digits:].strip("0"):
        raise needs(tr("a time with at most {digits} decimal places", digits=digits), value)
    return int(seconds * 10**digits + int(fraction[:digits].ljust(digits, "0")))
