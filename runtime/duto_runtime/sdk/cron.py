"""Cron expressions, and the instants at which they tick in a time zone."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import cast
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from duto_i18n import tr

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_SECOND = timedelta(seconds=1)
_MAX_CHARACTERS = 1000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_TO_SUNDAY = re.compile(r"(?<!SUN)(?<!0)-SUN", re.IGNORECASE)
"""cronsim knows Sunday's name only as day 0, where no range can end."""


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(tr("this is no time zone. Use a name like America/Sao_Paulo or UTC")) from None


class Cron:
    """Instants are whole seconds since 1970.

    A schedule whose minute or hour starts with `*` follows the clock: it has no tick in skipped time, and ticks twice
    through repeated time. Any other names times of day: a skipped one ticks at the jump, and a repeated one only once.
    cronsim is asked only which minutes on the clock match, because it does not keep that rule for six fields.
    """

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        if len(expression) > _MAX_CHARACTERS:
            raise ValueError(
                tr(
                    "a schedule may have {max_characters:,} characters. Use ranges and steps, like 0-30/5",
                    max_characters=_MAX_CHARACTERS,
                )
            )
        if "?" in expression:
            raise ValueError(
                tr("`?` is Quartz's, which numbers the weekdays otherwise. Use `*`, and names like MON-FRI")
            )
        expression = _NICKNAMES.get(expression.strip().lower()) or _TO_SUNDAY.sub("-7", expression)
        try:
            parsed = CronSim(expression, datetime.now(UTC))
            next(parsed)
        except CronSimError as error:
            raise ValueError(
                tr("{error}. A schedule is a cron expression, like `0 0 * * *` for every midnight", error=error)
            ) from None
        except StopIteration:
            raise ValueError(tr("this schedule names a day that never comes")) from None
        self.zone = zone(timezone)
        self.at_most_daily = len(parsed.seconds) == len(parsed.minutes) == len(parsed.hours) == 1
        self._seconds = sorted(parsed.seconds)
        self._minutes = " ".join(parsed.parts[1:])
        self._follows_clock = any(field.startswith("*") for field in parsed.parts[1:3])

    def ticks(self, after: int) -> Iterator[int]:
        """Strictly rising, and the same from wherever it starts."""
        for minute, seconds in self._matching_minutes(after):
            for second in seconds:
                if minute + second > after:
                    yield (after := minute + second)

    def next(self, after: int) -> int:
        return next(self.ticks(after))

    def last(self, after: int, until: int) -> int | None:
        """The latest tick of the span, found without going through the others."""
        tick = after + bisect_left(range(after, until), True, key=lambda instant: self.next(instant) > until)
        return tick if tick > after else None

    def local(self, instant: int) -> datetime:
        return datetime.fromtimestamp(instant, self.zone)

    def _matching_minutes(self, after: int) -> Iterator[tuple[int, list[int]]]:
        """When each starts, with the seconds at which it ticks. In order, from somewhat before `after`."""
        # Time that is about to repeat has ticks to come at readings that are already past.
        start = after + min(self._offsets(self.local(after).replace(tzinfo=None, fold=0))) - 60
        repeats: deque[int] = deque()
        for reading in CronSim(self._minutes, _EPOCH + start * _SECOND):
            shown = (reading - _EPOCH) // _SECOND
            before, since = self._offsets(reading)
            while repeats and repeats[0] < shown - before:
                yield repeats.popleft(), self._seconds
            if before >= since:
                yield shown - before, self._seconds
            if before > since and self._follows_clock:
                repeats.append(shown - since)
            if before < since and not self._follows_clock:
                yield self._jump(range(shown - since, shown - before)), [0]

    def _offsets(self, reading: datetime) -> tuple[int, int]:
        """From UTC, before and since the change that skips or repeats this reading. Equal if there is none."""
        before = cast("timedelta", self.zone.utcoffset(reading))
        since = cast("timedelta", self.zone.utcoffset(reading.replace(fold=1)))
        return int(before.total_seconds()), int(since.total_seconds())

    def _jump(self, around: range) -> int:
        before = self.local(around.start).utcoffset()
        return around.start + bisect_left(around, True, key=lambda instant: self.local(instant).utcoffset() != before)
