"""Windows of time between the ticks of a cron expression."""

from datetime import date

from duto_runtime.sdk.cron import Cron


class Schedule:
    """A window holds its first instant and not its last. Times are milliseconds since 1970."""

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        self._cron = Cron(expression, timezone)
        self.at_most_daily = self._cron.at_most_daily
        self._known = range(0)

    def end(self, timestamp: int) -> int:
        """When the window that holds this time ends."""
        if timestamp not in self._known:
            self._known = range(timestamp, self._cron.next(timestamp // 1000) * 1000)
        return self._known.stop

    def date(self, timestamp: int) -> date:
        """The day of the window's last moment, so one that ends at midnight has the day that it covers."""
        return self._cron.local(self.end(timestamp) // 1000 - 1).date()
