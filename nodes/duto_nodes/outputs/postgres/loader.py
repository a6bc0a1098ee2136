"""Loading a span of messages, all or nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import psycopg
from psycopg import errors, sql

from duto_nodes.connections.postgres import Connection, explain
from duto_nodes.outputs.postgres.catalog import Catalog, Table
from duto_nodes.outputs.postgres.schema import (
    Schema,
    column_name,
    require_followed,
    require_unique,
    without_spare_nulls,
)
from duto_nodes.outputs.postgres.statements import COPY_OPTIONS, Statements, csv_lines
from duto_nodes.outputs.postgres.values import INTEGERS, fit, may_have_offsets
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.columns import by_column, reject_stray_key
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import RowReader, Rows, collapse
from duto_runtime.sdk.errors import Rejected

CHUNK_ROWS = 1000
FRESH_ROWS = 200
"""After this many new keys in a row, an upsert bets that the next are new too, and inserts them by COPY."""

# Data, constraints, a view's check, a trigger's RAISE, and limits such as the size of an index entry.
_ROW_STATES = ("22", "23", "44", "P0", "54")
# What some types give for bad text (tsvector, ltree, PostGIS, regclass), and a broken trigger gives as well.
_DOUBTFUL_STATES = ("426", "427", "42P01", "XX000")


class Loader:
    def __init__(
        self, connection: Connection, catalog: Catalog, config: TableConfig, allow: Callable[[float], None]
    ) -> None:
        self._connection = connection
        self._catalog = catalog
        self._config = config
        self._schema = Schema(connection, catalog, allow)
        self._stream = _CopyStream(connection)
        self._readers: dict[TableName, RowReader] = {}
        self._fresh_rows = 0
        self.tables: dict[TableName, Table | None] = {}

    def look_up(self, name: TableName) -> TableName:
        """The name to load a table under. Ask in each transaction, since it may have been altered or dropped."""
        table = self._catalog.find(name)
        name = table.name if table else self._catalog.place(name)
        self.tables[name] = table
        if name not in self._readers:
            self._readers[name] = RowReader(self._config)
        return name

    def forget(self) -> None:
        """Drop what was looked up, and the readers of tables that the last batch did not use."""
        self._readers = {name: self._readers[name] for name in self.tables}
        self.tables = {}

    def load(self, span: Mapping[TableName, Messages]) -> None:
        """Load every message, or none and raise `Rejected`."""
        try:
            self._load(span, probing=False)
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_DOUBTFUL_STATES):
                raise
            self._load(span, probing=True)

    def _load(self, span: Mapping[TableName, Messages], probing: bool) -> None:
        betting = self._fresh_rows >= FRESH_ROWS
        try:
            try:
                self._attempt(span, probing)
            except (psycopg.IntegrityError, errors.RaiseException) as error:
                # Under an upsert, the row may exist after all: the bet was lost, or another session just inserted it.
                upserts = self._config.upserts(change=any(messages.types for messages in span.values()))
                raced = isinstance(error, errors.UniqueViolation) and upserts
                if not (betting or raced):
                    raise
                self._fresh_rows = 0
                self._attempt(span, probing)
        except psycopg.Error as error:
            if not _is_about_row(error):
                raise
            raise Rejected(_reason(error)) from None

    def _attempt(self, span: Mapping[TableName, Messages], probing: bool) -> None:
        before = {name: self.tables[name] for name in span}
        betting = self._fresh_rows >= FRESH_ROWS
        try:
            with self._connection.transaction(), self._stream:
                for name, messages in span.items():
                    for chunk in messages.chunks(CHUNK_ROWS):
                        self._load_rows(name, self._readers[name].read(chunk), betting, probing)
        except Exception:
            self.tables.update(before)
            raise

    def _load_rows(self, name: TableName, rows: Rows, betting: bool, probing: bool) -> None:
        table = self.tables[name]
        if table is None and rows.deletes:
            rows = rows.from_first_put()
            if not rows.count:
                return
        rows = without_spare_nulls(by_column(rows, table.columns if table else (), column_name), table)
        if table and rows.key:
            self._check_key(table, rows.key)
        if table is None or not self._schema.holds(table, rows):
            self._stream.finish()
            table = self.tables[name] = self._schema.grow(name, table, rows)
        require_followed(table, rows)
        rows = _fitted(rows, table)
        if probing:
            self._probe(table, rows)
        if not rows.key or (betting and not rows.deletes):
            self._insert(table, rows)
        else:
            self._merge(table, rows)

    def _probe(self, table: Table, rows: Rows) -> None:
        """Cast the values away from the table. An error that points into no SQL comes from a type's input function."""
        self._stream.finish()
        try:
            Statements(self._connection, table, rows).check_types()
        except psycopg.Error as error:
            in_sql = error.diag.statement_position or error.diag.context
            if in_sql or not (error.sqlstate or "").startswith(_DOUBTFUL_STATES):
                raise
            raise Rejected(explain(error)) from None

    def _check_key(self, table: Table, key: Sequence[str]) -> None:
        if not self._config.key:
            reject_stray_key(key, table.name, table.columns, table.unique_keys)
        require_unique(table, key)

    def _insert(self, table: Table, rows: Rows) -> None:
        if _can_copy(table, rows):
            self._stream.write(table, rows)
        else:
            self._stream.finish()
            Statements(self._connection, table, rows).insert()

    def _merge(self, table: Table, rows: Rows) -> None:
        self._stream.finish()
        repeats = [] if _plainly_distinct(table, rows) else Statements(self._connection, table, rows).repeats()
        if repeats:
            # A value that a later message overwrites must still be refused, and take its message with it.
            overwritten = rows.take([index for indexes in repeats for index in indexes[:-1]])
            Statements(self._connection, table, overwritten).check_types()
        deletes, puts = collapse(rows, repeats)
        if deletes.count:
            Statements(self._connection, table, deletes).delete()
        inserted = Statements(self._connection, table, puts).upsert() if puts.count else 0
        self._fresh_rows = self._fresh_rows + inserted if inserted == rows.count else 0


class _CopyStream(ExitStack):
    """Keeps one COPY open over chunks with the same columns, so the server stores one while the next is encoded."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._open: tuple[tuple[object, ...], psycopg.Copy] | None = None

    def write(self, table: Table, rows: Rows) -> None:
        lines = csv_lines(rows)
        target = (table.name, *rows.fields)
        if self._open is None or self._open[0] != target:
            self.finish()
            columns = sql.SQL(", ").join(map(sql.Identifier, rows.fields))
            statement = sql.SQL("COPY {} ({}) FROM STDIN ({})").format(table.sql, columns, sql.SQL(COPY_OPTIONS))
            self.callback(setattr, self, "_open", None)
            self._open = target, self.enter_context(self._connection.cursor().copy(statement))
        self._open[1].write(lines)

    def finish(self) -> None:
        self.close()


def _fitted(rows: Rows, table: Table) -> Rows:
    columns = table.columns
    fields = {
        name: fit(cells, columns[name], key=name in rows.key)
        for name, cells in rows.fields.items()
        if not columns[name].generated
    }
    return Rows(rows.count, fields, rows.key, rows.deletes)


def _can_copy(table: Table, rows: Rows) -> bool:
    """COPY cannot give a default to only some rows, or apply a `timestamp`'s offset."""
    pairs = [(cells, table.columns[name]) for name, cells in rows.fields.items()]
    beyond = any((cells.partial and column.default) or may_have_offsets(cells, column) for cells, column in pairs)
    return table.takes_copy and bool(pairs) and not beyond


def _plainly_distinct(table: Table, rows: Rows) -> bool:
    """Whether no key comes twice, as far as can be told without asking PostgreSQL."""
    for name in rows.key:
        column, kinds = table.columns[name], rows.fields[name].kinds
        integers = kinds == {int} and column.type.name in INTEGERS
        texts = kinds == {str} and column.type.name in ("text", "varchar") and not column.collation
        if not (integers or texts):
            return rows.count == 1
    return len(set(zip(*(rows.fields[name].values for name in rows.key), strict=True))) == rows.count


def _is_about_row(error: psycopg.Error) -> bool:
    exhausted = error.sqlstate == "2200H" or error.diag.source_function == "GetNewTransactionId"
    return (error.sqlstate or "").startswith(_ROW_STATES) and not exhausted


def _reason(error: psycopg.Error) -> str:
    """Only COPY's context says which column a bad value was for."""
    context = (error.diag.context or "").rpartition("\n")[2]
    column = context.partition(", column ")[2].partition(': "')[0] if context.startswith("COPY ") else ""
    return f'column "{column}": {explain(error)}' if column else explain(error)
