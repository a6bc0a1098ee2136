"""Defines the interface that every warehouse implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Shape, Table
from duto_medallion.sql.dialects import Dialect


class Change(NamedTuple):
    """Describes what a commit does to one table."""

    new: Relation
    """The rows to insert, as `stage` or `stage_files` returned them."""
    keep: exp.Expr | None = None
    """A condition that selects the existing rows to keep, or None to replace them all.

    With a condition, `new` has all of the table's columns, and any further columns are text.
    """


class Rows(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


class Warehouse(ABC):
    """Gives access to one workspace's datasets.

    Queries are syntax trees in DuckDB's dialect, and every failure is a `MedallionError`. Staged rows are visible only
    to this connection, and are lost unless they are committed.
    """

    dialect: ClassVar[Dialect]

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.catalog = Catalog()
        """The catalog as of opening, or as of this connection's last commit."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def relation(self, table: Table) -> Relation:
        if (entry := self.catalog.tables.get(str(table))) is None:
            name = f"{self.prefix}_{table.layer}.{table.name}"
            raise MedallionError(tr("{table} does not exist. Run the task that builds it", table=name))
        return Relation(table.qualified(self.prefix), entry.shape, entry.rows)

    def value(self, query: exp.Query) -> Any:
        """Returns the first value of the query's first row."""
        return self.fetch(query).rows[0][0]

    def count(self, table: exp.Table, where: exp.Expr | None = None) -> int:
        return int(self.value(exp.select(exp.Count(this=exp.Star())).from_(table.copy()).where(where and where.copy())))

    @abstractmethod
    def fetch(self, query: exp.Query) -> Rows:
        """Returns all of the query's rows in memory, so give the query a limit."""

    @abstractmethod
    def stage(self, query: exp.Query, shape: Shape) -> Relation:
        """Stores the query's rows in a temporary table, with the shape's columns and types."""

    @abstractmethod
    def stage_files(self, files: Sequence[Path], shape: Shape) -> Relation:
        """Stages Parquet files that have exactly the shape's columns. It may move the files."""

    @abstractmethod
    def discard(self, staged: Relation) -> None:
        """Frees the space of a staged table now."""

    @abstractmethod
    def commit(self, changes: Mapping[Table, Change], edit: Callable[[Catalog], None]) -> None:
        """Applies the changes and edits the latest catalog, atomically."""

    @abstractmethod
    def size(self, table: Table) -> int:
        """Estimates the size of a committed table, in bytes."""

    @abstractmethod
    def interrupt(self) -> None:
        """Makes the running statement fail. It is called from another thread."""

    @abstractmethod
    def close(self) -> None: ...


def cast_to_shape(query: exp.Query, shape: Shape) -> exp.Select:
    casts = (
        exp.cast(exp.column(column.name, quoted=True), column.sql_type()).as_(column.name, quoted=True)
        for column in shape.columns
    )
    return exp.select(*casts).from_(query.subquery("built"))


def select_all(table: exp.Table, names: Sequence[str]) -> exp.Select:
    return exp.select(*(exp.column(name, quoted=True) for name in names)).from_(table.copy())
