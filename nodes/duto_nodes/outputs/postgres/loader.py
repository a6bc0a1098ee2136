"""Loads a range of messages into their tables, all or nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import psycopg
from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, describe_error
from duto_nodes.outputs.postgres.catalog import Catalog, Table
from duto_nodes.outputs.postgres.schema import (
    SchemaEditor,
    column_name,
    drop_new_null_fields,
    require_frozen_columns_fit,
    require_unique_index,
)
from duto_nodes.outputs.postgres.statements import COPY_OPTIONS, Statements, csv_lines
from duto_nodes.outputs.postgres.values import INTEGERS, convert_field, may_have_time_zone
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.columns import map_to_columns, reject_wrong_key
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import RowReader, Rows, collapse_changes
from duto_runtime.sdk.errors import Rejected

CHUNK_ROWS = 1000
NEW_KEYS_BEFORE_COPY = 200
"""After this many new keys in a row, an upsert assumes that the next are new too, and inserts them by COPY."""

# A row causes these: bad data, a constraint, a view's check, a trigger's RAISE, or a limit such as an index entry's.
_ROW_SQLSTATES = ("22", "23", "44", "P0", "54")
# Some types (tsvector, ltree, PostGIS, regclass) give these for bad text, but so does a broken trigger.
_AMBIGUOUS_SQLSTATES = ("426", "427", "42P01", "XX000")


class Loader:
    """Turns messages into rows, adapts their tables to them, and writes them inside the caller's transaction."""

    def __init__(
        self, connection: Connection, catalog: Catalog, config: TableConfig, allow: Callable[[float], None]
    ) -> None:
        self._connection = connection
        self._catalog = catalog
        self._config = config
        self._schema_editor = SchemaEditor(connection, catalog, allow)
        self._stream = _CopyStream(connection)
        self._readers: dict[TableName, RowReader] = {}
        self._new_key_streak = 0
        self.tables: dict[TableName, Table | None] = {}
        """The tables that this batch has looked up. None stands for one that does not exist yet."""

    def look_up(self, name: TableName) -> TableName:
        """Describes a table, and returns the name to load it under.

        Call it in each transaction, since the table may have been altered or dropped.
        """
        table = self._catalog.find(name)
        name = table.name if table else self._catalog.qualify(name)
        self.tables[name] = table
        if name not in self._readers:
            self._readers[name] = RowReader(self._config)
        return name

    def start_batch(self) -> None:
        """Forgets the tables that were looked up, and the readers of those that the last batch did not use."""
        self._readers = {name: self._readers[name] for name in self.tables}
        self.tables = {}

    def load(self, by_table: Mapping[TableName, Messages]) -> None:
        """Loads every message, or loads none and raises `Rejected`."""
        try:
            self._load_with_retry(by_table, precheck_casts=False)
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_AMBIGUOUS_SQLSTATES):
                raise
            # A bad value must become a dead letter and a broken trigger must not, so find out which it was.
            self._load_with_retry(by_table, precheck_casts=True)

    def _load_with_retry(self, by_table: Mapping[TableName, Messages], precheck_casts: bool) -> None:
        assume_new_keys = self._new_key_streak >= NEW_KEYS_BEFORE_COPY
        try:
            try:
                self._load_in_savepoint(by_table, precheck_casts)
            except (psycopg.IntegrityError, errors.RaiseException) as error:
                # An upsert may have tried to insert a row that exists: either it wrongly assumed that the key was
                # new, or another session has just inserted it. So the load gets a second try, as a true upsert.
                is_upsert = self._config.is_upsert(change=any(messages.type_headers for messages in by_table.values()))
                may_have_raced = is_upsert and isinstance(error, errors.UniqueViolation)
                if not (assume_new_keys or may_have_raced):
                    raise
                self._new_key_streak = 0
                self._load_in_savepoint(by_table, precheck_casts)
        except psycopg.Error as error:
            if not _is_row_error(error):
                raise
            raise Rejected(_rejection_reason(error)) from None

    def _load_in_savepoint(self, by_table: Mapping[TableName, Messages], precheck_casts: bool) -> None:
        tables_before = dict(self.tables)
        assume_new_keys = self._new_key_streak >= NEW_KEYS_BEFORE_COPY
        try:
            with self._connection.transaction(), self._stream:
                for name, messages in by_table.items():
                    for chunk in messages.chunks(CHUNK_ROWS):
                        self._load_chunk(name, chunk, assume_new_keys, precheck_casts)
        except Exception:
            self.tables.update(tables_before)  # The rollback has undone any change to their columns.
            raise

    def _load_chunk(self, name: TableName, chunk: Messages, assume_new_keys: bool, precheck_casts: bool) -> None:
        if (rows := self._read(name, chunk)).count:
            table, rows = self._fit_table(name, self._match_columns(name, rows), precheck_casts)
            self._write(table, rows, assume_new_keys)

    def _read(self, name: TableName, chunk: Messages) -> Rows:
        rows = self._readers[name].read(chunk)
        return rows if self.tables[name] else rows.without_leading_deletes()

    def _match_columns(self, name: TableName, rows: Rows) -> Rows:
        table = self.tables[name]
        return drop_new_null_fields(map_to_columns(rows, table.columns if table else (), column_name), table)

    def _fit_table(self, name: TableName, rows: Rows, precheck_casts: bool) -> tuple[Table, Rows]:
        """Creates or alters the table for the rows, and returns it with the rows converted to its types."""
        table = self.tables[name]
        if table and rows.key:
            self._check_key(table, rows.key)
        if table is None or not self._schema_editor.can_hold(table, rows):
            self._stream.finish()
            table = self.tables[name] = self._schema_editor.create_or_alter(name, table, rows)
        require_frozen_columns_fit(table, rows)
        rows = _convert_rows(rows, table)
        if precheck_casts:
            self._check_casts(table, rows)
        return table, rows

    def _write(self, table: Table, rows: Rows, assume_new_keys: bool) -> None:
        is_append = not rows.key
        if is_append or (assume_new_keys and not rows.deletes):
            self._insert(table, rows)
        else:
            self._upsert(table, rows)

    def _check_casts(self, table: Table, rows: Rows) -> None:
        """Casts the values without touching the table, so no trigger runs. Raises `Rejected` for a bad value."""
        self._stream.finish()
        try:
            Statements(self._connection, table, rows).check_types()
        except psycopg.Error as error:
            if not _is_input_error(error):
                raise
            raise Rejected(describe_error(error)) from None

    def _check_key(self, table: Table, key: Sequence[str]) -> None:
        if not self._config.key:
            reject_wrong_key(key, table.name, table.columns, table.unique_keys)
        require_unique_index(table, key)

    def _insert(self, table: Table, rows: Rows) -> None:
        if _can_copy(table, rows):
            self._stream.write(table, rows)
        else:
            self._stream.finish()
            Statements(self._connection, table, rows).insert()

    def _upsert(self, table: Table, rows: Rows) -> None:
        """Applies upserts and deletes, with the same result as applying them one by one."""
        self._stream.finish()
        duplicates = find_duplicates(self._connection, table, rows)
        if duplicates:
            # A bad value must reject its whole message, even if a later message overwrites that value.
            overwritten = rows.take([index for indexes in duplicates for index in indexes[:-1]])
            Statements(self._connection, table, overwritten).check_types()
        deletes, upserts = collapse_changes(rows, duplicates)
        if deletes.count:
            Statements(self._connection, table, deletes).delete()
        inserted = Statements(self._connection, table, upserts).upsert() if upserts.count else 0
        all_keys_were_new = inserted == rows.count
        self._new_key_streak = self._new_key_streak + inserted if all_keys_were_new else 0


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


def _convert_rows(rows: Rows, table: Table) -> Rows:
    """Converts each field to its column's type, and leaves out the fields of generated columns."""
    columns = table.columns
    fields = {
        name: convert_field(field, columns[name], key=name in rows.key)
        for name, field in rows.fields.items()
        if not columns[name].generated
    }
    return Rows(rows.count, fields, rows.key, rows.deletes)


def _can_copy(table: Table, rows: Rows) -> bool:
    """Says whether COPY would store the same rows as INSERT."""
    for name, field in rows.fields.items():
        column = table.columns[name]
        # COPY cannot give a default to only some rows, and it ignores the time zone of a value for a `timestamp`.
        some_rows_need_default = field.has_absent and column.default
        if some_rows_need_default or may_have_time_zone(field, column):
            return False
    return table.supports_copy and bool(rows.fields)


def find_duplicates(connection: Connection, table: Table, rows: Rows) -> list[list[int]]:
    """Returns the row indexes of each key that occurs more than once."""
    return [] if _keys_are_distinct(table, rows) else Statements(connection, table, rows).find_duplicates()


def _keys_are_distinct(table: Table, rows: Rows) -> bool:
    """Says whether it is certain, without asking PostgreSQL, that no key occurs twice."""
    for name in rows.key:
        column, value_types = table.columns[name], rows.fields[name].value_types
        # Only for these does Python agree with PostgreSQL on which values are equal.
        is_integer = value_types == {int} and column.type.name in INTEGERS
        is_exact_text = value_types == {str} and column.type.name in ("text", "varchar") and not column.collation
        if not (is_integer or is_exact_text):
            return rows.count == 1
    return len(set(zip(*(rows.fields[name].values for name in rows.key), strict=True))) == rows.count


def is_value_error(error: psycopg.Error) -> bool:
    """Says whether a value caused the error of a statement that only casts values."""
    return _is_row_error(error) or _is_input_error(error)


def _is_input_error(error: psycopg.Error) -> bool:
    """Says whether an ambiguous error comes from a type's input function, as it does if it points into no SQL."""
    in_sql = error.diag.statement_position or error.diag.context
    return not in_sql and (error.sqlstate or "").startswith(_AMBIGUOUS_SQLSTATES)


def _is_row_error(error: psycopg.Error) -> bool:
    """Says whether a row caused the error, so that its message should become a dead letter."""
    # Running out of sequence numbers or transaction ids has such a SQLSTATE, but would fail every row.
    ran_out_of_ids = error.sqlstate == "2200H" or error.diag.source_function == "GetNewTransactionId"
    return (error.sqlstate or "").startswith(_ROW_SQLSTATES) and not ran_out_of_ids


def _rejection_reason(error: psycopg.Error) -> str:
    """Returns the server's message, with the column of the bad value if the context of a COPY names it."""
    context = (error.diag.context or "").rpartition("\n")[2]
    column = context.partition(", column ")[2].partition(': "')[0] if context.startswith("COPY ") else ""
    return (
        tr('column "{column}": {error}', column=column, error=describe_error(error))
        if column
        else describe_error(error)
    )
