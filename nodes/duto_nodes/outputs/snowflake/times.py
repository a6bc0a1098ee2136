"""Dates and times, held to ISO 8601: Snowflake would guess at other forms, and drop an offset or digits in silence."""

import re
from datetime import UTC, date, datetime, time

import pyarrow as pa
import pyarrow.compute as pc

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected

TYPES = ("DATE", "TIME", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ")

_DAY = r"[12]\d{3}-\d\d-\d\d"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_FRACTION = re.compile(r"(?<=:[0-9]{2}:[0-9]{2})[.,]([0-9]+)")
_EXTENDED = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}:[0-9]{2})[^.,]*")


def usual_pattern(type_: str, fraction: int) -> str:
    """Of values that need no rewriting."""
    clock = _CLOCK + (rf"(\.\d{{1,{fraction}}})?" if fraction else "")
    zone = "Z?" if type_ == "TIMESTAMP_NTZ" else r"(Z|[+-](0\d|1[0-4]):[0-5]\d)?"
    return {"DATE": _DAY, "TIME": clock}.get(type_, f"{_DAY}T{clock}{zone}")


def on_real_days(texts: pa.Array, type_: str) -> bool:
    try:
        if type_ != "TIME":
            pc.utf8_slice_codeunits(texts, 0, 10).cast(pa.date32())
    except pa.ArrowInvalid:
        return False
    return True


def normal(text: str, type_: str, fraction: int) -> str:
    """The fraction is carried apart, because Python keeps only microseconds."""
    digits = found[1].rstrip("0") if (found := _FRACTION.search(text)) else ""
    if len(digits) > fraction:
        raise Rejected(tr("{text} would lose digits", text=text[:100]))
    try:
        return _normal(_FRACTION.sub("", text, count=1), type_, f".{digits}" if digits else "")
    except (ValueError, OverflowError):
        raise Rejected(
            tr("{text} is not such a value in ISO 8601, like 2031-05-06T07:08:09Z or its parts", text=text[:100])
        ) from None


def _normal(text: str, type_: str, fraction: str) -> str:
    if not _EXTENDED.fullmatch(text):
        raise ValueError(text)
    if type_ == "DATE":
        return date.fromisoformat(text).isoformat()
    if type_ == "TIME":
        clock = time.fromisoformat(text)
        if clock.tzinfo:
            raise ValueError(text)
        return clock.isoformat() + fraction
    moment = datetime.fromisoformat(text)
    if type_ == "TIMESTAMP_NTZ" and moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    written = moment.isoformat()
    return written[:19] + fraction + written[19:]
