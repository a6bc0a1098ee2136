"""Keeps a node's offsets in PostgreSQL, and fences its older copies.

`_duto_nodes` says which copy may write, `_duto_offsets` how far it has got, and `_duto_tables` which topics it has
loaded into which tables. All three are stored formats.
"""

from functools import partial
from typing import Any

import msgspec
import psycopg
from msgspec.structs import asdict
from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, describe_error
from duto_nodes.outputs.postgres.catalog import Catalog, count_rows, fetch_table_id, has_rows, lock_id
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.offset_store import (
    LoadedTables,
    OffsetMetadata,
    Owner,
    is_new_generation,
    require_not_fenced,
)
from duto_nodes.outputs.tables.reload import SwapState, TableSource, offsets_to_carry_over
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.node import Context, Holding

_CREATE = """\
CREATE TABLE IF NOT EXISTS {schema}._duto_nodes (pipeline_id text, node bigint, pipeline text NOT NULL, \
generation bigint NOT NULL, epoch bigint NOT NULL, swap jsonb, PRIMARY KEY (pipeline_id, node)); \
CREATE TABLE IF NOT EXISTS {schema}._duto_offsets (pipeline_id text, node bigint, generation bigint, topic_id text, \
partition integer, next_offset bigint NOT NULL, PRIMARY KEY (pipeline_id, node, generation, topic_id, partition)); \
CREATE TABLE IF NOT EXISTS {schema}._duto_tables (pipeline_id text, node bigint, template text, schema_name text, \
table_name text, topic text, PRIMARY KEY (pipeline_id, node, template, schema_name, table_name, topic));"""
_GRANT = (
    "GRANT SELECT, INSERT, UPDATE ON {schema}._duto_nodes, {schema}._duto_offsets, {schema}._duto_tables TO {role};"
)
_USABLE_SCHEMAS = """
SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = '_duto_nodes' AND has_schema_privilege(n.oid, 'USAGE')
    AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE') ORDER BY nspname
"""
# Settings are local to the transaction, because a pooler may give the next one another session.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TimeZone = 'UTC'; SET LOCAL lock_timeout = '30s';
SET LOCAL idle_in_transaction_session_timeout = '5min'; SET CONSTRAINTS ALL IMMEDIATE;
"""
_LOCK = "SELECT pg_advisory_xact_lock({lock});"
_OFFSETS_TABLE_ID = "SELECT {offsets_table}::regclass::oid::bigint;"
_OWNER = "SELECT generation, epoch FROM {schema}._duto_nodes WHERE (pipeline_id, node) = ({node})"
_CLAIM = """
INSERT INTO {schema}._duto_nodes (pipeline_id, node, pipeline, generation, epoch) VALUES ({node}, $1, $2, $3)
ON CONFLICT (pipeline_id, node) DO UPDATE SET generation = excluded.generation, epoch = excluded.epoch
RETURNING coalesce(swap, '{{}}')::text
"""
_STATE = "SELECT coalesce(swap, '{{}}')::text FROM {schema}._duto_nodes WHERE (pipeline_id, node) = ({node})"
_SET_STATE = "UPDATE {schema}._duto_nodes SET swap = $1::jsonb WHERE (pipeline_id, node) = ({node})"
_EARLIER_PIPELINES = "SELECT FROM {schema}._duto_nodes WHERE pipeline = $1 AND pipeline_id <> $2"
_EARLIER_TABLES = """
SELECT schema_name, table_name FROM {schema}._duto_tables JOIN {schema}._duto_nodes USING (pipeline_id, node)
WHERE pipeline = $1 AND template = $2
"""
_TERMINATE_LOCK_HOLDER = """
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = {lock} AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_OFFSETS = """
SELECT topic_id, partition, next_offset FROM {schema}._duto_offsets
WHERE (pipeline_id, node, generation) = ({node}, {generation}) AND next_offset >= 0;
"""
# A restored Duto uses a generation's number again. This updates the old offsets, since the role may not delete them.
_CLEAR_OFFSETS = (
    "UPDATE {schema}._duto_offsets SET next_offset = -1 WHERE (pipeline_id, node, generation) = ({node}, {generation})"
)
_STORE_OFFSETS = """
INSERT INTO {schema}._duto_offsets (pipeline_id, node, generation, topic_id, partition, next_offset)
SELECT {node}, $1, * FROM unnest($2::text[], $3::integer[], $4::bigint[])
ON CONFLICT (pipeline_id, node, generation, topic_id, partition) DO UPDATE SET next_offset = excluded.next_offset
"""
_TABLE_SOURCES = """
SELECT schema_name, table_name, topic FROM {schema}._duto_tables WHERE (pipeline_id, node, template) = ({node}, $1)
"""
_RECORD_SOURCE = """
INSERT INTO {schema}._duto_tables (pipeline_id, node, template, schema_name, table_name, topic)
VALUES ({node}, $1, $2, $3, $4) ON CONFLICT DO NOTHING
"""


class _State(SwapState, frozen=True):
    """Holds the JSON of the column `swap`.

    The metadata has no column of its own, since a role that was only granted these tables cannot alter them.
    """

    metadata: OffsetMetadata | None = msgspec.field(default=None, name="evidence")
    """The loaded tables and the anchors of the offsets, or None if the state was stored in format 1."""


def find_usable_schemas(connection: Connection) -> list[str]:
    """Returns the schemas that have Duto's tables, and in which this role may use them."""
    return [schema for (schema,) in connection.execute(_USABLE_SCHEMAS)]


class OffsetStore:
    """Begins and commits each of a node's transactions.

    Each transaction holds the node's advisory lock, by which a newer copy can find and end it.
    """

    def __init__(self, connection: Connection, context: Context, template: str) -> None:
        self._connection = connection
        self._context = context
        self._template = template
        self._schema = "public"
        self._offsets_table_id = 0
        self._stored_state = _State()
        self.offsets: Offsets = {}
        self.swap = SwapState()
        self.tables = LoadedTables(
            context, template, partial(fetch_table_id, connection), partial(has_rows, connection)
        )

    def claim(self, catalog: Catalog, schema: str) -> bool:
        """Begins a transaction that takes over from older copies. Returns whether the generation starts now.

        `schema` is where Duto's tables go if the node has none yet.
        """
        context = self._context
        self._acquire_lock()
        owner = self._find_owner()
        stored_generation = owner[0] if owner else None
        # This comes before anything is created, which would break a restore that is under way.
        is_new = is_new_generation(stored_generation, context, tr("the database"))
        if owner is None:
            self._choose_schema(catalog, schema)
        (state,) = next(self._execute(_CLAIM, context.pipeline, context.generation, context.epoch))
        (self._offsets_table_id,) = next(self._execute(_OFFSETS_TABLE_ID))
        self._stored_state = msgspec.json.decode(state, type=_State)
        self.swap = msgspec.json.decode(state, type=SwapState)
        metadata = self._stored_state.metadata
        self.tables.restore(metadata or OffsetMetadata(self._template), self._offsets_table_id)
        written_by_format1 = owner is not None and metadata is None
        if written_by_format1:
            self.tables.record(self._find_loaded_tables(catalog), foreign=self._has_earlier_pipeline())
        offsets = {} if stored_generation is None else self._fetch_offsets(stored_generation)
        if is_new:
            self.tables.start_generation(offsets)
        if stored_generation == context.generation:
            self.offsets = offsets
        else:
            # A new generation keeps the offsets only of topics that it does not replay. After a restore it keeps all.
            self._execute(_CLEAR_OFFSETS)
            self._store_offsets(offsets_to_carry_over(offsets, context) if is_new else offsets)
        return is_new

    def begin(self) -> None:
        """Begins a transaction, unless one is open. No other copy can take over during it."""
        if self._connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._require_unchanged(_BEGIN + _LOCK, " FOR UPDATE")

    def verify(self) -> None:
        """Makes the same checks as `begin`, without a transaction."""
        self._require_unchanged("", "")

    def commit(self, offsets: Offsets) -> None:
        """Stores the offsets and the state, and commits them with the rows."""
        state = _State(**asdict(self.swap), metadata=self.tables.update_metadata(offsets, self.offsets))
        self._store_offsets(offsets)
        if state != self._stored_state:
            self._execute(_SET_STATE, msgspec.json.encode(state).decode())
        if self._connection.execute("COMMIT").statusmessage != "COMMIT":
            raise Unavailable(tr("PostgreSQL rolled the transaction back"))
        self._stored_state = state

    def fetch_holdings(self, catalog: Catalog, config: TableConfig) -> list[Holding]:
        """Counts the rows of the tables that a pipeline of this name has loaded, without taking over."""
        fixed = TableTemplate(self._template).fixed
        names = {catalog.resolve(fixed)} if fixed else set()
        has_earlier = False
        states = []
        for schema in find_usable_schemas(self._connection):
            self._schema = schema
            has_earlier |= self._has_earlier_pipeline()
            names.update(map(TableName._make, self._execute(_EARLIER_TABLES, self._context.pipeline, self._template)))
            states += [msgspec.json.decode(state, type=_State) for (state,) in self._execute(_STATE)]
        metadata = states[0].metadata if states else OffsetMetadata(self._template)
        holdings = []
        for name, parent in config.with_children(names, catalog.resolve):
            if fetch_table_id(self._connection, name) is None:
                continue
            rows = count_rows(self._connection, name)
            # Format 1 stored no metadata, so only an earlier pipeline shows that rows came from elsewhere.
            foreign = metadata.is_foreign(self._template, name) if metadata else has_earlier
            holdings.append(
                Holding(str(name), rows, foreign=bool(rows) and foreign, earlier=has_earlier, parent=parent)
            )
        return holdings

    def table_sources(self, template: str) -> set[TableSource]:
        """Returns which topics this node has loaded into which tables under a template, in any generation."""
        return {
            TableSource(TableName(schema, table), topic)
            for schema, table, topic in self._execute(_TABLE_SOURCES, template)
        }

    def record_source(self, template: str, source: TableSource) -> None:
        self._execute(_RECORD_SOURCE, template, *source.table, source.topic)

    def read_loaded_tables(self, template: str) -> set[TableName]:
        """Returns the tables that this node has loaded under a template, without taking over."""
        tables = set()
        for schema in find_usable_schemas(self._connection):
            self._schema = schema
            tables |= {source.table for source in self.table_sources(template)}
        return tables

    def _require_unchanged(self, prefix: str, row_lock: str) -> None:
        """Raises unless the offset store is as this copy left it, which a newer copy or a restore may have changed.

        `prefix` is SQL to run first in the same round trip, and `row_lock` ends the query for the owner.
        """
        results = self._execute(prefix + _OFFSETS_TABLE_ID + _OFFSETS + _OWNER + row_lock)
        id_rows, offset_rows, owner_rows = (results.set_result(index).fetchall() for index in (-3, -2, -1))
        if owner_rows:
            require_not_fenced(owner_rows[0], self._context, "PostgreSQL", running=True)
        same_table = id_rows == [(self._offsets_table_id,)]
        same_offsets = _as_offsets(offset_rows) == self.offsets
        same_owner = owner_rows == [(self._context.generation, self._context.epoch)]
        if not (same_table and same_offsets and same_owner):
            raise Unavailable(
                tr("this node's offsets in schema {schema} were changed; reading them again", schema=self._schema)
            )

    def _find_fixed_table(self, catalog: Catalog) -> list[TableName]:
        """Returns the node's one table, if `table` names one and it exists."""
        fixed = TableTemplate(self._template).fixed
        table = catalog.find(fixed) if fixed else None
        return [table.name] if table else []

    def _find_loaded_tables(self, catalog: Catalog) -> list[TableName]:
        return [*self._find_fixed_table(catalog), *(source.table for source in self.table_sources(self._template))]

    def _has_earlier_pipeline(self) -> bool:
        """Says whether another pipeline of the same name has stored offsets here."""
        return bool(self._execute(_EARLIER_PIPELINES, self._context.pipeline, self._context.pipeline_id).rowcount)

    def _fetch_offsets(self, generation: int) -> Offsets:
        return _as_offsets(self._connection.execute(self._compose(_OFFSETS, generation)).fetchall())

    def _store_offsets(self, offsets: Offsets) -> None:
        moved = [(*partition, offset) for partition, offset in offsets.items() if self.offsets.get(partition) != offset]
        if moved:
            self._execute(_STORE_OFFSETS, self._context.generation, *map(list, zip(*moved, strict=True)))
        self.offsets.update(offsets)

    def _acquire_lock(self) -> None:
        """Takes the node's lock. After a short wait it ends the holder's session, which is frozen or disconnected."""
        try:
            self._execute(_BEGIN + "SET LOCAL lock_timeout = '1s';" + _LOCK + "SET LOCAL lock_timeout = '30s'")
        except errors.LockNotAvailable:
            self._execute("ROLLBACK;" + _BEGIN)
            self._find_owner()  # Raises if the other copy is the newer one.
            self._execute(_TERMINATE_LOCK_HOLDER)
            self._execute(_LOCK)

    def _find_owner(self) -> Owner | None:
        """Returns the copy that last claimed the node's offsets, and selects the schema that has them.

        It searches all schemas, so that editing `table` cannot lose the offsets. Raises if that copy is newer than this
        one.
        """
        owners = {}
        for schema in find_usable_schemas(self._connection):
            self._schema = schema
            if owner := self._execute(_OWNER).fetchone():
                owners[owner] = schema
        if not owners:
            return None
        newest = max(owners)
        self._schema = owners[newest]
        require_not_fenced(newest, self._context, "PostgreSQL", running=False)
        return newest

    def _choose_schema(self, catalog: Catalog, schema: str) -> None:
        """Uses or creates Duto's tables in `schema`. Failing that, it uses those that exist in another schema."""
        usable = find_usable_schemas(self._connection)
        self._schema = schema
        if schema in usable:
            return
        try:
            with self._connection.transaction():
                catalog.create_schema(schema)
                self._execute(_CREATE + _OWNER + " FOR UPDATE")
        except errors.InsufficientPrivilege as error:
            if not usable:
                raise Misconfigured(
                    tr(
                        "cannot keep offsets in schema {schema}: {error}. Have an administrator run: {sql}",
                        schema=schema,
                        error=describe_error(error),
                        sql=self._compose(f"{_CREATE} {_GRANT}").as_string(),
                    )
                ) from None
            self._schema = usable[0]

    def _execute(self, statement: str, *parameters: object) -> psycopg.Cursor[tuple[Any, ...]]:
        return self._connection.execute(self._compose(statement), parameters or None)

    def _compose(self, statement: str, generation: int | None = None) -> sql.Composed:
        context = self._context
        return sql.SQL(statement).format(
            schema=sql.Identifier(self._schema),
            offsets_table=sql.Identifier(self._schema, "_duto_offsets").as_string(),
            generation=context.generation if generation is None else generation,
            role=sql.Identifier(self._connection.info.user),
            node=sql.SQL("{}, {}").format(context.pipeline_id, context.node),
            lock=lock_id(f"node {context.pipeline_id} {context.node}"),  # verbatim
        )


def _as_offsets(rows: list[tuple[Any, ...]]) -> Offsets:
    return {Partition(topic, number): offset for topic, number, offset in rows}
