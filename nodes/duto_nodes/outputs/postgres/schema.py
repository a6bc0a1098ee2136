"""Matching fields to columns, and growing a table to hold them."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, classify
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.postgres.catalog import Catalog, Column, Table, mark, short_name
from duto_nodes.outputs.postgres.values import whole_number
from duto_nodes.outputs.tables.columns import match_name, require_room
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import MAX_FIELDS, Absent, Cells, Number, Rows
from duto_nodes.outputs.tables.types import Origin, require_held, wider
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable

_TYPES = {str: "text", bool: "boolean", Number: "numeric", dict: "jsonb", list: "jsonb"}
# Spelled as PostgreSQL gives them back.
_SOURCE_TYPES = {
    Kind.BOOL: "boolean",
    Kind.INT16: "smallint",
    Kind.INT32: "integer",
    Kind.INT64: "bigint",
    Kind.FLOAT32: "real",
    Kind.FLOAT64: tr("double precision"),
    Kind.DECIMAL: "numeric",
    Kind.TEXT: "text",
    Kind.BYTES: "bytea",
    Kind.DATE: "date",
    Kind.TIME: tr("time without time zone"),
    Kind.TIMESTAMP: tr("timestamp without time zone"),
    Kind.TIMESTAMPTZ: tr("timestamp with time zone"),
    Kind.UUID: "uuid",
    Kind.JSON: "jsonb",
    Kind.TIMETZ: tr("time with time zone"),
    Kind.INTERVAL: "interval",
}
_KINDS = {declared: kind for kind, declared in reversed(_SOURCE_TYPES.items())}
_BOUNDS = re.compile(r"numeric\(([0-9]+),([0-9]+)\)")
_MAX_PRECISION = 1000
_MAX_COLUMNS_FOR_NULLS = MAX_FIELDS // 4
_LONGEST_REWRITE = 6 * 3600.0
# An index, a default, a constraint or a partition key that does not work with the new type.
_NEEDS_OLD_TYPE = (
    errors.FeatureNotSupported,
    errors.DatatypeMismatch,
    errors.UndefinedFunction,
    errors.UndefinedObject,
    errors.InvalidTableDefinition,
)
_UNUSABLE_NAMES = {"", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_BIGINT = range(-(2**63), 2**63)


class _Choice(NamedTuple):
    declared: str
    origin: Origin


def column_name(field: str) -> str:
    if "\0" in field:
        raise Rejected(tr("a field's name holds a NUL character (\\u0000), which PostgreSQL cannot store"))
    return f"{field}_" if field in _UNUSABLE_NAMES else short_name(field)


def require_unique(table: Table, key: Sequence[str]) -> None:
    names = [match_name(name, table.columns) or name for name in key]
    listed = ", ".join(names)
    for name in names:
        if name not in table.columns or table.columns[name].generated:
            raise Misconfigured(
                tr(
                    'table {table} has no writable column "{name}" for the key ({listed})',
                    table=table.name,
                    name=name,
                    listed=listed,
                )
            )
    if set(names) not in table.unique_keys:
        fix = sql.SQL("CREATE UNIQUE INDEX ON {} ({})").format(table.sql, _names(names))
        raise Misconfigured(
            f"table {table.name} has no unique index on the key ({listed}), which an upsert needs. "
            f"Create it with: {fix.as_string()}"
        )


def without_spare_nulls(rows: Rows, table: Table | None) -> Rows:
    """In a wide table, a field waits for a value before it gets a column. No null is lost, as a new column has them."""
    columns = table.columns if table else {}
    added = rows.fields.keys() - columns.keys()
    if not added or len(columns) + len(added) <= _MAX_COLUMNS_FOR_NULLS:
        return rows
    fields = {
        name: cells
        for name, cells in rows.fields.items()
        if name in columns or cells.source or cells.kinds - {NoneType, Absent}
    }
    return Rows(rows.count, fields, rows.key, rows.deletes)


def require_followed(table: Table, rows: Rows) -> None:
    for name, cells in rows.fields.items():
        if cells.source and (column := table.columns[name]).origin and not _may_change(column):
            require_held(cells, name, _held(column.declared))


class Schema:
    """Changes tables inside the caller's savepoint, so a refused message leaves no column behind."""

    def __init__(self, connection: Connection, catalog: Catalog, allow: Callable[[float], None]) -> None:
        """`allow` is told how many seconds a rewrite may take."""
        self._allow = allow
        self._connection = connection
        self._catalog = catalog

    def holds(self, table: Table, rows: Rows) -> bool:
        return all(
            name in table.columns and _next_type(table.columns[name], cells) is None
            for name, cells in rows.fields.items()
        )

    def grow(self, name: TableName, table: Table | None, rows: Rows) -> Table:
        """Create or alter the table. `rows` are named by column."""
        try:
            if table is None:
                self._create(name, rows)
            else:
                self._alter(table, rows)
        except errors.TooManyColumns:
            raise
        except (errors.DuplicateTable, errors.DuplicateColumn, errors.UniqueViolation):
            raise Unavailable(tr("another session changed table {name} at the same time", name=name)) from None
        except psycopg.Error as error:
            failure = classify(error) or Misconfigured(str(error))
            added = ", ".join(field for field in rows.fields if table and field not in table.columns)
            action = tr("add columns ({added}) to", added=added) if added else "alter" if table else "create"
            raise type(failure)(
                tr("cannot {action} table {name}. {failure}", action=action, name=name, failure=failure)
            ) from None
        grown = self._catalog.find(name)
        assert grown is not None
        return grown

    def adopt(self, table: Table, model: Table) -> None:
        """Add the columns that only `model` has, and follow it where Duto may still change a type."""
        changes = {}
        for name, column in model.columns.items():
            own = table.columns.get(name)
            if own is None:
                addition = sql.SQL("ALTER TABLE {} ADD COLUMN {} {}")
                self._connection.execute(addition.format(table.sql, sql.Identifier(name), sql.SQL(column.declared)))
                self._connection.execute(_comment(table.name, name, column.comment))
            elif _may_change(own) and (column.origin is Origin.GUESSED or column.origin is Origin.MIRRORED):
                declared = column.declared if own.origin is Origin.NULLS else _wider(own, _held(column.declared))
                if declared != own.declared or own.origin is Origin.NULLS:
                    changes[name] = _Choice(declared, column.origin)
        self._change(table, changes)

    def pin(self, copy: TableName, model: Table) -> None:
        """In a copy of `model`, keep the types that cannot change in the original."""
        pinned = (each for each in model.columns.values() if each.origin and each.pinned)
        self._mark(copy, _outdated_marks(model) | {each.name: _Choice(each.declared, Origin.FIXED) for each in pinned})

    def _create(self, name: TableName, rows: Rows) -> None:
        require_room(name, 0, rows.fields)
        self._catalog.create_schema(name.schema)
        types = {column: _first_type(cells) for column, cells in rows.fields.items()}
        parts = _definitions("{} {}", types)
        if rows.key:
            parts.append(sql.SQL("PRIMARY KEY ({})").format(_names(rows.key)))
        self._connection.execute(
            sql.SQL("CREATE TABLE {} ({})").format(sql.Identifier(*name), sql.SQL(", ").join(parts))
        )
        self._mark(name, types)

    def _alter(self, table: Table, rows: Rows) -> None:
        added = {name: cells for name, cells in rows.fields.items() if name not in table.columns}
        require_room(table.name, len(table.columns), added)
        if types := {name: _first_type(cells) for name, cells in added.items()}:
            additions = sql.SQL(", ").join(_definitions("ADD COLUMN {} {}", types))
            self._connection.execute(sql.SQL("ALTER TABLE {} {}").format(table.sql, additions))
            self._mark(table.name, types)
        known = ((table.columns[name], cells) for name, cells in rows.fields.items() if name not in added)
        self._change(table, {column.name: choice for column, cells in known if (choice := _next_type(column, cells))})

    def _change(self, table: Table, choices: Mapping[str, _Choice]) -> None:
        """Where an index or a constraint needs the old type, or someone has filled the column, it stays for good."""
        marks = _outdated_marks(table) if choices else {}
        for name, choice in choices.items():
            column = table.columns[name]
            changed = choice.declared == column.declared or self._rewrite(table, column, choice.declared)
            marks[name] = choice if changed else _Choice(column.declared, Origin.FIXED)
        self._mark(table.name, marks)

    def _rewrite(self, table: Table, column: Column, declared: str) -> bool:
        parts = {"table": table.sql, "column": sql.Identifier(column.name), "type": sql.SQL(declared)}
        self._allow(_LONGEST_REWRITE)
        self._connection.execute("SET LOCAL statement_timeout = 0")
        filled = sql.SQL("SELECT FROM {table} WHERE {column} IS NOT NULL LIMIT 1").format(**parts)
        if column.origin is Origin.NULLS and self._connection.execute(filled).rowcount:
            return False
        # By way of the text that a message has for the value: ISO 8601, base64, or a real's shortest digits.
        bytea = column.declared == "bytea"
        text = "replace(encode({column}, 'base64'), chr(10), '')" if bytea else "to_jsonb({column}) #>> '{{}}'"
        change = sql.SQL(f"ALTER TABLE {{table}} ALTER {{column}} TYPE {{type}} USING ({text})::{{type}}")
        try:
            with self._connection.transaction():
                self._connection.execute(change.format(**parts))
        except _NEEDS_OLD_TYPE:
            return False
        return True

    def _mark(self, table: TableName, types: Mapping[str, _Choice]) -> None:
        if comments := [_comment(table, name, mark(*choice)) for name, choice in types.items()]:
            self._connection.execute(sql.SQL("; ").join(comments))


def _comment(table: TableName, column: str, text: str | None) -> sql.Composed:
    return sql.SQL("COMMENT ON COLUMN {} IS {}").format(sql.Identifier(*table, column), text)


def _outdated_marks(table: Table) -> dict[str, _Choice]:
    """Format 1's guesses are known by their neighbours' comments, so all get their own before any of those changes."""
    return {
        name: _Choice(column.declared, column.origin)
        for name, column in table.columns.items()
        if column.origin and column.comment != mark(column.declared, column.origin)
    }


def _first_type(cells: Cells) -> _Choice:
    """The first value decides, so a table comes out the same however its messages were batched."""
    if cells.source:
        return _Choice(_source_type(cells.source), Origin.MIRRORED)
    if (first := cells.first()) is None:
        return _Choice("text", Origin.NULLS)
    if type(first) is int:
        return _Choice("bigint" if _within_bigint(cells) else "numeric", Origin.GUESSED)
    return _Choice(_TYPES[type(first)], Origin.GUESSED)


def _source_type(source: SourceType) -> str:
    bounded = 0 < source.precision <= _MAX_PRECISION
    return f"numeric({source.precision},{source.scale})" if bounded else _SOURCE_TYPES[source.kind]


def _held(declared: str) -> SourceType:
    """The source type that a column of Duto's making stands for."""
    if bounds := _BOUNDS.fullmatch(declared):
        return SourceType(Kind.DECIMAL, int(bounds[1]), int(bounds[2]))
    return SourceType(_KINDS.get(declared, Kind.TEXT))


def _wider(column: Column, source: SourceType) -> str:
    if _source_type(source) == column.declared or (column.origin, column.declared) == (Origin.GUESSED, "jsonb"):
        return column.declared
    return _source_type(wider(_held(column.declared), source))


def _may_change(column: Column) -> bool:
    return column.origin not in (None, Origin.FIXED) and not column.pinned


def _next_type(column: Column, cells: Cells) -> _Choice | None:
    if not _may_change(column):
        return None
    if column.origin is Origin.NULLS:
        first = _first_type(cells)
        return None if first.origin is Origin.NULLS else first
    if cells.source and (declared := _wider(column, cells.source)) != column.declared:
        return _Choice(declared, Origin.MIRRORED)
    if column.origin is Origin.GUESSED and column.declared == "bigint" and not _within_bigint(cells):
        return _Choice("numeric", Origin.GUESSED)
    return None


def _within_bigint(cells: Cells) -> bool:
    if cells.kinds == {int}:
        return min(cells.values) in _BIGINT and max(cells.values) in _BIGINT
    return not any(map(_outgrows_bigint, cells.values))


def _outgrows_bigint(value: Any) -> bool:
    if isinstance(value, Number):
        whole = whole_number(value)
        return whole is None or whole not in _BIGINT
    return isinstance(value, int) and value not in _BIGINT


def _definitions(pattern: str, types: Mapping[str, _Choice]) -> list[sql.Composed]:
    return [sql.SQL(pattern).format(sql.Identifier(name), sql.SQL(each.declared)) for name, each in types.items()]


def _names(names: Sequence[str]) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, names))
