"""Reads the changes of the node's tables from its replication slot."""

import time
from collections.abc import Mapping

import msgspec

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.formats.changes import POSITION_HEADER
from duto_nodes.inputs.cdc.events import CHUNK_ROWS, PAGE_BYTES
from duto_nodes.inputs.cdc.log_source import Changes, Gap, Log, Position
from duto_nodes.inputs.postgres_cdc.batches import Batch, BatchReader
from duto_nodes.inputs.postgres_cdc.config import PostgresCdcConfig
from duto_nodes.inputs.postgres_cdc.database import PostgresDatabase
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.relation import AFTER_EVENTS_STEP, by_relation, position_template
from duto_nodes.inputs.postgres_cdc.session import connect
from duto_nodes.inputs.postgres_cdc.stream import Place, Stream, format_lsn
from duto_nodes.inputs.postgres_cdc.unchanged import Completed, TableBusy, UnchangedValues
from duto_nodes.inputs.postgres_cdc.visibility import Visibility
from duto_nodes.inputs.postgres_cdc.waits import Waits
from duto_runtime.sdk.node import Context

_CREATE_SLOT_SECONDS = 24 * 3600.0
_PUBLISH_RETRY_SECONDS = 20
"""The pause after a table could not be published, since the other tables wait during each try."""


class History(msgspec.Struct, frozen=True):
    """Identifies a log. An LSN means nothing in another."""

    system: str
    timeline: int
    publication: int | None


class StoredPosition(Place, frozen=True, kw_only=True):
    """The log's checkpoint. Every later release must read it."""

    history: History


class PostgresLog(Log[TableLayout]):
    _stream: Stream
    _batches: BatchReader
    _history: History
    _place: Place
    """The place after the last change that `read` has returned. The stream is further on while there is a `_batch`."""

    def __init__(self, config: PostgresCdcConfig, context: Context, database: PostgresDatabase) -> None:
        self._config, self._context, self._database, self._slot = config, context, database, database.slot
        self._connection: Connection | None = None
        self._waits = Waits(context.warn)
        self._visibility = Visibility(database.connection, database.slot, self._waits)
        self._unchanged = UnchangedValues(database.rows)
        self._layouts: dict[int, TableLayout] = {}
        self._has_followed = False
        self._publish_at: dict[int, float] = {}
        self._batch: Batch | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def reset(self) -> None:
        self.close()
        self._context.allow(_CREATE_SLOT_SECONDS)
        with self._waits.during(tr("creating the slot is waiting for the server's open transactions to end")):
            self._slot.create()
        self._history, _ = self._connect()
        state = self._slot.state()
        assert state is not None
        assert state.confirmed_lsn is not None
        self._start(Place(lsn=state.confirmed_lsn), state.confirmed_lsn)

    def resume(self, position: Position) -> None:
        stored = msgspec.convert(position, StoredPosition)
        history, end_lsn = self._connect()
        self._slot.release()
        slot, state = self._slot.name, self._slot.state()
        if history.system != stored.history.system:
            raise Gap(tr("the dsn now leads to another server"))
        if history.timeline != stored.history.timeline:
            raise Gap(tr("the server is on another timeline, as after a failover or a restore"))
        if end_lsn < stored.lsn:
            raise Gap(tr("the log ends before {lsn}, which was read, as after a restore", lsn=format_lsn(stored.lsn)))
        if state is None or state.confirmed_lsn is None:
            raise Gap(tr("the replication slot {slot} is gone", slot=slot))
        if state.is_invalid:
            raise Gap(tr("the server invalidated the slot {slot}, as when it passes max_slot_wal_keep_size", slot=slot))
        self._history = stored.history
        self._require_publication()
        # The server would silently start at its own position.
        if state.confirmed_lsn > stored.lsn:
            raise Gap(tr("the slot {slot} was recreated or read by another, or Duto was restored", slot=slot))
        self._start(stored, state.confirmed_lsn)

    def protect_source(self) -> None:
        self._slot.unpublish(self._slot.tables_without_identity())

    def follow(self, layouts: Mapping[str, TableLayout]) -> Mapping[str, str | None]:
        self._require_publication()
        wanted, members = {layout.oid: layout for layout in layouts.values()}, self._slot.members()
        # After its start, a copy drops only what it has followed itself, in case a newer copy has replaced it.
        followed = self._layouts.keys() & members if self._has_followed else members
        self._slot.unpublish([oid for oid in followed if oid not in wanted])
        if added := {oid for oid, layout in wanted.items() if oid not in members and self._publish(layout)}:
            members = self._slot.members()
        published = {oid: layout for oid, layout in wanted.items() if oid in members}
        self._visibility.watch(published[oid] for oid in published if oid in added or oid not in self._layouts)
        self._visibility.sees_all_read()  # This keeps its list short.
        self._layouts, self._has_followed = published, True
        self._batches.follow(published)
        if self._batch:
            self._batch.changes = [change for change in self._batch.changes if change[0].oid in published]
        return {route: str(members[each.oid]) if each.oid in members else None for route, each in layouts.items()}

    def read(self, limit: int, wait: float) -> Changes:
        changes = Changes()
        while (room := limit - len(changes.page.messages)) > 0 and changes.page.size < PAGE_BYTES:
            batch = self._batch = self._batch or self._batches.read(min(room, CHUNK_ROWS), wait)
            if completed := self._complete(batch, changes):
                self._send(batch, completed, changes)
            if not completed or not batch.is_full:
                break
            wait = 0
        return changes

    @property
    def position(self) -> Position:
        place = self._place
        stored = StoredPosition(
            lsn=place.lsn, transaction=place.transaction, changes=place.changes, history=self._history
        )
        return msgspec.to_builtins(stored)

    def position_header(self) -> tuple[str, bytes]:
        place = self._place
        is_inside_transaction = place.transaction and place.transaction.lsn == place.lsn
        number = place.changes if is_inside_transaction else 0
        return POSITION_HEADER, position_template(place.lsn, AFTER_EVENTS_STEP) % number

    def is_visible(self, layout: TableLayout) -> bool:
        return (
            layout.oid in self._layouts
            and self._visibility.have_writers_ended(layout)
            and self._visibility.sees_all_read()
        )

    def confirm(self, position: Position) -> None:
        self._stream.confirm(position["lsn"] if position else 0)

    def _connect(self) -> tuple[History, int]:
        """Opens the replication connection. Returns the log's identity and its end."""
        self._connection = connect(self._config, replication=True)
        [(system, timeline, end, _)] = self._connection.execute("IDENTIFY_SYSTEM")
        high, low = end.split("/")
        return History(system, int(timeline), self._slot.publication_oid()), int(high, 16) << 32 | int(low, 16)

    def _start(self, place: Place, confirmed_lsn: int) -> None:
        assert self._connection is not None
        self._stream = Stream(self._connection, self._slot.name, place, confirmed_lsn, self._visibility.unconfirmed)
        self._place = self._stream.place
        self._batches, self._batch = BatchReader(self._stream, self._database.catalog.types), None

    def _require_publication(self) -> None:
        if self._slot.publication_oid() != self._history.publication:
            raise Gap(tr("the publication {name} was dropped or altered", name=self._slot.name))

    def _publish(self, layout: TableLayout) -> bool:
        if time.monotonic() < self._publish_at.get(layout.oid, 0):
            return False
        if not (is_published := self._slot.publish(layout)):
            self._publish_at[layout.oid] = time.monotonic() + _PUBLISH_RETRY_SECONDS
            self._context.warn(
                tr("{table} is locked, so it is published later. The other tables continue", table=layout.name)
            )
        return is_published

    def _complete(self, batch: Batch, changes: Changes) -> Completed | None:
        """Returns the batch's first changes as whole rows, or None if that has to wait."""
        unknown = self._batches.find_unknown(batch)
        needs_catalog = (batch.has_new_columns or unknown) and not batch.is_rechecked
        # A query must see the transactions that have been read: their rows, and what they did to the catalog.
        if (needs_catalog or batch.has_partial_rows) and not self._visibility.sees_all_read():
            return None
        if needs_catalog:
            batch.is_rechecked = changes.is_catalog_stale = True
            return None
        batch.to_snapshot |= unknown
        if not batch.has_partial_rows:
            return Completed(len(batch.changes), batch.changes)
        try:
            completed = self._unchanged.complete(batch, self._layouts)
        except TableBusy as busy:
            warning = tr(
                "all changes are waiting for a lock on {table}, to read a value that the log left out", table=busy
            )
            self._waits.go_on(TableBusy, warning)
            return None
        self._waits.end(TableBusy)
        self._database.watermark()  # This makes durable the values that were read.
        return completed

    def _send(self, batch: Batch, completed: Completed, changes: Changes) -> None:
        """Adds the events of the batch's first changes, and moves the position past them."""
        layouts = self._layouts
        changes.to_snapshot |= {
            layouts[oid].entry.route: why for oid, why in batch.to_snapshot.items() if oid in layouts
        }
        for relation, group in by_relation(completed.changes).items():
            relation.add_events(changes.page, group)
        if completed.taken < len(batch.changes):
            *_, transaction, number = batch.changes[completed.taken - 1]
            self._place = Place(lsn=max(transaction.lsn, self._place.lsn), transaction=transaction, changes=number)
            del batch.changes[: completed.taken]
        else:
            self._place, self._batch = self._stream.place, None
            changes.truncated = [layouts[oid].entry.route for oid in batch.truncated if oid in layouts]
