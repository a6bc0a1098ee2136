"""Tracks how far SQL Server's capture job has come, and detects that it has stopped, which gives readers no error."""

from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from duto_i18n import join, tr
from duto_nodes.inputs.sqlserver_cdc.catalog import Catalog
from duto_runtime.sdk.errors import Misconfigured

_AGENT_RUNNING = 4


class MaxLsn(NamedTuple):
    """The highest log sequence number (LSN) that has been captured, and the server's clock when it was read."""

    lsn: bytes | None
    """The latest commit that is in every change table, or None if nothing has been captured yet."""
    now: datetime
    """The server's local time, with no zone, like the times in its tables."""
    zone: timezone

    @classmethod
    def of(cls, catalog: Catalog) -> "MaxLsn":
        [(lsn, now, minutes)] = catalog.session.rows(
            "SELECT sys.fn_cdc_get_max_lsn(), GETDATE(), DATEPART(TZOFFSET, SYSDATETIMEOFFSET())"
        )
        return cls(lsn, now, timezone(timedelta(minutes=minutes)))


class CaptureJobMonitor:
    """Raises when the capture job has shown no activity for too long.

    Activity is a maximum LSN that moves, a recent commit, or a recent log scan if the user may see scans.
    """

    def __init__(self, catalog: Catalog, timeout: float) -> None:
        self._catalog = catalog
        self._timeout = timedelta(seconds=timeout)
        self._previous: MaxLsn | None = None
        self._last_activity: datetime | None = None

    def observe(self, max_lsn: MaxLsn) -> None:
        if self._previous and (max_lsn.lsn, max_lsn.zone) != (self._previous.lsn, self._previous.zone):
            self._last_activity = max_lsn.now
        self._previous = max_lsn

    def require_running(self, max_lsn: MaxLsn, enabled_at: datetime) -> None:
        """Raises `Misconfigured` if the job seems to have stopped.

        `enabled_at` is when capture was enabled for the first table. The job had nothing to do before then.
        """
        if self._last_activity and max_lsn.now - self._last_activity <= self._timeout:
            return
        session = self._catalog.session
        activity_times = session.rows("SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC")
        activity_times += session.rows_if_allowed(
            "SELECT MAX(end_time) FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND error_count = 0"
        )
        self._last_activity = max([enabled_at, *(time for (time,) in activity_times if time)])
        if max_lsn.now - self._last_activity > self._timeout:
            symptom = tr(
                "the capture job has captured nothing since {time}, server time. No change is lost, but the "
                "transaction log grows.",
                time=format(self._last_activity, "%Y-%m-%d %H:%M:%S"),
            )
            fix = self._catalog.fix("EXEC sys.sp_cdc_start_job @job_type = N'capture'")
            raise Misconfigured(join(" ", [symptom, *self._likely_causes(), fix]))

    def _likely_causes(self) -> list[str]:
        session = self._catalog.session
        agent = session.rows_if_allowed("SELECT status FROM sys.dm_server_services WHERE servicename LIKE '%Agent%'")
        errors = session.rows_if_allowed("SELECT TOP (3) error_message FROM sys.dm_cdc_errors ORDER BY entry_time DESC")
        causes = []
        if errors:
            causes.append(tr("Its latest errors: {errors}", errors=" ".join(message for (message,) in errors)))
        if not agent:
            causes.append(tr("Check that SQL Server Agent is running."))
        elif agent[0][0] != _AGENT_RUNNING:
            causes.append(tr("SQL Server Agent is not running: start it."))
        return causes
