"""Checks that the role may load a table, and that the table's rows can be swapped.

The checks change nothing, and do not wait for a writer.
"""

import re
from collections.abc import Iterable, Iterator

import psycopg
from psycopg import sql

from duto_i18n import join, tr
from duto_nodes.connections.postgres import Connection, classify, describe_error
from duto_nodes.outputs.postgres.catalog import Catalog, Table
from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_nodes.outputs.postgres.events import child_key_columns
from duto_nodes.outputs.postgres.offset_store import OffsetStore, find_usable_schemas
from duto_nodes.outputs.postgres.schema import column_name, require_unique_index
from duto_nodes.outputs.tables.columns import match_name
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.related import POSITION
from duto_nodes.outputs.tables.reload import cannot_swap
from duto_runtime.sdk.errors import Misconfigured, Unavailable

BEFORE_ROW_TRIGGERS = "tgrelid = $1::regclass AND NOT tgisinternal AND tgtype & 3 = 3 AND tgenabled IN ('O', 'A')"
"""Selects a table's BEFORE ROW triggers, which decide what a row becomes, or whether it goes in."""

# Each row is a kind of reason why the table cannot be swapped, with the quoted names that its message needs.
# A foreign key is a reason because its ON DELETE action would reach the rows of other tables, except those in $2.
_SWAP_BLOCKERS = """
SELECT 'view', '', '' FROM pg_class WHERE oid = $1::regclass AND relkind NOT IN ('r', 'p')
UNION ALL SELECT 'foreign_key', quote_ident(conname), conrelid::regclass::text
FROM (SELECT * FROM pg_constraint ORDER BY conparentid) c WHERE contype = 'f' AND conrelid <> ALL($2::regclass[])
    AND (confrelid = $1::regclass OR confrelid IN (SELECT relid FROM pg_partition_tree($1::regclass)))
UNION ALL SELECT 'row_security', quote_ident(current_user), '' WHERE row_security_active($1::regclass)
UNION ALL SELECT 'inheritance', '', inhrelid::regclass::text
FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = $1::regclass AND NOT relispartition
UNION ALL SELECT 'rule', quote_ident(rulename), $1::regclass::text FROM pg_rewrite WHERE ev_class = $1::regclass
"""
_MISSING_SWAP_PRIVILEGES = """
SELECT format('%s ON %s', needed, $1::regclass) FROM unnest(ARRAY['SELECT', 'INSERT', 'DELETE']) needed
WHERE NOT has_table_privilege($1::regclass, needed)
UNION ALL SELECT format('CREATE ON SCHEMA %s', relnamespace::regnamespace) FROM pg_class
WHERE oid = $1::regclass AND NOT has_schema_privilege(relnamespace, 'CREATE')
UNION ALL SELECT format('USAGE ON SEQUENCE %s', serial)
FROM pg_attribute, pg_get_serial_sequence(attrelid::regclass::text, attname) serial
WHERE attrelid = $1::regclass AND attidentity <> '' AND NOT attisdropped AND NOT has_sequence_privilege(serial, 'USAGE')
UNION ALL SELECT DISTINCT format('REFERENCES ON %s', confrelid::regclass) FROM pg_constraint, unnest(confkey) referred
WHERE conrelid = $1::regclass AND conparentid = 0 AND NOT has_column_privilege(confrelid, referred, 'REFERENCES')
"""
_TRIGGERS = f"SELECT tgname, prosrc FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE {BEFORE_ROW_TRIGGERS}"
_IS_OWNER = "SELECT FROM pg_class WHERE oid = $1::regclass AND pg_has_role(relowner, 'USAGE')"


def check_privileges(connection: Connection, config: PostgresConfig, offset_store: OffsetStore) -> str:
    """Says what the role may do, for `duto check`. Raises `Misconfigured` with the GRANTs that it lacks."""
    role, template = connection.info.user, TableTemplate(config.table)
    if _is_true(connection, "current_setting('transaction_read_only')::bool"):
        raise Misconfigured(tr("the database is read-only for this role. Connect to the primary"))
    connection.execute("BEGIN; SET LOCAL lock_timeout = '10s'")
    catalog = Catalog(connection, follow_search_path=template.fixed is not None)
    schema = catalog.qualify(template.fixed or TableName(template.schema or "", "")).schema
    table = catalog.find(template.fixed) if template.fixed else None
    parent = catalog.resolve(template.fixed) if template.fixed else None
    related = {name: catalog.find(name) for name in config.related_tables(parent).names} if parent else {}
    existing = list(filter(None, [table, *related.values()]))
    missing = [privilege for each in existing for privilege in _missing_table_privileges(connection, each, config)]
    new_in_schemas = {catalog.qualify(name).schema for name, each in related.items() if each is None}
    if table is None or not find_usable_schemas(connection):
        new_in_schemas.add(schema)
    for each_schema in sorted(new_in_schemas):
        missing += _missing_create_privileges(connection, catalog, each_schema)
    if missing:
        statements = " ".join(
            sql.SQL("GRANT {} TO {};").format(each, sql.Identifier(role)).as_string() for each in missing
        )
        raise Misconfigured(
            tr(
                "role {role} lacks rights to load {table} and keep its offsets. Run: {sql}",
                role=role,
                table=config.table,
                sql=statements,
            )
        )
    if table and config.mode == "upsert" and config.key:
        require_unique_index(table, list(map(column_name, config.key)))
        key = [match_name(column_name(field), table.columns) or field for field in config.key]
        for child in filter(None, map(related.get, config.related_tables(table.name).children.values())):
            child_key_columns(connection, child, table.name, key, table.name)
            _require_position(connection, child)
    names = ", ".join(str(each.name) for each in existing)
    findings = [
        tr("signed in as {role}", role=role),
        tr("may load {table}", table=names) if table else tr("may create tables in {schema}", schema=schema),
    ]
    if config.on_reload == "swap":
        parents = [parent] if parent else sorted(offset_store.read_loaded_tables(config.table))
        loaded = (name for each in parents for name in (each, *config.related_tables(each).names))
        tables = list(filter(None, map(catalog.find, loaded)))
        for each in tables:
            children = filter(None, map(catalog.find, config.related_tables(each.name).children.values()))
            require_swappable(connection, each, (child.name for child in children))
        if tables:
            findings.append(tr("may swap the rows of {tables}", tables=", ".join(str(each.name) for each in tables)))
    return join("; ", findings)


def _require_position(connection: Connection, child: Table) -> None:
    """Raises `Misconfigured` if the child table lacks the position, and the role may not add it."""
    if not (match_name(POSITION, child.columns) or connection.execute(_IS_OWNER, [child.sql.as_string()]).rowcount):
        statement = sql.SQL("ALTER TABLE {} ADD {} integer").format(child.sql, sql.Identifier(POSITION))
        raise Misconfigured(
            tr(
                "table {table} needs a column that numbers its items, which only its owner can add. Run: {sql}",
                table=child.name,
                sql=statement.as_string(),
            )
        )


def _missing_table_privileges(connection: Connection, table: Table, config: PostgresConfig) -> Iterator[sql.Composable]:
    needed = ["INSERT"]
    if config.mode == "upsert":
        needed += ["SELECT", "UPDATE", "DELETE"]
    if config.on_reload == "truncate":
        needed.append("TRUNCATE")
    for privilege in needed:
        if not _is_true(connection, "has_table_privilege($1, $2)", table.sql.as_string(), privilege):
            yield sql.SQL("{} ON {}").format(sql.SQL(privilege), table.sql)


def _missing_create_privileges(connection: Connection, catalog: Catalog, schema: str) -> Iterator[sql.Composable]:
    if not catalog.has_schema(schema):
        if not _is_true(connection, "has_database_privilege(current_database(), 'CREATE')"):
            yield sql.SQL("CREATE ON DATABASE {}").format(sql.Identifier(connection.info.dbname))
    elif not _is_true(connection, "has_schema_privilege($1, 'CREATE') AND has_schema_privilege($1, 'USAGE')", schema):
        yield sql.SQL("USAGE, CREATE ON SCHEMA {}").format(sql.Identifier(schema))


def _is_true(connection: Connection, condition: str, *parameters: str) -> bool:
    return bool(next(connection.execute(f"SELECT {condition}", parameters or None))[0])


def require_swappable(connection: Connection, table: Table, children: Iterable[TableName]) -> None:
    """Raises `Misconfigured` unless the role can delete all of the table's rows, and insert others, without harm.

    `children` are its child tables that are swapped with it, and so may have a foreign key to it.
    """
    name = table.sql.as_string()
    referrers = [sql.Identifier(*child).as_string() for child in children if child != table.name]
    for blocker in connection.execute(_SWAP_BLOCKERS, [name, referrers]):
        raise cannot_swap(table.name, *_describe_blocker(*blocker))
    if missing := connection.execute(_MISSING_SWAP_PRIVILEGES, [name]).fetchall():
        role = connection.info.user
        grants = " ".join(f"GRANT {privilege} TO {sql.Identifier(role).as_string()};" for (privilege,) in missing)
        raise cannot_swap(table.name, tr("role {role} lacks rights", role=role), tr("run: {sql}", sql=grants))
    uses_table = re.compile(rf'\b(from|join|into|update)\s+(\S+\.)?"?{re.escape(table.name.table)}(?![\w$.])', re.I)
    for trigger, body in connection.execute(_TRIGGERS, [name]):
        if uses_table.search(body):
            reason = tr(
                "its trigger {trigger} uses the table by name, and would check the new rows against the old",
                trigger=trigger,
            )
            raise cannot_swap(table.name, reason, tr("disable that trigger for the reload"))
        reason = tr("only its owner can keep its trigger {trigger} from running twice for a row", trigger=trigger)
        require_ownership(connection, table, reason)
    try:
        connection.execute(sql.SQL("EXPLAIN DELETE FROM {}").format(table.sql))
    except psycopg.Error as error:
        if isinstance(classify(error), Unavailable):
            raise
        reason = tr("PostgreSQL says: {error}", error=describe_error(error))
        raise cannot_swap(table.name, reason, tr("let its rows be deleted")) from None


def require_ownership(connection: Connection, table: Table, reason: str) -> None:
    """Raises `Misconfigured` unless the role owns the table. `reason` says why the swap needs that."""
    if not connection.execute(_IS_OWNER, [table.sql.as_string()]).rowcount:
        statement = sql.SQL("ALTER TABLE {} OWNER TO {}").format(table.sql, sql.Identifier(connection.info.user))
        raise cannot_swap(table.name, reason, tr("run: {sql}", sql=statement.as_string()))


def _describe_blocker(kind: str, name: str, table: str) -> tuple[str, str]:
    """Returns the reason and the fix for a row of `_SWAP_BLOCKERS`."""
    match kind:
        case "view":
            return tr("it is a view or a foreign table"), tr("load a table")
        case "inheritance":
            return tr("table {table} inherits from it", table=table), tr("use declarative partitions")
        case "foreign_key":
            reason = tr("the foreign key {key} of table {table} refers to it", key=name, table=table)
            statement = f"ALTER TABLE {table} DROP CONSTRAINT {name}"
        case "row_security":
            reason, statement = tr("row-level security hides rows from the role"), f"ALTER ROLE {name} BYPASSRLS"
        case _:
            reason, statement = tr("it has the rule {rule}", rule=name), f"DROP RULE {name} ON {table}"
    return reason, tr("run: {sql}", sql=statement)
