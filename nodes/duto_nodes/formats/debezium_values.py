"""Debezium's encodings of single values, written as JSON. Each raises `ValueError` for a value that is none."""

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import date, time, timedelta, timezone
from decimal import Decimal
from typing import Any

import msgspec

from duto_i18n import tr
from duto_nodes.formats import geometry, logical

Struct = dict[str, Any]

# What stands for PostgreSQL's infinities varies with the unit, the version, and whether a snapshot read the row.
_INFINITE_TIMES = {
    **dict.fromkeys((9223372036825200000, 2**63 - 1), "infinity"),
    **dict.fromkeys((-9223372036832400000, -(2**63)), "-infinity"),
}
_INFINITE_DAYS = {
    **dict.fromkeys((2146033979, -2147472692, -622191234, -622191233), "infinity"),
    **dict.fromkeys((-2147472691, -625821272), "-infinity"),
}
_INFINITE_ISO = re.compile(r"(?P<positive>[+-]5877611-06-21|\+292278994-)|-5877611-06-22|-2922[0-9]{5}-")
_SPECIAL = {"POSITIVE_INFINITY": "infinity", "NEGATIVE_INFINITY": "-infinity"}
_LONGEST_BITS = 2**20


def decimal(scale: int, value: Any) -> Any:
    return logical.decimal_number(b64decode(value, validate=True), scale) if type(value) is str else value


def variable_decimal(value: Struct) -> Any:
    if type(value.get("scale")) is not int or type(value.get("value")) is not str:
        raise ValueError(tr("a decimal of variable scale needs `scale` and `value`"))
    return decimal(value["scale"], value["value"])


def day(days: int) -> str:
    return _INFINITE_DAYS.get(days) or logical.date_text(days)


def timestamp(digits: int, zone: str, units: int) -> str:
    return _INFINITE_TIMES.get(units) or logical.timestamp_text(units, digits, zone)


def iso(suffix: str, text: str) -> str:
    """`suffix` is what Debezium adds to a value that has no zone."""
    if found := _INFINITE_ISO.match(text):
        return "infinity" if found["positive"] else "-infinity"
    if text[:1] in ("+", "-") and text != "-infinity":
        raise ValueError(tr("{text} is outside the years 1 to 9999", text=text[:40]))
    return text.removesuffix(suffix)


def duration(digits: int, units: int | msgspec.Raw) -> str:
    """Debezium sent a float before version 1."""
    count = Decimal(units if isinstance(units, int) else bytes(units).decode())
    if count.adjusted() > 18:
        raise ValueError(tr("it has more than 64 bits"))
    return f"PT{_clock_span(count.scaleb(-digits)) or '0S'}"


def _clock_span(seconds: Decimal) -> str:
    """Each part has its own sign, which is how PostgreSQL and Java read ISO 8601."""
    minutes, seconds = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), seconds), "HMS", strict=True)
    return "".join(f"{count.normalize():f}{unit}" for count, unit in parts if count)


def structured_duration(value: Struct) -> str:
    years, months, days, hours, minutes, seconds, nanos = (
        int(value.get(name) or 0) for name in ("years", "months", "days", "hours", "minutes", "seconds", "nanos")
    )
    calendar = "".join(f"{count}{unit}" for count, unit in zip((years, months, days), "YMD", strict=True) if count)
    clock = _clock_span(hours * 3600 + minutes * 60 + seconds + Decimal(nanos).scaleb(-9))
    return f"P{calendar}T{clock}" if clock else f"P{calendar or 'T0S'}"


def _special(write: Callable[[Struct], str]) -> Callable[[Struct], str]:
    return lambda value: _SPECIAL[value["specialValue"]] if value.get("specialValue") else write(value)


@_special
def structured_date(value: Struct) -> str:
    return date(value["year"], value["month"], value["day"]).isoformat()


def structured_time(value: Struct) -> str:
    seconds = value["hour"] * 3600 + value["minute"] * 60 + value["second"]
    offset = value.get("offsetSeconds")
    zone = "" if offset is None else time(tzinfo=timezone(timedelta(seconds=offset))).isoformat()[8:]
    return logical.time_text(seconds * 10**9 + (value.get("nanos") or 0), 9) + zone


@_special
def structured_timestamp(value: Struct) -> str:
    return f"{structured_date(value)}T{structured_time(value)}"


def bits(length: int, value: str) -> str:
    """From a little-endian number. A column with no bound has a `length` of 2**31 - 1, and so no leading zeros."""
    number = int.from_bytes(b64decode(value, validate=True), "little")
    return (f"{number:b}" if number else "").zfill(length if length <= _LONGEST_BITS else 0)


def shape(value: Struct) -> str:
    binary, extensions = b64decode(value["wkb"], validate=True), dict(value.get("extensions") or {})
    if extensions.get("type") in ("box", "lseg", "path", "polygon"):
        return geometry.native_text(binary, extensions["type"], closed=extensions.get("closed") == "true")
    return geometry.well_known_text(binary, value.get("srid"))


def point(value: Struct) -> str:
    """As PostgreSQL writes its own `point`, which has no reference system."""
    return shape(value) if value.get("srid") else f"({_number(value['x'])},{_number(value['y'])})"


def circle(value: Struct) -> str:
    return f"<{point(value['center'])},{_number(value['radius'])}>"


def line(value: Struct) -> str:
    return "{" + ",".join(_number(value[name]) for name in "abc") + "}"


def sparse_vector(value: Struct) -> str:
    """As pgvector writes it. Its entries are pairs in JSON, and records in Avro."""
    pairs = sorted((each["key"], each["value"]) if type(each) is dict else tuple(each) for each in value["vector"])
    return "{" + ",".join(f"{index}:{_number(number)}" for index, number in pairs) + f"}}/{value['dimensions']}"


def _number(value: Any) -> str:
    return geometry.number_text(bytes(value) if isinstance(value, msgspec.Raw) else value)
