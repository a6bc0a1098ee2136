"""Which ticks are owed, given how far the node has got."""

from typing import Any

import msgspec

from duto_nodes.inputs.cron.config import CronConfig
from duto_runtime.sdk.cron import Cron

LATE_SECONDS = 60
_MOST_SKIPS = 1000
"""In one call, so that two schedules with no tick in common do not keep the node from stopping."""


class Former(msgspec.Struct):
    """A schedule that was replaced at some moment up to `end`, so till then a tick is certain only if it has it too."""

    schedule: str
    timezone: str
    end: int


class Progress(msgspec.Struct):
    """The checkpoint. Times are seconds since 1970."""

    schedule: str
    timezone: str
    until: int
    """Every tick up to here has been sent or given up."""
    epoch: int = 0
    started: int = 0
    """When the process of that epoch started. Opening the node again after a failure is no time spent down."""
    formers: list[Former] = []


class Cursor:
    """Stands at a tick."""

    def __init__(self, cron: Cron, after: int) -> None:
        self.cron = cron
        self._ticks = cron.ticks(after)
        self.tick = next(self._ticks)

    def move_past(self, instant: int) -> int:
        if self.tick <= instant:
            self.tick = next(self._ticks)
        if self.tick <= instant:
            self._ticks = self.cron.ticks(instant)
            self.tick = next(self._ticks)
        return self.tick


class Ticker:
    def __init__(self, config: CronConfig, checkpoint: Any, epoch: int, now: int) -> None:
        fresh = Progress(config.schedule, config.timezone, now)
        progress = fresh if checkpoint is None else msgspec.convert(checkpoint, Progress)
        if (progress.schedule, progress.timezone) != (config.schedule, config.timezone):
            progress.formers.append(Former(progress.schedule, progress.timezone, now))
            progress.schedule, progress.timezone = config.schedule, config.timezone
        if progress.epoch != epoch:
            progress.epoch, progress.started = epoch, now
        self.cron = Cron(config.schedule, config.timezone)
        self._progress = progress
        self._catch_up = config.catch_up
        self._cursor = Cursor(self.cron, progress.until)
        self._formers = [
            (former.end, Cursor(Cron(former.schedule, former.timezone), progress.until)) for former in progress.formers
        ]

    @property
    def upcoming(self) -> int:
        return self._cursor.tick

    def checkpoint(self) -> Any:
        progress = self._progress
        progress.formers = [former for former in progress.formers if former.end > progress.until]
        return msgspec.to_builtins(progress)

    def take(self, now: int, most: int) -> list[int]:
        """The earliest ticks that are owed. From here on `checkpoint` counts them as sent."""
        missed = min(now, max(self._progress.started, now - LATE_SECONDS))
        if self._catch_up != "all" and self.upcoming <= missed:
            kept = self._latest(missed) if self._catch_up == "latest" else None
            self._settle(missed if kept is None else kept - 1)
        ticks: list[int] = []
        skips = 0
        while (tick := self._cursor.tick) <= now and len(ticks) < most and skips < _MOST_SKIPS:
            if self._formers and (possible := self._next_possible(tick)) > tick:
                self._settle(possible - 1)
                skips += 1
            else:
                ticks.append(tick)
                self._settle(tick)
        return ticks

    def _settle(self, until: int) -> None:
        self._progress.until = until
        self._cursor.move_past(until)

    def _next_possible(self, tick: int) -> int:
        """The tick itself if the former schedules agree to it, or else an instant before which they agree to none."""
        return max((min(at.move_past(tick - 1), end + 1) for end, at in self._formers if tick <= end), default=tick)

    def _latest(self, missed: int) -> int | None:
        """Of each schedule's last missed tick, the latest that the others have too."""
        rules = [(missed, self.cron), *((end, cursor.cron) for end, cursor in self._formers)]
        lasts = [tick for end, cron in rules if (tick := cron.last(self._progress.until, min(end, missed)))]
        owed = (tick for tick in lasts if all(tick > end or cron.next(tick - 1) == tick for end, cron in rules))
        return max(owed, default=None)
