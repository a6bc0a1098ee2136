"""Moments as people type them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from duto_controlplane.errors import ApiError
from duto_i18n import tr
from duto_runtime.sdk.duration import seconds

_AGO = re.compile(r"-?([\d.]+ ?[a-z]+?)(?: ago)?", re.IGNORECASE)
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?)(.*)", re.IGNORECASE)
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])([01]?\d):?([0-5]\d)?", re.IGNORECASE)
_FORMS = tr("Write it like 2026-03-01 14:30, 2026-03-01T14:30-03:00, or 2h for two hours ago")
_LONGEST = 100


def read_time(text: str, now: datetime, zone: tzinfo | None) -> datetime:
    """A time that names no zone is in `zone`, or for None in this machine's. The result keeps its offset from UTC."""
    text = " ".join(text.split())[:_LONGEST]
    try:
        if ago := _AGO.fullmatch(text):
            return (now - timedelta(seconds=seconds(ago[1]))).astimezone(zone)
        if clock := _CLOCK.fullmatch(text):
            named = clock[2].strip()
            return _placed(datetime.fromisoformat(clock[1].upper()), _zone(named) if named else zone)
    except (ValueError, OverflowError) as error:
        raise ApiError(
            tr('"{text}" is not a time: {error}. {forms}', text=text, error=error, forms=_FORMS), code="invalid_time"
        ) from None
    raise ApiError(tr('"{text}" is not a time. {forms}', text=text, forms=_FORMS), code="invalid_time")


def with_zone(moment: datetime) -> str:
    """In a form that `read_time` takes."""
    return f"{moment:%Y-%m-%d %H:%M:%S} {timezone(moment.utcoffset() or timedelta()).tzname(None)}"


def _zone(name: str) -> tzinfo:
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-length if offset[1] == "-" else length)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(tr("a zone is an offset like -03:00, or a name like America/Sao_Paulo")) from None


def _placed(clock: datetime, zone: tzinfo | None) -> datetime:
    first, second = (clock.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() != second.timestamp():
        raise ValueError(tr("clocks were changed then, so it needs its offset from UTC"))
    return first.astimezone(timezone(first.utcoffset() or timedelta()) if zone else None)
