"""Builds a Silver's query, in which no row is dropped: each carries the first reason to reject it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from duto_medallion.base.tables import Column, Shape
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.sql.names import INTERNAL_PREFIX
from duto_medallion.sql.text import call
from duto_medallion.sql.values import Value
from duto_medallion.steps.query_builder import QueryBuilder

ROW_ID = Column(f"{INTERNAL_PREFIX}place", "integer")
"""The column that identifies a row, and rises in the order of arrival."""
REASON_INDEX = Column(f"{INTERNAL_PREFIX}verdict", "integer")
"""The column with the index of a row's reason, which is null while the row is valid."""

Case = tuple[exp.Expr, exp.Expr]
"""A condition, and the index of the reason for the rows that meet it."""


class Reason(NamedTuple):
    text: str
    """The text for `_reason`, which never quotes a value of the row."""
    is_fault: bool
    """Whether the row counts towards `max_rejected`."""
    uses: frozenset[str]
    """The input's columns that the reason is about."""


def column_ref(column: Column | str, table: str | None = None) -> exp.Column:
    return exp.column(column if isinstance(column, str) else column.name, table, quoted=True)


class RowValidator(QueryBuilder):
    """Adds the rejection reasons to a `QueryBuilder`, and tracks which input columns each column comes from."""

    def __init__(self, rows: exp.Select, shape: Shape, dialect: Dialect, marks: TaskMarks) -> None:
        """`rows` has the shape's columns, and `ROW_ID`."""
        rows = rows.select(exp.cast(exp.null(), "int").as_(REASON_INDEX.name, quoted=True))
        super().__init__(rows, Shape((*shape.columns, ROW_ID, REASON_INDEX), shape.grain), dialect, marks)
        self.reasons: list[Reason] = []
        self.pii = {each.name for each in self.columns if each.pii}
        self.hidden = {each.name for each in self.columns if each.hidden}
        """The input columns to mask: those that are marked, and those that a marked column was made from."""
        self._origins = {each.name: frozenset([each.name]) for each in shape.columns}

    def reason(self, text: str, uses: Iterable[str] = (), *, is_fault: bool = True) -> exp.Expr:
        """Registers a reason, and returns its index as a literal."""
        self.reasons.append(Reason(text, is_fault, self._input_columns_of(uses)))
        return exp.Literal.number(len(self.reasons) - 1)

    def reject(self, cases: Sequence[Case]) -> None:
        if cases:
            self.project({each.name: each for each in self.visible}, cases)

    def project(self, outputs: Mapping[str, Column | Value], cases: Sequence[Case] = ()) -> None:
        """Selects `outputs`, and rejects rows by `cases`, which read the columns from before this step."""
        first_reason = exp.Case(ifs=[exp.If(this=when, true=then) for when, then in cases])
        reason_index = (
            Value(call("COALESCE", column_ref(REASON_INDEX), first_reason), "integer") if cases else REASON_INDEX
        )
        originals = {each.name: each.original for each in self.columns}
        super().project({**outputs, ROW_ID.name: ROW_ID, REASON_INDEX.name: reason_index})
        self.columns = tuple(replace(each, original=originals.get(each.name)) for each in self.columns)
        self._origins = {
            name: self._input_columns_of([each.name] if isinstance(each, Column) else each.uses)
            for name, each in outputs.items()
        }
        # A column that the task has just marked also marks its sources, which the rejected rows show.
        for column in self.visible:
            if column.pii and not outputs[column.name].pii:
                self.pii |= self._origins[column.name]
            if column.hidden and not outputs[column.name].hidden:
                self.hidden |= self._origins[column.name]

    def query(self, *items: exp.Expr) -> exp.Select:
        return self.with_ctes(exp.select(*items, copy=False).from_(self.table.copy(), copy=False))

    def _input_columns_of(self, uses: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(self._origins[name] for name in uses))
