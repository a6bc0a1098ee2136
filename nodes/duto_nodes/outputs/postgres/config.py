"""Declares the settings of `output.postgres`, without importing the driver."""

import re
from urllib.parse import parse_qsl, unquote

from duto_i18n import tr
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import split_name
from duto_runtime.sdk.settings import setting

_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)[^/]*@)?(?P<host>[^/?@]*)(?:/(?P<dbname>[^?@]*))?(?:\?(?P<query>.*))?"
)
_KEYWORD = re.compile(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))")


class PostgresConfig(TableConfig):
    """Loads JSON objects into PostgreSQL tables, exactly once: offsets are stored in the transaction with the rows.

    **Columns.** A field goes to the column of its name, or else to the only one that differs in letter case. An absent
    field takes the column's default, and in an update keeps the column's value; null clears it. Fields for generated
    columns are ignored. A name over 63 bytes is shortened and ends in a hash; an empty name, or one that PostgreSQL
    reserves (`xmin`), gains a `_`.

    **Missing schemas, tables and columns are created**, typed by the first value: `text`, `boolean`, `bigint`,
    `numeric`, or `jsonb` for objects and arrays. Strings are never guessed to be dates or numbers. A created `bigint`
    becomes `numeric` when a value needs it, and a column that has had only nulls takes the type of its first value.
    A table holds at most 1,600 columns, and one message may add half of those that are left. Once a table has 400
    columns, a field that is null adds no column.

    **A type that Duto chose never changes a value.** Its column takes a value of another JSON type only if it reads
    back with the same characters: `"7"` as a number, `"true"` as a boolean, and anything as text. `"007"` for a number
    and `"n"` or `1` for a boolean are dead letters, as is `7.0` for a text key. The column's comment says that Duto
    chose the type. Change the type or write another comment, and the column is yours: Duto never alters it, and
    PostgreSQL reads its values.

    **Values** are read as PostgreSQL reads text (`bytea` as `\\x00ff`), and a JSON array fills an array column. A time
    with no offset is UTC, and a `timestamp` column holds UTC. A message becomes a dead letter if it is not a JSON
    object, if a number would be rounded or a text truncated, or if a type, constraint or trigger refuses it. Deferred
    constraints are checked at once.

    **Upserts** need a unique index on exactly the key. Changes to one key that arrive together are merged, so table
    constraints and triggers see only their result. For events that arrive late or have arrays, see
    [`version` and `children`](../upserts.md).

    **Change events** are upserted and deleted by their key, and their tables and columns are created with the source's
    types and primary key, so `table: "{schema}.{table}"` mirrors a database. When a source's type changes, its column
    widens to hold the old values and the new: to a larger number, from `date` to `timestamp` to `timestamptz`, from
    `time` to `interval`, or else to `text`. PostgreSQL keeps microseconds: a seventh digit of a second is dropped, or
    in a key makes a dead letter, unless you create that column as `text`.

    **A change of type** rewrites the table. PostgreSQL refuses it while a view, a policy or a foreign key needs the old
    type. A value that does not fit is then a dead letter, to redrive once you have altered the column.

    **Duto's own tables**, `_duto_nodes`, `_duto_offsets` and `_duto_tables`, are created in the schema that the node
    first loads, and stay there. If the role may not create them, the node's error gives the SQL for an administrator.
    The node runs as one copy, and works through a transaction pooler such as PgBouncer.
    """

    dsn: str = setting(
        description=tr("The database to load, as a connection URL or in libpq's `host=... dbname=...` form."),
        example="postgresql://duto@db.example.com:5432/warehouse",
        secret=True,
    )

    def destination_parts(self) -> list[str]:
        schema, table = split_name(self.table)
        # A plan does not see a secret's value, so there the secret's name stands for the database.
        database = [self.dsn] if self.dsn.startswith("{secret:") else _server_and_database(self.dsn)
        return [*database, (schema or "public").casefold(), table.casefold()]


def _server_and_database(dsn: str) -> list[str]:
    """Reads the server and the database from a dsn, and no part of its password.

    Plans need this, and cannot import the driver to ask libpq.
    """
    if url := _URL.fullmatch(dsn):
        parameters = {name: unquote(url[name] or "") for name in ("user", "host", "dbname")}
        parameters |= dict(parse_qsl(url["query"]))
    elif dsn.startswith(("postgres://", "postgresql://")):
        parameters = {}
    else:
        parameters = {name: in_quotes or bare for name, in_quotes, bare in _KEYWORD.findall(dsn)}
    server = f"{parameters.get('host') or parameters.get('hostaddr', '')}:{parameters.get('port', '')}".casefold()
    database = parameters.get("dbname") or parameters.get("service") or parameters.get("user", "")
    return [server.removesuffix(":").removesuffix(":5432"), database]
