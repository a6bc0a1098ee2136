"""Decodes Debezium's encodings of single values to JSON. Each function raises `ValueError` for an invalid value."""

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
_SPECIAL_VALUES = {"POSITIVE_INFINITY": "infinity", "NEGATIVE_INFINITY": "-infinity"}
_MAX_BITS = 2**20


def decode_decimal(scale: int, value: Any) -> Any:
    return logical.decimal_to_json(b64decode(value, validate=True), scale) if type(value) is str else value


def decode_variable_decimal(value: Struct) -> Any:
    if type(value.get("scale")) is not int or type(value.get("value")) is not str:
        raise ValueError(tr("a decimal of variable scale needs `scale` and `value`"))
    return decode_decimal(value["scale"], value["value"])


def decode_date(days: int) -> str:
    return _INFINITE_DAYS.get(days) or logical.format_date(days)


def decode_timestamp(digits: int, zone: str, units: int) -> str:
    return _INFINITE_TIMES.get(units) or logical.format_timestamp(units, digits, zone)


def decode_iso(suffix: str, text: str) -> str:
    """Decodes a date or time in ISO 8601, and removes `suffix`, which Debezium adds to a value with no zone."""
    if infinite := _INFINITE_ISO.match(text):
        return "infinity" if infinite["positive"] else "-infinity"
    if text[:1] in ("+", "-") and text != "-infinity":
        raise ValueError(tr("{value} is outside the years 1 to 9999", value=text[:40]))
    return text.removesuffix(suffix)


def decode_duration(digits: int, units: int | msgspec.Raw) -> str:
    """Decodes a count of units with `digits` decimal places. Before version 1, Debezium sent a float."""
    count = Decimal(units if isinstance(units, int) else bytes(units).decode())
    if count.adjusted() > 18:
        raise ValueError(tr("it has more than 64 bits"))
    return f"PT{_format_seconds(count.scaleb(-digits)) or '0S'}"


def _format_seconds(seconds: Decimal) -> str:
    """Writes hours, minutes and seconds, each with its own sign, as PostgreSQL and Java read ISO 8601."""
    minutes, seconds = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), seconds), "HMS", strict=True)
    return "".join(f"{count.normalize():f}{unit}" for count, unit in parts if count)


def decode_structured_duration(value: Struct) -> str:
    years, months, days, hours, minutes, seconds, nanos = (
        int(value.get(name) or 0) for name in ("years", "months", "days", "hours", "minutes", "seconds", "nanos")
    )
    calendar = "".join(f"{count}{unit}" for count, unit in zip((years, months, days), "YMD", strict=True) if count)
    clock = _format_seconds(hours * 3600 + minutes * 60 + seconds + Decimal(nanos).scaleb(-9))
    return f"P{calendar}T{clock}" if clock else f"P{calendar or 'T0S'}"


def _or_infinity(write: Callable[[Struct], str]) -> Callable[[Struct], str]:
    return lambda value: _SPECIAL_VALUES[value["specialValue"]] if value.get("specialValue") else write(value)


@_or_infinity
def decode_structured_date(value: Struct) -> str:
    return date(value["year"], value["month"], value["day"]).isoformat()


def decode_structured_time(value: Struct) -> str:
    seconds = value["hour"] * 3600 + value["minute"] * 60 + value["second"]
    offset = value.get("offsetSeconds")
    zone = "" if offset is None else time(tzinfo=timezone(timedelta(seconds=offset))).isoformat()[8:]
    return logical.format_time(seconds * 10**9 + (value.get("nanos") or 0), 9) + zone


@_or_infinity
def decode_structured_timestamp(value: Struct) -> str:
    return f"{decode_structured_date(value)}T{decode_structured_time(value)}"


def decode_bits(length: int, value: str) -> str:
    """Decodes a little-endian number. A column with no bound has a `length` of 2**31 - 1, and gets no leading zeros."""
    number = int.from_bytes(b64decode(value, validate=True), "little")
    return (f"{number:b}" if number else "").zfill(length if length <= _MAX_BITS else 0)


def decode_geometry(value: Struct) -> str:
    binary, extensions = b64decode(value["wkb"], validate=True), dict(value.get("extensions") or {})
    if extensions.get("type") in ("box", "lseg", "path", "polygon"):
        return geometry.to_postgres_text(binary, extensions["type"], closed=extensions.get("closed") == "true")
    return geometry.to_well_known_text(binary, value.get("srid"))


def decode_point(value: Struct) -> str:
    """Writes a point with no reference system as PostgreSQL's own `point`, and any other as a geometry."""
    if value.get("srid"):
        return decode_geometry(value)
    return f"({_format_number(value['x'])},{_format_number(value['y'])})"


def decode_circle(value: Struct) -> str:
    return f"<{decode_point(value['center'])},{_format_number(value['radius'])}>"


def decode_line(value: Struct) -> str:
    return "{" + ",".join(_format_number(value[name]) for name in "abc") + "}"


def decode_sparse_vector(value: Struct) -> str:
    """Writes a vector as pgvector does. Its entries arrive as pairs in JSON, and as records in Avro."""
    pairs = sorted((each["key"], each["value"]) if type(each) is dict else tuple(each) for each in value["vector"])
    return "{" + ",".join(f"{index}:{_format_number(number)}" for index, number in pairs) + f"}}/{value['dimensions']}"


def _format_number(value: Any) -> str:
    return geometry.format_number(bytes(value) if isinstance(value, msgspec.Raw) else value)
