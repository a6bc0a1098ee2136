"""Loads a lookup from PostgreSQL into DuckDB."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import msgspec
import psycopg
from psycopg.types.string import TextLoader

from duto_i18n import tr
from duto_nodes.connections import postgres
from duto_nodes.transforms.sql.config import Lookup
from duto_nodes.transforms.sql.engine import Engine
from duto_nodes.transforms.sql.syntax import QueryError, identifier
from duto_nodes.transforms.sql.values import decimal_type
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

MAX_LOOKUP_BYTES = 128 * 1024 * 1024
LOAD_SECONDS = 120
_FETCH_ROWS = 2000
_STAGED = "_duto_lookup"
_SESSION = f"""
SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '{LOAD_SECONDS}s';
SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC; SET LOCAL extra_float_digits = 3
"""  # verbatim
_TYPES = {
    "bool": "BOOLEAN",
    **dict.fromkeys(("int2", "int4", "int8"), "BIGINT"),
    **dict.fromkeys(("float4", "float8"), "DOUBLE"),
    **{name: name.upper() for name in ("date", "time", "timestamp", "timestamptz")},
}
"""DuckDB's type for each of PostgreSQL's. `_typed` handles the others."""


class LookupTable:
    def __init__(self, engine: Engine, name: str, settings: Lookup) -> None:
        self._engine = engine
        self._name = name
        self._settings = settings
        self._due = -math.inf
        self.rows = 0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def load(self) -> None:
        """Replaces the table with what its query gives now."""
        try:
            columns = self._stage()
            select_list = ", ".join(
                f"{self._typed(f'c{place}', name, kind)} AS {identifier(name)}"
                for place, (name, kind) in enumerate(columns)
            )
            with self._engine.guarded():
                self._engine.connection.execute(
                    f"CREATE OR REPLACE TABLE {identifier(self._name)} AS SELECT {select_list} FROM {_STAGED};"
                    f"DROP TABLE {_STAGED}"
                )
        except (Failure, QueryError, psycopg.Error) as error:
            cause = postgres.classify(error) or error
            kind = Unavailable if isinstance(cause, Unavailable) else Misconfigured
            raise kind(tr('the lookup "{name}" cannot be loaded: {error}', name=self._name, error=cause)) from None
        self._due = time.monotonic() + seconds(self._settings.refresh)

    def _stage(self) -> list[tuple[str, str]]:
        """Copies the rows as text. Returns each column's name, and its type in PostgreSQL."""
        with postgres.connect(self._settings.dsn) as connection, connection.transaction():
            connection.execute(_SESSION)
            known = connection.adapters.types
            for each in known:
                connection.adapters.register_loader(each.oid, TextLoader)
                connection.adapters.register_loader(each.array_oid, TextLoader)
            with psycopg.RawServerCursor(connection, "lookup") as cursor:
                cursor.execute(self._settings.query.encode())
                columns = [
                    (each.name, info.name if (info := known.get(each.type_code)) and info.oid == each.type_code else "")
                    for each in cursor.description or ()
                ]
                _check_names([name for name, _ in columns])
                self._engine.declare(_STAGED, [(f"c{place}", "VARCHAR") for place in range(len(columns))])
                self.rows = size = 0
                while rows := cursor.fetchmany(_FETCH_ROWS):
                    self.rows += len(rows)
                    if (size := size + self._insert(rows)) > MAX_LOOKUP_BYTES:
                        raise Misconfigured(
                            tr(
                                "it has more than {limit} MiB. Select fewer rows or columns",
                                limit=MAX_LOOKUP_BYTES // 2**20,
                            )
                        )
        return columns

    def _insert(self, rows: Sequence[tuple[str | None, ...]]) -> int:
        """Stages some rows, and returns their size."""
        parameters = [msgspec.json.encode(values).decode() for values in zip(*rows, strict=True)]
        columns = ", ".join(["""unnest(from_json(?, '["VARCHAR"]'))"""] * len(parameters))
        with self._engine.guarded():
            self._engine.connection.execute(f"INSERT INTO {_STAGED} SELECT {columns}", parameters)
        return sum(map(len, parameters))

    def _typed(self, column: str, name: str, kind: str) -> str:
        if kind == "bpchar":
            return f"rtrim({column})"  # PostgreSQL ignores the padding when it compares.
        if kind in ("json", "jsonb"):
            return f"_duto_marked({column})"
        if kind != "numeric":
            return f"{column}::{_TYPES.get(kind, 'VARCHAR')}"
        ((whole, places),) = self._engine.connection.execute(
            f"""SELECT max(length(ltrim(split_part({column}, '.', 1), '-0'))),
                max(length(rtrim(split_part({column}, '.', 2), '0'))) FROM {_STAGED}"""
        ).fetchall()
        if (sql_type := decimal_type(whole or 0, places or 0)) is None:
            raise Misconfigured(tr('its column "{name}" has more than 38 digits. Round it in the query', name=name))
        return f"{column}::{sql_type}"


def _check_names(names: list[str]) -> None:
    if not names:
        raise Misconfigured(tr("its query selects no column"))
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise Misconfigured(tr('it has two columns named "{name}". Rename one', name=name))
