"""Mirrors a database that has one change log for all its tables.

Each read takes the next changes from the log, and one page of one snapshot or repair: see `log_table`. So a table is
snapshotted while the others continue, and the log is never held back for a snapshot.
"""

import dataclasses
import time
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Generic

from msgspec.structs import replace

from duto_i18n import join, tr
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.cdc.comparison import LogSide
from duto_nodes.inputs.cdc.events import Page
from duto_nodes.inputs.cdc.log_source import POSITION, Changes, Database, Gap, LayoutT, Log, Position
from duto_nodes.inputs.cdc.log_table import LogTable, Window
from duto_nodes.inputs.cdc.node import CdcInput, ConfigT, check_summary
from duto_nodes.inputs.cdc.repairs import Repair, with_deletes
from duto_nodes.inputs.cdc.selection import Selection, select_tables
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.node import Context, Read
from duto_runtime.sdk.survey import SourceTable, Survey

_WAIT_SECONDS = 0.25
"""The longest wait for a change."""
_IDLE_SECONDS = 0.01
"""The pause after a read that gave nothing, since a log may advance all the time for other tables."""
_IDLE_CHECKPOINT_SECONDS = 1.0
"""How often the position is stored while the tables are quiet."""
_BACKLOG_BYTES = 1024 * 1024
"""After a read of this size, the next begins while Kafka commits it."""
_CATALOG_SECONDS = 2.0
"""The shortest time between two looks at the catalog, for changes that the log does not show."""
_CATALOG_TIME_RATIO = 0.02
"""The largest part of the node's time that those may take."""


class LogInput(CdcInput[ConfigT, LogTable[LayoutT]], Generic[ConfigT, LayoutT]):
    database: Database[LayoutT]
    log: Log[LayoutT]

    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        self._to_close: list[Database[LayoutT] | Log[LayoutT]] = []
        self._stored_position: Position = context.checkpoints.get(POSITION)
        self._stored_at = self._describe_at = 0.0
        self._new_survey: Survey | None = None
        self._page_ahead: Page | None = None
        self._repair_keys = 1
        """How many keys the next repair reads. It adapts to the size of the rows."""

    @abstractmethod
    def connect(self) -> Database[LayoutT]: ...

    @abstractmethod
    def make_log(self) -> Log[LayoutT]:
        """Returns a reader of the log of `database`. It must change nothing until its `reset` or `resume`."""

    def open(self) -> None:
        self.open_database()
        self.log = self.make_log()
        self._to_close.append(self.log)
        self.log.protect_source()
        # Nothing is made at the source until its setup and tables are known to be right.
        selection = self._require_tables(self.database.setup_problems())
        if self._stored_position is None:
            self._restart(None, selection)
            return
        try:
            self.log.resume(self._stored_position)
            self._follow(selection)
        except Gap as gap:
            self._restart(gap, selection)

    def open_database(self) -> Database[LayoutT]:
        """Connects, until the node is closed."""
        self.database = self.connect()
        self._to_close.append(self.database)
        return self.database

    def close(self) -> None:
        super().close()
        while self._to_close:
            self._to_close.pop().close()

    def check(self) -> str:
        selection = self._require_tables(self.open_database().setup_problems())
        return check_summary(len(selection.layouts), self.database.name, self._survey(selection).warnings)

    def survey(self) -> Survey:
        problems = self.open_database().setup_problems()
        selection = select_tables(self.config, self.database)
        survey = self._survey(selection)
        return replace(survey, warnings=list(dict.fromkeys([*problems, *selection.problems, *survey.warnings])))

    def source_sides(self, routes: Sequence[str]) -> dict[str, LogSide[LayoutT] | Misconfigured]:
        if not self._to_close:
            self.open_database()
        layouts, node = self._require_tables().layouts, self.context.node
        sides: dict[str, LogSide[LayoutT] | Misconfigured] = {
            entry.route: Misconfigured(
                tr("{table} is no longer mirrored. The status of n{node} says why", table=entry.table, node=node)
            )
            for entry in self.config.matches(self.database.list_tables())
        }
        sides |= {route: LogSide(self.database, layout, self.context) for route, layout in layouts.items()}
        return {route: sides[route] for route in routes if route in sides}

    def read(self) -> Read:
        self.log.confirm(self._stored_position)
        page, self._page_ahead = self._page_ahead or self._next_page(is_ahead=False), None
        checkpoints = self.take_checkpoints()
        now, position = time.monotonic(), self.log.position
        is_due = page.size or checkpoints or now >= self._stored_at + _IDLE_CHECKPOINT_SECONDS
        if is_due and position != self._stored_position:
            checkpoints[POSITION] = self._stored_position = position
            self._stored_at = now
        is_busy = page.size or self._window_table() or checkpoints.keys() - {POSITION}
        survey, self._new_survey = self._new_survey, None
        read = self.to_read(page, checkpoints, 0 if is_busy else _IDLE_SECONDS)
        return dataclasses.replace(read, survey=survey, ahead=self._read_ahead if page.size >= _BACKLOG_BYTES else None)

    def _read_ahead(self) -> None:
        """Reads the next page, unless something is due that needs the topics to hold all that was read."""
        tables = self.tables.values()
        snapshots = [table.snapshot for table in tables if table.snapshot]
        needs_topics = (
            any(table.is_truncating for table in tables)
            or any(snapshot.scanned for snapshot in snapshots)
            or (snapshots and not any(snapshot.last_key for snapshot in snapshots))
        )
        if not needs_topics and time.monotonic() < self._describe_at:
            self._page_ahead = self._next_page(is_ahead=True)

    def _next_page(self, *, is_ahead: bool) -> Page:
        try:
            return self._read_page(is_ahead=is_ahead)
        except Gap as gap:
            self._restart(gap, self._require_tables(), is_open=True)
            return Page()

    def _read_page(self, *, is_ahead: bool) -> Page:
        if not is_ahead and time.monotonic() >= self._describe_at:
            self.log.protect_source()
            self._follow(self._require_tables())
        # The deletes of a TRUNCATE come before any later change.
        if truncating := next((table for table in self.tables.values() if table.is_truncating), None):
            return truncating.read_deletes(self.log)
        deleting = next((table for table in self.tables.values() if table.snapshot and table.snapshot.scanned), None)
        page = deleting.read_deletes(self.log) if deleting else Page()
        table = self._window_table() or self._open_window(may_begin=not is_ahead)
        has_work = deleting or (table and self._is_ready(table))
        changes = self.log.read(self.config.page_rows, 0 if has_work else _WAIT_SECONDS)
        page.extend(changes.page)
        self._apply(changes)
        if table and (window := table.window) and self._is_ready(table):
            table.window = None
            window.headers[-1] = self.log.position_header()
            page.extend(window.page)
            table.keep_changed_keys(window.page)
            window.on_sent()
        return page

    def _apply(self, changes: Changes) -> None:
        """Lets the tables' snapshots react to what the log has returned."""
        for table in self.tables.values() if changes.page.size else ():
            table.keep_changed_keys(changes.page)
            if table.window:
                table.window.page.discard(changes.page.keys(table.route))
        for route in sorted(self.tables.keys() & changes.gaps):
            self.tables[route].skip_gap(changes.gaps[route])
        for route in self.tables.keys() & changes.truncated:
            self.tables[route].truncate()
        for route in self.tables.keys() & changes.to_snapshot:
            self.tables[route].snapshot_again(changes.to_snapshot[route])
        if changes.is_catalog_stale:
            self._describe_at = 0.0

    def _window_table(self) -> LogTable[LayoutT] | None:
        return next((table for table in self.tables.values() if table.window), None)

    def _is_ready(self, table: LogTable[LayoutT]) -> bool:
        return table.window is not None and self.database.has_passed(self.log.position, table.window.watermark)

    def _open_window(self, *, may_begin: bool) -> LogTable[LayoutT] | None:
        """Reads one page for a repair or a snapshot, and returns its table. Tables that must wait are passed over."""
        if (repair := self.repairs.first(self.tables)) and self._open_repair_window(repair):
            return self.tables[repair.route]
        for table in self.tables.values():
            if table.snapshot and not table.snapshot.scanned and (may_begin or table.snapshot.last_key):
                table.open_window(table.snapshot, self.database, self.log)
                if table.window:
                    return table
        return None

    def _open_repair_window(self, repair: Repair) -> bool:
        table = self.tables[repair.route]
        layout, position = table.layout, self.log.position_header()
        headers = layout.events.headers(Op.SNAPSHOT, [position])
        while self.log.is_visible(layout):
            keys = [key.encode() for key in repair.keys[: self._repair_keys]]
            if (rows := self.database.read_keys(layout, keys, headers)) is None:
                break
            if rows.last_key is None or len(keys) == 1:
                self._repair_keys = min(2 * self._repair_keys, self.config.page_rows)
                page = with_deletes(rows.page, keys, layout.events, [position])
                on_sent = partial(self.repairs.advance, len(keys))
                table.window = Window(page, self.database.watermark(), headers, on_sent)
                return True
            self._repair_keys = len(keys) // 2
        return False

    def _require_tables(self, setup_problems: list[str] | None = None) -> Selection[LayoutT]:
        started = time.monotonic()
        selection = select_tables(self.config, self.database)
        if problems := [*(setup_problems or ()), *selection.problems]:
            raise Misconfigured(join("\n", dict.fromkeys(problems)))
        now = time.monotonic()
        self._describe_at = now + max(_CATALOG_SECONDS, (now - started) / _CATALOG_TIME_RATIO)
        return selection

    def _restart(self, gap: Gap | None, selection: Selection[LayoutT], *, is_open: bool = False) -> None:
        """Starts at the end of the log, and snapshots every table. After a gap, `on_gap` must allow that."""
        self._sync_tables(selection)
        affected = [table for table in self.tables.values() if gap and not table.is_snapshot_requested]
        # Once the node is open, a snapshot that was requested has already begun.
        affected = [table for table in affected if not (is_open and table.awaits_whole_snapshot)]
        for table in affected:
            table.allow_gap(str(gap), self._how_to_snapshot_all(len(affected)))
        self.log.reset()
        self._stored_position = None
        self._follow(selection, after_gap=True)

    def _how_to_snapshot_all(self, count: int) -> str | None:
        if count == 1:
            return None
        command = f"duto replay {self.context.pipeline} {self.context.node}"  # verbatim
        return tr(
            "All {count:,} tables have this gap. To snapshot them all, run: {command}", count=count, command=command
        )

    def _follow(self, selection: Selection[LayoutT], *, after_gap: bool = False) -> None:
        layouts = self._sync_tables(selection)
        log_ids = self.log.follow(layouts)
        for route, layout in layouts.items():
            if (log_id := log_ids.get(route, "")) is not None:
                self.tables[route].update(layout, f"{layout.source}/{log_id}", after_gap=after_gap)
        self._new_survey = self._survey(selection)

    def _sync_tables(self, selection: Selection[LayoutT]) -> dict[str, LayoutT]:
        """Adds and removes tables, and returns their layouts. One that a pattern has just found has no topic yet."""
        layouts = {route: layout for route, layout in selection.layouts.items() if route in self.context.topic_ids}
        for route in self.tables.keys() - layouts.keys():
            self.tables.pop(route).close()
        for route, layout in layouts.items():
            if route not in self.tables:
                self.tables[route] = LogTable(
                    layout, self.config, self.context, self.topics, self.stored_checkpoint(route)
                )
        return layouts

    def _survey(self, selection: Selection[LayoutT]) -> Survey:
        layouts = list(selection.layouts.values())
        survey = self.database.survey(layouts)
        found = [
            SourceTable(each.entry.route, *each.name, each.entry.pattern) for each in layouts if each.entry.pattern
        ]
        return replace(survey, tables=found, warnings=[*survey.warnings, *selection.warnings])
