"""What PostgreSQL and Snowflake share: work is staged in temporary tables, and copied over in one transaction.

Rows are deleted and inserted, since that blocks no reader and keeps a table's grants and views.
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
from duto_medallion.warehouses.base import Change, Warehouse, select_all, typed

CATALOG = Table("bronze", "_duto_catalog")

Columns = dict[str, Any]
"""A table's columns in order, each with whatever tells its type from another."""


class ServerWarehouse(Warehouse):
    placeholder: ClassVar[str]
    text: ClassVar[str] = "TEXT"
    """The type of a text column."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self._catalog_table = self.sql(CATALOG.qualified(prefix))
        self._exists = self.columns(CATALOG.qualified(prefix)) is not None
        if self._exists:
            self.catalog = self._stored_catalog()

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def columns(self, table: exp.Table) -> Columns | None:
        """None if there is no such table."""

    @abstractmethod
    def has_schema(self, name: str) -> bool:
        """Asked first, since a role that was given the schemas need not be able to create them."""

    @abstractmethod
    def copy_in(self, file: Path, table: exp.Table, shape: Shape) -> None: ...

    @abstractmethod
    def transact(self, reshape: list[str], work: Callable[[], None]) -> None:
        """Run the DDL and then the work, and commit; the DDL too in that transaction, if the server can."""

    @abstractmethod
    def replacing(self, table: str, staged: str, definition: str) -> list[str]:
        """The DDL that gives an existing table other columns."""

    def sql(self, tree: exp.Expr) -> str:
        return render(tree, self.dialect)

    def temporary(self) -> exp.Table:
        return exp.table_(f"_duto_{uuid.uuid4().hex}")

    def stage(self, query: exp.Query, shape: Shape) -> Relation:
        table = self._create_temporary(shape)
        self.execute(f"INSERT INTO {self.sql(table)} {self.sql(typed(query, shape))}")
        return self.staged(table, shape)

    def stage_files(self, files: Sequence[Path], shape: Shape) -> Relation:
        table = self._create_temporary(shape)
        for file in files:
            self.copy_in(file, table, shape)
        return self.staged(table, shape)

    def staged(self, table: exp.Table, shape: Shape) -> Relation:
        return Relation(table, shape, self.count(table))

    def discard(self, staged: Relation) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.sql(staged.table)}")

    def commit(self, changes: Mapping[Table, Change], edit: Callable[[Catalog], None]) -> None:
        self._create_datasets()
        edited = []

        def work() -> None:
            self.execute(f"UPDATE {self._catalog_table} SET id = id")  # Writers take turns.
            edit(catalog := self._stored_catalog())
            for table, change in changes.items():
                self._copy_over(table.qualified(self.prefix), change)
            document = msgspec.json.encode(catalog, enc_hook=plain).decode()
            self.execute(f"UPDATE {self._catalog_table} SET document = {self.placeholder}", document)
            edited.append(catalog)

        reshape = [each for table, change in changes.items() for each in self._reshape(table, change)]
        self.transact(reshape, work)
        self.catalog = edited[-1]
        with suppress(MedallionError):  # It is committed, and the session's end drops them too.
            for change in changes.values():
                self.discard(change.new)

    def _reshape(self, table: Table, change: Change) -> list[str]:
        target, new = table.qualified(self.prefix), change.new
        name, present = self.sql(target), self.columns(target)
        if present is None:
            return [f"CREATE TABLE {name} ({self._definition(new.shape)})"]
        if str(table) not in self.catalog.tables and self.count(target):
            raise MedallionError(
                tr("{name} exists, and Duto did not build it. Rename the task, or drop that table", name=name)
            )
        if change.keep is not None:
            added = (exp.to_identifier(column) for column in new.shape.names if column not in present)
            return [f"ALTER TABLE {name} ADD COLUMN {self.sql(column)} {self.text} DEFAULT ''" for column in added]
        if list(present.items()) == list((self.columns(new.table) or {}).items()):
            return []
        return self.replacing(name, self.sql(new.table), self._definition(new.shape))

    def _copy_over(self, target: exp.Table, change: Change) -> None:
        names = change.new.shape.names
        if change.keep is None:
            self.execute(self.sql(exp.delete(target)))
        elif change.keep != exp.true():
            self.execute(self.sql(exp.delete(target, where=exp.not_(exp.func("coalesce", change.keep, exp.false())))))
        columns = [exp.to_identifier(name) for name in names]
        self.execute(self.sql(exp.insert(select_all(change.new.table, names), target, columns=columns)))

    def _create_temporary(self, shape: Shape) -> exp.Table:
        self._create_datasets()
        table = self.temporary()
        self.execute(f"CREATE TEMPORARY TABLE {self.sql(table)} ({self._definition(shape)})")
        return table

    def _definition(self, shape: Shape) -> str:
        types = {each.name: self.text if each.type == "text" else self.sql(each.sql_type()) for each in shape.columns}
        return ", ".join(f"{self.sql(exp.to_identifier(name))} {type_}" for name, type_ in types.items())

    def _create_datasets(self) -> None:
        if self._exists:
            return
        for layer in LAYERS:
            if not self.has_schema(schema := f"{self.prefix}_{layer}"):
                self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.sql(exp.to_identifier(schema))}")
        self.execute(
            f"CREATE TABLE IF NOT EXISTS {self._catalog_table} AS SELECT 1 AS id, CAST('{{}}' AS TEXT) AS document"
        )
        self._exists = True

    def _stored_catalog(self) -> Catalog:
        return Catalog.decode(self.execute(f"SELECT document FROM {self._catalog_table}")[0][0])
