"""Limits a verification's load on the source and the length of its waits, and reports its progress."""

import time
from collections.abc import Callable

from duto_i18n import tr
from duto_runtime.sdk.errors import Unavailable

_POLL_SECONDS = 0.1
_REPORT_SECONDS = 0.5


class Pace:
    def __init__(self, rows_per_second: int | None, timeout: float, report: Callable[[str], None]) -> None:
        self._rows_per_second, self._timeout, self._report = rows_per_second, timeout, report
        self._charged_until = time.monotonic()
        self._report_at = 0.0

    def limit(self, rows: int) -> int:
        """Reduces a query's number of rows to what one second allows."""
        return min(rows, self._rows_per_second or rows)

    def charge(self, rows: int) -> None:
        """Pauses for as long as the rate requires after the source has read this many rows."""
        if self._rows_per_second:
            now = time.monotonic()
            # Time in which nothing was read pays for one second's rows at most.
            self._charged_until = max(self._charged_until, now - 1) + rows / self._rows_per_second
            time.sleep(max(self._charged_until - now, 0))

    def show(self, progress: str) -> None:
        if time.monotonic() >= self._report_at:
            self._report_at = time.monotonic() + _REPORT_SECONDS
            self._report(progress)

    def wait(self, obstacle: Callable[[], str | None]) -> None:
        """Waits until `obstacle` returns None. Raises `Unavailable` with its sentence if that takes too long."""
        deadline = time.monotonic() + self._timeout
        while reason := obstacle():
            if time.monotonic() > deadline:
                raise Unavailable(
                    tr(
                        "{reason}, after a wait of {seconds:g} s. Verify again later, or with a longer timeout",
                        reason=reason,
                        seconds=self._timeout,
                    )
                )
            self.show(tr("waiting: {reason}", reason=reason))
            time.sleep(_POLL_SECONDS)
