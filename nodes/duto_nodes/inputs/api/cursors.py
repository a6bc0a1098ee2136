"""Parses a cursor's values, so that they compare as numbers or instants and not as they are spelled."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, NamedTuple

from duto_i18n import tr

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,3})?")
_DATE = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})(?:[T ,]+(\d\d:[\d:.,]+) ?(?:UTC|GMT|(Z|[+-][\d:]+))?)?")
_IDENTIFIER = re.compile(r"(?=.*\d)[\w-]{1,200}")


def _number(text: str) -> int | Decimal:
    if text.isdecimal():
        return int(text)
    if not _NUMBER.fullmatch(text):
        raise ValueError
    return Decimal(text)


def _number_with_comma(text: str) -> int | Decimal:
    return _number(text.replace(".", "").replace(",", "."))


def _instant(text: str, *, month_first: bool = False) -> float:
    """Returns the seconds since 1970. A time without an offset is taken as UTC."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _other_spelling(text, month_first)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _other_spelling(text: str, month_first: bool) -> datetime:
    if (match := _DATE.fullmatch(text)) is None:
        return parsedate_to_datetime(text)
    day, month, year, clock, offset = match.groups()
    if len(day) == 4:
        year, day = day, year
    elif month_first:
        day, month = month, day
    return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock or '00:00'}{offset or ''}")


def _identifier(text: str) -> tuple[int, str]:
    """Puts a longer text after a shorter one, so that A10 follows A9."""
    if not _IDENTIFIER.fullmatch(text):
        raise ValueError
    return len(text), text


class Kind(NamedTuple):
    label: str
    """The kind's name in a message."""
    parse: Callable[[str], Any]
    """Returns a value to compare, or raises one of `_UNREADABLE`."""


_UNREADABLE = (ValueError, OverflowError)
KINDS = {
    "number": Kind(tr("number"), _number),
    "comma": Kind(tr("number with a decimal comma"), _number_with_comma),
    "date": Kind(tr("date"), _instant),
    "month-first": Kind(tr("month-first date"), partial(_instant, month_first=True)),
    "text": Kind(tr("text"), _identifier),
}
"""The kinds of cursor, by the name that a checkpoint stores."""


def parse_all(kind: str | None, texts: Sequence[str]) -> list[Any]:
    """Returns a value to compare for each text, or None if it is not of this kind."""
    if kind is None:
        return [None] * len(texts)
    with suppress(*_UNREADABLE, TypeError):  # The usual page is read without a Python call for each row.
        if kind == "number" and "".join(texts).isdecimal():
            return list(map(int, texts))
        if kind == "date" and (times := list(map(datetime.fromisoformat, texts))):
            epoch = datetime(1970, 1, 1, tzinfo=times[0].tzinfo and UTC)
            return [(time - epoch).total_seconds() for time in times]
    values = {text: _parsed(text, KINDS[kind]) for text in set(texts)}
    return [values[text] for text in texts]


def infer_kind(texts: Sequence[str]) -> str | None:
    """Returns the first kind that fits the most values. Text is the last resort, and must fit all of them."""
    counts = {name: sum(_parsed(text, kind) is not None for text in texts) for name, kind in KINDS.items()}
    is_text = counts.pop("text") == len(texts) > 2 * max(counts.values())
    best = max(counts, key=counts.__getitem__)
    return "text" if is_text else best if counts[best] else None


def _parsed(text: str, kind: Kind) -> Any:
    try:
        return kind.parse(text)
    except _UNREADABLE:
        return None
