"""Reads a table's rows with COPY, as the same text that the log has for them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from psycopg import errors, sql

from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.postgres_cdc.catalog import Catalog
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.session import end_copy, receive, start_copy

KeyTexts = Sequence[str]
"""The text of each column of one row's key."""

_LOCK_TIMEOUT = "100ms"
"""How long a query waits for a table that is being altered. The node's other tables wait with it."""
# A default partition has no constraint while it is alone.
_PARTITION_CONSTRAINTS = """
SELECT string_agg(coalesce(pg_get_partition_constraintdef(oid), 'true'), ' OR ') FROM unnest($1::oid[]) oid
"""
_CHANGED_TABLE_ERRORS = (
    errors.LockNotAvailable,
    errors.UndefinedTable,
    errors.UndefinedColumn,
    errors.InvalidSchemaName,
)


class Columns(NamedTuple):
    """The rows of a query."""

    lines: list[bytes]
    width: int
    is_cut: bool
    """Whether they reached `PAGE_BYTES` before the query's last row."""

    def texts(self, start: int = 0, stop: int | None = None) -> list[Sequence[bytes | None]]:
        """Returns the texts of each column in some of the rows. A null is None."""
        fields = b"".join(self.lines[start:stop]).replace(b"\n", b"\t").split(b"\t")
        columns = [fields[index : -1 : self.width] for index in range(self.width)]
        return [_unescape(texts) if b"\\" in b"".join(texts) else texts for texts in columns]


class RowReader:
    """Reads rows in short transactions. A method returns None if the table is locked, or no longer has its layout."""

    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._connection, self._catalog = connection, catalog

    def after(self, layout: TableLayout, key: KeyTexts | None, partitions: Sequence[int], limit: int) -> Columns | None:
        """Reads the rows that follow a key, in the order of its index. `partitions`, if any, are the only ones read."""
        columns = identifiers(list(layout.key.types))
        conditions: list[sql.Composable] = [sql.SQL("true")]
        if key:
            conditions.append(sql.SQL("({}) > {}").format(columns, key_values(layout, key)))
        if partitions:
            [(constraints,)] = self._connection.execute(_PARTITION_CONSTRAINTS, [list(partitions)])
            conditions.append(sql.SQL("({})").format(sql.SQL(constraints)))
        clauses = sql.SQL("{} ORDER BY {} LIMIT {}").format(sql.SQL(" AND ").join(conditions), columns, limit)
        return self._select(layout, list(layout.types), clauses)

    def by_key(self, layout: TableLayout, names: Sequence[str], keys: Sequence[KeyTexts]) -> Columns | None:
        """Reads these columns of the rows that have these keys."""
        values = sql.SQL(", ").join(key_values(layout, key) for key in keys)
        return self._select(
            layout, names, sql.SQL("({}) IN (VALUES {})").format(identifiers(list(layout.key.types)), values)
        )

    def _select(self, layout: TableLayout, names: Sequence[str], clauses: sql.Composable) -> Columns | None:
        select = sql.SQL("SELECT {} FROM {} WHERE {}").format(identifiers(names), layout.sql, clauses)
        return self.query(layout, select, len(names))

    def query(self, layout: TableLayout, select: sql.Composable, width: int) -> Columns | None:
        """Runs any query of the table that has `width` columns."""
        query = sql.SQL("COPY ({}) TO STDOUT").format(select)
        # Without its own operators, a key such as `citext` would be compared as text, and not as its index orders it.
        search_path = ", ".join(["pg_catalog", *layout.operator_schemas])
        settings = "SELECT set_config('lock_timeout', $1, true), set_config('search_path', $2, true)"
        try:
            with self._connection.transaction(force_rollback=True):
                self._connection.execute(settings, [_LOCK_TIMEOUT, search_path])
                lines, is_cut = self._copy(query)
        except _CHANGED_TABLE_ERRORS:
            return None
        # Whatever changed the table before the query is in the catalog by now.
        if not self._catalog.is_current(layout):
            return None
        return Columns(lines, width, is_cut)

    def _copy(self, query: sql.Composed) -> tuple[list[bytes], bool]:
        start_copy(self._connection, query.as_bytes(self._connection))
        next_row, lines, room, is_cut = self._connection.pgconn.get_copy_data, [], PAGE_BYTES, False
        while (row := next_row(True))[0] >= 0:
            if not row[0]:
                receive(self._connection, 1)
            elif room > 0:
                lines.append(row[1].tobytes())
                room -= row[0]
            elif not is_cut:
                is_cut = True
                self._connection.cancel_safe()
        with suppress(*([errors.QueryCanceled] if is_cut else [])):
            end_copy(self._connection)
        return lines, is_cut


def identifiers(names: Sequence[str]) -> sql.Composable:
    return sql.SQL(", ").join(map(sql.Identifier, names))


def key_values(layout: TableLayout, key: KeyTexts) -> sql.Composable:
    types = {column.name: column.sql_type for column in layout.columns}
    casts = (
        sql.SQL("{}::{}").format(text, sql.SQL(types[name])) for name, text in zip(layout.key.types, key, strict=True)
    )
    return sql.SQL("({})").format(sql.SQL(", ").join(casts))


def _unescape(texts: list[bytes]) -> list[bytes | None]:
    """Undoes COPY's escapes, which are all Python's too."""
    return [
        None if text == rb"\N" else text.decode("unicode_escape").encode("latin-1") if 92 in text else text
        for text in texts
    ]
