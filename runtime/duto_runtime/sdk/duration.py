"""Reads lengths of time in settings, like `30s` or `7 days`."""

import re
from typing import Annotated

from duto_i18n import tr
from duto_runtime.sdk.settings import checked_by

_UNITS = {  # verbatim
    spelling: seconds
    for spellings, seconds in {
        "ms millisecond milliseconds": 0.001,
        "s sec second seconds": 1,
        "m min minute minutes": 60,
        "h hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
    }.items()
    for spelling in spellings.split()
}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]+)")
LONGEST = 100 * 365 * 86400
"""The longest length of time that a setting may hold, in seconds."""


def seconds(text: str) -> float:
    """Converts a text like `15m` to seconds, or raises `ValueError`.

    A bare number is refused, because one person means days by it and another means seconds.
    """
    match = _DURATION.fullmatch(text.strip().lower())
    if match is None or match[2] not in _UNITS:
        raise ValueError(tr("a length of time is a number and a unit, like 30s, 15m, 12h or 7d"))
    length = float(match[1]) * _UNITS[match[2]]
    if not 0 < length <= LONGEST:
        raise ValueError(tr("a length of time must be above zero and at most 100 years"))
    return length


Duration = Annotated[str, checked_by(seconds)]
"""The type of a setting that holds a length of time; `seconds` reads it."""
