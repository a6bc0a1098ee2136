"""Declares the settings of `output.snowflake`, without importing the driver."""

from duto_i18n import tr
from duto_nodes.connections.snowflake.settings import SnowflakeSettings
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import split_name, unquote_name
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.settings import setting


class SnowflakeConfig(TableConfig, SnowflakeSettings):
    """Loads JSON objects into Snowflake tables, exactly once: offsets are stored in the transaction with the rows.

    **Loads.** Rows wait on local disk. The node uploads them as one Parquet file, with `PUT` and `COPY`, into a
    temporary table, and moves them from there into all their tables in one transaction. It does so at the interval
    that `flush` sets, at 256 MB of messages, and as soon as it has read a backlog. An idle node sends no query, so the
    warehouse can suspend.

    **Names** that need no quotes are created in upper case, so `select pedido_id from vendas` works; others are kept
    as written. A field goes to the column of its name, or else to the only one that differs in letter case. An absent
    field takes the column's default, and in an update keeps the column's value; null clears it. Give an `IDENTITY`
    column its field in every message or in none.

    **Missing schemas, tables and columns are created**, typed by the first value that is not null: `VARCHAR` with no
    collation, `BOOLEAN`, `NUMBER`, or `VARIANT` for objects and arrays. A created `NUMBER` gains decimal places when a
    value needs them. Duto gives a table at most 1,600 columns, and one message may add half of those that are left.
    Snowflake needs a view of `SELECT *` to be recreated when its table gains a column.

    **A type that Duto chose never changes a value.** Its column takes a value of another JSON type only if it reads
    back with the same characters: `"7"` as a number, `"true"` as a boolean, and anything as text. `"007"` for a number
    and `"n"` or `1` for a boolean are dead letters, as is `7.0` for a text key. The column's comment says that Duto
    chose the type. Change the comment, and the type is yours.

    **Values.** Dates and times are ISO 8601. A time with no offset is UTC, and a `TIMESTAMP_NTZ` column holds UTC.
    `BINARY` takes hexadecimal. A message becomes a dead letter if it is not a JSON object, if a number or a time would
    be rounded or a text truncated, or if a type or a constraint refuses it, even in a table with `ERROR_LOGGING`. A
    `NUMBER` holds at most 38 digits. Rows that only Snowflake can refuse, as by a `CHECK`, are found by loading smaller
    parts. After 300 failed statements in a row, the node loads nothing and fails with the reason.

    **Upserts** by `key` need no constraint. Upserts by the message's key need it to be the table's primary key. Changes
    to one key within a load are merged, so constraints see only their result. For events that arrive late or have
    arrays, see [`version` and `children`](../upserts.md).

    **Change events** are upserted and deleted by their key, and their tables and columns are created with the source's
    types and primary key, so `table: "{schema}.{table}"` mirrors a database. When a source's type changes, its column
    widens to hold the old values and the new: to a larger number, from `DATE` to a timestamp, or else to `VARCHAR`. A
    `FLOAT` column keeps its type.

    **A change of scale or type** copies the column and those after it, so their order stays and views keep working.
    They read as null until they are filled, and lose their tags. If one of them is in a key, is `NOT NULL`, has a
    default, or is under a masking or row access policy, the type stays, and a value that does not fit is a dead letter.

    **Rights.** The role needs `USAGE` on the warehouse, the database and the schema, and `CREATE TABLE` in `schema`,
    where each node keeps its offsets in a table named `_DUTO_…`. The node runs as one copy.

    The node is tested through the real connector against fakesnow, a fake server, and not against Snowflake itself.
    """

    flush: Duration = setting(
        "60s", description=tr("The longest time that a message waits before it is loaded."), example="5m"
    )

    def destination_parts(self) -> list[str]:
        schema, table = split_name(self.table)
        names = self.account, unquote_name(self.database), schema or unquote_name(self.default_schema), table
        return [name.casefold() for name in names]
