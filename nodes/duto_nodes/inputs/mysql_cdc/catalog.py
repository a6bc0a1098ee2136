"""Reads tables' columns and keys from `information_schema`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from duto_i18n import tr
from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.keys import Key
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.mysql_cdc.columns import GEOMETRIES, Column
from duto_nodes.inputs.mysql_cdc.layout import AUTO_INCREMENT, MySqlLayout, TableColumn
from duto_nodes.inputs.mysql_cdc.server import Server
from duto_nodes.inputs.mysql_cdc.session import quote_name
from duto_nodes.inputs.mysql_cdc.setup import account
from duto_runtime.sdk.errors import Misconfigured

_Rows = list[tuple[Any, ...]]

_LIST_TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
        AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')
"""
_TABLES = "SELECT table_name, table_type, table_collation FROM information_schema.tables WHERE {}"
_COLUMNS = """
    SELECT table_name, column_name, column_key, privileges, column_type, character_octet_length, character_set_name,
        collation_name, is_nullable, column_default, generation_expression, extra
    FROM information_schema.columns WHERE {} ORDER BY ordinal_position
"""
_UNIQUE_INDEXES = """
    SELECT table_name, index_name, column_name, sub_part IS NULL AND collation <=> 'A'
    FROM information_schema.statistics WHERE {} AND non_unique = 0
    ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index
"""


def list_tables(server: Server) -> list[TableName]:
    return [TableName(*row) for row in server.session.rows(_LIST_TABLES)]


def describe(server: Server, entries: Sequence[Entry]) -> list[MySqlLayout | Misconfigured]:
    names = [entry.table for entry in entries]
    tables, columns, indexes = (_by_table(server, query, names) for query in (_TABLES, _COLUMNS, _UNIQUE_INDEXES))
    layouts: list[MySqlLayout | Misconfigured] = []
    routes = {entry.table: entry.route for entry in entries}
    for entry, name in zip(entries, names, strict=True):
        try:
            if routes[name] != entry.route:
                raise Misconfigured(tr("`tables` names {table} twice. Remove one", table=name))
            layouts.append(_layout(server, entry, tables[name], columns[name], indexes[name]))
        except Misconfigured as problem:
            layouts.append(problem)
    return layouts


def _by_table(server: Server, query: str, names: Sequence[TableName]) -> dict[TableName, _Rows]:
    rows = defaultdict(list)
    for database in {name.schema for name in names}:
        tables = [name.table for name in names if name.schema == database]
        for row in server.session.rows(query.format("table_schema = %s AND table_name IN %s"), database, tables):
            table, *values = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in row)
            rows[TableName(database, table)].append(tuple(values))
    return rows


def _layout(server: Server, entry: Entry, table: _Rows, rows: _Rows, indexes: _Rows) -> MySqlLayout:
    name = entry.table
    included = [row for row in rows if not entry.excludes(row[0])]
    if not table or not rows or any("select" not in row[2] for row in included):
        sql = f"GRANT SELECT ON {quote_name(*name)} TO {account(server)};"
        raise Misconfigured(
            tr(
                "{table} does not exist, or the user may not read it. If it exists, run: {sql}",
                table=name,
                sql=sql,
            )
        )
    table_type, collation = table[0]
    if table_type != "BASE TABLE":
        raise Misconfigured(tr("{table} is not a plain table, but of the type {type}", table=name, type=table_type))
    every = {row[0]: _column(server, row[0], *row[3:]) for row in rows}
    key, unsorted_index = _find_key(name, {row[0] for row in rows if row[1] == "PRI"}, indexes)
    columns = tuple(every[row[0]] for row in included)
    _require_readable(name, list(every.values()), columns, [every[column].column for column in key])
    return MySqlLayout(
        entry=entry,
        name=name,
        source=quote_name(*name),
        types={each.column.name: each.column.source_type for each in columns},
        excluded=tuple(column for column in every if entry.excludes(column)),
        key=Key.of({column: every[column].column.source_type for column in key}),
        columns=columns,
        charset=(collation or "").partition("_")[0],
        unsorted_index=unsorted_index,
    )


def _column(server: Server, name: str, *row: Any) -> TableColumn:
    declaration, length, charset, collation, nullable, default, expression, extra = row
    # MariaDB gives a default as SQL.
    has_default = default is not None and not (server.is_mariadb and default == "NULL")
    column = Column.parse(name, declaration, length or 0, charset)
    expression = AUTO_INCREMENT if AUTO_INCREMENT in extra.upper() else expression or ""
    return TableColumn(column, declaration, collation, nullable == "YES", has_default, expression)


def _find_key(table: TableName, marked: set[str], indexes: _Rows) -> tuple[list[str], str | None]:
    """Returns the primary key, or the unique index of required columns that the server has `marked` in its place.

    It also returns the name of that index, unless it is in the ascending order of those columns.
    """
    by_index: dict[str, dict[str, bool]] = defaultdict(dict)
    for index, column, is_sorted in indexes:
        by_index[index][column] = is_sorted
    for index, columns in by_index.items():
        if set(columns) == marked:
            return list(columns), None if all(columns.values()) else index
    sql = f"ALTER TABLE {quote_name(*table)} ADD PRIMARY KEY (...);"
    raise Misconfigured(
        tr(
            "{table} has no primary key, so its changes cannot be matched to rows. Add one: {sql}",
            table=table,
            sql=sql,
        )
    )


def _require_readable(
    table: TableName, every: Sequence[TableColumn], included: Sequence[TableColumn], key: Sequence[Column]
) -> None:
    for each in every:
        if "mariadb-5.3" in each.declaration:
            sql = f"ALTER TABLE {quote_name(*table)} FORCE;"
            raise Misconfigured(
                tr(
                    "the column {column} of {table} is stored in an old format that the log does not describe. Run: "
                    "{sql}",
                    column=each.column.name,
                    table=table,
                    sql=sql,
                )
            )
    for column in key:
        # The catalog shows some characters of a label as "?", and a page's bound needs the label's number.
        has_unclear_labels = any("?" in label for label in column.labels)
        if has_unclear_labels or column.type in GEOMETRIES or not column.is_supported:
            raise Misconfigured(
                tr("{table} cannot be read in the order of its key column {column}", table=table, column=column.name)
            )
    if unsupported := next((each.column for each in included if not each.column.is_supported), None):
        raise Misconfigured(
            tr(
                "the column {column} of {table} has the type {type}, which cannot be read. Name it in `exclude`",
                column=unsupported.name,
                table=table,
                type=unsupported.type,
            )
        )
