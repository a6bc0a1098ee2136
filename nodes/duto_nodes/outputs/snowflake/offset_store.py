"""Keeps a node's offsets in Snowflake, and fences its older copies.

Snowflake locks whole tables, so each node has a table of its own, with one row. It says which copy may write, how far
that has got, and which tables it has loaded. Every update of the row names the version, `STEP`, that it expects. So
neither a stale read nor a transaction that was aborted unnoticed can lead to a row being loaded twice.
"""

import hashlib
import re
from functools import partial
from typing import Any

import msgspec
from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, classify, quoted
from duto_nodes.outputs.snowflake.catalog import fetch_table_id, find_table, resolve_name
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.offset_store import LoadedTables, OffsetMetadata, is_new_generation, require_not_fenced
from duto_nodes.outputs.tables.reload import SwapState, TableSource, offsets_to_carry_over
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.node import Context, Holding

_CREATE = """CREATE TABLE IF NOT EXISTS {table} AS SELECT CAST(0 AS NUMBER(19,0)) AS GENERATION,
CAST(0 AS NUMBER(19,0)) AS EPOCH, CAST(0 AS NUMBER(19,0)) AS STEP, CAST('{{}}' AS VARCHAR(16777216)) AS STATE"""


class _State(msgspec.Struct):
    """Holds the JSON of the column `STATE`. This is a stored format."""

    offsets: list[tuple[str, int, int]] = []
    """The topic id, partition and next offset of each source partition, in this generation."""
    table_sources: dict[str, set[TableSource]] = msgspec.field(default={}, name="feeds")
    """The topics that were loaded into each table in any generation, by the `table` setting of that time."""
    swap: SwapState = SwapState()
    metadata: OffsetMetadata | None = msgspec.field(default=None, name="evidence")
    """The loaded tables and the anchors of the offsets, or None if the state was stored in format 1."""


class OffsetStore:
    """Begins and commits each of a node's transactions."""

    def __init__(self, session: Session, context: Context, template: str) -> None:
        self._session = session
        self._context = context
        self._this_copy = (context.generation, context.epoch)
        pipeline = re.sub(r"[^A-Z0-9]", "_", context.pipeline.upper())
        pipeline_hash = hashlib.sha256(context.pipeline_id.encode()).hexdigest()[:16].upper()
        self._name = f"_DUTO_{pipeline}_N{context.node}_{pipeline_hash}"
        self._earlier_name_pattern = re.compile(rf"_DUTO_{pipeline}_N\d+_(?!{pipeline_hash})[0-9A-F]{{16}}")
        """Matches the offset tables of other pipelines that had this name."""
        self._template = template
        self._table = quoted(session.database, session.schema, self._name)
        self._step = 0
        self._state = _State()
        self.offsets: Offsets = {}
        self.swap = SwapState()
        self.tables = LoadedTables(context, template, partial(fetch_table_id, session), self._has_rows)

    def exists(self) -> bool:
        return self._session.run_if_exists(f"DESCRIBE TABLE {self._table}") is not None

    def prepare_claim(self) -> bool:
        """Reads the offsets, for the next transaction to take over. Returns whether the generation starts now."""
        if not self.exists():
            # This raises if the offsets were lost, before a new table could break a restore that is under way.
            is_new_generation(None, self._context, "Snowflake")
            self._session.run(_CREATE.format(table=self._table))
        row = self.read_unless_fenced(running=False)
        if self._abort_lock_holders():
            row = self.read_unless_fenced(running=False)  # The holder may have committed before it was aborted.
        self._step = int(row["STEP"])
        self._state = msgspec.json.decode(row["STATE"], type=_State)
        stored_generation = int(row["GENERATION"]) or None  # A new table has generation 0.
        is_new = is_new_generation(stored_generation, self._context, "Snowflake")
        stored = {Partition(topic, number): offset for topic, number, offset in self._state.offsets}
        # A new generation keeps the offsets only of topics that it does not replay.
        self.offsets = offsets_to_carry_over(stored, self._context) if is_new else stored
        self.swap = self._state.swap
        offset_store_id = fetch_table_id(self._session, TableName(self._session.schema, self._name))
        self.tables.restore(self._state.metadata or OffsetMetadata(self._template), offset_store_id or 0)
        written_by_format1 = stored_generation is not None and self._state.metadata is None
        if written_by_format1:
            loaded = [*self._find_fixed_table(), *self.read_loaded_tables(self._template)]
            self.tables.record(loaded, foreign=bool(self._find_earlier_stores()))
        if is_new:
            self.tables.start_generation(stored)
        return is_new

    def read_loaded_tables(self, template: str) -> set[TableName]:
        """Returns the tables that this node has loaded under a template, without taking over."""
        return _loaded_tables(self._read_states(self._name), template)

    def fetch_holdings(self, config: TableConfig) -> list[Holding]:
        """Counts the rows of the tables that a pipeline of this name has loaded, without taking over."""
        earlier_stores = self._find_earlier_stores()
        own_states = self._read_states(self._name)
        states = own_states + [state for store in earlier_stores for state in self._read_states(store)]
        names = _loaded_tables(states, self._template)
        if fixed := TableTemplate(self._template).fixed:
            names.add(resolve_name(self._session, fixed))
        metadata = own_states[0].metadata if own_states else OffsetMetadata(self._template)
        has_earlier = bool(earlier_stores)
        holdings = []
        for name, parent in config.with_children(names, partial(resolve_name, self._session)):
            for row in self._session.run_if_exists(f"SELECT COUNT(*) AS N FROM {self._sql(name)}") or []:
                # Format 1 stored no metadata, so only an earlier pipeline shows that rows came from elsewhere.
                foreign = metadata.is_foreign(self._template, name) if metadata else has_earlier
                holdings.append(Holding(str(name), int(row["N"]), bool(row["N"]) and foreign, has_earlier, parent))
        return holdings

    def read_unless_fenced(self, *, running: bool = True) -> dict[str, Any]:
        """Returns the table's one row. Raises if a newer copy has taken over."""
        rows = self._session.run(f"SELECT GENERATION, EPOCH, STEP, STATE FROM {self._table}")
        if not rows:
            self._session.run(f"DROP TABLE {self._table}")
            raise Unavailable(tr("the table {table} was emptied; recreating it", table=self._name))
        require_not_fenced((rows[0]["GENERATION"], rows[0]["EPOCH"]), self._context, "Snowflake", running=running)
        return rows[0]

    def has_stored(self, offsets: Offsets) -> bool:
        """Says whether a commit of these offsets, with no rows, would change nothing."""
        anchors = self._context.anchors(offsets)
        return offsets.items() <= self.offsets.items() and anchors.items() <= self.tables.anchors.items()

    def table_sources(self, template: str) -> set[TableSource]:
        """Returns which topics this node has loaded into which tables. The next commit stores what is added to it."""
        return self._state.table_sources.setdefault(template, set())

    def begin(self) -> None:
        """Begins a transaction during which no other copy can take over. No DDL may follow until `commit`."""
        self._session.run("BEGIN")
        self._update_row("GENERATION = ?, EPOCH = ?", *self._this_copy)

    def restart(self) -> None:
        """Undoes the transaction that `begin` started, and begins another."""
        self._session.run("ROLLBACK")
        self._step -= 1
        self.begin()

    def commit(self, offsets: Offsets) -> None:
        """Stores the offsets and the state, and commits them with the rows."""
        self._state.metadata = self.tables.update_metadata(offsets, self.offsets)
        self.offsets |= offsets
        self._state.offsets = [(*partition, offset) for partition, offset in self.offsets.items()]
        self._state.swap = self.swap
        self._update_row("STATE = ?", msgspec.json.encode(self._state).decode(), as_owner=True)
        self._session.run("COMMIT")

    def _sql(self, table: TableName) -> str:
        return quoted(self._session.database, *table)

    def _has_rows(self, table: TableName) -> bool:
        """Says whether the table has rows. One that the role may not read is assumed to have some."""
        try:
            return self._session.run_if_exists(f"SELECT 1 FROM {self._sql(table)} LIMIT 1") != []
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise
            return True

    def _find_fixed_table(self) -> list[TableName]:
        """Returns the node's one table, if `table` names one and it exists."""
        fixed = TableTemplate(self._template).fixed
        table = find_table(self._session, fixed) if fixed else None
        return [table.name] if table and table.columns else []

    def _read_states(self, table: str) -> list[_State]:
        rows = (
            self._session.run_if_exists(f"SELECT STATE FROM {self._sql(TableName(self._session.schema, table))}") or []
        )
        return [msgspec.json.decode(row["STATE"], type=_State) for row in rows]

    def _find_earlier_stores(self) -> list[str]:
        schema = quoted(self._session.database, self._session.schema)
        tables = self._session.run(f"SHOW TERSE TABLES LIKE '_DUTO%' IN SCHEMA {schema}")
        return [table["name"] for table in tables if self._earlier_name_pattern.fullmatch(table["name"])]

    def _update_row(self, changes: str, *values: object, as_owner: bool = False) -> None:
        """Updates the row if it is still at the expected step, and otherwise rolls back and raises.

        `as_owner` also requires that this copy took the last step, and not another that aborted its transaction.
        """
        owner = " AND GENERATION = ? AND EPOCH = ?" if as_owner else ""
        statement = f"UPDATE {self._table} SET STEP = STEP + 1, {changes} WHERE STEP = ?{owner}"
        (result,) = self._session.run(statement, *values, self._step, *(self._this_copy if as_owner else ()))
        if not int(result["number of rows updated"]):  # verbatim
            self._session.run("ROLLBACK")
            self.read_unless_fenced()
            raise Unavailable(tr("table {table} was changed by another session; reading it again", table=self._name))
        self._step += 1

    def _abort_lock_holders(self) -> bool:
        """Aborts the transaction of a copy that died or froze, which would hold its locks for minutes.

        Returns whether there was one.
        """
        locks = self._session.run("SHOW LOCKS")
        holders = {int(lock["transaction"]) for lock in locks if self._name in lock["resource"]}
        for transaction in holders:
            self._session.run(f"SELECT SYSTEM$ABORT_TRANSACTION({transaction})")
        return bool(holders)


def _loaded_tables(states: list[_State], template: str) -> set[TableName]:
    return {source.table for state in states for source in state.table_sources.get(template, ())}
