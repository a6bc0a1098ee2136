"""Says how each of DuckDB's types is written as JSON, and what a change event calls it."""

from duckdb.sqltypes import DuckDBPyType

from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.formats.column_types import MAX_DIGITS

_KINDS = {
    "boolean": Kind.BOOL,
    **dict.fromkeys(("tinyint", "utinyint", "smallint"), Kind.INT16),
    **dict.fromkeys(("usmallint", "integer"), Kind.INT32),
    **dict.fromkeys(("uinteger", "bigint"), Kind.INT64),
    **dict.fromkeys(("ubigint", "hugeint", "uhugeint", "bignum", "decimal"), Kind.DECIMAL),
    "float": Kind.FLOAT32,
    "double": Kind.FLOAT64,
    "blob": Kind.BYTES,
    "date": Kind.DATE,
    **dict.fromkeys(("time", "time_ns"), Kind.TIME),
    "time with time zone": Kind.TIMETZ,  # verbatim
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), Kind.TIMESTAMP),
    "timestamp with time zone": Kind.TIMESTAMPTZ,  # verbatim
    "interval": Kind.INTERVAL,
    "uuid": Kind.UUID,
    **dict.fromkeys(("list", "array", "struct", "tuple", "map", "union", "variant"), Kind.JSON),
}
_AS_JSON = {
    **dict.fromkeys((Kind.BOOL, Kind.INT16, Kind.INT32, Kind.INT64, Kind.DECIMAL), "{0}::VARCHAR"),
    **dict.fromkeys(
        (Kind.FLOAT32, Kind.FLOAT64),
        """CASE WHEN isfinite({0}) THEN {0}::VARCHAR WHEN isnan({0}) THEN '"NaN"'
            WHEN {0} > 0 THEN '"Infinity"' WHEN {0} < 0 THEN '"-Infinity"' END""",
    ),
    Kind.BYTES: "to_json(base64({0}))",
    Kind.TIMETZ: r"to_json(regexp_replace({0}::VARCHAR, '([-+]\d\d)$', '\1:00'))",
    Kind.TIMESTAMP: "to_json(replace({0}::VARCHAR, ' ', 'T'))",
    Kind.TIMESTAMPTZ: "to_json(replace(timezone('UTC', {0})::VARCHAR, ' ', 'T') || if(isfinite({0}), 'Z', ''))",
    Kind.INTERVAL: """to_json('P' || (12 * year({0}) + month({0})) || 'M' || day({0}) || 'DT' || hour({0}) || 'H'
        || minute({0}) || 'M' || (microsecond({0}) * 0.000001) || 'S')""",
    Kind.JSON: "to_json({0})",
    Kind.TEXT: "to_json(_duto_text({0}::VARCHAR))",
}  # verbatim
_LONG_SCALE = 6


def source_type(sql_type: DuckDBPyType) -> SourceType:
    """The widest decimals are unbounded here, since their scale follows each message's values."""
    kind = Kind.JSON if str(sql_type) == "JSON" else _KINDS.get(sql_type.id, Kind.TEXT)
    if sql_type.id != "decimal":
        return SourceType(kind)
    precision, scale = _digits(sql_type)
    return SourceType(kind, precision, scale) if precision - scale < 18 and precision < MAX_DIGITS else SourceType(kind)


def as_json(column: str, sql_type: DuckDBPyType) -> str:
    """Returns an expression for the bytes of a column's JSON."""
    template = _AS_JSON.get(source_type(sql_type).kind, "to_json({0}::VARCHAR)")
    if str(sql_type) == "JSON":
        template = "{0}"  # `to_json` would parse it again.
    elif sql_type.id == "decimal":
        precision, scale = _digits(sql_type)
        if precision == scale:  # DuckDB writes `.5`.
            template = rf"regexp_replace({template}, '^(-?)\.', '\10.')"
        if scale > _LONG_SCALE:  # Most of such a scale is padding.
            template = rf"regexp_replace({template}, '(\.\d\d\d*?)0+$', '\1')"
    return f"encode(coalesce(({template.format(column)})::VARCHAR, 'null'))"


def _digits(decimal: DuckDBPyType) -> tuple[int, int]:
    (_, precision), (_, scale) = decimal.children
    return int(str(precision)), int(str(scale))
