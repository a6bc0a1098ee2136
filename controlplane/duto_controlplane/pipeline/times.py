"""Parses times as people type them, and formats them in a form that parses again."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from duto_controlplane.errors import ApiError
from duto_i18n import tr
from duto_runtime.sdk.duration import seconds

_AGO = re.compile(r"-?([\d.]+ ?[a-z]+?)(?: ago)?", re.IGNORECASE)
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?)(.*)", re.IGNORECASE)
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])([01]?\d):?([0-5]\d)?", re.IGNORECASE)
_FORMAT_HINT = tr("Write it like 2026-03-01 14:30, 2026-03-01T14:30-03:00, or 2h for two hours ago")
_MAX_LENGTH = 100


def parse_time(text: str, now: datetime, zone: tzinfo | None) -> datetime:
    """Parses a date, a date with a time, or an age such as `2h`. The result keeps its offset from UTC.

    A time that names no zone is in `zone`, or in this machine's zone if that is None.
    """
    text = " ".join(text.split())[:_MAX_LENGTH]
    try:
        if ago := _AGO.fullmatch(text):
            return (now - timedelta(seconds=seconds(ago[1]))).astimezone(zone)
        if clock := _CLOCK.fullmatch(text):
            zone_name = clock[2].strip()
            return _localize(datetime.fromisoformat(clock[1].upper()), _parse_zone(zone_name) if zone_name else zone)
    except (ValueError, OverflowError) as error:
        message = tr('"{text}" is not a time: {error}. {hint}', text=text, error=error, hint=_FORMAT_HINT)
        raise ApiError(message, code="invalid_time") from None
    raise ApiError(tr('"{text}" is not a time. {hint}', text=text, hint=_FORMAT_HINT), code="invalid_time")


def format_time(time: datetime) -> str:
    """Formats a time with its offset from UTC, in a form that `parse_time` accepts."""
    return f"{time:%Y-%m-%d %H:%M:%S} {timezone(time.utcoffset() or timedelta()).tzname(None)}"


def _parse_zone(name: str) -> tzinfo:
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-length if offset[1] == "-" else length)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(tr("a zone is an offset like -03:00, or a name like America/Sao_Paulo")) from None


def _localize(local_time: datetime, zone: tzinfo | None) -> datetime:
    """Gives a local time its fixed offset. Refuses a time that a daylight saving change skips or repeats."""
    first, second = (local_time.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() != second.timestamp():
        raise ValueError(tr("the clocks were changed at that time, so it needs its offset from UTC"))
    return first.astimezone(timezone(first.utcoffset() or timedelta()) if zone else None)
