"""What a run asks of a warehouse."""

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
    new: Relation
    """As `stage` or `stage_files` gave it."""
    keep: exp.Expr | None = None
    """A condition that picks the table's rows that stay. Then `new` has all its columns, and any more are text."""


class Rows(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


class Warehouse(ABC):
    """One workspace's datasets. Trees are in DuckDB's dialect, and every failure is a `MedallionError`.

    What is staged is seen by this connection alone, and is gone if it is not committed.
    """

    dialect: ClassVar[Dialect]

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.catalog = Catalog()
        """As of opening, or of this connection's last commit."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def relation(self, table: Table) -> Relation:
        if (entry := self.catalog.tables.get(str(table))) is None:
            raise MedallionError(
                tr(
                    "{prefix}_{layer}.{table} does not exist. Run the task that builds it",
                    prefix=self.prefix,
                    layer=table.layer,
                    table=table.name,
                )
            )
        return Relation(table.qualified(self.prefix), entry.shape, entry.rows)

    def value(self, query: exp.Query) -> Any:
        return self.fetch(query).rows[0][0]

    def count(self, table: exp.Table, where: exp.Expr | None = None) -> int:
        return int(self.value(exp.select(exp.Count(this=exp.Star())).from_(table.copy()).where(where and where.copy())))

    @abstractmethod
    def fetch(self, query: exp.Query) -> Rows:
        """All of its rows, so give it a limit."""

    @abstractmethod
    def stage(self, query: exp.Query, shape: Shape) -> Relation:
        """Store the columns of the query that the shape names, with the shape's types."""

    @abstractmethod
    def stage_files(self, files: Sequence[Path], shape: Shape) -> Relation:
        """The same for Parquet files, each with exactly the shape's columns. It may move them."""

    @abstractmethod
    def discard(self, staged: Relation) -> None:
        """Free its room now."""

    @abstractmethod
    def commit(self, changes: Mapping[Table, Change], edit: Callable[[Catalog], None]) -> None:
        """Make the changes, and the edit of the latest catalog, visible together or not at all."""

    @abstractmethod
    def size(self, table: Table) -> int:
        """About how many bytes a committed table takes."""

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread: make the statement that is running fail."""

    @abstractmethod
    def close(self) -> None: ...


def typed(query: exp.Query, shape: Shape) -> exp.Select:
    casts = (
        exp.cast(exp.column(each.name, quoted=True), each.sql_type()).as_(each.name, quoted=True)
        for each in shape.columns
    )
    return exp.select(*casts).from_(query.subquery("built"))


def select_all(table: exp.Table, names: Sequence[str]) -> exp.Select:
    return exp.select(*(exp.column(name, quoted=True) for name in names)).from_(table.copy())
