"""Whether the role may load the table, found out without writing or waiting for a writer."""

from collections.abc import Iterator

from psycopg import sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.postgres.catalog import Catalog, Table
from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_nodes.outputs.postgres.obstacles import require_swappable
from duto_nodes.outputs.postgres.offset_store import Ledger, usable_ledgers
from duto_nodes.outputs.postgres.schema import column_name, require_unique
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_runtime.sdk.errors import Misconfigured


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
