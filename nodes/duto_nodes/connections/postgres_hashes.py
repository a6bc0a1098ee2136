"""Builds the SQL with which PostgreSQL hashes rows for `duto verify`, as a source or as a destination.

A row is written as one line, with commas between its values and nothing for a null. A value that could hold a comma is
in double quotes, with its own doubled. So two lines are equal only if their values are. A range's hash is its number of
rows, and the sum of the first 60 bits of each line's SHA-256. Another engine must write the same lines to be spared a
comparison row by row.
"""
# verbatim file: it holds only SQL.

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from duto_nodes.connections.postgres import Connection

_SETTINGS = """
SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'iso_8601';
SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'; SET LOCAL jit = off; SET LOCAL lock_timeout = '10s'
"""
_UNQUOTED = {
    **dict.fromkeys(("int2", "int4", "int8", "float8", "uuid", "date", "time", "timetz", "interval"), "{}::text"),
    **dict.fromkeys(("timestamp", "timestamptz"), "{}::text"),
    "bool": "{}::boolean::integer::text",
    "float4": "{}::float8::text",
    "numeric": "trim_scale({})::text",
}


@contextmanager
def fixed_formats(connection: Connection) -> Iterator[None]:
    """Runs a transaction in which values have the same text on every server."""
    with connection.transaction():
        connection.execute(_SETTINGS)
        yield


def is_short(type_name: str) -> bool:
    return type_name in _UNQUOTED


def value_text(value: str, type_name: str) -> str:
    """Returns the SQL for a value as it stands in a line. `type_name` is its base type's name in `pg_type`."""
    if is_short(type_name):
        return _UNQUOTED[type_name].format(value)
    if type_name == "bytea":
        return f"'x' || encode({value}, 'hex')"
    prefix = "j" if type_name in ("json", "jsonb") else ""
    return f"""'{prefix}"' || replace({value}::text COLLATE "C", '"', '""') || '"'"""


def sha256(text: str) -> str:
    return f"encode(sha256(convert_to({text}, 'UTF8')), 'hex')"


def hash_query(texts: Sequence[str], rows: str) -> str:
    """Returns a query for the hash of the rows that the query `rows` selects. `texts` refer to those rows as `t`."""
    line = f"array_to_string(ARRAY[{', '.join(texts)}], ',', '')"
    return f"SELECT count(*), coalesce(sum(('x' || left({sha256(line)}, 15))::bit(60)::bigint), 0) FROM ({rows}) t"
