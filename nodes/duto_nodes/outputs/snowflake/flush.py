"""Collects batches until a load is due, and then loads them all in one transaction."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, describe_error, is_row_error
from duto_nodes.outputs.snowflake.catalog import (
    STAGING_TABLE,
    Table,
    describe,
    fetch_foreign_keys,
    fetch_table_id,
    find_table,
)
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.event_writer import EventWriter
from duto_nodes.outputs.snowflake.events import ChildLoad, EventLoad
from duto_nodes.outputs.snowflake.offset_store import OffsetStore
from duto_nodes.outputs.snowflake.reload import SnowflakeReload
from duto_nodes.outputs.snowflake.schema import SchemaEditor
from duto_nodes.outputs.snowflake.staging import Spool, TableLoad
from duto_nodes.outputs.snowflake.statements import incomplete_rows_query, load_statements
from duto_nodes.outputs.tables.batches import Messages, load_or_reject, route_messages
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import TableSource
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Batch, Offsets
from duto_runtime.sdk.node import Context

MAX_BYTES = 256 * 1024 * 1024
CHUNK_ROWS = 5000
MAX_FAILURES = 300
"""The most statements that may fail in a row, as when a constraint refuses everything.

Each of them keeps the warehouse running and the tables locked.
"""


class Flush:
    """Holds all that is written between two commits."""

    def __init__(
        self,
        session: Session,
        offset_store: OffsetStore,
        reload: SnowflakeReload,
        config: SnowflakeConfig,
        context: Context,
    ) -> None:
        self._reload = reload
        self._session = session
        self._offset_store = offset_store
        self._config = config
        self._context = context
        self._template = TableTemplate(config.table)
        self._schema_editor = SchemaEditor(session, offset_store)
        self._timer = FlushTimer(seconds(config.flush))
        self._spool = Spool(context.scratch)
        self._resolved_names: dict[TableName, TableName] = {}
        self._loads: dict[TableName, TableLoad] = {}
        self._numbers = count()
        self._topics: dict[TableName, set[str]] = defaultdict(set)
        self._failures = 0

    def write(self, batch: Batch) -> None:
        messages = Messages.from_batch(
            batch, self._offset_store.tables.find_reread(batch) if self._config.version else ()
        )
        if fixed := self._template.fixed:
            self._stage(batch, self._look_up(fixed), messages, range(len(batch)))
        else:
            by_table = defaultdict(list)
            for index, name in route_messages(batch, self._template, self._look_up):
                by_table[name].append(index)
            for name, indexes in by_table.items():
                self._stage(batch, name, messages.take(indexes), indexes)
                self._topics[name].update(map(batch.topics.__getitem__, indexes))
        self._spool.add_messages(batch)
        self._timer.record_write(batch.timestamps)

    def due(self) -> bool:
        return self._timer.due() or self._spool.size >= MAX_BYTES

    def commit(self, offsets: Offsets) -> None:
        loads = [load for load in self._loads.values() if load.appends or load.upserts or load.deletes]
        if not loads and self._offset_store.has_stored(offsets):
            return  # Nothing has changed, so the warehouse may stay suspended.
        # All DDL comes before the transaction, because it would commit the rows without their offsets.
        if loads:
            self._upload_and_alter(loads)
        self._offset_store.begin()
        reasons: dict[int, str] = {}
        event_writer = EventWriter(self._session, self._offset_store, self._spool, self._attempt)
        for load in loads:
            if isinstance(load, EventLoad):
                reasons |= event_writer.write(load)
            else:
                reasons |= self._remove_incomplete_rows(load)
                load_or_reject(
                    self._spool.count, partial(self._load_range, load), reasons.__setitem__, self._spool.count
                )
            live = self._reload.live_name(load.planned.name)
            sources = self._offset_store.table_sources(self._config.table)
            sources.update(TableSource(live, topic) for topic in self._topics[load.planned.name])
        # The dead letters must be in Kafka before the offsets move past their messages.
        if reasons:
            for rejections in filter(None, self._spool.rejections(reasons)):
                self._context.reject(rejections)
        self._offset_store.commit(offsets)

    def close(self) -> None:
        self._spool.close()

    def _upload_and_alter(self, loads: Sequence[TableLoad]) -> None:
        """Fills the staging table, and makes each table, and those related to it, ready for its rows."""
        parents = [load for load in loads if isinstance(load, EventLoad)]
        staged = [*loads, *(child for load in parents for child in load.children.values())]
        sparse_slots = {slot for load in staged for name, slot in load.slots.items() if load.has_absent(name)}
        self._spool.upload(self._session, max(len(load.slots) for load in staged), sparse_slots)
        tables = [(load.stored, load.planned) for load in staged]
        for load in parents:
            if load.deleted and (planned := load.plan_deleted()).columns:
                tables.append((load.deleted, planned))
                if load.deleted.columns and not load.stored.columns:
                    # These keys were deleted from an earlier table of the same name.
                    self._offset_store.begin()
                    self._session.run(f"DELETE FROM {planned.sql}")
                    self._offset_store.commit({})
        for stored, planned in tables:
            self._apply_planned_ddl(stored, planned)
        self._offset_store.tables.record_new(self._reload.live_name(planned.name) for _, planned in tables)

    def _apply_planned_ddl(self, stored: Table, planned: Table) -> None:
        self._schema_editor.create_or_alter(stored, planned)
        shadow = self._reload.shadows.get(self._reload.live_name(planned.name))
        if shadow and planned.columns.keys() != stored.columns.keys():
            self._reload.align_columns(shadow)  # A role that may not add columns learns so now, and not at the swap.

    def _look_up(self, name: TableName) -> TableName:
        """Returns the name to load a table under. Each flush describes it again, since it may have been altered."""
        if name not in self._resolved_names:
            table = self._describe_target(name)
            self._resolved_names[name] = table.name
            if table.name not in self._loads:
                self._loads[table.name] = self._start_load(table)
        return self._resolved_names[name]

    def _describe_target(self, name: TableName) -> Table:
        """Describes the table to write to, which is its shadow table until the swap. Raises if that was lost."""
        table = find_table(self._session, name)
        if shadow := self._reload.shadows.get(table.name):
            table = describe(self._session, shadow.name)
            if not table.columns:
                raise shadow.shadow_missing_error()
        else:
            id = fetch_table_id(self._session, table.name) if table.columns else None
            self._offset_store.tables.check_before_load(table.name, id)
        return self._schema_editor.recover_widening(table)

    def _start_load(self, table: Table) -> TableLoad:
        config, editor, live = self._config, self._schema_editor, self._reload.live_name
        if not config.has_related_tables:
            return TableLoad(next(self._numbers), table, config, editor)
        related = config.related_tables(live(table.name))
        children = {}
        for field, name in related.children.items():
            child = self._describe_target(name)
            foreign_keys = fetch_foreign_keys(self._session, live(child.name), related.parent)
            children[field] = ChildLoad(next(self._numbers), child, config, editor, related.parent, foreign_keys)
        deleted = self._describe_target(related.deleted) if related.deleted else None
        return EventLoad(next(self._numbers), table, config, editor, children, deleted)

    def _stage(self, batch: Batch, name: TableName, messages: Messages, indexes: Sequence[int]) -> None:
        """Writes one table's messages to the spool as rows. `indexes` are their positions in the batch."""
        start = 0
        for chunk in messages.chunks(CHUNK_ROWS):
            self._stage_chunk(batch, self._loads[name], chunk, indexes[start : start + len(chunk.values)])
            start += len(chunk.values)

    def _stage_chunk(self, batch: Batch, load: TableLoad, chunk: Messages, indexes: Sequence[int]) -> None:
        numbers = list(map(self._spool.count.__add__, indexes))

        def stage(start: int, stop: int) -> None:
            for rows in load.stage(chunk.slice(start, stop), numbers[start:stop]):
                self._spool.add_rows(rows)

        load_or_reject(len(indexes), stage, lambda position, reason: batch.reject(indexes[position], reason))

    def _remove_incomplete_rows(self, load: TableLoad) -> dict[int, str]:
        """Removes the staged upserts that would insert a row without a NOT NULL column.

        Returns the reason for each, by its message's number. An upsert may leave out such a column if its row exists.
        """
        columns = load.absent_not_null_columns() if load.upserts else []
        if not columns:
            return {}
        query = incomplete_rows_query(load)
        try:
            rows = self._session.run(query)
        except errors.DatabaseError as error:
            if not is_row_error(error):
                raise
            return {}  # A key cannot be cast, and `_load_range` will find its message.
        if not rows:
            return {}
        self._session.run(f"DELETE FROM {STAGING_TABLE} WHERE N IN (SELECT N FROM ({query}) refused)")
        reasons = [
            tr('column "{column}" is NOT NULL, and its field is missing from a new row', column=name)
            for name in columns
        ]
        return {int(row["N"]): reasons[int(row["PLACE"])] for row in rows}

    def _load_range(self, load: TableLoad, start: int, stop: int) -> None:
        """Moves a range of staged rows into their table.

        A statement that fails undoes only itself, and the transaction continues.
        """

        def run() -> None:
            for statement in load_statements(load, start, stop):
                self._session.run(statement)

        self._attempt(load.planned, run)

    def _attempt(self, table: Table, run: Callable[[], None]) -> None:
        """Runs the statements that load a range, and raises `Rejected` if a row makes one fail."""
        try:
            run()
        except errors.DatabaseError as error:
            if not is_row_error(error):
                raise
            self._failures += 1
            if self._failures > MAX_FAILURES:
                raise Misconfigured(
                    tr(
                        "table {table} refuses too many rows to find them one by one: {error}. Nothing was loaded. "
                        "Relax the constraint or the column's type until these messages are through",
                        table=table.name,
                        error=describe_error(error),
                    )
                ) from None
            raise Rejected(describe_error(error)) from None
        self._failures = 0


class FlushTimer:
    """Decides when to load. Each load wakes the warehouse, so there are as few as the `flush` setting allows."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._first_write_time: float | None = None
        self._oldest_timestamp = float("inf")
        self._reading_backlog = False

    def record_write(self, timestamps: Sequence[int]) -> None:
        self._first_write_time = self._first_write_time or time.monotonic()
        self._oldest_timestamp = min(self._oldest_timestamp, min(timestamps) / 1000)
        waited = time.monotonic() - self._first_write_time
        # A batch is part of a backlog if even its newest message is older than this flush.
        self._reading_backlog = max(timestamps) / 1000 < time.time() - waited

    def due(self) -> bool:
        """Counts a message's time in Kafka as waiting, but first reads a backlog to its end, to load it at once."""
        if self._first_write_time is None or time.monotonic() - self._first_write_time >= self._interval:
            return True
        reading_backlog = self._reading_backlog
        self._reading_backlog = False  # If no batch comes before the next call, the backlog has ended.
        return not reading_backlog and time.time() - self._oldest_timestamp >= self._interval
