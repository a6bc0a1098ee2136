"""The SQL of `on_reload`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, classify, explain
from duto_nodes.outputs.postgres.catalog import Catalog, Table
from duto_nodes.outputs.postgres.checks import SHAPING, require_owner, require_swappable
from duto_nodes.outputs.postgres.offset_store import Ledger
from duto_nodes.outputs.postgres.schema import Schema
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.reload import Reload, Shadow
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.node import Context

# With row-level security and no policy, default privileges show no other role a row.
_CREATE = """
CREATE TABLE {shadow} (LIKE {live} INCLUDING ALL EXCLUDING IDENTITY EXCLUDING STATISTICS);
ALTER TABLE {shadow} ENABLE ROW LEVEL SECURITY; COMMENT ON TABLE {shadow} IS {comment}
"""
# The statements that give shadow $2 what LIKE leaves out of table $1: its own sequences, foreign keys, partitions'
# bounds and triggers.
_LIKENESS = f"""
SELECT format('ALTER TABLE %s ALTER %I SET DEFAULT nextval(%L)', $2::regclass, attname,
    pg_get_serial_sequence(attrelid::regclass::text, attname))
FROM pg_attribute WHERE attrelid = $1::regclass AND attidentity <> '' AND NOT attisdropped
UNION ALL SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'f' AND conparentid = 0
UNION ALL SELECT format('ALTER TABLE %s ADD CONSTRAINT fits_a_partition CHECK (%s)', $2::regclass,
    string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' OR '))
FROM pg_partition_tree($1::regclass) WHERE isleaf HAVING count(*) > 0
UNION ALL SELECT replace(pg_get_triggerdef(t.oid), format(' ON %s.%I FOR EACH ', relnamespace::regnamespace, relname),
    format(' ON %s FOR EACH ', $2::regclass))
FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid WHERE {SHAPING}
"""
_HAVE_RUN = f"""
SELECT format('ALTER TABLE %s DISABLE TRIGGER %I', $1::regclass, tgname),
    format('ALTER TABLE %s ENABLE %s TRIGGER %I', $1::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
FROM pg_trigger WHERE {SHAPING} AND tgname IN (SELECT tgname FROM pg_trigger WHERE tgrelid = $2::regclass)
"""
_REPLACE = "DELETE FROM {live}; INSERT INTO {live} {names} OVERRIDING SYSTEM VALUE SELECT {columns} FROM {shadow}"


class PostgresReload(Reload):
    def __init__(
        self, connection: Connection, catalog: Catalog, ledger: Ledger, config: TableConfig, context: Context
    ) -> None:
        super().__init__(ledger, config, context)
        self._connection = connection
        self._catalog = catalog
        self._schema = Schema(connection, catalog, context.allow)

    def require_alterable(self, live: Table, grown: Table) -> None:
        """A role that may not add columns learns so when a message brings one, and not at the swap."""
        if changed := _differing(live, grown):
            require_owner(
                self._connection, live, tr("add or change the columns ({changed})", changed=", ".join(changed))
            )

    def align(self, shadow: Shadow) -> None:
        """In a transaction of its own, since ALTER TABLE keeps readers out until the commit."""
        self._ledger.begin()
        live, grown = self._tables_of(shadow)
        self.require_alterable(live, grown)
        try:
            with self._impatient():
                self._connection.execute("SET LOCAL statement_timeout = 0")
                self._schema.adopt(live, grown)
        except errors.LockNotAvailable:
            raise Unavailable(
                tr(
                    "the swap waits to add or change columns of {live}, which another transaction is using",
                    live=live.name,
                )
            ) from None
        self._ledger.commit({})

    def _find(self, name: TableName) -> TableName | None:
        table = self._catalog.find(name)
        return table.name if table else None

    def _truncate(self, tables: Sequence[TableName]) -> None:
        names = sql.SQL(", ").join(sql.Identifier(*table) for table in tables)
        self._connection.execute(sql.SQL("TRUNCATE {}").format(names))

    def _require_swappable(self, table: TableName) -> None:
        if found := self._catalog.find(table):
            require_swappable(self._connection, found)

    def _create(self, shadow: Shadow) -> None:
        self._ledger.begin()
        live, name = sql.Identifier(*shadow.live), sql.Identifier(*shadow.name)
        comment = tr(
            "Holds the reload of {live} by {pipeline} n{node} until its swap.",
            live=shadow.live,
            pipeline=self._context.pipeline,
            node=self._context.node,
        )
        self._connection.execute(sql.SQL(_CREATE).format(live=live, shadow=name, comment=comment))
        for (statement,) in self._connection.execute(_LIKENESS, [live.as_string(), name.as_string()]):
            self._connection.execute(statement)
        self._schema.pin(shadow.name, self._tables_of(shadow)[0])

    def _replace_rows(self, shadow: Shadow) -> None:
        live, grown = self._tables_of(shadow)
        require_swappable(self._connection, live)
        triggers = self._connection.execute(_HAVE_RUN, [live.sql.as_string(), grown.sql.as_string()]).fetchall()
        try:
            self._connection.execute("SET LOCAL statement_timeout = 0")
            for disable, _ in triggers:
                self._connection.execute(disable)
            self._connection.execute(_replacement(shadow, live, grown))
            for _, enable in triggers:
                self._connection.execute(enable)
        except psycopg.Error as error:
            if not isinstance(classify(error), Misconfigured):
                raise
            raise shadow.refused(explain(error)) from None

    def _drop(self, table: TableName) -> bool:
        self._ledger.begin()
        try:
            with self._impatient():
                self._connection.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(sql.Identifier(*table)))
        except (errors.LockNotAvailable, errors.DependentObjectsStillExist):
            return False
        self._ledger.commit({})
        return True

    def _tables_of(self, shadow: Shadow) -> tuple[Table, Table]:
        live, grown = self._catalog.find(shadow.live), self._catalog.find(shadow.name)
        if grown is None:
            raise shadow.lost()
        if live is None:
            raise shadow.orphaned()
        return live, grown

    @contextmanager
    def _impatient(self) -> Iterator[None]:
        """Readers queue behind a statement that waits for an exclusive lock, so it soon gives up."""
        with self._connection.transaction():
            self._connection.execute("SET LOCAL lock_timeout = '500ms'")
            yield


def _differing(live: Table, grown: Table) -> list[str]:
    """The shadow's columns that the user's table lacks, or has with another type."""
    types = {name: column.declared for name, column in live.columns.items()}
    return [name for name, column in grown.columns.items() if types.get(name) != column.declared]


def _replacement(shadow: Shadow, live: Table, grown: Table) -> sql.Composed:
    """An assignment to another type than text could round a value."""
    for name in _differing(live, grown):
        declared = live.columns[name].declared if name in live.columns else "missing"
        if declared != "text":
            raise shadow.mismatch(name, declared, grown.columns[name].declared)
    copied = [sql.Identifier(name) for name in grown.columns if not live.columns[name].generated]
    columns = sql.SQL(", ").join(copied)
    names = sql.SQL("({})").format(columns) if copied else sql.SQL("")
    return sql.SQL(_REPLACE).format(live=live.sql, shadow=grown.sql, names=names, columns=columns)
