"""Snapshots one table while its changes continue to be read from a log.

A page of rows is read by one short query, and is then held in a `Window` until the log has been read up to a watermark
that was taken after the query. A key that the log changes meanwhile is dropped from the page, since its event holds
the whole row. So no row returns to an older value, no change falls between the snapshot and the log, and nothing is
written to the source's tables. This is the method of Netflix's DBLog.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.cdc.config import CdcConfig
from duto_nodes.inputs.cdc.events import Page
from duto_nodes.inputs.cdc.keys import require_same_key
from duto_nodes.inputs.cdc.log_source import Database, LayoutT, Log, Watermark
from duto_nodes.inputs.cdc.table import Snapshot, Table, TableCheckpoint
from duto_nodes.inputs.cdc.topics import OutputTopics
from duto_runtime.sdk.message import Headers
from duto_runtime.sdk.node import Context


class LogCheckpoint(TableCheckpoint, kw_only=True):
    """A table's checkpoint. The position in the log is stored once, for all tables."""

    schema: Any
    """What `Layout.evolve` last returned."""
    truncating: bool = False
    """Whether a TRUNCATE was read, and some keys in the topic may not have their deletes yet."""
    next_scope: list[int] = msgspec.field(default_factory=list)
    """The parts of the table that were added during its snapshot, and that get one of their own after it."""


@dataclass
class Window:
    """Rows that wait until the log has been read up to a watermark."""

    page: Page
    watermark: Watermark
    headers: Headers
    """The headers that the rows share. The last is their position, which is set when they are sent."""
    on_sent: Callable[[], None]


class LogTable(Table[LogCheckpoint], Generic[LayoutT]):
    def __init__(self, layout: LayoutT, config: CdcConfig, context: Context, topics: OutputTopics, stored: Any) -> None:
        super().__init__(layout.entry, config, context, topics, msgspec.convert(stored, LogCheckpoint | None))
        self.layout = layout
        self.window: Window | None = None
        """The rows that have been read and not sent. They are dropped if they may no longer be right."""
        self._start_watermark: Watermark = None

    @property
    def snapshot(self) -> Snapshot | None:
        return self.checkpoint.snapshot if self.checkpoint else None

    @property
    def is_truncating(self) -> bool:
        return bool(self.checkpoint and self.checkpoint.truncating)

    @property
    def awaits_whole_snapshot(self) -> bool:
        """Says whether a snapshot has begun and has sent nothing yet, so that it covers any gap."""
        snapshot = self.snapshot
        return snapshot is not None and not (snapshot.last_key or snapshot.scanned or snapshot.scope)

    def update(self, layout: LayoutT, source: str, *, after_gap: bool) -> None:
        """Takes the table's current layout, and begins a snapshot if one is needed."""
        self.layout, checkpoint = layout, self.checkpoint
        if checkpoint and not self.is_snapshot_requested and not after_gap:
            if checkpoint.source == source:
                self._evolve(checkpoint)
                return
            self.allow_gap(tr("it is no longer the table that was being read, or its changes were not logged"))
        snapshot = self.new_snapshot(layout.key)
        self.checkpoint = LogCheckpoint(
            topic_id=self.topic_id,
            snapshot_number=self.entry.snapshot,
            source=source,
            key=layout.key.signature,
            schema=layout.evolve(checkpoint.schema if checkpoint and checkpoint.source == source else None).schema,
            snapshot=snapshot,
        )
        self.window = self._start_watermark = None

    def snapshot_again(self, cause: str, scope: list[int] | None = None) -> None:
        """Begins a new snapshot, of the whole table or only of `scope`."""
        if scope and self.checkpoint and self.snapshot:
            self._set(next_scope=[*self.checkpoint.next_scope, *scope])
            return
        if not scope and not self.awaits_whole_snapshot:
            self.warnings.append(tr("{table} is snapshotted again, because {cause}", table=self.name, cause=cause))
        self._begin_snapshot(scope)

    def skip_gap(self, cause: str) -> None:
        """Begins a new snapshot in place of a change that could not be read, if `on_gap` allows that."""
        if not self.awaits_whole_snapshot:
            self.allow_gap(cause)
        self._begin_snapshot(None)

    def truncate(self) -> None:
        self.close()
        self.window = None
        self._set(truncating=True)

    def read_deletes(self, log: Log[LayoutT]) -> Page:
        """Returns the next deletes for a TRUNCATE or, if there is none, for a snapshot whose scan is complete."""
        snapshot = None if self.is_truncating else self.snapshot
        ends = snapshot.end_offsets if snapshot else None
        if (page := self.delete_stale_keys(self.layout.events, [log.position_header()], ends)) is not None:
            return page
        if snapshot:
            self._continue_snapshot(None)
        self._set(truncating=False)
        return Page()

    def open_window(self, snapshot: Snapshot, database: Database[LayoutT], log: Log[LayoutT]) -> None:
        """Reads the snapshot's next page into `window`, unless that has to wait."""
        if not log.is_visible(self.layout):
            return
        if snapshot.last_key is None:
            # Changes from before the snapshot was needed may lack a new column, or be for rows that have since
            # vanished. They must be in the topic before its end offsets are taken, so that the snapshot replaces them.
            if self._start_watermark is None:
                self._start_watermark = database.watermark()
            if not database.has_passed(log.position, self._start_watermark):
                return
            snapshot = replace(snapshot, end_offsets=self._topics.end_offsets(self.route))
        headers = self.layout.events.headers(Op.SNAPSHOT, [log.position_header()])
        if rows := database.read_page(self.layout, snapshot, self._config.page_rows, headers):
            following = snapshot.after_page(rows.last_key)
            self.window = Window(rows.page, database.watermark(), headers, lambda: self._continue_snapshot(following))

    def _begin_snapshot(self, scope: list[int] | None) -> None:
        self._set(snapshot=replace(self.new_snapshot(self.layout.key), scope=scope or msgspec.UNSET), next_scope=[])
        self.window = self._start_watermark = None

    def _evolve(self, checkpoint: LogCheckpoint) -> None:
        require_same_key(self.name, checkpoint.key, self.layout.key.signature)
        schema, cause, scope = self.layout.evolve(checkpoint.schema)
        if schema != checkpoint.schema:
            self._set(schema=schema)
        if cause:
            self.snapshot_again(cause, scope)

    def _continue_snapshot(self, snapshot: Snapshot | None) -> None:
        self._set(snapshot=snapshot)
        if snapshot is None:
            self._log.info("snapshot complete")  # verbatim
        if snapshot is None and self.checkpoint and self.checkpoint.next_scope:
            self._begin_snapshot(self.checkpoint.next_scope)

    def _set(self, **fields: Any) -> None:
        assert self.checkpoint is not None
        self.checkpoint = replace(self.checkpoint, **fields)
