"""Implements what PostgreSQL and Snowflake share: staging in temporary tables, and committing in one transaction.

A commit deletes and inserts rows, since that blocks no reader and keeps a table's grants and views.
"""

import uuid
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from sqlglot import exp

from duto_i18n import plain, tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import LAYERS, Relation, Shape, Table
from duto_medallion.sql.dialects import render
from duto_medallion.warehouses.base import Change, Warehouse, cast_to_shape, select_all

CATALOG_TABLE = Table("bronze", "_duto_catalog")

Columns = dict[str, Any]
"""A table's columns in order, each with a value that identifies its type."""


class ServerWarehouse(Warehouse):
    """Implements staging and commits in SQL. A subclass supplies the connection and its server's DDL."""

    placeholder: ClassVar[str]
    """The driver's placeholder for a statement's first parameter."""
    text: ClassVar[str] = "TEXT"
    """The SQL type of a text column."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self._catalog_table = self.sql(CATALOG_TABLE.qualified(prefix))
        self._datasets_exist = self.columns(CATALOG_TABLE.qualified(prefix)) is not None
        if self._datasets_exist:
            self.catalog = self._read_catalog()

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def columns(self, table: exp.Table) -> Columns | None:
        """Returns the table's columns, or None if there is no such table."""

    @abstractmethod
    def has_schema(self, name: str) -> bool:
        """Checks for a schema. A role that was granted the schemas may lack the right to create them."""

    @abstractmethod
    def copy_in(self, file: Path, table: exp.Table, shape: Shape) -> None: ...

    @abstractmethod
    def transact(self, ddl: list[str], work: Callable[[], None]) -> None:
        """Runs the DDL and then the work, and commits. The DDL is part of the transaction if the server allows that."""

    @abstractmethod
    def replace_table_ddl(self, table: str, staged: str, definition: str) -> list[str]:
        """Returns the statements that replace an existing table by one with other columns."""

    def sql(self, tree: exp.Expr) -> str:
        return render(tree, self.dialect)

    def new_temporary_name(self) -> exp.Table:
        return exp.table_(f"_duto_{uuid.uuid4().hex}")

    def stage(self, query: exp.Query, shape: Shape) -> Relation:
        table = self._create_temporary(shape)
        self.execute(f"INSERT INTO {self.sql(table)} {self.sql(cast_to_shape(query, shape))}")
        return self.finish_staging(table, shape)

    def stage_files(self, files: Sequence[Path], shape: Shape) -> Relation:
        table = self._create_temporary(shape)
        for file in files:
            self.copy_in(file, table, shape)
        return self.finish_staging(table, shape)

    def finish_staging(self, table: exp.Table, shape: Shape) -> Relation:
        return Relation(table, shape, self.count(table))

    def discard(self, staged: Relation) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.sql(staged.table)}")

    def commit(self, changes: Mapping[Table, Change], edit: Callable[[Catalog], None]) -> None:
        self._create_datasets()
        catalogs = []

        def work() -> None:
            # This update locks the catalog's one row, so that writers commit one after another.
            self.execute(f"UPDATE {self._catalog_table} SET id = id")
            catalog = self._read_catalog()
            edit(catalog)
            for table, change in changes.items():
                self._apply_change(table.qualified(self.prefix), change)
            document = msgspec.json.encode(catalog, enc_hook=plain).decode()
            self.execute(f"UPDATE {self._catalog_table} SET document = {self.placeholder}", document)
            catalogs.append(catalog)

        ddl = [each for table, change in changes.items() for each in self._schema_changes(table, change)]
        self.transact(ddl, work)
        # The transaction may have been retried, and only its last attempt committed.
        self.catalog = catalogs[-1]
        # The commit has succeeded, so a failure here must not fail it. The session's end drops these tables anyway.
        with suppress(MedallionError):
            for change in changes.values():
                self.discard(change.new)

    def _schema_changes(self, table: Table, change: Change) -> list[str]:
        """Returns the DDL that the table needs before the change. It refuses to overwrite another owner's rows."""
        target, new = table.qualified(self.prefix), change.new
        name, existing = self.sql(target), self.columns(target)
        if existing is None:
            return [f"CREATE TABLE {name} ({self._column_definitions(new.shape)})"]
        is_in_catalog = str(table) in self.catalog.tables
        if not is_in_catalog and self.count(target):
            raise MedallionError(
                tr("{table} exists, and Duto did not build it. Rename the task, or drop that table", table=name)
            )
        if change.keep is not None:
            added = (exp.to_identifier(column) for column in new.shape.names if column not in existing)
            return [f"ALTER TABLE {name} ADD COLUMN {self.sql(column)} {self.text} DEFAULT ''" for column in added]
        if list(existing.items()) == list((self.columns(new.table) or {}).items()):
            return []
        return self.replace_table_ddl(name, self.sql(new.table), self._column_definitions(new.shape))

    def _apply_change(self, target: exp.Table, change: Change) -> None:
        names = change.new.shape.names
        if change.keep is None:
            self.execute(self.sql(exp.delete(target)))
        elif change.keep != exp.true():
            # A row for which the condition is null is deleted too.
            self.execute(self.sql(exp.delete(target, where=exp.not_(exp.func("coalesce", change.keep, exp.false())))))
        columns = [exp.to_identifier(name) for name in names]
        self.execute(self.sql(exp.insert(select_all(change.new.table, names), target, columns=columns)))

    def _create_temporary(self, shape: Shape) -> exp.Table:
        self._create_datasets()
        table = self.new_temporary_name()
        self.execute(f"CREATE TEMPORARY TABLE {self.sql(table)} ({self._column_definitions(shape)})")
        return table

    def _column_definitions(self, shape: Shape) -> str:
        types = {each.name: self.text if each.type == "text" else self.sql(each.sql_type()) for each in shape.columns}
        return ", ".join(f"{self.sql(exp.to_identifier(name))} {type_}" for name, type_ in types.items())

    def _create_datasets(self) -> None:
        if self._datasets_exist:
            return
        for layer in LAYERS:
            if not self.has_schema(schema := f"{self.prefix}_{layer}"):
                self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.sql(exp.to_identifier(schema))}")
        self.execute(
            f"CREATE TABLE IF NOT EXISTS {self._catalog_table} AS SELECT 1 AS id, CAST('{{}}' AS TEXT) AS document"
        )
        self._datasets_exist = True

    def _read_catalog(self) -> Catalog:
        return Catalog.decode(self.execute(f"SELECT document FROM {self._catalog_table}")[0][0])
