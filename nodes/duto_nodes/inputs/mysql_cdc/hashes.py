"""Writes the SQL that hashes a table's rows, for `duto verify`.

Each row is written as `connections/postgres_hashes.py` describes, with the values that PostgreSQL would hold for it.
"""
# verbatim file: it holds only SQL.

from collections.abc import Sequence

from duto_nodes.formats.changes import Kind
from duto_nodes.inputs.mysql_cdc.columns import BINARIES, INTEGER_BYTES, TEXTS, Column
from duto_nodes.inputs.mysql_cdc.session import quote_name

_QUOTED = """CONCAT('"', REPLACE(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin, '"', '""'), '"')"""
_TRIMMED = "TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {}))"
_DATETIME = _TRIMMED.format("CAST({0} AS DATETIME(6))")
_UNLESS_ZERO = "IF({{0}} + 0 = 0, '-infinity', {})"
_TEXTS = {
    **dict.fromkeys((*INTEGER_BYTES, "year"), "{0} + 0"),
    **dict.fromkeys((*TEXTS, "enum", "set", "inet4", "inet6"), _QUOTED),
    **dict.fromkeys(BINARIES, "CONCAT('x', LOWER(HEX({0})))"),
    **dict.fromkeys(("float", "double"), "{0} * 1e0"),
    "uuid": "{0}",
    "date": _UNLESS_ZERO.format("{0}"),
    "datetime": _UNLESS_ZERO.format(_DATETIME),
    "timestamp": _UNLESS_ZERO.format(f"CONCAT({_DATETIME}, '+00')"),
    "json": f"CONCAT('j', {_QUOTED})",
    "time": (
        "CONCAT('PT', IF(HOUR({0}), CONCAT(HOUR({0}), 'H'), ''), IF(MINUTE({0}), CONCAT(MINUTE({0}), 'M'), ''), "
        "IF(SECOND({0}) OR {0} = 0, CONCAT(SECOND({0}), 'S'), ''), IF({0} < 0 OR MICROSECOND({0}), '?', ''))"
    ),
}
"""By type, the text of a value that is not null. One that has a `?` matches nothing, which only costs time."""


def row_hash(columns: Sequence[Column]) -> str | None:
    """Returns the SQL for the hash of a row of `t`, or None if a column's values cannot be written in SQL."""
    templates = list(map(_template, columns))
    if None in templates:
        return None
    values = (f"t.{quote_name(column.name)}" for column in columns)
    # A line over `max_allowed_packet` is null, and must match nothing. `CONCAT_WS` would only leave a value out.
    texts = (
        f"IF({value} IS NULL, '', CONVERT({(template or '').format(value)} USING utf8mb4) COLLATE utf8mb4_bin)"
        for value, template in zip(values, templates, strict=True)
    )
    line = "CONCAT({})".format(", ',', ".join(texts))
    return f"IFNULL(CAST(CONV(LEFT(SHA2({line}, 256), 15), 16, 10) AS SIGNED), -1)"


def _template(column: Column) -> str | None:
    if column.type == "decimal":
        return _TRIMMED.format("{0} + 0") if column.scale else "{0} + 0"
    if column.type == "bit":
        is_boolean = column.source_type.kind == Kind.BOOL
        return "{0} + 0" if is_boolean else _QUOTED.format(f"LPAD(BIN({{0}} + 0), {column.precision}, '0')")
    return _TEXTS.get(column.type)
