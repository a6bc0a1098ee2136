"""Keeps the watermark: the cursor value below which every row has been sent.

Rows change while their pages are read. An early row may be updated before a later page shows a higher cursor, and a
row that leaves its place shifts another one into a page that was already read. So the greatest cursor of a poll becomes
the watermark at once only if the poll was *steady*. Otherwise it waits until two more polls have read the same rows.
"""

import heapq
import re
from collections.abc import Mapping
from time import time as clock
from typing import Any

import msgspec

from duto_nodes.inputs.api.cursors import KINDS

_CONFIRMING_POLLS = 2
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
        self.has_future = False
        """Whether a cursor lay further in the future than a time zone or a wrong clock explains."""

    def note(self, texts: Mapping[Any, str]) -> None:
        """Takes a page's cursors, each with its text. A future one is left out, or the rows before it would be lost."""
        if self.since is not None and self.since in texts.values():
            self._progress.inclusive[self._param] = True
        values = self._greatest | dict(texts)
        greatest = sorted(values)[:-3:-1]
        unit = self._units_per_second(values)
        if greatest and unit and greatest[0] > (now := clock() * unit):
            self.has_future |= greatest[0] > now + 24 * 3600 * unit
            greatest = heapq.nlargest(2, (value for value in values if value <= now or value in self._greatest))
        self._greatest = {value: values[value] for value in greatest}

    def advance(self, *, is_steady: bool) -> bool:
        """Ends the poll. It returns false, and stays, if the API may have left out the rows at the watermark."""
        progress = self._progress
        if self.since is not None and self._param not in progress.inclusive:
            progress.inclusive[self._param] = False
            return False
        progress.candidates.append(list(self._greatest.values()))
        if is_steady:
            progress.marks, progress.candidates = progress.candidates[-1], []
        elif len(progress.candidates) > _CONFIRMING_POLLS:
            values = self._parsed(progress.marks + progress.candidates.pop(0))
            progress.marks = [values[value] for value in heapq.nlargest(2, values)]
        return True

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
