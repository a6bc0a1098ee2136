"""Decimals, dates and times that are stored as integers, written as JSON. Each raises `ValueError` out of range."""

import math
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal

import msgspec

from duto_i18n import tr

DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
"""The decimal places of each unit of time."""

UNREAD = "duto-logicalType"
"""Where a parsed Avro schema keeps the name of a logical type that its decoder leaves as it is stored."""

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_DAY = 86_400
_PLAIN_SCALE = 100
_DECIMAL_BYTES = 1024
_SINGLE = struct.Struct("f")


def decimal_number(unscaled: bytes, scale: int) -> msgspec.Raw:
    """From big-endian two's complement, with every digit."""
    if len(unscaled) > _DECIMAL_BYTES or abs(scale) >= 2**31:
        raise ValueError(
            tr("a decimal may have {decimal_bytes} bytes and a scale of 32 bits at most", decimal_bytes=_DECIMAL_BYTES)
        )
    number = Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
    return msgspec.Raw(format(number, "f" if abs(scale) <= _PLAIN_SCALE else "e"))


def double_number(value: float) -> float | str:
    """JSON has no number for the three that are not finite."""
    return value if math.isfinite(value) else str(Decimal(value))


def single_number(value: float) -> float | str:
    """A float of 32 bits, without the digits that widening it would add."""
    if not math.isfinite(value):
        return double_number(value)
    for digits in (6, 7, 8, 9):
        short = float(f"{value:.{digits}g}")
        if abs(short) <= 3.4028235e38 and _SINGLE.pack(short) == _SINGLE.pack(value):
            return short
    return value


def date_text(days: int) -> str:
    try:
        return date.fromordinal(_EPOCH.toordinal() + days).isoformat()
    except (ValueError, OverflowError):
        raise ValueError(tr("day {days} since 1970 is outside the years 1 to 9999", days=days)) from None


def time_text(units: int, digits: int) -> str:
    seconds, fraction = divmod(units, 10**digits)
    if not 0 <= units <= _DAY * 10**digits:
        raise ValueError(tr("{seconds} seconds since midnight is no time of day", seconds=seconds))
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{_fraction(fraction, digits)}"


def timestamp_text(units: int, digits: int, zone: str = "") -> str:
    seconds, fraction = divmod(units, 10**digits)
    try:
        return f"{(_EPOCH + timedelta(0, seconds)).isoformat()}{_fraction(fraction, digits)}{zone}"
    except OverflowError:
        raise ValueError(tr("second {seconds} since 1970 is outside the years 1 to 9999", seconds=seconds)) from None


def _fraction(units: int, digits: int) -> str:
    return f".{units:0{digits}}".rstrip("0") if units else ""
