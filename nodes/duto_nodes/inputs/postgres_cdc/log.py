"""Reads the changes of the node's tables from its replication slot."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.formats.changes import POSITION_HEADER, Op
from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.cdc.log_source import Changes, Gap, Log, Position
from duto_nodes.inputs.postgres_cdc import pgoutput
from duto_nodes.inputs.postgres_cdc.config import PostgresCdcConfig
from duto_nodes.inputs.postgres_cdc.database import PostgresDatabase
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.pgoutput import BODY, INSERT, RELATION, TRUNCATE, UNCHANGED, RelationColumn, Row
from duto_nodes.inputs.postgres_cdc.relation import AFTER_EVENTS_STEP, POSITION, Change, Relation
from duto_nodes.inputs.postgres_cdc.session import connect
from duto_nodes.inputs.postgres_cdc.stream import Place, Stream, format_lsn
from duto_nodes.inputs.postgres_cdc.unchanged import UnchangedValues
from duto_nodes.inputs.postgres_cdc.visibility import Visibility
from duto_runtime.sdk.node import Context

_CREATE_SLOT_SECONDS = 24 * 3600.0
_OTHER_KEY = tr("some of its changes were logged with another key")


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
    _history: History
    _place: Place
    """The place after the last change that `read` has returned. The stream is further on while `_batch` has more."""

    def __init__(self, config: PostgresCdcConfig, context: Context, database: PostgresDatabase) -> None:
        self._config, self._context, self._database, self._slot = config, context, database, database.slot
        self._connection: Connection | None = None
        self._visibility = Visibility(database.connection, database.slot, context.warn)
        self._unchanged = UnchangedValues(database.rows)
        self._layouts: dict[int, TableLayout] | None = None
        self._logged_columns: dict[int, list[RelationColumn]] = {}
        self._relations: dict[int, Relation | None] = {}
        self._batch: list[Change] = []
        self._has_partial_rows = False
        self._after_batch = Changes()
        """What ended the batch, or was noticed in it. It is returned with the batch's last change."""
        self._awaits_catalog = False

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def reset(self) -> None:
        self.close()
        self._context.allow(_CREATE_SLOT_SECONDS)
        self._slot.create()
        self._history, _ = self._connect()
        state = self._slot.state()
        assert state is not None
        assert state.confirmed_lsn is not None
        self._start(Place(lsn=state.confirmed_lsn), state.confirmed_lsn)

    def resume(self, position: Position) -> None:
        stored = msgspec.convert(position, StoredPosition)
        self._history, end_lsn = self._connect()
        self._slot.release()
        slot, state = self._slot.name, self._slot.state()
        if self._history.system != stored.history.system:
            raise Gap(tr("the dsn now leads to another server"))
        if self._history.timeline != stored.history.timeline:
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

    def follow(self, layouts: Mapping[str, TableLayout]) -> Mapping[str, str]:
        self._require_publication()
        wanted, members = {layout.oid: layout for layout in layouts.values()}, self._slot.members()
        # After its start, a copy drops only what it has followed itself, in case a newer copy has replaced it.
        followed = members if self._layouts is None else self._layouts.keys() & members
        self._slot.unpublish([oid for oid in followed if oid not in wanted])
        if added := wanted.keys() - members.keys():
            self._slot.publish(wanted[oid] for oid in added)
            members = self._slot.members()
        for oid in added:
            self._visibility.forget(oid)
        if wanted != self._layouts:
            self._layouts, self._relations = wanted, {}
            self._batch = self._rebound_batch()
        self._visibility.sees_all_read()  # This keeps its list short.
        return {route: str(members[layout.oid]) for route, layout in layouts.items()}

    def read(self, limit: int, wait: float) -> Changes:
        if not self._batch and not self._awaits_catalog:
            self._fill_batch(limit, wait)
        changes, whole = Changes(), self._batch
        count = len(whole)
        # A query must see the transactions that have been read: their rows, and what they did to the catalog.
        if (self._has_partial_rows or self._awaits_catalog) and not self._visibility.sees_all_read():
            return changes
        if self._has_partial_rows:
            if (completed := self._unchanged.complete(self._batch)) is None:
                return Changes(is_catalog_stale=True)
            self._database.watermark()  # This makes durable the values that were read.
            count, whole, changes.to_snapshot = completed.count, completed.changes, completed.to_snapshot
        by_relation = defaultdict(list)
        for change in whole:
            by_relation[change[0]].append(change)
        for relation, relation_changes in by_relation.items():
            relation.add_events(changes.page, relation_changes)
        return self._end_read(changes, count)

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
        return POSITION_HEADER, POSITION % (place.lsn, place.changes if is_inside_transaction else 0, AFTER_EVENTS_STEP)

    def is_visible(self, layout: TableLayout) -> bool:
        return self._visibility.have_writers_ended(layout) and self._visibility.sees_all_read()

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
        self._batch, self._after_batch = [], Changes()
        self._has_partial_rows = self._awaits_catalog = False

    def _require_publication(self) -> None:
        if self._slot.publication_oid() != self._history.publication:
            raise Gap(tr("the publication {name} was dropped or altered", name=self._slot.name))

    def _fill_batch(self, limit: int, wait: float) -> None:
        stream, batch, relations, size = self._stream, self._batch, self._relations, 0
        for data in stream.messages(wait):
            kind = data[BODY]
            if kind == RELATION:
                self._describe(pgoutput.read_oid(data), pgoutput.read_relation(data))
                if self._awaits_catalog:
                    return
                continue
            if kind == TRUNCATE:
                layouts = map((self._layouts or {}).get, pgoutput.read_truncate(data))
                self._after_batch.truncated = [layout.entry.route for layout in layouts if layout]
                return
            oid = pgoutput.read_oid(data)
            size += len(data)
            if relation := relations[oid] if oid in relations else self._bind(oid):
                old, new = pgoutput.read_rows(data, relation.width)
                op = self._compare(relation, old, new) if old else Op.INSERT if kind == INSERT else Op.UPDATE
                if new:
                    new += relation.unlogged
                    self._has_partial_rows |= UNCHANGED in new and relation.is_partial(new)
                    batch.append((relation, op, new, stream.transaction, stream.changes))  # type: ignore[arg-type]
                size += relation.events.overhead
            if len(batch) >= limit or size >= PAGE_BYTES:
                return

    def _compare(self, relation: Relation, old: Row, new: Row | None) -> Op:
        """Adds a delete if the old key is gone, and fills in the new row from the old. Returns the new row's op."""
        for index, text in enumerate(new or ()):
            # An old row that holds only its key has nulls elsewhere. An unchanged value is never null.
            if new and text is UNCHANGED and old[index] is not None:
                new[index] = old[index]
        if new and relation.key_of(new) == relation.key_of(old):
            return Op.UPDATE
        key: Row = [None] * len(relation.names)
        for index in relation.key:
            key[index] = old[index]
        if any(old[index] in (None, UNCHANGED) for index in relation.key):
            self._after_batch.to_snapshot[relation.layout.entry.route] = _OTHER_KEY
        elif self._stream.transaction:
            self._batch.append((relation, Op.DELETE, key, self._stream.transaction, self._stream.changes))
        return Op.INSERT

    def _describe(self, oid: int, columns: list[RelationColumn]) -> None:
        """Takes a table's columns. If the catalog had others, its changes wait until that has been read again."""
        if columns == self._logged_columns.get(oid):
            return
        self._logged_columns[oid] = columns
        self._relations.pop(oid, None)
        if layout := (self._layouts or {}).get(oid):
            logged = {column.name: (column.type_oid, column.modifier) for column in columns}
            known = {each.name: (each.type_oid, each.modifier) for each in layout.columns if not each.generated}
            has_new_name = logged.keys() - layout.types.keys() - set(layout.excluded)
            self._awaits_catalog = bool(has_new_name) or not known.items() <= logged.items()

    def _bind(self, oid: int) -> Relation | None:
        """Returns how to read a table's changes, or None if they are to be passed over."""
        relation = None
        if layout := (self._layouts or {}).get(oid):
            relation = self._checked(Relation(self._logged_columns[oid], layout, self._database.catalog.types))
        self._relations[oid] = relation
        return relation

    def _checked(self, relation: Relation) -> Relation | None:
        route = relation.layout.entry.route
        if not relation.has_key:
            self._after_batch.to_snapshot[route] = _OTHER_KEY
            return None
        if relation.may_be_renamed:
            self._after_batch.to_snapshot[route] = tr("a column may have been renamed")
        return relation

    def _rebound_batch(self) -> list[Change]:
        """Gives the changes that are waiting their tables' current layouts, and drops those of tables that are gone."""
        layouts = self._layouts or {}
        batch = [change for change in self._batch if change[0].layout.oid in layouts]
        for relation in {change[0] for change in batch}:
            relation.layout = layouts[relation.layout.oid]
        return batch

    def _end_read(self, changes: Changes, count: int) -> Changes:
        """Moves the position past the batch's first changes."""
        if count < len(self._batch):
            *_, transaction, number = self._batch[count - 1]
            self._place = Place(lsn=max(transaction.lsn, self._place.lsn), transaction=transaction, changes=number)
            del self._batch[:count]
        else:
            self._place, self._batch = self._stream.place, []
            changes.truncated, changes.is_catalog_stale = self._after_batch.truncated, self._awaits_catalog
            self._after_batch.truncated, self._has_partial_rows, self._awaits_catalog = [], False, False
        changes.to_snapshot |= self._after_batch.to_snapshot
        self._after_batch.to_snapshot = {}
        return changes
