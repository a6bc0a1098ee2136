"""Stores datasets as schemas of a Snowflake database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlglot import exp

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Shape, Table
from duto_medallion.warehouses.base import Rows
from duto_medallion.warehouses.server import Columns, ServerWarehouse
from duto_nodes.connections.snowflake.session import NO_COLLATION, Session, classify
from duto_nodes.connections.snowflake.settings import SnowflakeSettings
from duto_runtime import Failure


@contextmanager
def _converting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = error if isinstance(error, Failure) else classify(error)
        if failure:
            raise MedallionError(str(failure)) from None
        raise


class Snowflake(ServerWarehouse):
    dialect = "snowflake"
    placeholder = "?"
    text = f"VARCHAR {NO_COLLATION}"

    def __init__(self, prefix: str, settings: SnowflakeSettings) -> None:
        with _converting_errors():
            self._session = Session(settings)
        try:
            super().__init__(prefix)
        except BaseException:
            self.close()
            raise

    def execute(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with _converting_errors():
            return self._session.fetch_with_columns(statement, *parameters)[1]

    def fetch(self, query: exp.Query) -> Rows:
        with _converting_errors():
            columns, rows = self._session.fetch_with_columns(self.sql(query))
        return Rows([name.lower() for name in columns], rows)

    def new_temporary_name(self) -> exp.Table:
        self.execute(f"USE SCHEMA {self.sql(exp.to_identifier(f'{self.prefix}_bronze'))}")
        return super().new_temporary_name()

    def columns(self, table: exp.Table) -> Columns | None:
        with _converting_errors():
            described = self._session.run_if_exists(f"DESCRIBE TABLE {self.sql(table)}")
        return None if described is None else {column["name"].lower(): column["type"] for column in described}

    def has_schema(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM INFORMATION_SCHEMA.SCHEMATA WHERE SCHEMA_NAME = ?", name.upper()))

    def copy_in(self, file: Path, table: exp.Table, shape: Shape) -> None:
        name = table.name.upper()
        self.execute(f"PUT {self.sql(exp.Literal.string(f'file://{file}'))} @%{name} AUTO_COMPRESS = FALSE")
        self.execute(
            f"COPY INTO {name} FROM @%{name}/ FILES = ({self.sql(exp.Literal.string(file.name))}) "
            "FILE_FORMAT = (TYPE = PARQUET NULL_IF = () USE_LOGICAL_TYPE = TRUE) "
            "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
        )

    def replace_table_ddl(self, table: str, staged: str, definition: str) -> list[str]:
        """Creates the table with its new rows. Snowflake commits DDL at once, so an empty table would be visible."""
        return [f"CREATE OR REPLACE TABLE {table} ({definition}) COPY GRANTS AS SELECT * FROM {staged}"]

    def transact(self, ddl: list[str], work: Callable[[], None]) -> None:
        for statement in ["COMMIT", *ddl, "BEGIN"]:
            self.execute(statement)
        try:
            work()
        except BaseException:
            with suppress(MedallionError):
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def size(self, table: Table) -> int:
        rows = self.execute(
            "SELECT BYTES FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
            f"{self.prefix}_{table.layer}".upper(),
            table.name.upper(),
        )
        return int(rows[0][0] or 0) if rows else 0

    def interrupt(self) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()
