"""Resolves the names in one SELECT of a task's `sql`, and finds the tables that its joins may repeat."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from duto_i18n import all_of, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Repeat
from duto_medallion.sql.aggregates import Aggregation
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.names import find
from duto_medallion.sql.values import NUMBERS, Value
from duto_medallion.steps.query_builder import row_number


class Source(NamedTuple):
    """Describes a table, a CTE or a subquery in a FROM."""

    table: exp.Table
    label: str | None
    """The table's name, like `silver:vendas`, or None for a subquery."""
    values: dict[str, Value]
    grain: tuple[str, ...] | None

    @classmethod
    def of(cls, table: exp.Table, label: str, columns: Sequence[Column], grain: tuple[str, ...] | None) -> "Source":
        """Describes a stored table. SQL is never rewritten to take a value once, so each repeat loses its key."""
        values = {
            each.name: replace(
                Value.of(each), repeat=each.repeat and Repeat(each.repeat.join, None, each.repeat.fanned)
            )
            for each in columns
        }
        return cls(table, label, values, grain)

    @staticmethod
    def as_columns(outputs: Mapping[str, Value]) -> dict[str, Value]:
        """Returns a query's outputs as the query around it reads them."""
        return {
            name: replace(value, tree=exp.column(name, quoted=True), uses=frozenset([name]))
            if value.type != "null"
            else replace(value, tree=exp.null())
            for name, value in outputs.items()
        }


class Scope(Compiler):
    """Compiles expressions whose columns SQLGlot has qualified. A bare column is an output, ambiguous or unknown."""

    def __init__(
        self,
        dialect: Dialect,
        outer: "Scope | None",
        subquery: Callable[[exp.Query, "Scope"], Value],
        warn: Callable[[str], None],
    ) -> None:
        super().__init__((), dialect, windows=True)
        self._outer, self._subquery, self._warn = outer, subquery, warn
        self.sources: dict[str, Source] = {}
        self.outputs: dict[str, Value] = {}
        self.aggregated = self.correlated = False

    def column(self, node: exp.Column) -> Value:
        name, alias = node.name, node.table
        if source := self.sources.get(alias):
            value = source.values[find(name, _columns([source])).name]
            return value if value.type == "null" else replace(value, tree=exp.column(name, alias, quoted=True))
        if alias and self._outer:
            self.correlated = True
            return self._outer.column(node)
        if name in self.outputs:
            return self.outputs[name]
        if alias:
            raise MedallionError(
                tr("no table is called {alias} here. Name it in FROM, or in an earlier JOIN", alias=alias)
            )
        if aliases := [each for each, source in self.sources.items() if name in source.values]:
            places = all_of(tr("in {table}", table=owner) for owner in aliases)
            raise MedallionError(
                tr(
                    "{column} is {places}. Say which, like {table}.{column}",
                    column=name,
                    places=places,
                    table=aliases[0],
                )
            )
        return Value.of(find(name, _columns(list(self.sources.values()))))

    def subquery(self, node: exp.Query) -> Value:
        return self._subquery(node, self)

    def aggregate(self, node: exp.Expr) -> Value:
        if isinstance(node.find_ancestor(exp.Where, exp.Join, exp.Group, exp.Select), exp.Where | exp.Join | exp.Group):
            raise MedallionError(tr("an aggregate belongs in SELECT or HAVING"))
        self.aggregated = True
        return replace(self.aggregation(node).compile(self.dialect, lambda value: value), repeat=None)

    def deduplicate(self, aggregation: Aggregation) -> Aggregation:
        name, value = aggregation.name, aggregation.value
        # A value that was only looked up may well be meant once for each row, so only its sum is refused.
        if value and value.repeat and not value.repeat.fanned and name != "sum":
            self._warn(
                tr(
                    "{function} takes {value} once for each row, and {join} repeats it",
                    function=name,
                    value=value.label,
                    join=value.repeat.join,
                )
            )
            return aggregation
        return super().deduplicate(aggregation)

    def extra_rows_query(self, rows: exp.Select, alias: str) -> exp.Select:
        """Returns a query that counts the extra copies of the source's rows that the joins make."""
        query, identity = rows.copy(), exp.column("_duto_row", alias)
        clause = next(each for each in [query.args["from_"], *query.args["joins"]] if each.this.alias == alias)
        numbered = exp.select("*", row_number([]).as_("_duto_row")).from_(self.sources[alias].table.copy())
        clause.set("this", numbered.subquery(alias))
        return query.select(exp.Count(this=identity) - exp.Count(this=exp.Distinct(expressions=[identity.copy()])))


def possibly_repeated_sources(select: exp.Select, scope: Scope) -> Iterator[str]:
    """Yields the sources that have a value that could be added up, unless the grains show it is not repeated."""
    clauses = [*select.expressions, *filter(None, map(select.args.get, ("having", "qualify", "order")))]
    used = [column for clause in clauses for column in clause.find_all(exp.Column)]
    for alias, source in scope.sources.items():
        source_columns = [each for each in used if each.table == alias and each.name in source.values]
        may_be_added_up = any(
            source.values[each.name].type in NUMBERS or each.find_ancestor(exp.AggFunc) for each in source_columns
        )
        if may_be_added_up and _at_most_one_match(select, scope, alias) != scope.sources.keys():
            yield alias


def _at_most_one_match(select: exp.Select, scope: Scope, alias: str) -> set[str]:
    """Returns the sources of which each row of this source matches at most one row."""
    equalities = [
        (one, two)
        for join in select.args.get("joins") or ()
        for term in _conjuncts(join.args.get("on"))
        if isinstance(term, exp.EQ)
        for one, two in [(term.left, term.right), (term.right, term.left)]
        if isinstance(one, exp.Column) and isinstance(two, exp.Column) and join.this.alias in (one.table, two.table)
    ]
    matched_once = {alias}
    for _ in scope.sources:
        for other, source in scope.sources.items():
            equated = {one.name for one, two in equalities if one.table == other and two.table in matched_once}
            if source.grain is not None and equated >= set(source.grain):
                matched_once.add(other)
    return matched_once


def _conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    return list(condition.flatten()) if isinstance(condition, exp.And) else [condition.unnest()] if condition else []


def _columns(sources: Sequence[Source]) -> list[Column]:
    return [value.column(name) for source in sources for name, value in source.values.items()]
