"""Which tables are there, and what they hold."""

from psycopg import errors, sql

from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.tables.names import TableName

_ID = """
SELECT CASE WHEN relkind IN ('r', 'p') THEN c.oid::bigint ELSE 0 END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::name AND relname = $2::name
"""


def table_id(connection: Connection, table: TableName) -> int | None:
    """Zero for a view, which holds no rows and may be made anew at will."""
    row = connection.execute(_ID, table).fetchone()
    return int(row[0]) if row else None


def has_rows(connection: Connection, table: TableName) -> bool:
    """A table that the role may not read may have some."""
    try:
        with connection.transaction():
            return bool(connection.execute(sql.SQL("SELECT FROM {} LIMIT 1").format(sql.Identifier(*table))).rowcount)
    except errors.InsufficientPrivilege:
        return True


def count_rows(connection: Connection, table: TableName) -> int:
    return int(next(connection.execute(sql.SQL("SELECT count(*) FROM {}").format(sql.Identifier(*table))))[0])
