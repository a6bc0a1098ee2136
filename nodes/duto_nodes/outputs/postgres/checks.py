"""Whether the role may load the table, found out without writing or waiting for a writer."""

import re
from collections.abc import Iterator

import psycopg
from psycopg import sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, classify, explain
from duto_nodes.outputs.postgres.catalog import Catalog, Table
from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_nodes.outputs.postgres.offset_store import Ledger, usable_ledgers
from duto_nodes.outputs.postgres.schema import column_name, require_unique
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import impossible
from duto_runtime.sdk.errors import Misconfigured, Unavailable


def check_rights(connection: Connection, config: PostgresConfig, ledger: Ledger) -> str:
    """Say what a publish would find, or raise `Misconfigured` with the SQL that grants what is lacking."""
    role, template = connection.info.user, TableTemplate(config.table)
    if _ask(connection, "current_setting('transaction_read_only')::bool"):
        raise Misconfigured(tr("the database is read-only for this role. Connect to the primary"))
    connection.execute("BEGIN; SET LOCAL lock_timeout = '10s'")
    catalog = Catalog(connection, follow_search_path=template.fixed is not None)
    schema = catalog.place(template.fixed or TableName(template.schema or "", "")).schema
    table = catalog.find(template.fixed) if template.fixed else None
    grants = list(_table_grants(connection, table, config)) if table else []
    if table is None or not usable_ledgers(connection):
        grants += _creation_grants(connection, catalog, schema)
    if grants:
        statements = " ".join(
            sql.SQL("GRANT {} TO {};").format(each, sql.Identifier(role)).as_string() for each in grants
        )
        raise Misconfigured(
            tr(
                "role {role} lacks rights to load {table} and keep its offsets. Run: {statements}",
                role=role,
                table=config.table,
                statements=statements,
            )
        )
    if table and config.mode == "upsert" and config.key:
        require_unique(table, list(map(column_name, config.key)))
    said = f"signed in as {role}; " + (
        tr("may load {table}", table=table.name) if table else tr("may create tables in {schema}", schema=schema)
    )
    if config.on_reload == "swap":
        loaded = [table] if template.fixed else map(catalog.find, sorted(ledger.peek(config.table)))
        tables = list(filter(None, loaded))
        for each in tables:
            require_swappable(connection, each)
        said += (
            tr("; may swap the rows of {names}", names=", ".join(str(each.name) for each in tables)) if tables else ""
        )
    return said


def _table_grants(connection: Connection, table: Table, config: PostgresConfig) -> Iterator[sql.Composable]:
    needed = ["INSERT", *["SELECT", "UPDATE", "DELETE"] * (config.mode == "upsert")]
    for right in needed + ["TRUNCATE"] * (config.on_reload == "truncate"):
        if not _ask(connection, "has_table_privilege($1, $2)", table.sql.as_string(), right):
            yield sql.SQL("{} ON {}").format(sql.SQL(right), table.sql)


def _creation_grants(connection: Connection, catalog: Catalog, schema: str) -> Iterator[sql.Composable]:
    if not catalog.has_schema(schema):
        if not _ask(connection, "has_database_privilege(current_database(), 'CREATE')"):
            yield sql.SQL("CREATE ON DATABASE {}").format(sql.Identifier(connection.info.dbname))
    elif not _ask(connection, "has_schema_privilege($1, 'CREATE') AND has_schema_privilege($1, 'USAGE')", schema):
        yield sql.SQL("USAGE, CREATE ON SCHEMA {}").format(sql.Identifier(schema))


def _ask(connection: Connection, question: str, *parameters: str) -> bool:
    return bool(next(connection.execute(f"SELECT {question}", parameters or None))[0])


SHAPING = "tgrelid = $1::regclass AND NOT tgisinternal AND tgtype & 3 = 3 AND tgenabled IN ('O', 'A')"
"""Picks a table's BEFORE ROW triggers, which decide what a row becomes, or whether it goes in."""

# Each gives a reason and a fix. A foreign key's action would reach the rows of other tables.
_OBSTACLES = """
SELECT 'it is a view or a foreign table', 'load a table' FROM pg_class
WHERE oid = $1::regclass AND relkind NOT IN ('r', 'p')
UNION ALL SELECT format('the foreign key %I of table %s refers to it', conname, conrelid::regclass),
    format('run: ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
FROM (SELECT * FROM pg_constraint ORDER BY conparentid) c WHERE contype = 'f'
    AND (confrelid = $1::regclass OR confrelid IN (SELECT relid FROM pg_partition_tree($1::regclass)))
UNION ALL SELECT 'row-level security hides rows from the role', format('run: ALTER ROLE %I BYPASSRLS', current_user)
WHERE row_security_active($1::regclass)
UNION ALL SELECT format('table %s inherits from it', inhrelid::regclass), 'use declarative partitions'
FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = $1::regclass AND NOT relispartition
UNION ALL SELECT format('it has the rule %I', rulename), format('run: DROP RULE %I ON %s', rulename, $1::regclass)
FROM pg_rewrite WHERE ev_class = $1::regclass
"""
_LACKING = """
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
_TRIGGERS = f"SELECT tgname, prosrc FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE {SHAPING}"
_OWNS = "SELECT FROM pg_class WHERE oid = $1::regclass AND pg_has_role(relowner, 'USAGE')"


def require_swappable(connection: Connection, table: Table) -> None:
    name, role = table.sql.as_string(), sql.Identifier(connection.info.user).as_string()
    for reason, fix in connection.execute(_OBSTACLES, [name]):
        raise impossible(table.name, reason, fix)
    if grants := [f"GRANT {right} TO {role};" for (right,) in connection.execute(_LACKING, [name])]:
        raise impossible(
            table.name, tr("role {user} lacks rights", user=connection.info.user), f"run: {' '.join(grants)}"
        )
    uses_table = re.compile(rf'\b(from|join|into|update)\s+(\S+\.)?"?{re.escape(table.name.table)}(?![\w$.])', re.I)
    for trigger, source in connection.execute(_TRIGGERS, [name]):
        if uses_table.search(source):
            reason = tr(
                "its trigger {trigger} uses the table by name, and would judge the new rows by the old", trigger=trigger
            )
            raise impossible(table.name, reason, tr("disable that trigger for the reload"))
        require_owner(connection, table, tr("keep its trigger {trigger} from running twice for a row", trigger=trigger))
    try:
        connection.execute(sql.SQL("EXPLAIN DELETE FROM {}").format(table.sql))
    except psycopg.Error as error:
        if isinstance(classify(error), Unavailable):
            raise
        raise impossible(table.name, f"PostgreSQL says: {explain(error)}", tr("let its rows be deleted")) from None


def require_owner(connection: Connection, table: Table, to: str) -> None:
    if not connection.execute(_OWNS, [table.sql.as_string()]).rowcount:
        fix = sql.SQL("run: ALTER TABLE {} OWNER TO {}").format(table.sql, sql.Identifier(connection.info.user))
        raise impossible(table.name, tr("only its owner can {to}", to=to), fix.as_string())
