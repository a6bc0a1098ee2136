"""Rows on their way through a Silver. None is ever dropped: it is marked with the first reason to reject it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from duto_medallion.base.tables import Column, Shape
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.names import INTERNAL, Marks
from duto_medallion.sql.text import call
from duto_medallion.sql.values import Value
from duto_medallion.steps.flow import Flow

PLACE = Column(f"{INTERNAL}place", "integer")
"""Identifies a row, and rises in the order of arrival."""
VERDICT = Column(f"{INTERNAL}verdict", "integer")
"""The index of a row's reason, or null while it has none."""

Case = tuple[exp.Expr, exp.Expr]
"""A condition, and the verdict on the rows for which it holds."""


class Reason(NamedTuple):
    text: str
    """It quotes nothing of the row."""
    fault: bool
    """Whether the row counts towards `max_rejected`."""
    uses: frozenset[str]
    """The input's columns that it is about."""


def named(column: Column | str, table: str | None = None) -> exp.Column:
    return exp.column(column if isinstance(column, str) else column.name, table, quoted=True)


class RowValidator(Flow):
    def __init__(self, rows: exp.Select, shape: Shape, dialect: Dialect, marks: Marks) -> None:
        """The rows have its columns, and `PLACE`."""
        rows = rows.select(exp.cast(exp.null(), "int").as_(VERDICT.name, quoted=True))
        super().__init__(rows, Shape((*shape.columns, PLACE, VERDICT), shape.grain), dialect, marks)
        self.reasons: list[Reason] = []
        self.pii = {each.name for each in self.columns if each.pii}
        self.hidden = {each.name for each in self.columns if each.hidden}
        """Of the input's columns: those that are marked, and those from which one that the task marks was made."""
        self._origins = {each.name: frozenset([each.name]) for each in shape.columns}

    def reason(self, text: str, uses: Iterable[str] = (), *, fault: bool = True) -> exp.Expr:
        """Its verdict."""
        self.reasons.append(Reason(text, fault, self._made_from(uses)))
        return exp.Literal.number(len(self.reasons) - 1)

    def reject(self, cases: Sequence[Case]) -> None:
        if cases:
            self.project({each.name: each for each in self.visible}, cases)

    def project(self, outputs: Mapping[str, Column | Value], cases: Sequence[Case] = ()) -> None:
        """The cases see the earlier columns."""
        first = exp.Case(ifs=[exp.If(this=when, true=then) for when, then in cases])
        verdict = Value(call("COALESCE", named(VERDICT), first), "integer") if cases else VERDICT
        originals = {each.name: each.original for each in self.columns}
        super().project({**outputs, PLACE.name: PLACE, VERDICT.name: verdict})
        self.columns = tuple(replace(each, original=originals.get(each.name)) for each in self.columns)
        self._origins = {
            name: self._made_from([each.name] if isinstance(each, Column) else each.uses)
            for name, each in outputs.items()
        }
        for column in self.visible:
            if column.pii and not outputs[column.name].pii:
                self.pii |= self._origins[column.name]
            if column.hidden and not outputs[column.name].hidden:
                self.hidden |= self._origins[column.name]

    def query(self, *items: exp.Expr) -> exp.Select:
        return self.complete(exp.select(*items, copy=False).from_(self.table.copy(), copy=False))

    def _made_from(self, uses: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(self._origins[name] for name in uses))
