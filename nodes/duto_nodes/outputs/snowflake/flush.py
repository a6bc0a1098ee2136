"""All that is loaded in one transaction."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, explain, is_about_row
from duto_nodes.outputs.snowflake.catalog import STAGING, describe, find_table, table_id
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.offset_store import Ledger
from duto_nodes.outputs.snowflake.reload import SnowflakeReload
from duto_nodes.outputs.snowflake.schema import Schema
from duto_nodes.outputs.snowflake.staging import Load, Spool
from duto_nodes.outputs.snowflake.statements import incomplete, statements
from duto_nodes.outputs.tables.batches import Messages, load_isolating, route
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import Feed
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Batch, Offsets
from duto_runtime.sdk.node import Context

MAX_BYTES = 256 * 1024 * 1024
CHUNK_ROWS = 5000
MAX_FAILURES = 300
"""In a row, as when a constraint refuses everything. Each keeps the warehouse running and the tables locked."""


class Flush:
    def __init__(
        self, session: Session, ledger: Ledger, reload: SnowflakeReload, config: SnowflakeConfig, context: Context
    ) -> None:
        self._reload = reload
        self._session = session
        self._ledger = ledger
        self._config = config
        self._context = context
        self._template = TableTemplate(config.table)
        self._schema = Schema(session, ledger)
        self._pace = Pace(seconds(config.flush))
        self._spool = Spool(context.scratch)
        self._names: dict[TableName, TableName] = {}
        self._loads: dict[TableName, Load] = {}
        self._topics: dict[TableName, set[str]] = defaultdict(set)
        self._failures = 0

    def write(self, batch: Batch) -> None:
        messages = Messages.of(batch)
        if fixed := self._template.fixed:
            self._stage(batch, self._look_up(fixed), messages, range(len(batch)))
        else:
            indexes = defaultdict(list)
            for index, name in route(batch, self._template, self._look_up):
                indexes[name].append(index)
            for name, each in indexes.items():
                self._stage(batch, name, messages.pick(each), each)
                self._topics[name].update(map(batch.topics.__getitem__, each))
        self._spool.keep(batch)
        self._pace.wrote(batch.timestamps)

    def due(self) -> bool:
        return self._pace.due() or self._spool.size >= MAX_BYTES

    def commit(self, offsets: Offsets) -> None:
        loads = [load for load in self._loads.values() if load.appends or load.puts or load.deletes]
        if not loads and self._ledger.has_stored(offsets):
            return
        if loads:
            partial_slots = {slot for load in loads for name, slot in load.slots.items() if load.is_partial(name)}
            self._spool.upload(self._session, max(len(load.slots) for load in loads), partial_slots)
        for load in loads:
            self._schema.grow(load.stored, load.planned)
            shadow = self._reload.shadows.get(self._reload.live_name(load.planned.name))
            if shadow and load.planned.columns.keys() != load.stored.columns.keys():
                self._reload.align(shadow)  # A role that may not add columns learns so now, and not at the swap.
        self._ledger.tables.after_loading(self._reload.live_name(load.planned.name) for load in loads)
        self._ledger.begin()
        refused: dict[int, str] = {}
        for load in loads:
            refused |= self._remove_incomplete(load)
            load_isolating(self._spool.count, partial(self._move, load), refused.__setitem__, self._spool.count)
            live = self._reload.live_name(load.planned.name)
            self._ledger.feeds(self._config.table).update(
                Feed(live, topic) for topic in self._topics[load.planned.name]
            )
        for rejections in filter(None, self._spool.rejections(refused) if refused else ()):
            self._context.reject(rejections)
        self._ledger.commit(offsets)

    def close(self) -> None:
        self._spool.close()

    def _look_up(self, name: TableName) -> TableName:
        """Once in each flush, since a table may have been altered or dropped."""
        if name not in self._names:
            table = find_table(self._session, name)
            if shadow := self._reload.shadows.get(table.name):
                table = describe(self._session, shadow.name)
                if not table.columns:
                    raise shadow.lost()
            else:
                id = table_id(self._session, table.name) if table.columns else None
                self._ledger.tables.before_loading(table.name, id)
            self._names[name] = table.name
            if table.name not in self._loads:
                self._loads[table.name] = Load(
                    len(self._loads), self._schema.recover(table), self._config, self._schema
                )
        return self._names[name]

    def _stage(self, batch: Batch, name: TableName, messages: Messages, indexes: Sequence[int]) -> None:
        start = 0
        for chunk in messages.chunks(CHUNK_ROWS):
            self._stage_chunk(batch, self._loads[name], chunk, indexes[start : start + len(chunk.values)])
            start += len(chunk.values)

    def _stage_chunk(self, batch: Batch, load: Load, chunk: Messages, indexes: Sequence[int]) -> None:
        numbers = list(map(self._spool.count.__add__, indexes))

        def stage(start: int, stop: int) -> None:
            if (rows := load.stage(chunk.span(start, stop), numbers[start:stop])) is not None:
                self._spool.add(rows)

        load_isolating(len(indexes), stage, lambda at, reason: batch.reject(indexes[at], reason))

    def _remove_incomplete(self, load: Load) -> dict[int, str]:
        """An upsert may leave out a NOT NULL column only if its row exists. Returns the reasons, by message."""
        if not (load.puts and (lacking := load.lacking())):
            return {}
        try:
            found = self._session.run(query := incomplete(load))
        except errors.DatabaseError as error:
            if not is_about_row(error):
                raise
            return {}  # A key that cannot be cast, which `_move` will find.
        if found:
            self._session.run(f"DELETE FROM {STAGING} WHERE N IN (SELECT N FROM ({query}) refused)")
        reasons = [
            tr('column "{name}" is NOT NULL, and its field is missing from a new row', name=name) for name in lacking
        ]
        return {int(row["N"]): reasons[int(row["PLACE"])] for row in found}

    def _move(self, load: Load, start: int, stop: int) -> None:
        """A statement that fails undoes only itself, and the transaction goes on."""
        try:
            for statement in statements(load, start, stop):
                self._session.run(statement)
        except errors.DatabaseError as error:
            if not is_about_row(error):
                raise
            self._failures += 1
            if self._failures > MAX_FAILURES:
                raise Misconfigured(
                    f"table {load.planned.name} refuses too many rows to find them one by one: {explain(error)}. "
                    "Nothing was loaded. Relax the constraint or the column's type until these messages are through"
                ) from None
            raise Rejected(explain(error)) from None
        self._failures = 0


class Pace:
    def __init__(self, flush: float) -> None:
        self._flush = flush
        self._began: float | None = None
        self._oldest = float("inf")
        self._behind = False

    def wrote(self, timestamps: Sequence[int]) -> None:
        self._began = self._began or time.monotonic()
        self._oldest = min(self._oldest, min(timestamps) / 1000)
        waited = time.monotonic() - self._began
        self._behind = max(timestamps) / 1000 < time.time() - waited

    def due(self) -> bool:
        """Time spent in Kafka counts as waiting, but a backlog is first read to its end, to make one load of it."""
        if self._began is None or time.monotonic() - self._began >= self._flush:
            return True
        behind, self._behind = self._behind, False
        return not behind and time.time() - self._oldest >= self._flush
