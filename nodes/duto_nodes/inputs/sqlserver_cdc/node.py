"""The node: rounds in which every table that is behind gives one page."""

import time
from collections import deque

import msgspec

from duto_i18n import tr
from duto_nodes.connections.sqlserver.session import Session, failure, said
from duto_nodes.inputs.sqlserver_cdc.capture import Horizon, Pulse
from duto_nodes.inputs.sqlserver_cdc.catalog import Catalog, Instance
from duto_nodes.inputs.sqlserver_cdc.config import CdcConfig
from duto_nodes.inputs.sqlserver_cdc.events import PAGE_BYTES, Page
from duto_nodes.inputs.sqlserver_cdc.layout import Layout
from duto_nodes.inputs.sqlserver_cdc.table import Table
from duto_nodes.inputs.sqlserver_cdc.topics import Topics
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable
from duto_runtime.sdk.node import Context, Input, Read

_READ_SECONDS = 0.5
_SETTLE_SECONDS = 0.01


class CdcInput(Input[CdcConfig]):
    def __init__(self, config: CdcConfig, context: Context) -> None:
        super().__init__(config, context)
        self._session: Session | None = None
        self._tables: list[Table] = []
        self._round: deque[Table] = deque()
        self._instances: dict[int, list[Instance]] = {}
        self._stored = dict(context.checkpoints)

    def open(self) -> None:
        self._connect()
        topics = Topics(self.context)
        self._tables = [Table(each, self.config, self.context, self._catalog, topics) for each in self.config.entries]

    def close(self) -> None:
        for table in self._tables:
            table.close()
        if self._session:
            self._session.close()

    def read(self) -> Read:
        if not self._round:
            self._begin_round()
        pages, deadline = Page(), time.monotonic() + _READ_SECONDS
        while self._round:
            pages.extend(self._round.popleft().read(self._horizon))
            if pages.size >= PAGE_BYTES or time.monotonic() > deadline:
                break
        wait = seconds(self.config.poll)
        if any(table.due(self._horizon) for table in self._tables):
            wait = 0 if pages.size else _SETTLE_SECONDS
        return Read(pages.messages, self._moved(), pages.rejected, wait, self._warning())

    def check(self) -> str:
        self._connect()
        catalog, notes = self._catalog, []
        ids = [catalog.object_id(entry.table) for entry in self.config.entries]
        self._instances = catalog.instances()
        for entry, object_id in zip(self.config.entries, ids, strict=True):
            if object_id not in self._instances:
                raise catalog.unreadable(entry.table)
            layout = Layout(catalog, self._instances[object_id][-1], entry.exclude)
            for keyset in (layout.scan, layout.changes):
                list(keyset.rows(catalog.session, [], 0))
            if columns := layout.miscaptured(catalog.collation):
                notes.append(
                    tr(
                        "; {columns} of {table} may be captured wrongly outside ASCII, as the collation is "
                        "not the database's",
                        columns=", ".join(columns),
                        table=entry.table,
                    )
                )
        self._require_capture(Horizon.of(catalog))
        return f"can read the rows and changes of {len(ids)} table(s) in {catalog.database}{''.join(notes)}"

    def classify(self, error: Exception) -> Failure | None:
        words = said(error)
        if "permission was denied" in words and "schema 'cdc'" in words:
            remedy = self._catalog.remedy(self._catalog.grant("SCHEMA::cdc"))
            return Misconfigured(
                tr(
                    "{user} has no permission to read the change tables. {remedy}",
                    user=self._catalog.user,
                    remedy=remedy,
                )
            )
        if any(
            phrase in words
            for phrase in (tr("permission was denied"), tr("Invalid object name"), tr("Invalid column name"))
        ):
            # The next attempt reads the catalog again, and either goes on or says what is missing.
            return (Misconfigured if "denied" in words else Unavailable)(
                tr("a table changed while it was read: {words}", words=words)
            )
        return failure(error, self.config)

    def _connect(self) -> None:
        self._session = Session(self.config)
        self._catalog = Catalog(self._session)
        self._pulse = Pulse(self._catalog, seconds(self.config.capture_timeout))

    def _begin_round(self) -> None:
        self._horizon = horizon = Horizon.of(self._catalog)
        self._pulse.note(horizon)
        if not self._instances or any(table.behind(horizon) for table in self._tables):
            self._instances = self._catalog.instances()
            for table in self._tables:
                table.align(self._instances.get(table.object_id, []), horizon)
        self._round.extend(table for table in self._tables if table.due(horizon))
        if not self._round:
            self._require_capture(horizon)

    def _require_capture(self, horizon: Horizon) -> None:
        self._pulse.require(horizon, min(instances[0].created for instances in self._instances.values()))

    def _moved(self) -> dict[str, object]:
        """A quiet table's checkpoint moves too, or cleanup would seem to overtake it. A removed table's goes."""
        current = {table.route: msgspec.to_builtins(table.at) for table in self._tables}
        moved = {
            name: current.get(name) for name in current | self._stored if current.get(name) != self._stored.get(name)
        }
        self._stored = current
        return moved

    def _warning(self) -> str | None:
        warnings = [warning for table in self._tables for warning in table.warnings]
        for table in self._tables:
            table.warnings.clear()
        return "; ".join(warnings[:3]) or None
