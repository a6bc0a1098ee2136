import re
from urllib.parse import parse_qsl, unquote

from duto_i18n import tr
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import split_name
from duto_runtime.sdk.settings import setting


class PostgresConfig(TableConfig):
    """Loads JSON objects into PostgreSQL tables, exactly once: offsets are stored in the transaction with the rows.

    **Columns.** A field goes to the column of its name, or else to the only one that differs in letter case. An absent
    field takes the column's default, and in an update keeps the column's value; null clears it. Fields for generated
    columns are ignored. A name over 63 bytes is shortened and ends in a hash; an empty name, or one that PostgreSQL
    keeps for itself (`xmin`), gains a `_`.

    **Missing schemas, tables and columns are created**, typed by the first value: `text`, `boolean`, `bigint`,
    `numeric`, or `jsonb` for objects and arrays. Strings are never guessed to be dates or numbers. A created `bigint`
    becomes `numeric` when a value needs it, and a column that has had only nulls takes the type of its first value.
    One message may add half of the columns that are left of 1,600. Past 400, a null adds none.

    **A type that Duto chose never changes a value.** Its column takes a value of another JSON type only if it reads
    back with the same characters: `"7"` as a number, `"true"` as a boolean, and anything as text. `"007"` for a number
    and `"n"` or `1` for a boolean are dead letters, as is `7.0` for a text key. The column's comment says that Duto
    chose the type. Change the type or write another comment, and the column is yours: Duto never alters it, and
    PostgreSQL reads its values.

    **Values** are read as PostgreSQL reads text (`bytea` as `\\x00ff`), and a JSON array fills an array column. A time
    with no offset is UTC, and a `timestamp` column holds UTC. A message is a dead letter if it is no JSON object, if a
    number would be rounded or a text cut, or if a type, constraint or trigger refuses it. Deferred constraints are
    checked at once.

    **Upserts** need a unique index on exactly the key. Changes to one key that arrive together are merged, so table
    constraints and triggers see only their result.

    **Change events** are upserted and deleted by their key, and their tables and columns are created with the source's
    types and primary key, so `table: "{schema}.{table}"` mirrors a database. When a source's type changes, its column
    widens to hold the old values and the new: to a larger number, from `date` to `timestamp` to `timestamptz`, or else
    to `text`. PostgreSQL keeps microseconds: a seventh digit of a second is dropped, or in a key makes a dead letter,
    unless you create that column as `text`.

    **A change of type** rewrites the table. PostgreSQL refuses it while a view, a policy or a foreign key needs the old
    type. A value that does not fit is then a dead letter, to redrive once you have altered the column.

    **Duto's own tables**, `_duto_nodes`, `_duto_offsets` and `_duto_tables`, are created in the schema that the node
    first loads, and stay there. If the role may not create them, the node's error gives the SQL for an administrator.
    The node runs as one copy, and works through a transaction pooler.
    """

    dsn: str = setting(
        description=tr("A connection URL, or libpq's `host=... dbname=...` form."),
        example="postgresql://duto@db.example.com:5432/warehouse",
        secret=True,
    )

    def place(self) -> list[str]:
        """A plan does not see a secret's value, so there the secret's name stands for the database."""
        schema, table = split_name(self.table)
        database = [self.dsn] if self.dsn.startswith("{secret:") else address(self.dsn)
        return [*database, (schema or "public").casefold(), table.casefold()]


_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)[^/]*@)?(?P<host>[^/?@]*)(?:/(?P<dbname>[^?@]*))?(?:\?(?P<query>.*))?"
)
_KEYWORD = re.compile(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))")


def address(dsn: str) -> list[str]:
    """The server and the database, and nothing of a password."""
    if url := _URL.fullmatch(dsn):
        given = {name: unquote(url[name] or "") for name in ("user", "host", "dbname")} | dict(parse_qsl(url["query"]))
    elif dsn.startswith(("postgres://", "postgresql://")):
        given = {}
    else:
        given = {name: in_quotes or bare for name, in_quotes, bare in _KEYWORD.findall(dsn)}
    server = f"{given.get('host') or given.get('hostaddr', '')}:{given.get('port', '')}".casefold()
    database = given.get("dbname") or given.get("service") or given.get("user", "")
    return [server.removesuffix(":").removesuffix(":5432"), database]
