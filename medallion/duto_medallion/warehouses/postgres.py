"""Stores datasets as schemas of a PostgreSQL database."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from sqlglot import exp

from duto_i18n import join, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Shape, Table
from duto_medallion.warehouses import duckdb_engine
from duto_medallion.warehouses.base import Rows
from duto_medallion.warehouses.server import Columns, ServerWarehouse
from duto_nodes.connections import postgres
from duto_runtime import Failure

_LOCK_WAIT_SECONDS = 60.0
_COLUMNS_QUERY = """
    SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


@contextmanager
def _converting_errors() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise MedallionError(str(failure)) from None
    except psycopg.Error as error:
        raise MedallionError(join(": ", ["PostgreSQL", postgres.describe_error(error)])) from error


class Postgres(ServerWarehouse):
    dialect = "postgres"
    placeholder = "$1"

    def __init__(self, prefix: str, dsn: str) -> None:
        with _converting_errors():
            self._connection = postgres.connect(dsn)
        try:
            self.execute("SET TIME ZONE 'UTC'; SET DateStyle = 'ISO, YMD'; SET standard_conforming_strings = on")
            super().__init__(prefix)
        except BaseException:
            self.close()
            raise

    def execute(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with _converting_errors():
            cursor = self._connection.execute(statement.encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []

    def fetch(self, query: exp.Query) -> Rows:
        with _converting_errors(), self._connection.transaction():
            self._connection.execute("SET TRANSACTION READ ONLY")
            cursor = self._connection.execute(self.sql(query).encode())
            return Rows([column.name for column in cursor.description or ()], cursor.fetchall())

    def columns(self, table: exp.Table) -> Columns | None:
        return dict(self.execute(_COLUMNS_QUERY, self.sql(table))) or None

    def has_schema(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", name))

    def finish_staging(self, table: exp.Table, shape: Shape) -> Relation:
        self.execute(f"ANALYZE {self.sql(table)}")
        return super().finish_staging(table, shape)

    def copy_in(self, file: Path, table: exp.Table, shape: Shape) -> None:
        """Loads a Parquet file by way of CSV. PostgreSQL's text cannot hold NUL, which becomes U+FFFD."""
        csv_file = file.with_suffix(".csv")
        values = ", ".join(
            f"replace(#{number}, chr(0), chr(65533))" if column.type == "text" else f"#{number}"
            for number, column in enumerate(shape.columns, 1)
        )
        with duckdb_engine.converting_errors(), duckdb_engine.connect(file.parent / "spill", [file.parent]) as local:
            rows = f"SELECT {values} FROM read_parquet($1, hive_partitioning = false)"
            local.execute(f"COPY ({rows}) TO $2 (HEADER false, FORCE_QUOTE *)", [str(file), str(csv_file)])
        statement = f"COPY {self.sql(table)} FROM STDIN (FORMAT csv)".encode()
        with _converting_errors(), csv_file.open("rb") as lines, self._connection.cursor().copy(statement) as copy:
            while block := lines.read(1 << 20):
                copy.write(block)
        csv_file.unlink()

    def replace_table_ddl(self, table: str, staged: str, definition: str) -> list[str]:
        return [f"DROP TABLE {table}", f"CREATE TABLE {table} ({definition})"]

    def transact(self, ddl: list[str], work: Callable[[], None]) -> None:
        """Runs the DDL and the work in one transaction.

        DDL that waits for one reader would block every later reader, so it times out quickly and is retried.
        """
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                with _converting_errors(), self._connection.transaction():
                    for statement in ["SET LOCAL lock_timeout = '200ms'", *ddl, "SET LOCAL lock_timeout = '10min'"]:
                        self.execute(statement)
                    return work()
            except MedallionError as error:
                if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
                    raise
                if time.monotonic() > deadline:
                    raise MedallionError(
                        tr("a table's columns must change, and a long query keeps it locked")
                    ) from None
                time.sleep(1)

    def size(self, table: Table) -> int:
        return self.execute("SELECT pg_table_size(to_regclass($1))", self.sql(table.qualified(self.prefix)))[0][0] or 0

    def interrupt(self) -> None:
        self._connection.cancel_safe()

    def close(self) -> None:
        self._connection.close()
