"""Reads and hashes a loaded table, for `duto verify`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import psycopg
from psycopg import sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection, describe_error
from duto_nodes.connections.postgres_hashes import fixed_formats, hash_query, is_short, sha256, value_text
from duto_nodes.outputs.postgres.catalog import Catalog, Column, Table
from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_nodes.outputs.postgres.loader import is_value_error
from duto_nodes.outputs.postgres.schema import column_name, require_unique_index
from duto_nodes.outputs.postgres.statements import Statements
from duto_nodes.outputs.postgres.values import INTEGERS, convert_field
from duto_nodes.outputs.tables.columns import match_name
from duto_nodes.outputs.tables.comparison import TableSide
from duto_nodes.outputs.tables.names import TableTemplate
from duto_nodes.outputs.tables.rows import FieldValues, Rows
from duto_runtime.sdk.comparison import RangeHash, Row, RowId, SourceSide
from duto_runtime.sdk.errors import Misconfigured, Rejected

_COLLATIONS = """
SELECT attname, attcollation::regcollation::text FROM pg_attribute WHERE attrelid = $1::regclass AND attcollation <> 0
"""
_OTHER_INSERTERS = """
SELECT FROM pg_roles WHERE rolcanlogin AND NOT rolsuper AND rolname NOT IN (current_user, session_user)
AND has_any_column_privilege(oid, $1::regclass, 'INSERT')
"""


class PostgresSide(TableSide):
    """In the SQL, `t` is the table, or some converted messages with its columns."""

    def __init__(self, connection: Connection, config: PostgresConfig, source: SourceSide, topic: str) -> None:
        super().__init__(config, source, topic)
        self._connection = connection
        self._catalog = Catalog(connection, follow_search_path=TableTemplate(config.table).fixed is not None)
        table = self._described = self._describe()
        self._table = table or Table(self._catalog.qualify(self.requested_name), {}, [], supports_copy=False)
        self.name, self._from = str(self._table.name), f"{self._table.sql.as_string()} t"
        names = {field: match_name(column_name(field), self._table.columns) for field in self.columns}
        self._by_field = {field: self._table.columns[name] for field, name in names.items() if name}
        self.use_columns({field: column.generated for field, column in self._by_field.items()})
        if table:
            require_unique_index(table, list(map(column_name, self.key)))
            self._key = {field: self._by_field[field] for field in self.key}
            self._collations: dict[str, str] = dict(self._query(_COLLATIONS, table.sql.as_string()))
            self._order = ", ".join(map(_reference, self._key.values()))
            members = (f"{_literal(json.dumps(name) + ':')} || {_key_json(each)}" for name, each in self._key.items())
            self._id = "'{' || " + " || ',' || ".join(members) + " || '}'"
            self._require_keys()

    def is_unchanged(self) -> bool:
        return self._describe() == self._described

    def has_other_inserters(self) -> bool:
        return bool(self._query(_OTHER_INSERTERS, self._table.sql.as_string()))

    def select_ids(self, keys: Mapping[str, FieldValues]) -> list[RowId]:
        return [id for (id,) in self._select(keys, self._id)]

    def select_rows(self, fields: Mapping[str, FieldValues]) -> list[Row]:
        return self._select(fields, self._values(fields))

    def select_stored(self, ids: Sequence[RowId]) -> dict[RowId, Row]:
        # A lateral subquery with an offset makes the planner look each key up.
        row = f"SELECT * FROM {self._from} WHERE ({self._order}) = ({self._key_of('wanted.value')}) OFFSET 0"
        rows = f"json_array_elements($1::json) wanted, LATERAL ({row}) t"
        query = f"SELECT {self._id}, {self._values(self.stored)} FROM {rows}"
        return {row[0]: row[1:] for row in self._query(query, f"[{','.join(ids)}]")}

    def list_ids(self, after: RowId | None, until: RowId | None, limit: int) -> list[RowId]:
        if not self.stored:
            return []
        return [id for (id,) in self._query(self._range(self._id, after, until, limit))]

    def hash_range(self, after: RowId | None, until: RowId | None, limit: int) -> RangeHash | None:
        if not self.stored:
            return None
        texts = [_text(column) if (column := self._by_field.get(field)) else "NULL" for field in self.columns]
        [(rows, total)] = self._query(hash_query(texts, self._range("*", after, until, limit)))
        return RangeHash(rows, int(total))

    def later(self, after: RowId | None, key: bytes) -> RowId | None:
        [id] = self.identify([key])
        if id is None or after is None:
            return id or after
        [(is_later,)] = self._query(f"SELECT ({self._key_of('$1')}) > ({self._key_of('$2')})", id, after)
        return id if is_later else after

    def _describe(self) -> Table | None:
        with fixed_formats(self._connection):
            return self._catalog.find(self.requested_name)

    def _require_keys(self) -> None:
        for column in self._key.values():
            if not column.not_null and self._query(
                f"SELECT FROM {self._from} WHERE {_reference(column)} IS NULL LIMIT 1"
            ):
                raise Misconfigured(
                    tr(
                        'table {table} has rows whose key column "{column}" is null, which no source row can match. '
                        "Delete them",
                        table=self.name,
                        column=column.name,
                    )
                )

    def _values(self, fields: Iterable[str]) -> str:
        columns = (self._by_field[field] for field in fields)
        return ", ".join(_text(each) if is_short(each.type.name) else sha256(_text(each)) for each in columns)

    def _key_of(self, id: str) -> str:
        """Returns the key's values, with their columns' types and collations, from the SQL for an id."""
        return ", ".join(
            f"({id}::json ->> {_literal(field)})::{column.type.cast}"
            + (f" COLLATE {self._collations[column.name]}" if column.name in self._collations else "")
            for field, column in self._key.items()
        )

    def _range(self, output: str, after: RowId | None, until: RowId | None, limit: int) -> str:
        bounds = ((">", after), ("<=", until))
        conditions = [f"({self._order}) {sign} ({self._key_of(_literal(id))})" for sign, id in bounds if id]
        where = " AND ".join(conditions) or "true"
        return f"SELECT {output} FROM {self._from} WHERE {where} ORDER BY {self._order} LIMIT {limit:d}"

    def _select(self, fields: Mapping[str, FieldValues], output: str) -> list[Row]:
        columns = {name: self._by_field[name] for name in fields}
        converted = {
            each.name: convert_field(fields[name], each, key=name in self.key) for name, each in columns.items()
        }
        rows = Rows(len(next(iter(converted.values())).values), converted)
        try:
            with fixed_formats(self._connection):
                return Statements(self._connection, self._table, rows).select(output)
        except psycopg.Error as error:
            if not is_value_error(error):
                raise
            raise Rejected(describe_error(error)) from None

    def _query(self, query: str, *parameters: Any) -> list[Row]:
        with fixed_formats(self._connection):
            return self._connection.execute(query, parameters or None).fetchall()


def _literal(text: str) -> str:
    return sql.Literal(text).as_string()


def _reference(column: Column) -> str:
    return sql.Identifier("t", column.name).as_string()


def _text(column: Column) -> str:
    if column.type.element:  # A source's array arrives as JSON.
        return value_text(f"to_jsonb({_reference(column)})", "jsonb")
    return value_text(_reference(column), column.type.name)


def _key_json(column: Column) -> str:
    value = _reference(column)
    if column.type.name == "numeric":
        value = f"trim_scale({value})"
    elif column.type.name not in INTEGERS:
        value += "::text"
    return f"to_json({value})::text"
