"""Has PostgreSQL's SQL for each step of `on_reload`. `outputs.tables.reload` has the order of the steps."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, classify, describe_error
from duto_nodes.outputs.postgres.catalog import Catalog, Table, fetch_foreign_keys
from duto_nodes.outputs.postgres.checks import BEFORE_ROW_TRIGGERS, require_ownership, require_swappable
from duto_nodes.outputs.postgres.offset_store import OffsetStore
from duto_nodes.outputs.postgres.schema import SchemaEditor
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.reload import Reload, ShadowTable
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.node import Context

# Row-level security with no policy hides the shadow table's rows from roles that have default privileges on it.
_CREATE_SHADOW = """
CREATE TABLE {shadow} (LIKE {live} INCLUDING ALL EXCLUDING IDENTITY EXCLUDING STATISTICS);
ALTER TABLE {shadow} ENABLE ROW LEVEL SECURITY; COMMENT ON TABLE {shadow} IS {comment}
"""
# This selects statements that give the shadow table $2 what LIKE leaves out of the live table $1: the same sequences,
# foreign keys, partition bounds and triggers. $3 maps live tables to their shadows, to which a foreign key then refers.
_COMPLETE_SHADOW = f"""
SELECT format('ALTER TABLE %s ALTER %I SET DEFAULT nextval(%L)', $2::regclass, attname,
    pg_get_serial_sequence(attrelid::regclass::text, attname))
FROM pg_attribute WHERE attrelid = $1::regclass AND attidentity <> '' AND NOT attisdropped
UNION ALL SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::regclass, conname,
    replace(pg_get_constraintdef(oid), format(' REFERENCES %s(', confrelid::regclass), format(' REFERENCES %s(',
        coalesce((SELECT value FROM json_each_text($3) WHERE to_regclass(key) = confrelid), confrelid::regclass::text)
    )))
FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'f' AND conparentid = 0
UNION ALL SELECT format('ALTER TABLE %s ADD CONSTRAINT fits_a_partition CHECK (%s)', $2::regclass,
    string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' OR '))
FROM pg_partition_tree($1::regclass) WHERE isleaf HAVING count(*) > 0
UNION ALL SELECT replace(pg_get_triggerdef(t.oid), format(' ON %s.%I FOR EACH ', relnamespace::regnamespace, relname),
    format(' ON %s FOR EACH ', $2::regclass))
FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid WHERE {BEFORE_ROW_TRIGGERS}
"""
# This selects statements that disable and enable each trigger of $1 that has already run on the rows of $2.
_TOGGLE_COPIED_TRIGGERS = f"""
SELECT format('ALTER TABLE %s DISABLE TRIGGER %I', $1::regclass, tgname),
    format('ALTER TABLE %s ENABLE %s TRIGGER %I', $1::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
FROM pg_trigger WHERE {BEFORE_ROW_TRIGGERS} AND tgname IN (SELECT tgname FROM pg_trigger WHERE tgrelid = $2::regclass)
"""
_REPLACE_ROWS = "DELETE FROM {live}; INSERT INTO {live} {names} OVERRIDING SYSTEM VALUE SELECT {columns} FROM {shadow}"


class PostgresReload(Reload):
    def __init__(
        self, connection: Connection, catalog: Catalog, offset_store: OffsetStore, config: TableConfig, context: Context
    ) -> None:
        super().__init__(offset_store, config, context)
        self._connection = connection
        self._catalog = catalog
        self._schema_editor = SchemaEditor(connection, catalog, context.allow)

    def require_alterable(self, live: Table, reloaded: Table) -> None:
        """Raises if the role cannot give the live table its shadow table's new columns and types.

        So the user learns of that when a message brings a column, and not only at the swap.
        """
        if differing := _differing_columns(live, reloaded):
            reason = tr("only its owner can add or change the columns ({columns})", columns=", ".join(differing))
            require_ownership(self._connection, live, reason)

    def align_columns(self, shadow: ShadowTable) -> None:
        """Uses a transaction of its own, since ALTER TABLE blocks readers until the commit."""
        self._offset_store.begin()
        live, reloaded = self._describe_pair(shadow)
        self.require_alterable(live, reloaded)
        try:
            with self._short_lock_timeout():
                self._connection.execute("SET LOCAL statement_timeout = 0")
                self._schema_editor.copy_columns(live, reloaded)
        except errors.LockNotAvailable:
            raise Unavailable(
                tr(
                    "the swap waits to add or change columns of {table}, which another transaction is using",
                    table=live.name,
                )
            ) from None
        self._offset_store.commit({})

    def _find_table(self, name: TableName) -> TableName | None:
        table = self._catalog.find(name)
        return table.name if table else None

    def _resolve(self, name: TableName) -> TableName:
        return self._catalog.resolve(name)

    def _truncate(self, tables: Sequence[TableName]) -> None:
        names = sql.SQL(", ").join(sql.Identifier(*table) for table in tables)
        self._connection.execute(sql.SQL("TRUNCATE {}").format(names))

    def _require_swappable(self, name: TableName) -> None:
        if table := self._catalog.find(name):
            require_swappable(self._connection, table, self._swapped_children(name))

    def _create_shadow(self, shadow: ShadowTable) -> None:
        self._offset_store.begin()
        live, name = sql.Identifier(*shadow.live), sql.Identifier(*shadow.name)
        context = self._context
        comment = f"Holds the reload of {shadow.live} by {context.pipeline} n{context.node} until its swap."  # verbatim
        self._connection.execute(sql.SQL(_CREATE_SHADOW).format(live=live, shadow=name, comment=comment))
        shadows = json.dumps({_quoted(each.live): _quoted(each.name) for each in self._offset_store.swap.shadows})
        for (statement,) in self._connection.execute(_COMPLETE_SHADOW, [live.as_string(), name.as_string(), shadows]):
            self._connection.execute(statement)
        self._schema_editor.freeze_types(shadow.name, self._describe_pair(shadow)[0])

    def _replace_rows(self, shadow: ShadowTable) -> None:
        live, reloaded = self._describe_pair(shadow)
        children = self._swapped_children(shadow.live)
        require_swappable(self._connection, live, children)
        names = [live.sql.as_string(), reloaded.sql.as_string()]
        triggers = self._connection.execute(_TOGGLE_COPIED_TRIGGERS, names).fetchall()
        try:
            self._connection.execute("SET LOCAL statement_timeout = 0")
            for child in children:  # Its turn comes later, and until then its rows may refer to the old ones.
                if fetch_foreign_keys(self._connection, child, live.name):
                    self._connection.execute(sql.SQL("DELETE FROM {}").format(sql.Identifier(*child)))
            for disable, _ in triggers:
                self._connection.execute(disable)
            self._connection.execute(_replace_rows_statement(shadow, live, reloaded))
            for _, enable in triggers:
                self._connection.execute(enable)
        except psycopg.Error as error:
            if not isinstance(classify(error), Misconfigured):
                raise
            raise shadow.swap_refused_error(describe_error(error)) from None

    def _try_drop(self, table: TableName) -> bool:
        self._offset_store.begin()
        try:
            with self._short_lock_timeout():
                self._connection.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(sql.Identifier(*table)))
        except (errors.LockNotAvailable, errors.DependentObjectsStillExist):
            return False
        self._offset_store.commit({})
        return True

    def _swapped_children(self, parent: TableName) -> list[TableName]:
        """Returns the parent's child tables whose rows are replaced after its own, in the same swap."""
        order = [shadow.live for shadow in self._offset_store.swap.shadows]
        children = filter(None, map(self._find_table, self._config.related_tables(parent).children.values()))
        return [child for child in children if child in order[order.index(parent) + 1 :]]

    def _describe_pair(self, shadow: ShadowTable) -> tuple[Table, Table]:
        """Describes the live table and its shadow table. Raises if either is gone."""
        live, reloaded = self._catalog.find(shadow.live), self._catalog.find(shadow.name)
        if reloaded is None:
            raise shadow.shadow_missing_error()
        if live is None:
            raise shadow.live_missing_error()
        return live, reloaded

    @contextmanager
    def _short_lock_timeout(self) -> Iterator[None]:
        """Makes a statement soon give up waiting for an exclusive lock, since readers queue behind it."""
        with self._connection.transaction():
            self._connection.execute("SET LOCAL lock_timeout = '500ms'")
            yield


def _quoted(table: TableName) -> str:
    return sql.Identifier(*table).as_string()


def _differing_columns(live: Table, reloaded: Table) -> list[str]:
    """Returns the shadow table's columns that the live table lacks, or has with another type."""
    types = {name: column.sql_type for name, column in live.columns.items()}
    return [name for name, column in reloaded.columns.items() if types.get(name) != column.sql_type]


def _replace_rows_statement(shadow: ShadowTable, live: Table, reloaded: Table) -> sql.Composed:
    """Returns the DELETE and INSERT of the swap. Raises if copying a column could change its values."""
    for name in _differing_columns(live, reloaded):
        live_type = live.columns[name].sql_type if name in live.columns else None
        # Text holds any value as it is. An assignment to another type could round it.
        if live_type != "text":
            raise shadow.type_mismatch_error(name, live_type or tr("missing"), reloaded.columns[name].sql_type)
    copied = [sql.Identifier(name) for name in reloaded.columns if not live.columns[name].generated]
    columns = sql.SQL(", ").join(copied)
    names = sql.SQL("({})").format(columns) if copied else sql.SQL("")
    return sql.SQL(_REPLACE_ROWS).format(live=live.sql, shadow=reloaded.sql, names=names, columns=columns)
