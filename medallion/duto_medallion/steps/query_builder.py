"""Builds a query with one CTE for each step, and tracks the shape of its rows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from msgspec import structs
from sqlglot import exp

from duto_medallion.base.tables import Column, Shape
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.sql.names import INTERNAL_PREFIX, check_distinct, find
from duto_medallion.sql.values import Value


class QueryBuilder:
    """Holds the query so far, with its columns and its grain.

    A column that identifies the rows that share a repeated value is still needed after a step drops it, so it is kept
    under an internal name.
    """

    def __init__(self, source: exp.Table | exp.Query, shape: Shape, dialect: Dialect, marks: TaskMarks) -> None:
        self.dialect, self.marks = dialect, marks
        self.columns, self.grain = marks.apply(shape.columns), shape.grain
        self.fan_out_join: str | None = None
        """The description of the last join that multiplied these rows."""
        self._ctes: list[exp.CTE] = []
        self._internal_numbers = count(1)
        self._first_cte_number = len(list(source.find_all(exp.CTE))) + 1
        self.table = source.copy() if isinstance(source, exp.Table) else self.add_cte(source.copy())

    @property
    def visible(self) -> list[Column]:
        """The columns without the internal ones. Hidden columns are included."""
        return [each for each in self.columns if not each.name.startswith(INTERNAL_PREFIX)]

    def find(self, name: str) -> Column:
        return find(name, self.columns)

    def compiler(self, *, windows: bool = False) -> Compiler:
        return Compiler(self.columns, self.dialect, windows=windows)

    def new_internal_name(self) -> str:
        return f"{INTERNAL_PREFIX}{next(self._internal_numbers)}"

    def select(self, *more: exp.Expr) -> exp.Select:
        """Selects all the current columns, and `more`."""
        return exp.select(*columns(each.name for each in self.columns), *more).from_(self.table.copy())

    def add_cte(self, query: exp.Query) -> exp.Table:
        name = f"step_{self._first_cte_number + len(self._ctes)}"
        self._ctes.append(exp.CTE(this=query, alias=exp.TableAlias(this=exp.to_identifier(name))))
        return exp.table_(name)

    def add_step(self, query: exp.Query, new_columns: Sequence[Column], grain: tuple[str, ...] | None) -> None:
        """Makes `query` the current result."""
        check_distinct(each.name for each in new_columns)
        self.table, self.columns, self.grain = self.add_cte(query), self.marks.apply(new_columns), grain

    def assign(self, values: Mapping[str, Value]) -> None:
        """Replaces the columns that have these names, keeping their positions, and adds the others."""
        self.project({each.name: each for each in self.visible} | dict(values))

    def project(self, outputs: Mapping[str, Column | Value]) -> None:
        """Adds a step that selects `outputs`. A `Column` is kept as it is, possibly under another name."""
        new_names = {each.name: name for name, each in outputs.items() if isinstance(each, Column)}
        repeat_keys = {key for each in outputs.values() if each.repeat for key in each.repeat.key or ()}
        outputs = dict(outputs)
        for column in self.columns:
            if column.name in repeat_keys and column.name not in new_names:
                new_names[column.name] = self.new_internal_name()
                outputs[new_names[column.name]] = structs.replace(column, repeat=None)
        trees, new_columns = [], []
        for name, output in outputs.items():
            tree = exp.column(output.name, quoted=True) if isinstance(output, Column) else output.tree.copy()
            trees.append(tree if isinstance(output, Column) and output.name == name else tree.as_(name, quoted=True))
            new_columns.append(
                with_renamed_repeat_key(
                    structs.replace(output, name=name) if isinstance(output, Column) else output.column(name), new_names
                )
            )
        query = exp.select(*trees, copy=False).from_(self.table.copy(), copy=False)
        if self.dialect == "postgres" and any(isinstance(each, Value) for each in outputs.values()):
            # Without OFFSET 0, PostgreSQL inlines each expression into every use, step after step.
            query = query.offset(0, copy=False)
        self.add_step(query, new_columns, rename_all(self.grain, new_names))

    def with_ctes(self, query: exp.Select) -> exp.Select:
        """Attaches the CTEs to a query that reads them."""
        if self._ctes:
            query.set("with_", exp.With(expressions=[each.copy() for each in self._ctes]))
        return query

    def result(self) -> tuple[exp.Select, Shape]:
        kept = {each.name: each.name for each in self.visible}
        shape = Shape(tuple(with_renamed_repeat_key(each, kept) for each in self.visible), rename_all(self.grain, kept))
        return self.with_ctes(exp.select(*columns(kept)).from_(self.table.copy())), shape


def columns(names: Iterable[str], table: str | None = None) -> list[exp.Column]:
    return [exp.column(name, table, quoted=True) for name in names]


def row_number(parts: Sequence[exp.Expr], order: Sequence[exp.Expr] = ()) -> exp.Window:
    """Returns ROW_NUMBER() over a partition. Snowflake needs an order, even where any order would do."""
    order = order or [exp.Ordered(this=exp.Literal.number(1), nulls_first=False)]
    return exp.Window(this=exp.RowNumber(), partition_by=list(parts), order=exp.Order(expressions=list(order)))


def duplicate_keys_query(source: exp.Expr, keys: Sequence[exp.Expr]) -> exp.Select:
    """Selects one row for each value of the keys that several rows have."""
    several = exp.Count(this=exp.Star()) > 1
    query = exp.select(exp.Count(this=exp.Star()).as_("copies")).from_(source.copy()).having(several)
    return query.group_by(*(each.copy() for each in keys)) if keys else query


def rename_all(names: tuple[str, ...] | None, new_names: Mapping[str, str]) -> tuple[str, ...] | None:
    """Returns the new names of these columns, or None if any of them was dropped."""
    return None if names is None or not new_names.keys() >= set(names) else tuple(new_names[name] for name in names)


def with_renamed_repeat_key(column: Column, new_names: Mapping[str, str]) -> Column:
    if column.repeat is None:
        return column
    key = rename_all(column.repeat.key, new_names)
    return structs.replace(column, repeat=structs.replace(column.repeat, key=key and tuple(sorted(key))))
