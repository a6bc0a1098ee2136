"""The capture job: how far it has come, and whether it is alive. When it stops, readers get no error."""

from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.inputs.sqlserver_cdc.catalog import Catalog
from duto_runtime.sdk.errors import Misconfigured

_AGENT_RUNNING = 4


class Horizon(NamedTuple):
    lsn: bytes | None
    """The latest commit that is in every change table. None if there is none yet."""
    now: datetime
    """The server's local time, with no zone, like the times in its tables."""
    zone: timezone

    @classmethod
    def of(cls, catalog: Catalog) -> "Horizon":
        [(lsn, now, minutes)] = catalog.session.rows(
            "SELECT sys.fn_cdc_get_max_lsn(), GETDATE(), DATEPART(TZOFFSET, SYSDATETIMEOFFSET())"
        )
        return cls(lsn, now, timezone(timedelta(minutes=minutes)))


class Pulse:
    """Signs of life are a horizon that moves, a recent commit, and a recent scan where the user may see scans."""

    def __init__(self, catalog: Catalog, patience: float) -> None:
        self._catalog = catalog
        self._patience = timedelta(seconds=patience)
        self._last: Horizon | None = None
        self._alive: datetime | None = None

    def note(self, horizon: Horizon) -> None:
        if self._last and (horizon.lsn, horizon.zone) != (self._last.lsn, self._last.zone):
            self._alive = horizon.now
        self._last = horizon

    def require(self, horizon: Horizon, enabled: datetime) -> None:
        """`enabled` is when the first table was: the job had nothing to do before."""
        if self._alive and horizon.now - self._alive <= self._patience:
            return
        session = self._catalog.session
        signs = session.rows("SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC")
        signs += session.rows_if_allowed(
            "SELECT MAX(end_time) FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND error_count = 0"
        )
        self._alive = max([enabled, *(time for (time,) in signs if time)])
        if horizon.now - self._alive > self._patience:
            raise Misconfigured(
                f"the capture job has captured nothing since {self._alive:%Y-%m-%d %H:%M:%S}, server time. "
                f"No change is lost, but the transaction log grows. {self._causes()}"
                + self._catalog.remedy("EXEC sys.sp_cdc_start_job @job_type = N'capture'")
            )

    def _causes(self) -> str:
        session = self._catalog.session
        agent = session.rows_if_allowed("SELECT status FROM sys.dm_server_services WHERE servicename LIKE '%Agent%'")
        errors = session.rows_if_allowed("SELECT TOP (3) error_message FROM sys.dm_cdc_errors ORDER BY entry_time DESC")
        causes = [f"Its latest errors: {' '.join(message for (message,) in errors)} "] if errors else []
        if not agent:
            causes.append(tr("Check that SQL Server Agent is running. "))
        elif agent[0][0] != _AGENT_RUNNING:
            causes.append(tr("SQL Server Agent is not running: start it. "))
        return "".join(causes)
