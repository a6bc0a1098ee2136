"""Reads a loaded table, for `duto verify`. Its rows are compared one by one, by Snowflake's own hash of each value."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, describe_error, is_row_error, quoted
from duto_nodes.outputs.snowflake.catalog import Column, find_table
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.staging import require_key_columns
from duto_nodes.outputs.snowflake.statements import cast_text
from duto_nodes.outputs.snowflake.values import convert_field
from duto_nodes.outputs.tables.columns import match_name
from duto_nodes.outputs.tables.comparison import TableSide
from duto_nodes.outputs.tables.rows import FieldValues
from duto_runtime.sdk.comparison import Row, RowId, SourceSide
from duto_runtime.sdk.errors import Misconfigured, Rejected

# These give a key's whole value, as a text that `cast_text` reads.
_KEY_TEXTS = {
    "BINARY": "BASE64_ENCODE({})",
    "DATE": "TO_VARCHAR({}, 'YYYY-MM-DD')",
    "TIME": "TO_VARCHAR({}, 'HH24:MI:SS.FF9')",
    "TIMESTAMP_NTZ": "TO_VARCHAR({}, 'YYYY-MM-DD HH24:MI:SS.FF9')",
    **dict.fromkeys(
        ("TIMESTAMP_TZ", "TIMESTAMP_LTZ"), "TO_VARCHAR(CONVERT_TIMEZONE('UTC', {}), 'YYYY-MM-DD HH24:MI:SS.FF9') || 'Z'"
    ),
}


class SnowflakeSide(TableSide):
    """In the SQL, `t` is the table, and `s` has the rows of a query's parameter."""

    def __init__(self, session: Session, config: SnowflakeConfig, source: SourceSide, topic: str) -> None:
        super().__init__(config, source, topic)
        self._session = session
        table = self._table = find_table(session, self.requested_name)
        self.name = str(table.name)
        names = {field: match_name(table.column_name(field), table.columns) for field in self.columns}
        self._by_field = {field: table.columns[name] for field, name in names.items() if name}
        self.use_columns({field: column.generated for field, column in self._by_field.items()})
        if table.columns:
            require_key_columns(table, self.key)
            self._key = [self._by_field[field] for field in self.key]
            self._key_texts = ", ".join(
                _KEY_TEXTS.get(each.type, "{}::VARCHAR").format(_at(each)) for each in self._key
            )
            self._require_distinct_keys()

    def is_unchanged(self) -> bool:
        return find_table(self._session, self.requested_name) == self._table

    def select_ids(self, keys: Mapping[str, FieldValues]) -> list[RowId]:
        return list(map(self._to_id, self._select(keys, self._key_texts)))

    def select_rows(self, fields: Mapping[str, FieldValues]) -> list[Row]:
        return self._select(fields, self._hashes(fields))

    def select_stored(self, ids: Sequence[RowId]) -> dict[RowId, Row]:
        match = " AND ".join(f"{_at(column)} = {_at(column, 's')}" for column in self._key)
        rows = self._query(
            f"SELECT {self._key_texts}, {self._hashes(self.stored)} FROM {self._table.sql} t "
            f"JOIN ({_parameter_rows(self._key)}) s ON {match}",
            map(_from_id, ids),
        )
        return {self._to_id(row[: len(self._key)]): row[len(self._key) :] for row in rows}

    def list_ids(self, after: RowId | None, until: RowId | None, limit: int) -> list[RowId]:
        """`until` is always None, since the table is not divided into ranges."""
        if not self.stored:
            return []
        follows = "FALSE"
        for column in reversed(self._key):
            follows = f"({_at(column)} > {_at(column, 's')} OR {_at(column)} = {_at(column, 's')} AND {follows})"
        query = (
            f"SELECT {self._key_texts} FROM {self._table.sql} t"
            + (f", ({_parameter_rows(self._key)}) s WHERE {follows}" if after else "")
            + f" ORDER BY {', '.join(map(_at, self._key))} LIMIT {limit:d}"
        )
        return list(map(self._to_id, self._query(query, [_from_id(after)] if after else None)))

    def _require_distinct_keys(self) -> None:
        """Snowflake does not enforce a primary key."""
        key = list(map(_at, self._key))
        faults = " OR ".join(["COUNT(*) > 1", *(f"{column} IS NULL" for column in key)])
        query = f"SELECT 1 FROM {self._table.sql} t GROUP BY {', '.join(key)} HAVING {faults} LIMIT 1"
        if self._query(query, None):
            raise Misconfigured(
                tr(
                    "table {table} has rows whose key ({key}) is repeated or null. Delete them, and then repair",
                    table=self.name,
                    key=", ".join(column.name for column in self._key),
                )
            )

    def _to_id(self, texts: Sequence[str]) -> RowId:
        values = zip(self._key, texts, strict=True)
        typed = (msgspec.Raw(text) if column.type == "NUMBER" else text for column, text in values)
        return msgspec.json.encode(dict(zip(self.key, typed, strict=True))).decode()

    def _hashes(self, fields: Iterable[str]) -> str:
        columns = (_at(self._by_field[field]) for field in fields)
        return ", ".join(f"IFF({column} IS NULL, NULL, HASH({column})::VARCHAR)" for column in columns)

    def _select(self, fields: Mapping[str, FieldValues], output: str) -> list[Row]:
        columns = [self._by_field[name] for name in fields]
        texts = [
            convert_field(field, column, key=name in self.key).to_pylist()
            for (name, field), column in zip(fields.items(), columns, strict=True)
        ]
        query = f'SELECT {output} FROM ({_parameter_rows(columns)}) t ORDER BY t."_duto_index"'
        try:
            return self._query(query, zip(*texts, strict=True))
        except errors.Error as error:
            if not is_row_error(error):
                raise
            raise Rejected(describe_error(error)) from None

    def _query(self, query: str, rows: Iterable[Sequence[Any]] | None) -> list[Row]:
        parameters = [] if rows is None else [msgspec.json.encode(list(rows)).decode()]
        return self._session.fetch_with_columns(query, *parameters)[1]


def _at(column: Column, alias: str = "t") -> str:
    return f"{alias}.{quoted(column.name)}"


def _parameter_rows(columns: Sequence[Column]) -> str:
    """Returns a query for the rows in its parameter, which is a JSON array of arrays of texts."""
    values = (
        f"{cast_text(f'(f.value[{index}]::VARCHAR)', column)} AS {quoted(column.name)}"
        for index, column in enumerate(columns)
    )
    return f'SELECT f.index AS "_duto_index", {", ".join(values)} FROM TABLE(FLATTEN(INPUT => PARSE_JSON(?))) f'


def _from_id(id: RowId) -> list[str]:
    return list(json.loads(id, parse_int=str, parse_float=str).values())
