"""Decides which ticks are due, from the schedule and the node's checkpoint."""

from typing import Any

import msgspec

from duto_nodes.inputs.cron.config import CronConfig
from duto_runtime.sdk.cron import Cron

LATE_SECONDS = 60
"""A tick that is later than this counts as missed."""
_MAX_SKIPS = 1000
"""The most skips in one call, so that two schedules with no tick in common cannot keep the node from stopping."""


class PreviousSchedule(msgspec.Struct):
    """A schedule that was replaced at an unknown time, no later than `end`.

    A tick up to `end` is certainly due only if this schedule has it too.
    """

    schedule: str
    timezone: str
    end: int


class Progress(msgspec.Struct):
    """The node's checkpoint, which is a stored format. Times are in seconds since 1970."""

    schedule: str
    timezone: str
    until: int
    """Every tick up to and including this time has been sent or skipped."""
    epoch: int = 0
    started: int = 0
    """When the process of `epoch` started. Reopening the node after a failure does not count as downtime."""
    previous_schedules: list[PreviousSchedule] = msgspec.field(default_factory=list, name="formers")


class TickCursor:
    """Points at one tick of a schedule, and moves only forward."""

    def __init__(self, cron: Cron, after: int) -> None:
        self.cron = cron
        self._ticks = cron.ticks(after)
        self.tick = next(self._ticks)

    def move_past(self, instant: int) -> int:
        """Moves to the first tick after `instant`, unless it is already past it, and returns the current tick."""
        if self.tick <= instant:
            self.tick = next(self._ticks)
        if self.tick <= instant:
            self._ticks = self.cron.ticks(instant)
            self.tick = next(self._ticks)
        return self.tick


class Ticker:
    """Hands out each due tick once, in order, and applies the `catch_up` setting to missed ticks."""

    def __init__(self, config: CronConfig, checkpoint: Any, epoch: int, now: int) -> None:
        fresh = Progress(config.schedule, config.timezone, now)
        progress = fresh if checkpoint is None else msgspec.convert(checkpoint, Progress)
        if (progress.schedule, progress.timezone) != (config.schedule, config.timezone):
            progress.previous_schedules.append(PreviousSchedule(progress.schedule, progress.timezone, now))
            progress.schedule, progress.timezone = config.schedule, config.timezone
        if progress.epoch != epoch:
            progress.epoch, progress.started = epoch, now
        self.cron = Cron(config.schedule, config.timezone)
        self._progress = progress
        self._catch_up = config.catch_up
        self._cursor = TickCursor(self.cron, progress.until)
        self._previous_cursors = [
            (previous.end, TickCursor(Cron(previous.schedule, previous.timezone), progress.until))
            for previous in progress.previous_schedules
        ]

    @property
    def next_tick(self) -> int:
        return self._cursor.tick

    def checkpoint(self) -> Any:
        progress = self._progress
        progress.previous_schedules = [
            previous for previous in progress.previous_schedules if previous.end > progress.until
        ]
        return msgspec.to_builtins(progress)

    def take(self, now: int, limit: int) -> list[int]:
        """Returns the earliest ticks that are due. From then on, `checkpoint` counts them as sent."""
        # A tick is missed if it came before this process started, or if it is too late.
        missed_until = min(now, max(self._progress.started, now - LATE_SECONDS))
        if self._catch_up != "all" and self.next_tick <= missed_until:
            tick_to_send = self._latest_missed_tick(missed_until) if self._catch_up == "latest" else None
            self._advance_to(missed_until if tick_to_send is None else tick_to_send - 1)
        ticks: list[int] = []
        skips = 0
        while (tick := self._cursor.tick) <= now and len(ticks) < limit and skips < _MAX_SKIPS:
            if self._previous_cursors and (earliest := self._earliest_shared_tick(tick)) > tick:
                self._advance_to(earliest - 1)
                skips += 1
            else:
                ticks.append(tick)
                self._advance_to(tick)
        return ticks

    def _advance_to(self, until: int) -> None:
        self._progress.until = until
        self._cursor.move_past(until)

    def _earliest_shared_tick(self, tick: int) -> int:
        """Returns `tick` if the previous schedules have it too, or else a later time before which they share none."""
        candidates = (min(cursor.move_past(tick - 1), end + 1) for end, cursor in self._previous_cursors if tick <= end)
        return max(candidates, default=tick)

    def _latest_missed_tick(self, missed_until: int) -> int | None:
        """Takes the last missed tick of each schedule, and returns the latest one that the other schedules have too."""
        schedules = [(missed_until, self.cron), *((end, cursor.cron) for end, cursor in self._previous_cursors)]

        def is_in_every_schedule(tick: int) -> bool:
            return all(tick > end or cron.next(tick - 1) == tick for end, cron in schedules)

        last_ticks = [cron.last(self._progress.until, min(end, missed_until)) for end, cron in schedules]
        return max((tick for tick in last_ticks if tick and is_in_every_schedule(tick)), default=None)
