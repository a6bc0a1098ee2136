"""What the expressions of one SELECT of a task's `sql` can name, and which of its tables a join may repeat."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Repeat
from duto_medallion.sql.aggregates import Aggregation
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.names import find
from duto_medallion.sql.values import NUMBERS, Value
from duto_medallion.steps.flow import row_number


class Source(NamedTuple):
    table: exp.Table
    label: str | None
    """Like `silver:vendas`. None for a subquery."""
    values: dict[str, Value]
    grain: tuple[str, ...] | None

    @classmethod
    def of(cls, table: exp.Table, label: str, columns: Sequence[Column], grain: tuple[str, ...] | None) -> "Source":
        """SQL means what it says, so no repeat keeps the key by which a step would take it once."""
        values = {
            each.name: replace(
                Value.of(each), repeat=each.repeat and Repeat(each.repeat.join, None, each.repeat.fanned)
            )
            for each in columns
        }
        return cls(table, label, values, grain)

    @staticmethod
    def named(outputs: Mapping[str, Value]) -> dict[str, Value]:
        """A query's outputs, as a query around it reads them."""
        return {
            name: replace(value, tree=exp.column(name, quoted=True), uses=frozenset([name]))
            if value.type != "null"
            else replace(value, tree=exp.null())
            for name, value in outputs.items()
        }


class Scope(Compiler):
    """Of a tree whose columns SQLGlot has qualified. One that it left bare is an output, ambiguous or unknown."""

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
        if owners := [each for each, source in self.sources.items() if name in source.values]:
            raise MedallionError(f"{name} is in {' and in '.join(owners)}. Say which, like {owners[0]}.{name}")
        return Value.of(find(name, _columns(list(self.sources.values()))))

    def subquery(self, node: exp.Query) -> Value:
        return self._subquery(node, self)

    def aggregate(self, node: exp.Expr) -> Value:
        if isinstance(node.find_ancestor(exp.Where, exp.Join, exp.Group, exp.Select), exp.Where | exp.Join | exp.Group):
            raise MedallionError("an aggregate belongs in SELECT or HAVING")
        self.aggregated = True
        return replace(self.aggregation(node).compile(self.dialect, lambda value: value), repeat=None)

    def once(self, aggregation: Aggregation) -> Aggregation:
        name, value = aggregation.name, aggregation.value
        if value and value.repeat and not value.repeat.fanned and name != "sum":
            self._warn(
                tr(
                    "{name} takes {label} once for each row, and {join} repeats it",
                    name=name,
                    label=value.label,
                    join=value.repeat.join,
                )
            )
            return aggregation
        return super().once(aggregation)

    def surplus(self, rows: exp.Select, alias: str) -> exp.Select:
        """Counts the joined rows that have a row of the source which another has too."""
        query, identity = rows.copy(), exp.column("_duto_row", alias)
        clause = next(each for each in [query.args["from_"], *query.args["joins"]] if each.this.alias == alias)
        numbered = exp.select("*", row_number([]).as_("_duto_row")).from_(self.sources[alias].table.copy())
        clause.set("this", numbered.subquery(alias))
        return query.select(exp.Count(this=identity) - exp.Count(this=exp.Distinct(expressions=[identity.copy()])))


def repeated_sources(select: exp.Select, scope: Scope) -> Iterator[str]:
    """Those with a value that could be added up, and that the grains do not clear."""
    clauses = [*select.expressions, *filter(None, map(select.args.get, ("having", "qualify", "order")))]
    named = [column for clause in clauses for column in clause.find_all(exp.Column)]
    for alias, source in scope.sources.items():
        own = [each for each in named if each.table == alias and each.name in source.values]
        adds = any(source.values[each.name].type in NUMBERS or each.find_ancestor(exp.AggFunc) for each in own)
        if adds and _determined(select, scope, alias) != scope.sources.keys():
            yield alias


def _determined(select: exp.Select, scope: Scope, alias: str) -> set[str]:
    """The sources of which a row of this one meets at most one row."""
    equal = [
        (one, two)
        for join in select.args.get("joins") or ()
        for term in _terms(join.args.get("on"))
        if isinstance(term, exp.EQ)
        for one, two in [(term.left, term.right), (term.right, term.left)]
        if isinstance(one, exp.Column) and isinstance(two, exp.Column) and join.this.alias in (one.table, two.table)
    ]
    known = {alias}
    for _ in scope.sources:
        for other, source in scope.sources.items():
            fixed = {one.name for one, two in equal if one.table == other and two.table in known}
            if source.grain is not None and fixed >= set(source.grain):
                known.add(other)
    return known


def _terms(condition: exp.Expr | None) -> list[exp.Expr]:
    return list(condition.flatten()) if isinstance(condition, exp.And) else [condition.unnest()] if condition else []


def _columns(sources: Sequence[Source]) -> list[Column]:
    return [value.column(name) for source in sources for name, value in source.values.items()]
