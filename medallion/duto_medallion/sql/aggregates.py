"""The functions of many rows: aggregates, and those of a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Repeat
from duto_medallion.sql import arithmetic
from duto_medallion.sql.conversions import as_text
from duto_medallion.sql.dialects import Dialect, Spelling
from duto_medallion.sql.functions import whole_number
from duto_medallion.sql.operators import boolean
from duto_medallion.sql.values import NUMBERS, Value, derived, expect, literal, unify

ADDITIVE = ("sum", "avg", "count", "median", "stddev", "string_agg")
"""A repeated value changes their result."""
AGGREGATES = (*ADDITIVE, "count_if", "min", "max", "bool_and", "bool_or")
RANKS = ("row_number", "rank", "dense_rank", "ntile")
NEIGHBOURS = ("lag", "lead", "first_value", "last_value")

_MIDDLE = Spelling("PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY a)")


@dataclass(frozen=True)
class Aggregation:
    name: str
    value: Value | None
    """None for `count(*)`."""
    distinct: bool = False
    separator: str = ","
    order: Sequence[exp.Ordered] = ()

    def compile(self, dialect: Dialect, place: Callable[[Value], Value]) -> Value:
        """`place` is given each call of a warehouse's own aggregate, to put a window on it or to name it."""

        def native(tree: exp.Expr, like: Value) -> Value:
            return place(replace(like, tree=tree, repeat=None)).cast()

        value = self.value
        if value is None or self.name == "count":
            counted = exp.Count(this=self._argument(value.tree) if value else exp.Star())
            return place(replace(derived(counted, "integer", []), uses=value.uses if value else frozenset("*")))
        if self.name in ("min", "max", "bool_and", "bool_or"):
            value = boolean(value, self.name) if self.name.startswith("bool") else value
            least = self.name in ("min", "bool_and")
            kinds = (exp.LogicalAnd, exp.LogicalOr) if value.type == "boolean" else (exp.Min, exp.Max)
            return place(replace(value, tree=(kinds[0] if least else kinds[1])(this=value.sortable(dialect))))
        if self.name == "string_agg":
            return self._listed(as_text(value, dialect), dialect, place)
        value = expect(value, NUMBERS, self.name)
        if self.name == "stddev":
            spread = exp.StddevSamp(this=self._argument(replace(value, type="float").cast().tree))
            return native(spread, derived(spread, "float", [value]))
        if self.name == "median":
            low, high = (
                native(_MIDDLE.tree(dialect, each.tree), value) for each in (value, arithmetic.negative(value))
            )
            return arithmetic.divide(arithmetic.add(low, high, exp.Sub), literal(2), dialect)
        total = native(exp.Sum(this=self._argument(value.tree)), derived(value.tree, value.type, [value], value.scale))
        if self.name == "sum":
            return total
        return arithmetic.divide(total, replace(self, name="count").compile(dialect, place), dialect)

    def _argument(self, tree: exp.Expr) -> exp.Expr:
        return exp.Distinct(expressions=[tree.copy()]) if self.distinct else tree.copy()

    def _listed(self, text: Value, dialect: Dialect, place: Callable[[Value], Value]) -> Value:
        """Always in an order, which by default is the text's."""
        order = [*self.order, exp.Ordered(this=text.sortable(dialect), nulls_first=False)]
        ordered = exp.Order(this=self._argument(text.sortable(dialect)), expressions=order)
        tree = exp.GroupConcat(this=ordered, separator=exp.Literal.string(self.separator))
        listed = place(replace(text, tree=tree, repeat=None))
        return replace(listed, tree=Spelling("NULLIF(a, '')").tree(dialect, listed.tree))


def windowed(name: str, arguments: Sequence[Value]) -> Value:
    """A rank or a neighbour, still without its window."""
    if name in RANKS:
        tiles = [exp.Literal.number(whole_number(each, tr("ntile's argument"), 1)) for each in arguments]
        if len(tiles) != (name == "ntile"):
            raise MedallionError(f"{name} takes {'one argument' if name == 'ntile' else 'no argument'}")
        kind = {"row_number": exp.RowNumber, "rank": exp.Rank, "dense_rank": exp.DenseRank, "ntile": exp.Ntile}[name]
        return replace(derived(kind(this=tiles[0]) if tiles else kind(), "integer", []), uses=frozenset("*"))
    values = unify([*arguments[:1], *arguments[2:]], name)
    trees = [each.tree.copy() for each in values]
    trees[1:1] = [exp.Literal.number(whole_number(each, tr("{name}'s offset", name=name))) for each in arguments[1:2]]
    function = {"lag": exp.Lag, "lead": exp.Lead, "first_value": exp.FirstValue, "last_value": exp.LastValue}[name]
    return derived(function.from_arg_list(trees), values[0].type, values, values[0].scale, values[0].precision)


def inflated(name: str, value: Value, repeat: Repeat) -> MedallionError:
    return MedallionError(
        tr(
            "{name} of {label} would be inflated, since {join} repeats it on several rows. Aggregate it "
            "before that join or apart from the other table's columns, keep its table's key, or use "
            "count(distinct ...). If it does count on every row, write each_row(...) around it",
            name=name,
            label=value.label,
            join=repeat.join,
        )
    )
