"""Hashes a range of a table's rows, for `duto verify`."""

from collections.abc import Sequence

from psycopg import DataError, sql

from duto_nodes.connections.postgres_hashes import hash_query, value_text
from duto_nodes.formats.changes import Kind
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.rows import KeyTexts, RowReader, identifiers, key_values
from duto_nodes.inputs.postgres_cdc.values import RowEncoder
from duto_runtime.sdk.comparison import RangeHash

# Each is the value that an event has for a column, and the type of the column that an Output makes for it.
_AS_SENT = {
    **dict.fromkeys((Kind.INT16, Kind.INT32, Kind.INT64), ("{0}", "int8")),
    Kind.FLOAT32: ("{0}", "float4"),
    Kind.FLOAT64: ("{0}", "float8"),
    Kind.DECIMAL: ("{0}::numeric", "numeric"),
    Kind.BYTES: ("{0}", "bytea"),
    Kind.JSON: ("to_jsonb({0})", "jsonb"),
    # A cast to text is not always the type's own output: it drops the padding of `char(n)`, for one.
    Kind.TEXT: ("(CASE WHEN num_nulls({0}) = 0 THEN concat({0}) END)", "text"),
}
_QUERY = """
SELECT * FROM ({hash}) hash LEFT JOIN (SELECT {key} {rows} OFFSET {limit} - 1 LIMIT 1) last_row ON true
"""


def hash_range(
    reader: RowReader, layout: TableLayout, columns: Sequence[str], after: KeyTexts | None, limit: int
) -> tuple[RangeHash, bytes | None] | None:
    names = list(layout.key.types)
    key = identifiers(names)
    condition = sql.SQL("({}) > {}").format(key, key_values(layout, after)) if after else sql.SQL("true")
    rows = sql.SQL("FROM {} WHERE {} ORDER BY {}").format(layout.sql, condition, key)
    selected = sql.SQL("SELECT {} {} LIMIT {}").format(identifiers(columns), rows, limit).as_string()
    hashed = sql.SQL(hash_query([_text(layout, name) for name in columns], selected))
    try:
        result = reader.query(
            layout, sql.SQL(_QUERY).format(hash=hashed, key=key, rows=rows, limit=limit), 2 + len(names)
        )
    except DataError:  # A `json` value can hold what `jsonb` cannot.
        return None
    if result is None:
        return None
    [count], [total], *last_row = result.texts()
    encoder = RowEncoder({name: layout.value_types[name] for name in names}, names)
    last_key = encoder.encode(last_row)[0][0] if int(count or 0) == limit else None
    return RangeHash(int(count or 0), int(total or 0)), last_key


def _text(layout: TableLayout, name: str) -> str:
    kind = layout.types[name].kind
    value, type_name = _AS_SENT.get(kind, ("{0}", kind.value))
    return value_text(value.format(sql.Identifier("t", name).as_string()), type_name)
