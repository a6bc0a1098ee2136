"""Compiles the functions that read many rows: aggregates and window functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Repeat
from duto_medallion.sql import arithmetic
from duto_medallion.sql.conversions import as_text
from duto_medallion.sql.dialects import Dialect, SqlTemplate
from duto_medallion.sql.functions import integer_literal
from duto_medallion.sql.operators import boolean
from duto_medallion.sql.values import NUMBERS, Value, derived, expect, literal, unify

ADDITIVE = ("sum", "avg", "count", "median", "stddev", "string_agg")
"""The aggregates whose result changes when a value is repeated."""
AGGREGATES = (*ADDITIVE, "count_if", "min", "max", "bool_and", "bool_or")
RANKS = ("row_number", "rank", "dense_rank", "ntile")
NAVIGATION_FUNCTIONS = ("lag", "lead", "first_value", "last_value")

_LOWER_MEDIAN = SqlTemplate("PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY a)")


@dataclass(frozen=True)
class Aggregation:
    """Describes one call of an aggregate."""

    name: str
    value: Value | None
    """The argument, or None for `count(*)`."""
    distinct: bool = False
    separator: str = ","
    order: Sequence[exp.Ordered] = ()

    def compile(self, dialect: Dialect, wrap: Callable[[Value], Value]) -> Value:
        """Compiles the call. `wrap` receives each of the warehouse's own aggregates, to add a window or to name it."""

        def native(tree: exp.Expr, like: Value) -> Value:
            return wrap(replace(like, tree=tree, repeat=None)).cast()

        value = self.value
        if value is None or self.name == "count":
            counted = exp.Count(this=self._argument(value.tree) if value else exp.Star())
            return wrap(replace(derived(counted, "integer", []), uses=value.uses if value else frozenset("*")))
        if self.name in ("min", "max", "bool_and", "bool_or"):
            value = boolean(value, self.name) if self.name.startswith("bool") else value
            least = self.name in ("min", "bool_and")
            kinds = (exp.LogicalAnd, exp.LogicalOr) if value.type == "boolean" else (exp.Min, exp.Max)
            return wrap(replace(value, tree=(kinds[0] if least else kinds[1])(this=value.sortable(dialect))))
        if self.name == "string_agg":
            return self._string_agg(as_text(value, dialect), dialect, wrap)
        value = expect(value, NUMBERS, self.name)
        if self.name == "stddev":
            spread = exp.StddevSamp(this=self._argument(replace(value, type="float").cast().tree))
            return native(spread, derived(spread, "float", [value]))
        if self.name == "median":
            low, high = (
                native(_LOWER_MEDIAN.tree(dialect, each.tree), value) for each in (value, arithmetic.negative(value))
            )
            return arithmetic.divide(arithmetic.add(low, high, exp.Sub), literal(2), dialect)
        total = native(exp.Sum(this=self._argument(value.tree)), derived(value.tree, value.type, [value], value.scale))
        if self.name == "sum":
            return total
        return arithmetic.divide(total, replace(self, name="count").compile(dialect, wrap), dialect)

    def _argument(self, tree: exp.Expr) -> exp.Expr:
        return exp.Distinct(expressions=[tree.copy()]) if self.distinct else tree.copy()

    def _string_agg(self, text: Value, dialect: Dialect, wrap: Callable[[Value], Value]) -> Value:
        """Compiles `string_agg`, which always has an order. The default is the order of the text."""
        order = [*self.order, exp.Ordered(this=text.sortable(dialect), nulls_first=False)]
        ordered = exp.Order(this=self._argument(text.sortable(dialect)), expressions=order)
        tree = exp.GroupConcat(this=ordered, separator=exp.Literal.string(self.separator))
        aggregated = wrap(replace(text, tree=tree, repeat=None))
        return replace(aggregated, tree=SqlTemplate("NULLIF(a, '')").tree(dialect, aggregated.tree))


def window_function(name: str, arguments: Sequence[Value]) -> Value:
    """Compiles a ranking or navigation function, without its OVER clause."""
    if name in RANKS:
        tiles = [exp.Literal.number(integer_literal(each, tr("ntile's argument"), 1)) for each in arguments]
        if name == "ntile" and len(tiles) != 1:
            raise MedallionError(tr("{function} takes one argument", function=name))
        if name != "ntile" and tiles:
            raise MedallionError(tr("{function} takes no argument", function=name))
        kind = {"row_number": exp.RowNumber, "rank": exp.Rank, "dense_rank": exp.DenseRank, "ntile": exp.Ntile}[name]
        return replace(derived(kind(this=tiles[0]) if tiles else kind(), "integer", []), uses=frozenset("*"))
    values = unify([*arguments[:1], *arguments[2:]], name)
    trees = [each.tree.copy() for each in values]
    offset_usage = tr("{function}'s offset", function=name)
    trees[1:1] = [exp.Literal.number(integer_literal(offset, offset_usage)) for offset in arguments[1:2]]
    function = {"lag": exp.Lag, "lead": exp.Lead, "first_value": exp.FirstValue, "last_value": exp.LastValue}[name]
    return derived(function.from_arg_list(trees), values[0].type, values, values[0].scale, values[0].precision)


def inflation_error(name: str, value: Value, repeat: Repeat) -> MedallionError:
    return MedallionError(
        tr(
            "{function} of {value} would be inflated, since {join} repeats it on several rows. Aggregate it before "
            "that join or apart from the other table's columns, keep its table's key, or use count(distinct ...). If "
            "it does count on every row, write each_row(...) around it",
            function=name,
            value=value.label,
            join=repeat.join,
        )
    )
