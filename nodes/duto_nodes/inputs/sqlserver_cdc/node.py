"""Runs `input.sqlserver_cdc` in rounds. In each round, every table that is behind reads one page."""

import time
from collections import deque
from collections.abc import Sequence

from duto_i18n import join, tr
from duto_nodes.connections.sqlserver.session import Session, classify_error, server_message
from duto_nodes.inputs.cdc.events import PAGE_BYTES, Page
from duto_nodes.inputs.cdc.node import CdcInput, check_summary
from duto_nodes.inputs.sqlserver_cdc.capture import CaptureJobMonitor, MaxLsn
from duto_nodes.inputs.sqlserver_cdc.catalog import CaptureInstance, Catalog
from duto_nodes.inputs.sqlserver_cdc.comparison import SqlServerSide
from duto_nodes.inputs.sqlserver_cdc.config import SqlServerCdcConfig
from duto_nodes.inputs.sqlserver_cdc.layout import TableLayout
from duto_nodes.inputs.sqlserver_cdc.table import TableReader
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable
from duto_runtime.sdk.node import Context, Read

_READ_SECONDS = 0.5
"""After this long, a read returns what it has and leaves the rest of the round to the next read."""
_REPAIR_KEYS = 500
"""The most keys that one read sends again."""
_RETRY_SECONDS = 0.01
"""The wait before the next read when a table is behind but gave nothing."""


class SqlServerCdcInput(CdcInput[SqlServerCdcConfig, TableReader]):
    def __init__(self, config: SqlServerCdcConfig, context: Context) -> None:
        super().__init__(config, context)
        self._session: Session | None = None
        self._round: deque[TableReader] = deque()
        self._instances: dict[int, list[CaptureInstance]] = {}

    def open(self) -> None:
        self._connect()
        for entry in self.config.entries:
            stored = self.stored_checkpoint(entry.route)
            self.tables[entry.route] = TableReader(entry, self.config, self.context, self._catalog, self.topics, stored)

    def close(self) -> None:
        super().close()
        if self._session:
            self._session.close()

    def read(self) -> Read:
        if not self._round:
            self._begin_round()
        pages, deadline = self._repair(), time.monotonic() + _READ_SECONDS
        while self._round:
            pages.extend(self._round.popleft().read(self._max_lsn))
            if pages.size >= PAGE_BYTES or time.monotonic() > deadline:
                break
        wait = seconds(self.config.poll)
        if self.repairs.first(self.tables) or any(table.is_due(self._max_lsn) for table in self.tables.values()):
            wait = 0 if pages.size else _RETRY_SECONDS
        # The checkpoint of an idle table advances too. Otherwise cleanup would pass it, which would look like a gap.
        return self.to_read(pages, self.take_checkpoints(), wait)

    def check(self) -> str:
        self._connect()
        catalog, notes = self._catalog, []
        ids = [catalog.object_id(entry.table) for entry in self.config.entries]
        self._instances = catalog.instances()
        for entry, object_id in zip(self.config.entries, ids, strict=True):
            if object_id not in self._instances:
                raise catalog.unreadable_error(entry.table)
            layout = TableLayout(catalog, self._instances[object_id][-1], entry.exclude)
            for query in (layout.snapshot_query, layout.changes_query):
                list(query.rows(catalog.session, [], 0))
            if columns := layout.columns_with_other_collation(catalog.collation):
                notes.append(
                    tr(
                        "{columns} of {table} may be captured wrongly outside ASCII, as the collation is not the "
                        "database's",
                        columns=", ".join(columns),
                        table=entry.table,
                    )
                )
        self._require_capture_job(MaxLsn.of(catalog))
        return check_summary(len(ids), catalog.database, notes)

    def source_sides(self, routes: Sequence[str]) -> dict[str, SqlServerSide]:
        if self._session is None:
            self._connect()
        catalog, sides = self._catalog, {}
        instances = catalog.instances()
        for entry in self.config.entries:
            if entry.route in routes:
                if (object_id := catalog.object_id(entry.table)) not in instances:
                    raise catalog.unreadable_error(entry.table)
                newest = instances[object_id][-1]
                sides[entry.route] = SqlServerSide(catalog, newest, entry, self.context, self.config.page_rows)
        return sides

    def classify(self, error: Exception) -> Failure | None:
        message = server_message(error)
        is_denied = "permission was denied" in message
        if is_denied and "schema 'cdc'" in message:
            catalog = self._catalog
            cause = tr("{user} has no permission to read the change tables", user=catalog.user)
            return Misconfigured(join(". ", [cause, catalog.fix(catalog.grant_statement("SCHEMA::cdc"))]))
        if is_denied or "Invalid object name" in message or "Invalid column name" in message:
            # The next attempt reads the catalog again, and either continues or says what is missing.
            kind = Misconfigured if "denied" in message else Unavailable
            return kind(tr("a table changed while it was read: {error}", error=message))
        return classify_error(error, self.config)

    def _connect(self) -> None:
        self._session = Session(self.config)
        self._catalog = Catalog(self._session)
        self._capture_job = CaptureJobMonitor(self._catalog, seconds(self.config.capture_timeout))

    def _repair(self) -> Page:
        if (repair := self.repairs.first(self.tables)) is None:
            return Page()
        page, count = self.tables[repair.route].read_again([key.encode() for key in repair.keys[:_REPAIR_KEYS]])
        if count:
            self.repairs.advance(count)
        return page

    def _begin_round(self) -> None:
        self._max_lsn = max_lsn = MaxLsn.of(self._catalog)
        self._capture_job.observe(max_lsn)
        if not self._instances or any(table.is_behind(max_lsn) for table in self.tables.values()):
            self._instances = self._catalog.instances()
            for table in self.tables.values():
                table.select_instance(self._instances.get(table.object_id, []), max_lsn)
        self._round.extend(table for table in self.tables.values() if table.is_due(max_lsn))
        if not self._round:
            self._require_capture_job(max_lsn)

    def _require_capture_job(self, max_lsn: MaxLsn) -> None:
        self._capture_job.require_running(max_lsn, min(instances[0].created for instances in self._instances.values()))
