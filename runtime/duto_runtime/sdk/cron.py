"""Parses cron expressions, and computes the instants at which they tick in a time zone."""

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
"""Matches a range that ends on Sunday. cronsim reads `SUN` only as day 0, where no range can end."""


def zone(name: str) -> ZoneInfo:
    """Returns the time zone with this name, or raises `ValueError`."""
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(tr("this is not a time zone. Use a name like America/Sao_Paulo or UTC")) from None


class Cron:
    """A cron schedule in a time zone. Its instants are whole seconds since 1970.

    When the clocks change, a schedule whose minute or hour starts with `*` follows the clock: it has no tick in skipped
    time, and ticks twice in repeated time. Any other schedule names times of day: a skipped time ticks when the clock
    jumps, and a repeated time ticks only once. cronsim does not keep that rule for six fields, so it is asked only
    which wall-clock minutes match.
    """

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        if len(expression) > _MAX_CHARACTERS:
            raise ValueError(
                tr(
                    "a schedule may have at most {limit:,} characters. Use ranges and steps, like 0-30/5",
                    limit=_MAX_CHARACTERS,
                )
            )
        if "?" in expression:
            raise ValueError(
                tr("`?` is Quartz syntax, which numbers weekdays differently. Use `*`, and names like MON-FRI")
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
        """Yields the ticks after this instant, in strictly rising order. They do not depend on where it starts."""
        for minute, seconds in self._matching_minutes(after):
            for second in seconds:
                if minute + second > after:
                    yield (after := minute + second)

    def next(self, after: int) -> int:
        return next(self.ticks(after))

    def last(self, after: int, until: int) -> int | None:
        """Returns the latest tick in the interval (`after`, `until`], by binary search."""
        tick = after + bisect_left(range(after, until), True, key=lambda instant: self.next(instant) > until)
        return tick if tick > after else None

    def local(self, instant: int) -> datetime:
        return datetime.fromtimestamp(instant, self.zone)

    def _matching_minutes(self, after: int) -> Iterator[tuple[int, list[int]]]:
        """Yields the start of each matching minute, with the seconds at which it ticks.

        The minutes come in order, beginning a little before `after`.
        """
        # If the clock is about to be set back, wall-clock times that have already passed will tick again.
        start = after + min(self._utc_offsets(self.local(after).replace(tzinfo=None, fold=0))) - 60
        repeats: deque[int] = deque()
        for wall_time in CronSim(self._minutes, _EPOCH + start * _SECOND):
            wall_seconds = (wall_time - _EPOCH) // _SECOND
            old_offset, new_offset = self._utc_offsets(wall_time)
            while repeats and repeats[0] < wall_seconds - old_offset:
                yield repeats.popleft(), self._seconds
            if old_offset >= new_offset:
                yield wall_seconds - old_offset, self._seconds
            if old_offset > new_offset and self._follows_clock:
                repeats.append(wall_seconds - new_offset)
            if old_offset < new_offset and not self._follows_clock:
                yield self._clock_change(range(wall_seconds - new_offset, wall_seconds - old_offset)), [0]

    def _utc_offsets(self, wall_time: datetime) -> tuple[int, int]:
        """Returns the UTC offsets before and after the clock change that skips or repeats this wall-clock time.

        They are equal if no change affects it.
        """
        old_offset = cast("timedelta", self.zone.utcoffset(wall_time))
        new_offset = cast("timedelta", self.zone.utcoffset(wall_time.replace(fold=1)))
        return int(old_offset.total_seconds()), int(new_offset.total_seconds())

    def _clock_change(self, around: range) -> int:
        """Returns the instant within this range at which the clock changes."""
        before = self.local(around.start).utcoffset()
        return around.start + bisect_left(around, True, key=lambda instant: self.local(instant).utcoffset() != before)
