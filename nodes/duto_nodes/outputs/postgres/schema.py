"""Creates tables, adds columns and widens their types, so that a table can hold the rows for it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, sql

from duto_i18n import join, tr
from duto_nodes.connections.postgres import Connection, classify
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.postgres.catalog import Catalog, Column, Table, postgres_name, type_comment
from duto_nodes.outputs.postgres.values import as_integer
from duto_nodes.outputs.tables.columns import match_name, require_room_for_columns
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import MAX_FIELDS, Absent, FieldValues, RawNumber, Rows
from duto_nodes.outputs.tables.types import TypeOrigin, common_type, require_safe_without_widening
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable

_GUESSED_TYPES = {str: "text", bool: "boolean", RawNumber: "numeric", dict: "jsonb", list: "jsonb"}
# These are spelled as PostgreSQL's `format_type` returns them.
_SQL_TYPES_BY_KIND = {
    Kind.BOOL: "boolean",
    Kind.INT16: "smallint",
    Kind.INT32: "integer",
    Kind.INT64: "bigint",
    Kind.FLOAT32: "real",
    Kind.FLOAT64: "double precision",  # verbatim
    Kind.DECIMAL: "numeric",
    Kind.TEXT: "text",
    Kind.BYTES: "bytea",
    Kind.DATE: "date",
    Kind.TIME: "time without time zone",  # verbatim
    Kind.TIMESTAMP: "timestamp without time zone",  # verbatim
    Kind.TIMESTAMPTZ: "timestamp with time zone",  # verbatim
    Kind.UUID: "uuid",
    Kind.JSON: "jsonb",
    Kind.TIMETZ: "time with time zone",  # verbatim
    Kind.INTERVAL: "interval",
}
_KINDS_BY_SQL_TYPE = {sql_type: kind for kind, sql_type in reversed(_SQL_TYPES_BY_KIND.items())}
_NUMERIC_BOUNDS = re.compile(r"numeric\(([0-9]+),([0-9]+)\)")
_MAX_PRECISION = 1000
_MAX_COLUMNS_FOR_NULLS = MAX_FIELDS // 4
_MAX_REWRITE_SECONDS = 6 * 3600.0
# These say that an index, a default, a constraint or a partition key does not work with the new type.
_TYPE_IN_USE_ERRORS = (
    errors.FeatureNotSupported,
    errors.DatatypeMismatch,
    errors.UndefinedFunction,
    errors.UndefinedObject,
    errors.InvalidTableDefinition,
)
_RESERVED_NAMES = {"", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_BIGINT = range(-(2**63), 2**63)


class _ChosenType(NamedTuple):
    sql_type: str
    origin: TypeOrigin


def column_name(field: str) -> str:
    """Returns the name of the column that a field would create."""
    if "\0" in field:
        raise Rejected(tr("a field's name contains a NUL character (\\u0000), which PostgreSQL cannot store"))
    return f"{field}_" if field in _RESERVED_NAMES else postgres_name(field)


def require_unique_index(table: Table, key: Sequence[str]) -> None:
    """Raises `Misconfigured` unless the key's columns can be written, and have a unique index on exactly them."""
    names = [match_name(name, table.columns) or name for name in key]
    for name in names:
        if name not in table.columns or table.columns[name].generated:
            raise Misconfigured(
                tr(
                    'table {table} has no writable column "{column}" for the key ({key})',
                    table=table.name,
                    column=name,
                    key=", ".join(names),
                )
            )
    if set(names) not in table.unique_keys:
        statement = sql.SQL("CREATE UNIQUE INDEX ON {} ({})").format(table.sql, _column_list(names))
        raise Misconfigured(
            tr(
                "table {table} has no unique index on the key ({key}), which an upsert needs. Create it with: {sql}",
                table=table.name,
                key=", ".join(names),
                sql=statement.as_string(),
            )
        )


def drop_new_null_fields(rows: Rows, table: Table | None) -> Rows:
    """Leaves out the new fields that are only null, if the table is wide, so that they take no column yet.

    Nothing is lost, since a column that is added later is null in the earlier rows.
    """
    columns = table.columns if table else {}
    added = rows.fields.keys() - columns.keys()
    if not added or len(columns) + len(added) <= _MAX_COLUMNS_FOR_NULLS:
        return rows
    fields = {
        name: field
        for name, field in rows.fields.items()
        if name in columns or field.source_type or field.value_types - {NoneType, Absent}
    }
    return Rows(rows.count, fields, rows.key, rows.deletes)


def require_frozen_columns_fit(table: Table, rows: Rows) -> None:
    """Rejects the values of change events that need a wider type, in a column that Duto typed and cannot alter."""
    for name, field in rows.fields.items():
        if field.source_type:
            column = table.columns[name]
            if column.origin and not _may_change(column):
                require_safe_without_widening(field, name, _as_source_type(column.sql_type))


class SchemaEditor:
    """Creates and alters tables inside the caller's savepoint, so a rejected message leaves no column behind."""

    def __init__(self, connection: Connection, catalog: Catalog, allow: Callable[[float], None]) -> None:
        """`allow` is told how many seconds a rewrite may take."""
        self._allow = allow
        self._connection = connection
        self._catalog = catalog

    def can_hold(self, table: Table, rows: Rows) -> bool:
        """Says whether the table needs no new column and no change of type for these rows."""
        return all(
            name in table.columns and _needed_change(table.columns[name], field) is None
            for name, field in rows.fields.items()
        )

    def create_or_alter(self, name: TableName, table: Table | None, rows: Rows) -> Table:
        """Makes the table hold `rows`, whose fields are named as its columns, and describes it again."""
        change = partial(self._alter, table, rows) if table else partial(self._create, name, rows)
        return self._apply(name, change, _describe_failed_change(name, table, rows.fields))

    def create_related(
        self,
        name: TableName,
        key: Mapping[str, Column],
        column: str,
        sql_type: str,
        primary_key: Sequence[str],
        comment: str | None = None,
    ) -> Table:
        """Creates a table with copies of its parent's key columns, and one more column with this type and comment."""
        declared = {own: each.sql_type + each.collate_clause for own, each in key.items()} | {column: sql_type}
        parts = [sql.SQL("{} {}").format(sql.Identifier(own), sql.SQL(type_)) for own, type_ in declared.items()]
        types = {own: _ChosenType(each.sql_type, TypeOrigin.MIRRORED) for own, each in key.items()}

        def create() -> None:
            self._create_table(name, parts, primary_key, types)
            self._connection.execute(_comment_statement(name, column, comment))

        return self._apply(name, create, _describe_failed_change(name, None, ()))

    def follow_key(self, table: Table, key: Mapping[str, Column]) -> Table:
        """Gives the columns that `create_related` copied the types that the parent's key has now."""
        changes = {
            own: _ChosenType(parent.sql_type, TypeOrigin.MIRRORED)
            for own, parent in key.items()
            if (column := table.columns[own]).sql_type != parent.sql_type
            and column.origin is TypeOrigin.MIRRORED
            and _may_change(column)
        }
        if not changes:
            return table
        change = partial(self._change_types, table, changes)
        return self._apply(table.name, change, _describe_failed_change(table.name, table, ()))

    def copy_columns(self, table: Table, shadow: Table) -> None:
        """Adds the columns that only the shadow table has, and follows its types where Duto may still change them."""
        changes = {}
        for name, column in shadow.columns.items():
            live = table.columns.get(name)
            if live is None:
                addition = sql.SQL("ALTER TABLE {} ADD COLUMN {} {}")
                self._connection.execute(addition.format(table.sql, sql.Identifier(name), sql.SQL(column.sql_type)))
                self._connection.execute(_comment_statement(table.name, name, column.comment))
            elif _may_change(live) and (column.origin is TypeOrigin.GUESSED or column.origin is TypeOrigin.MIRRORED):
                # A column that has had only nulls takes the new type. Any other must hold its old values as well.
                only_nulls = live.origin is TypeOrigin.NULLS
                sql_type = column.sql_type if only_nulls else _widened_type(live, _as_source_type(column.sql_type))
                if only_nulls or sql_type != live.sql_type:
                    changes[name] = _ChosenType(sql_type, column.origin)
        self._change_types(table, changes)

    def freeze_types(self, shadow: TableName, live: Table) -> None:
        """Marks as fixed, in a new shadow table, the types that cannot change in the live table."""
        frozen = {
            name: _ChosenType(column.sql_type, TypeOrigin.FIXED)
            for name, column in live.columns.items()
            if column.origin and column.has_dependents
        }
        self._write_comments(shadow, _format1_types(live) | frozen)

    def _apply(self, name: TableName, change: Callable[[], None], problem: str) -> Table:
        """Runs a change, and describes the table again. `problem` starts the error if the change fails."""
        try:
            change()
        except errors.TooManyColumns:
            raise
        except (errors.DuplicateTable, errors.DuplicateColumn, errors.UniqueViolation):
            raise Unavailable(tr("another session changed table {table} at the same time", table=name)) from None
        except psycopg.Error as error:
            failure = classify(error) or Misconfigured(str(error))
            raise type(failure)(join(". ", [problem, failure])) from None
        altered = self._catalog.find(name)
        assert altered is not None
        return altered

    def _create(self, name: TableName, rows: Rows) -> None:
        require_room_for_columns(name, 0, rows.fields)
        types = {column: _initial_type(field) for column, field in rows.fields.items()}
        self._create_table(name, _column_definitions("{} {}", types), rows.key, types)

    def _create_table(
        self, name: TableName, parts: list[sql.Composed], key: Sequence[str], types: Mapping[str, _ChosenType]
    ) -> None:
        self._catalog.create_schema(name.schema)
        if key:
            parts = [*parts, sql.SQL("PRIMARY KEY ({})").format(_column_list(key))]
        self._connection.execute(
            sql.SQL("CREATE TABLE {} ({})").format(sql.Identifier(*name), sql.SQL(", ").join(parts))
        )
        self._write_comments(name, types)

    def _alter(self, table: Table, rows: Rows) -> None:
        added = {name: field for name, field in rows.fields.items() if name not in table.columns}
        require_room_for_columns(table.name, len(table.columns), added)
        if types := {name: _initial_type(field) for name, field in added.items()}:
            additions = sql.SQL(", ").join(_column_definitions("ADD COLUMN {} {}", types))
            self._connection.execute(sql.SQL("ALTER TABLE {} {}").format(table.sql, additions))
            self._write_comments(table.name, types)
        changes = {}
        for name, field in rows.fields.items():
            if name not in added and (change := _needed_change(table.columns[name], field)):
                changes[name] = change
        self._change_types(table, changes)

    def _change_types(self, table: Table, choices: Mapping[str, _ChosenType]) -> None:
        """Changes each column's type and comment. A column whose type cannot change is marked as fixed for good."""
        comments = _format1_types(table) if choices else {}
        for name, choice in choices.items():
            column = table.columns[name]
            changed = choice.sql_type == column.sql_type or self._try_alter_type(table, column, choice.sql_type)
            comments[name] = choice if changed else _ChosenType(column.sql_type, TypeOrigin.FIXED)
        self._write_comments(table.name, comments)

    def _try_alter_type(self, table: Table, column: Column, sql_type: str) -> bool:
        """Rewrites a column with a new type. Returns False if something needs the old type."""
        parts = {"table": table.sql, "column": sql.Identifier(column.name), "type": sql.SQL(sql_type)}
        self._allow(_MAX_REWRITE_SECONDS)
        self._connection.execute("SET LOCAL statement_timeout = 0")
        find_value = sql.SQL("SELECT FROM {table} WHERE {column} IS NOT NULL LIMIT 1").format(**parts)
        if column.origin is TypeOrigin.NULLS and self._connection.execute(find_value).rowcount:
            return False  # Someone else has filled the column that Duto left null.
        # Each value goes by way of the text that a message has for it: ISO 8601, base64, or a real's shortest digits.
        is_bytea = column.sql_type == "bytea"
        text = "replace(encode({column}, 'base64'), chr(10), '')" if is_bytea else "to_jsonb({column}) #>> '{{}}'"
        change = sql.SQL(f"ALTER TABLE {{table}} ALTER {{column}} TYPE {{type}} USING ({text})::{{type}}")
        try:
            with self._connection.transaction():
                self._connection.execute(change.format(**parts))
        except _TYPE_IN_USE_ERRORS:
            return False
        return True

    def _write_comments(self, table: TableName, types: Mapping[str, _ChosenType]) -> None:
        if comments := [_comment_statement(table, name, type_comment(*choice)) for name, choice in types.items()]:
            self._connection.execute(sql.SQL("; ").join(comments))


def _describe_failed_change(name: TableName, table: Table | None, columns: Iterable[str]) -> str:
    if table is None:
        return tr("cannot create table {table}", table=name)
    if added := ", ".join(column for column in columns if column not in table.columns):
        return tr("cannot add columns ({columns}) to table {table}", columns=added, table=name)
    return tr("cannot alter table {table}", table=name)


def _comment_statement(table: TableName, column: str, text: str | None) -> sql.Composed:
    return sql.SQL("COMMENT ON COLUMN {} IS {}").format(sql.Identifier(*table, column), text)


def _format1_types(table: Table) -> dict[str, _ChosenType]:
    """Returns the columns that format 1 typed, which lack the current comment.

    They are recognised by their neighbours' comments, so all of them must get their own before any comment changes.
    """
    return {
        name: _ChosenType(column.sql_type, column.origin)
        for name, column in table.columns.items()
        if column.origin and column.comment != type_comment(column.sql_type, column.origin)
    }


def _initial_type(field: FieldValues) -> _ChosenType:
    """Chooses a new column's type. The first value decides, so the result does not depend on the batching."""
    if field.source_type:
        return _ChosenType(_sql_type(field.source_type), TypeOrigin.MIRRORED)
    if (first := field.first_non_null()) is None:
        return _ChosenType("text", TypeOrigin.NULLS)
    if type(first) is int:
        return _ChosenType("bigint" if _fits_bigint(field) else "numeric", TypeOrigin.GUESSED)
    return _ChosenType(_GUESSED_TYPES[type(first)], TypeOrigin.GUESSED)


def _sql_type(source: SourceType) -> str:
    bounded = 0 < source.precision <= _MAX_PRECISION
    return f"numeric({source.precision},{source.scale})" if bounded else _SQL_TYPES_BY_KIND[source.kind]


def _as_source_type(sql_type: str) -> SourceType:
    """Returns the source type that a column typed by Duto stands for."""
    if bounds := _NUMERIC_BOUNDS.fullmatch(sql_type):
        return SourceType(Kind.DECIMAL, int(bounds[1]), int(bounds[2]))
    return SourceType(_KINDS_BY_SQL_TYPE.get(sql_type, Kind.TEXT))


def _widened_type(column: Column, source_type: SourceType) -> str:
    """Returns the SQL type that holds both the column's values and those of `source_type`."""
    already_matches = _sql_type(source_type) == column.sql_type
    takes_any_value = column.origin is TypeOrigin.GUESSED and column.sql_type == "jsonb"
    if already_matches or takes_any_value:
        return column.sql_type
    return _sql_type(common_type(_as_source_type(column.sql_type), source_type))


def _may_change(column: Column) -> bool:
    """Says whether Duto chose the column's type, and nothing keeps it from changing that."""
    return column.origin not in (None, TypeOrigin.FIXED) and not column.has_dependents


def _needed_change(column: Column, field: FieldValues) -> _ChosenType | None:
    """Returns the type that the column must take for these values, or None if it stays as it is."""
    if not _may_change(column):
        return None
    if column.origin is TypeOrigin.NULLS:
        initial = _initial_type(field)
        return None if initial.origin is TypeOrigin.NULLS else initial
    if field.source_type and (sql_type := _widened_type(column, field.source_type)) != column.sql_type:
        return _ChosenType(sql_type, TypeOrigin.MIRRORED)
    if column.origin is TypeOrigin.GUESSED and column.sql_type == "bigint" and not _fits_bigint(field):
        return _ChosenType("numeric", TypeOrigin.GUESSED)
    return None


def _fits_bigint(field: FieldValues) -> bool:
    if field.value_types == {int}:
        return min(field.values) in _BIGINT and max(field.values) in _BIGINT
    return not any(map(_outgrows_bigint, field.values))


def _outgrows_bigint(value: Any) -> bool:
    if isinstance(value, RawNumber):
        integer = as_integer(value)
        return integer is None or integer not in _BIGINT
    return isinstance(value, int) and value not in _BIGINT


def _column_definitions(pattern: str, types: Mapping[str, _ChosenType]) -> list[sql.Composed]:
    return [sql.SQL(pattern).format(sql.Identifier(name), sql.SQL(each.sql_type)) for name, each in types.items()]


def _column_list(names: Sequence[str]) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, names))
