"""A query that grows by one CTE for each step, and the shape of its rows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from msgspec import structs
from sqlglot import exp

from duto_medallion.base.tables import Column, Shape
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.names import INTERNAL, Marks, check_distinct, find
from duto_medallion.sql.values import Value


class Flow:
    """A column that tells which rows share a repeated value is carried under an internal name once a step drops it."""

    def __init__(self, source: exp.Table | exp.Query, shape: Shape, dialect: Dialect, marks: Marks) -> None:
        self.dialect, self.marks = dialect, marks
        self.columns, self.grain = marks.apply(shape.columns), shape.grain
        self.fanned_by: str | None = None
        """The join that last multiplied these rows."""
        self._ctes: list[exp.CTE] = []
        self._numbers = count(1)
        self._first = len(list(source.find_all(exp.CTE))) + 1
        self.table = source.copy() if isinstance(source, exp.Table) else self.named(source.copy())

    @property
    def visible(self) -> list[Column]:
        return [each for each in self.columns if not each.name.startswith(INTERNAL)]

    def find(self, name: str) -> Column:
        return find(name, self.columns)

    def compiler(self, *, windows: bool = False) -> Compiler:
        return Compiler(self.columns, self.dialect, windows=windows)

    def internal_name(self) -> str:
        return f"{INTERNAL}{next(self._numbers)}"

    def select(self, *more: exp.Expr) -> exp.Select:
        """Of all the columns so far."""
        return exp.select(*columns(each.name for each in self.columns), *more).from_(self.table.copy())

    def named(self, query: exp.Query) -> exp.Table:
        name = f"step_{self._first + len(self._ctes)}"
        self._ctes.append(exp.CTE(this=query, alias=exp.TableAlias(this=exp.to_identifier(name))))
        return exp.table_(name)

    def advance(self, query: exp.Query, made: Sequence[Column], grain: tuple[str, ...] | None) -> None:
        check_distinct(each.name for each in made)
        self.table, self.columns, self.grain = self.named(query), self.marks.apply(made), grain

    def assign(self, values: Mapping[str, Value]) -> None:
        """Replaces the columns of those names in their places, and adds the others."""
        self.project({each.name: each for each in self.visible} | dict(values))

    def project(self, outputs: Mapping[str, Column | Value]) -> None:
        """A `Column` is kept as it is, perhaps under another name."""
        moved = {each.name: name for name, each in outputs.items() if isinstance(each, Column)}
        needed = {key for each in outputs.values() if each.repeat for key in each.repeat.key or ()}
        outputs = dict(outputs)
        for column in self.columns:
            if column.name in needed and column.name not in moved:
                moved[column.name] = self.internal_name()
                outputs[moved[column.name]] = structs.replace(column, repeat=None)
        trees, made = [], []
        for name, each in outputs.items():
            tree = exp.column(each.name, quoted=True) if isinstance(each, Column) else each.tree.copy()
            trees.append(tree if isinstance(each, Column) and each.name == name else tree.as_(name, quoted=True))
            made.append(
                rekeyed(structs.replace(each, name=name) if isinstance(each, Column) else each.column(name), moved)
            )
        query = exp.select(*trees, copy=False).from_(self.table.copy(), copy=False)
        if self.dialect == "postgres" and any(isinstance(each, Value) for each in outputs.values()):
            query = query.offset(0, copy=False)  # Or it pastes each expression into every use, step after step.
        self.advance(query, made, renamed(self.grain, moved))

    def complete(self, query: exp.Select) -> exp.Select:
        """A query over the flow's CTEs, with them."""
        if self._ctes:
            query.set("with_", exp.With(expressions=[each.copy() for each in self._ctes]))
        return query

    def result(self) -> tuple[exp.Select, Shape]:
        kept = {each.name: each.name for each in self.visible}
        shape = Shape(tuple(rekeyed(each, kept) for each in self.visible), renamed(self.grain, kept))
        return self.complete(exp.select(*columns(kept)).from_(self.table.copy())), shape


def columns(names: Iterable[str], table: str | None = None) -> list[exp.Column]:
    return [exp.column(name, table, quoted=True) for name in names]


def row_number(parts: Sequence[exp.Expr], order: Sequence[exp.Expr] = ()) -> exp.Window:
    """Snowflake needs an order, even where any will do."""
    order = order or [exp.Ordered(this=exp.Literal.number(1), nulls_first=False)]
    return exp.Window(this=exp.RowNumber(), partition_by=list(parts), order=exp.Order(expressions=list(order)))


def repeated(source: exp.Expr, keys: Sequence[exp.Expr]) -> exp.Select:
    """Gives a row for each value of the keys that several rows have."""
    several = exp.Count(this=exp.Star()) > 1
    query = exp.select(exp.Count(this=exp.Star()).as_("copies")).from_(source.copy()).having(several)
    return query.group_by(*(each.copy() for each in keys)) if keys else query


def renamed(names: tuple[str, ...] | None, moved: Mapping[str, str]) -> tuple[str, ...] | None:
    """None if any of them is gone."""
    return None if names is None or not moved.keys() >= set(names) else tuple(moved[name] for name in names)


def rekeyed(column: Column, moved: Mapping[str, str]) -> Column:
    if column.repeat is None:
        return column
    key = renamed(column.repeat.key, moved)
    return structs.replace(column, repeat=structs.replace(column.repeat, key=key and tuple(sorted(key))))
