"""Duto's own tables in the destination: which copy may write, how far it has got, and which tables it has loaded."""

from functools import partial
from typing import Any

import msgspec
import psycopg
from msgspec.structs import asdict
from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, explain
from duto_nodes.outputs.postgres.catalog import Catalog, count_rows, has_rows, lock_id, table_id
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.offset_store import Evidence, LoadedTables, Owner, begins_generation, require_newest
from duto_nodes.outputs.tables.reload import Feed, Swap, carried_offsets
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
_USABLE = """
SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = '_duto_nodes' AND has_schema_privilege(n.oid, 'USAGE')
    AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE') ORDER BY nspname
"""
# Settings are local to the transaction, because a pooler may give the next one another session.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TimeZone = 'UTC'; SET LOCAL lock_timeout = '30s';
SET LOCAL idle_in_transaction_session_timeout = '5min'; SET CONSTRAINTS ALL IMMEDIATE;
"""
_TURN = "SELECT pg_advisory_xact_lock({lock});"
_ID = "SELECT {offsets_table}::regclass::oid::bigint;"
_OWNER = "SELECT generation, epoch FROM {schema}._duto_nodes WHERE (pipeline_id, node) = ({node})"
_CLAIM = """
INSERT INTO {schema}._duto_nodes (pipeline_id, node, pipeline, generation, epoch) VALUES ({node}, $1, $2, $3)
ON CONFLICT (pipeline_id, node) DO UPDATE SET generation = excluded.generation, epoch = excluded.epoch
RETURNING coalesce(swap, '{{}}')::text
"""
_STATE = "SELECT coalesce(swap, '{{}}')::text FROM {schema}._duto_nodes WHERE (pipeline_id, node) = ({node})"
_SET_STATE = "UPDATE {schema}._duto_nodes SET swap = $1::jsonb WHERE (pipeline_id, node) = ({node})"
_EARLIER = "SELECT FROM {schema}._duto_nodes WHERE pipeline = $1 AND pipeline_id <> $2"
_EARLIER_TABLES = """
SELECT schema_name, table_name FROM {schema}._duto_tables JOIN {schema}._duto_nodes USING (pipeline_id, node)
WHERE pipeline = $1 AND template = $2
"""
_EVICT = """
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = {lock} AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_OFFSETS = """
SELECT topic_id, partition, next_offset FROM {schema}._duto_offsets
WHERE (pipeline_id, node, generation) = ({node}, {generation}) AND next_offset >= 0;
"""
# A restored Duto uses a generation's number again, and the role may have no right to delete.
_VOID = (
    "UPDATE {schema}._duto_offsets SET next_offset = -1 WHERE (pipeline_id, node, generation) = ({node}, {generation})"
)
_STORE = """
INSERT INTO {schema}._duto_offsets (pipeline_id, node, generation, topic_id, partition, next_offset)
SELECT {node}, $1, * FROM unnest($2::text[], $3::integer[], $4::bigint[])
ON CONFLICT (pipeline_id, node, generation, topic_id, partition) DO UPDATE SET next_offset = excluded.next_offset
"""
_FEEDS = """
SELECT schema_name, table_name, topic FROM {schema}._duto_tables WHERE (pipeline_id, node, template) = ({node}, $1)
"""
_RECORD = """
INSERT INTO {schema}._duto_tables (pipeline_id, node, template, schema_name, table_name, topic)
VALUES ({node}, $1, $2, $3, $4) ON CONFLICT DO NOTHING
"""


class _State(Swap, frozen=True):
    """The column `swap`. It holds the evidence too, since a role that was granted these tables cannot alter them."""

    evidence: Evidence | None = None


def usable_ledgers(connection: Connection) -> list[str]:
    """The schemas that have Duto's tables, and in which this role may use them."""
    return [schema for (schema,) in connection.execute(_USABLE)]


class Ledger:
    """Starts each of a node's transactions. They hold an advisory lock, by which a successor finds and ends them."""

    def __init__(self, connection: Connection, context: Context, template: str) -> None:
        self._connection = connection
        self._context = context
        self._template = template
        self._schema = "public"
        self._id = 0
        self._stored = _State()
        self.offsets: Offsets = {}
        self.swap = Swap()
        self.tables = LoadedTables(context, template, partial(table_id, connection), partial(has_rows, connection))

    def claim(self, catalog: Catalog, schema: str) -> bool:
        """Begin a transaction that takes over from older copies. Returns whether the generation is new here.

        `schema` is where the ledger goes if the node has none yet.
        """
        context = self._context
        self._take_turn()
        owner = self._locate()
        # This comes before anything is created, which would break a restore that is under way.
        is_new = begins_generation(owner and owner[0], context, tr("the database"))
        if owner is None:
            self._settle(catalog, schema)
        (state,) = next(self._execute(_CLAIM, context.pipeline, context.generation, context.epoch))
        (self._id,) = next(self._execute(_ID))
        self._stored = msgspec.json.decode(state, type=_State)
        self.swap = msgspec.json.decode(state, type=Swap)
        self.tables.restore(self._stored.evidence or Evidence(self._template), self._id)
        if owner and self._stored.evidence is None:
            self.tables.adopt(self._loaded(catalog), foreign=self._has_earlier())
        offsets = self._offsets_of(owner[0]) if owner else {}
        if owner and owner[0] == context.generation:
            self.offsets = offsets
        else:
            self._execute(_VOID)
            self._store(carried_offsets(offsets, context) if is_new else offsets)
        return is_new

    def begin(self) -> None:
        """Begin a transaction, unless one is open, in which no other copy can take over."""
        if self._connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._require_unchanged(_BEGIN + _TURN, " FOR UPDATE")

    def verify(self) -> None:
        """As `begin`, and with no transaction."""
        self._require_unchanged("", "")

    def commit(self, offsets: Offsets) -> None:
        state = _State(**asdict(self.swap), evidence=self.tables.evidence(offsets, self.offsets))
        self._store(offsets)
        if state != self._stored:
            self._execute(_SET_STATE, msgspec.json.encode(state).decode())
        if self._connection.execute("COMMIT").statusmessage != "COMMIT":
            raise Unavailable(tr("PostgreSQL rolled the transaction back"))
        self._stored = state

    def holdings(self, catalog: Catalog) -> list[Holding]:
        """Without taking over."""
        names, earlier, states = set(self._fixed(catalog)), False, []
        for schema in usable_ledgers(self._connection):
            self._schema = schema
            earlier |= self._has_earlier()
            names.update(map(TableName._make, self._execute(_EARLIER_TABLES, self._context.pipeline, self._template)))
            states += [msgspec.json.decode(state, type=_State) for (state,) in self._execute(_STATE)]
        evidence = states[0].evidence if states else Evidence(self._template)
        found = []
        for name in sorted(name for name in names if table_id(self._connection, name) is not None):
            rows = count_rows(self._connection, name)
            foreign = evidence.is_foreign(self._template, name) if evidence else earlier
            found.append(Holding(str(name), rows, foreign=bool(rows) and foreign, earlier=earlier))
        return found

    def feeds(self, template: str) -> set[Feed]:
        """What this node has loaded under a template, in any generation."""
        return {Feed(TableName(schema, table), topic) for schema, table, topic in self._execute(_FEEDS, template)}

    def record(self, template: str, feed: Feed) -> None:
        self._execute(_RECORD, template, *feed.table, feed.topic)

    def peek(self, template: str) -> set[TableName]:
        """The tables of `feeds`, without taking over."""
        tables = set()
        for schema in usable_ledgers(self._connection):
            self._schema = schema
            tables |= {feed.table for feed in self.feeds(template)}
        return tables

    def _require_unchanged(self, before: str, lock: str) -> None:
        """A restore can replace the ledger between two transactions."""
        results = self._execute(before + _ID + _OFFSETS + _OWNER + lock)
        id, offsets, owner = (results.set_result(index).fetchall() for index in (-3, -2, -1))
        if owner:
            require_newest(owner[0], self._context, "PostgreSQL", running=True)
        mine = [(self._context.generation, self._context.epoch)]
        if (id, _as_offsets(offsets), owner) != ([(self._id,)], self.offsets, mine):
            raise Unavailable(
                tr("this node's offsets in schema {schema} were changed; reading them again", schema=self._schema)
            )

    def _fixed(self, catalog: Catalog) -> list[TableName]:
        fixed = TableTemplate(self._template).fixed
        return [table.name] if fixed and (table := catalog.find(fixed)) else []

    def _loaded(self, catalog: Catalog) -> list[TableName]:
        return [*self._fixed(catalog), *(feed.table for feed in self.feeds(self._template))]

    def _has_earlier(self) -> bool:
        return bool(self._execute(_EARLIER, self._context.pipeline, self._context.pipeline_id).rowcount)

    def _offsets_of(self, generation: int) -> Offsets:
        return _as_offsets(self._connection.execute(self._compose(_OFFSETS, generation)).fetchall())

    def _store(self, offsets: Offsets) -> None:
        moved = [(*partition, offset) for partition, offset in offsets.items() if self.offsets.get(partition) != offset]
        if moved:
            self._execute(_STORE, self._context.generation, *map(list, zip(*moved, strict=True)))
        self.offsets.update(offsets)

    def _take_turn(self) -> None:
        """Wait briefly for another copy's transaction, then end it: that copy is frozen or cut off."""
        try:
            self._execute(_BEGIN + "SET LOCAL lock_timeout = '1s';" + _TURN + "SET LOCAL lock_timeout = '30s'")
        except errors.LockNotAvailable:
            self._execute("ROLLBACK;" + _BEGIN)
            self._locate()  # Raises if the other copy is the newer one.
            self._execute(_EVICT)
            self._execute(_TURN)

    def _locate(self) -> Owner | None:
        """Find the ledger that knows this node, in any schema, so that editing `table` cannot lose the offsets."""
        owners = {}
        for schema in usable_ledgers(self._connection):
            self._schema = schema
            if owner := self._execute(_OWNER).fetchone():
                owners[owner] = schema
        if not owners:
            return None
        newest = max(owners)
        self._schema = owners[newest]
        require_newest(newest, self._context, "PostgreSQL", running=False)
        return newest

    def _settle(self, catalog: Catalog, schema: str) -> None:
        """Use or create the ledger in `schema`, or failing that use one that an administrator made elsewhere."""
        usable = usable_ledgers(self._connection)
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
                    f"cannot keep offsets in schema {schema}: {explain(error)}. Have an administrator run: "
                    + self._compose(f"{_CREATE} {_GRANT}").as_string()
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
            lock=lock_id(tr("node {pipeline_id} {node}", pipeline_id=context.pipeline_id, node=context.node)),
        )


def _as_offsets(rows: list[tuple[Any, ...]]) -> Offsets:
    return {Partition(topic, number): offset for topic, number, offset in rows}
