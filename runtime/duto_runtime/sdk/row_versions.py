"""Reads the value of a row's `version` field as a number or an instant, with all of its digits."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

_MAX_LENGTH = 200
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,6})?", re.IGNORECASE)
_INSTANT = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"(?:[T ]([0-9]{2}:[0-9]{2})(?:(:[0-9]{2})(?:[.,]([0-9]+))?)? ?(?:Z|UTC|([+-][0-9]{2}(?::?[0-9]{2})?))?)?",
    re.IGNORECASE,
)
_FIRST_DAY = datetime.min.replace(tzinfo=UTC)
_SECOND = timedelta(seconds=1)


class RowVersion(NamedTuple):
    """Orders the events of one row. Only two numbers, or two instants, can be compared."""

    is_instant: bool
    value: Decimal
    """The number, or the seconds since the year 1 began."""


def parse_version(text: str) -> RowVersion | None:
    """Reads a number, or a date or time in ISO 8601, which is UTC if it has no offset. Anything else gives None."""
    text = text.strip()
    if len(text) > _MAX_LENGTH:
        return None
    if parts := _INSTANT.fullmatch(text):
        day, minute, second, fraction, offset = parts.groups("")
        try:
            time = datetime.fromisoformat(f"{day}T{minute or '00:00'}{second}{offset or 'Z'}")
        except ValueError:
            return None
        # The fraction is carried apart, because Python keeps only microseconds.
        return RowVersion(True, Decimal(f"{(time - _FIRST_DAY) // _SECOND}.{fraction}"))
    return RowVersion(False, Decimal(text)) if _NUMBER.fullmatch(text) else None
