"""Writes as JSON the logical types of Avro and Kafka Connect: decimals, dates and times that are stored as integers.

Each function raises `ValueError` for a value that is out of range.
"""

import math
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal

import msgspec

from duto_i18n import tr

UNIT_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
"""The decimal places of each unit of time."""

ORIGINAL_TYPE_KEY = "duto-logicalType"
"""The key under which `AvroDecoder` keeps a type's `logicalType`, out of sight of fastavro's own readers."""

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_SECONDS_PER_DAY = 86_400
_MAX_SCALE_WITHOUT_EXPONENT = 100
_MAX_DECIMAL_BYTES = 1024
_FLOAT32 = struct.Struct("f")


def decimal_to_json(unscaled: bytes, scale: int) -> msgspec.Raw:
    """Converts big-endian two's complement to a JSON number, with every digit."""
    if len(unscaled) > _MAX_DECIMAL_BYTES or abs(scale) >= 2**31:
        raise ValueError(
            tr("a decimal may have at most {limit} bytes, and a scale of at most 32 bits", limit=_MAX_DECIMAL_BYTES)
        )
    number = Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
    return msgspec.Raw(format(number, "f" if abs(scale) <= _MAX_SCALE_WITHOUT_EXPONENT else "e"))


def double_to_json(value: float) -> float | str:
    """Returns a finite number as it is, and NaN and the infinities as strings, since JSON has no number for them."""
    return value if math.isfinite(value) else str(Decimal(value))


def float_to_json(value: float) -> float | str:
    """Returns a float of 32 bits, without the digits that widening it to a double has added."""
    if not math.isfinite(value):
        return double_to_json(value)
    for digits in (6, 7, 8, 9):
        short = float(f"{value:.{digits}g}")
        if abs(short) <= 3.4028235e38 and _FLOAT32.pack(short) == _FLOAT32.pack(value):
            return short
    return value


def format_date(days: int) -> str:
    try:
        return date.fromordinal(_EPOCH.toordinal() + days).isoformat()
    except (ValueError, OverflowError):
        raise ValueError(tr("day {days} since 1970 is outside the years 1 to 9999", days=days)) from None


def format_time(units: int, digits: int) -> str:
    seconds, fraction = divmod(units, 10**digits)
    if not 0 <= units <= _SECONDS_PER_DAY * 10**digits:
        raise ValueError(tr("{seconds} seconds since midnight is not a time of day", seconds=seconds))
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{_format_fraction(fraction, digits)}"


def format_timestamp(units: int, digits: int, zone: str = "") -> str:
    seconds, fraction = divmod(units, 10**digits)
    try:
        return f"{(_EPOCH + timedelta(0, seconds)).isoformat()}{_format_fraction(fraction, digits)}{zone}"
    except OverflowError:
        raise ValueError(tr("second {seconds} since 1970 is outside the years 1 to 9999", seconds=seconds)) from None


def _format_fraction(units: int, digits: int) -> str:
    return f".{units:0{digits}}".rstrip("0") if units else ""
