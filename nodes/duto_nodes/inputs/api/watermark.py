"""Keeps the watermark: the cursor value below which every row has been sent.

Rows change while their pages are read. An early row may be updated before a later page shows a higher cursor, and a
row that leaves its place shifts another one into a page that was already read. So the greatest cursor of a poll becomes
the watermark at once only if the poll was *steady*. Otherwise it waits until two more polls have read the same rows.
"""

import re
from collections.abc import Mapping, Sequence
from time import time as clock
from typing import Any

import msgspec

from duto_nodes.inputs.api.cursors import KINDS

_CONFIRMING_POLLS = 2
_DAY = 24 * 3600
_MAX_FUTURE_VALUES = 100
_UNIX_TIME_UNITS = (1, 1000, 1_000_000)
_YEAR_2001 = 1_000_000_000


class Progress(msgspec.Struct):
    """The stored form of the watermark. Each cursor value is the text that the API wrote."""

    source: str
    """A digest of the settings that the rest applies to."""
    polled_at: float = 0.0
    """When the last finished poll began, in seconds since 1970."""
    kind: str | None = None
    marks: list[str] = []
    """The watermark, and then the greatest value below it."""
    candidates: list[list[str]] = []
    """The two greatest values of each recent poll that was not steady, oldest poll first."""
    inclusive: dict[str, bool] = {}
    """By `since_param`, whether the API returns the rows that equal it. It is absent until a poll has shown that."""
    future: list[str] = []
    """The earliest values that were seen over a day ahead. They never count, since a local time comes due early."""


class Watermark:
    """Follows the cursor values of one poll, and then advances `progress`."""

    def __init__(self, progress: Progress, cursor: str | None, since_param: str | None) -> None:
        self._progress = progress
        self._param = since_param or ""
        self._is_id = bool(re.search(r"(?i:(^|[._])id)$|[a-z]Id$", cursor or ""))
        self._greatest = self._parsed(progress.marks)
        self.value: Any = next(iter(self._greatest), None)
        """The lowest cursor that this poll wants."""
        self.earlier_greatest: Any = next(iter(self._parsed((progress.candidates or [progress.marks])[-1])), None)
        """The greatest cursor of the last poll."""
        # An API that leaves out the rows equal to `since` is asked from the value before, since more may come.
        marks = progress.marks if progress.inclusive.get(self._param, True) else progress.marks[1:]
        self.since = marks[0] if marks and since_param else None
        self._last_cursor: list[Any] = []
        self._is_ascending = True

    def note(self, cursors: Sequence[Any], texts: Sequence[str]) -> None:
        """Takes a page's cursors, and their texts. A future one is left out, or the rows before it would be lost."""
        if self._is_ascending:
            in_order = self._last_cursor + [cursor for cursor in cursors if cursor is not None]
            self._is_ascending, self._last_cursor = in_order == sorted(in_order), in_order[-1:]
        if self.since is not None and self.since in texts:
            self._progress.inclusive[self._param] = True
        values = dict(self._greatest)
        values.update(zip(cursors, texts, strict=True))
        values.pop(None, None)
        self._greatest = _two_greatest(self._greatest | _two_greatest(self._without_future(values)))

    def advance(self, *, is_steady: bool, may_be_cut: bool) -> bool:
        """Ends the poll. It returns false if the API may have left out the rows at the watermark."""
        progress = self._progress
        if self.since is not None and self._param not in progress.inclusive:
            progress.inclusive[self._param] = False
            return False
        if may_be_cut and not self._is_ascending:
            return True  # The rows that were not read may have lower cursors, and will come once paging is corrected.
        progress.candidates.append(list(self._greatest.values()))
        if is_steady:
            progress.marks, progress.candidates = progress.candidates[-1], []
        elif len(progress.candidates) > _CONFIRMING_POLLS:
            progress.marks = list(_two_greatest(self._parsed(progress.marks + progress.candidates.pop(0))).values())
        return True

    def _without_future(self, values: dict[Any, str]) -> dict[Any, str]:
        known = self._parsed(self._progress.future)
        if values and (unit := self._units_per_second(values)) and max(values) > (now := clock() * unit):
            known |= {value: text for value, text in values.items() if value > now + _DAY * unit}
            values = {value: text for value, text in values.items() if value <= now}
        ahead = sorted(value for value in known if self.value is None or value > self.value)
        self._progress.future = [known[value] for value in ahead[:_MAX_FUTURE_VALUES]]
        return {value: text for value, text in values.items() if value not in known} if known else values

    def _parsed(self, texts: list[str]) -> dict[Any, str]:
        return {KINDS[self._progress.kind or ""].parse(text): text for text in texts}

    def _units_per_second(self, values: Mapping[Any, str]) -> int | None:
        """Returns None if the cursor is no time. A number is taken for a Unix time if some value is a recent one."""
        if self._progress.kind in ("date", "month-first"):
            return 1
        if self._progress.kind != "number" or self._is_id:
            return None
        now = clock()
        units = (unit for unit in _UNIX_TIME_UNITS if max(values, default=0) > now * unit)
        return next((unit for unit in units if any(_YEAR_2001 * unit <= each <= now * unit for each in values)), None)


def _two_greatest(texts: Mapping[Any, str]) -> dict[Any, str]:
    return {value: texts[value] for value in sorted(texts, reverse=True)[:2]}
