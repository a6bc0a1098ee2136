"""Infers the type of text values when no locale or format is declared."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from duto_medallion.base.tables import ColumnType

ValueCounts = Mapping[str, int]
"""The values that are not blank, each with how often it occurs."""

_MIN_SHARE = 0.8
"""The share of values that must fit a type, so that a few dirty values do not change the result."""
_MAX_VALUE_LENGTH = 50
_INTEGER = re.compile(r"[+-]?[0-9]+")
_CODE = re.compile(r"0[0-9]+")
_CURRENCY = re.compile(r"(?:R\$|US\$|[$€£])\s*")
_NUMBERS = {
    point: re.compile(rf"[+-]?(?:[0-9]+|[0-9]{{1,3}}(?:[{group}][0-9]{{3}})+)(?:[{point}][0-9]+)?")
    for point, group in (".,", ",.")
}
_ISO_DAY = re.compile(r"([0-9]{4})[-/]([0-9]{2})[-/]([0-9]{2})(.*)")
_LOCAL_DAY = re.compile(r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})(.*)")
_BOOLEANS = dict.fromkeys(("true", "yes", "sim", "verdadeiro"), True) | dict.fromkeys(
    ("false", "no", "não", "nao", "falso"), False
)


def infer_type(texts: ValueCounts) -> ColumnType:
    """Returns the type that most values fit. Digits with a leading zero are a code, such as a CEP, and so text."""
    if any(map(_CODE.fullmatch, texts)):
        return "text"
    shares = {kind: share_of_type(texts, kind) for kind in _PARSERS}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= _MIN_SHARE else "text"


def share_of_type(texts: ValueCounts, kind: ColumnType) -> float:
    """Returns the share of the values that can be read as this type."""
    return sum(texts[text] for text in parse_values(texts, kind)) / sum(texts.values())


def parse_values(texts: ValueCounts, kind: ColumnType) -> dict[str, Any]:
    """Parses the values that can be read as this type, all with the one parser that fits most of them."""
    short = [text for text in texts if len(text) <= _MAX_VALUE_LENGTH]
    readings = ({text: value for text in short if (value := parse(text)) is not None} for parse in _PARSERS[kind])
    return max(readings, key=lambda values: sum(texts[text] for text in values))


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def _decimal(text: str, point: str, group: str) -> Decimal | None:
    text = _CURRENCY.sub("", text, count=1)
    return Decimal(text.replace(group, "").replace(point, ".")) if _NUMBERS[point].fullmatch(text) else None


def _timestamp(text: str, day_first: bool) -> datetime | None:
    if match := _ISO_DAY.fullmatch(text):
        year, month, day, time = match.groups()
    elif match := _LOCAL_DAY.fullmatch(text):
        first, second, year, time = match.groups()
        day, month = (first, second) if day_first else (second, first)
    else:
        return None
    try:
        parsed = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{time}")
        return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    except (ValueError, OverflowError):
        return None


def _date(text: str, day_first: bool) -> date | None:
    parsed = _timestamp(text, day_first) if len(text) <= len("2026-12-31") else None
    return parsed.date() if parsed else None


_PARSERS: dict[ColumnType, list[Callable[[str], Any]]] = {
    "integer": [_integer],
    "decimal": [partial(_decimal, point=".", group=","), partial(_decimal, point=",", group=".")],
    "boolean": [lambda text: _BOOLEANS.get(text.lower())],
    "date": [partial(_date, day_first=True), partial(_date, day_first=False)],
    "timestamp": [partial(_timestamp, day_first=True), partial(_timestamp, day_first=False)],
}
"""The parsers of each type. Of two types or two parsers that fit equally well, the first is taken."""
