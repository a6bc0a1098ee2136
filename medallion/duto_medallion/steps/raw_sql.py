"""Compiles a task's `sql`.

Its expressions pass through the same compiler as the steps', which gives their types and lineage. Each CTE and each
subquery in FROM becomes a top-level CTE, so every source is a table with a known shape.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify

from duto_i18n import all_of, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Repeat, Shape, Table, sanitised
from duto_medallion.sql.expressions import MAX_NODES
from duto_medallion.sql.guard import COMPILED_FUNCTIONS, guard_query, table_of, tables_of
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.sql.names import check_distinct, find, valid_column_name
from duto_medallion.sql.operators import boolean
from duto_medallion.sql.snowflake import adapt_to_snowflake
from duto_medallion.sql.values import Value, unify
from duto_medallion.steps.query_builder import columns, rename_all
from duto_medallion.steps.scopes import Scope, Source, possibly_repeated_sources
from duto_medallion.warehouses.base import Warehouse

_CLAUSES = {"with_", "expressions", "from_", "joins", "where", "group", "having", "qualify", "distinct"}
_ORDER_AND_LIMIT = {"order", "limit", "offset"}


class _Result(NamedTuple):
    """Holds a compiled query, with its columns and its grain."""

    query: exp.Query
    outputs: dict[str, Value]
    grain: tuple[str, ...] | None


def compile_sql(
    sql: str, warehouse: Warehouse, relation: Callable[[Table], Relation], marks: TaskMarks, warn: Callable[[str], None]
) -> tuple[exp.Query, Shape]:
    query = guard_query(sql, warehouse.prefix, functions=COMPILED_FUNCTIONS)
    for identifier in query.find_all(exp.Identifier):
        identifier.set("this", sanitised(identifier.name))
    for select in query.find_all(exp.Select):
        _check_size(select)
    sources, schema = {}, dict[str, dict[str, object]]()
    for table in tables_of(query):
        read = relation(table)
        sources[table] = Source.of(read.table, str(table), marks.apply(read.shape.columns), read.shape.grain)
        schema.setdefault(f"{warehouse.prefix}_{table.layer}", {})[table.name] = dict.fromkeys(read.shape.names, "text")
    try:
        query = qualify(query, schema=dict(schema), dialect="duckdb", validate_qualify_columns=False)
    except SqlglotError as error:
        if unknown := re.search(r"(?:Unknown column|Cannot automatically join): (\w+)", str(error)):
            find(unknown[1], [value.column(name) for each in sources.values() for name, value in each.values.items()])
            raise MedallionError(
                tr("{column} is a column of another table than the one named for it", column=unknown[1])
            ) from None
        raise MedallionError(str(error)[:300]) from None
    if warehouse.dialect == "snowflake":
        adapt_to_snowflake(query)
    statement = _StatementCompiler(warehouse, sources, warn)
    result = statement.query(query, {}, None)
    names = [
        valid_column_name(re.sub(r"^_col_(\d+)$", lambda each: f"col_{int(each[1]) + 1}", name))
        for name in result.outputs
    ]
    check_distinct(names)
    outputs = (each.as_(name, quoted=True) for each, name in zip(columns(result.outputs), names, strict=True))
    final = exp.select(*outputs).from_(statement.add_cte(result.query))
    shape = Shape(
        tuple(value.column(name) for name, value in zip(names, result.outputs.values(), strict=True)),
        rename_all(result.grain, dict(zip(result.outputs, names, strict=True))),
    )
    return statement.with_ctes(final), shape


def _check_size(select: exp.Select) -> None:
    """Refuses a SELECT that would grow too large. Qualifying inlines each alias, which can double it at each column."""
    sizes: dict[str, int] = {}
    for output in select.expressions:
        size = sum(sizes.get(each.name, 1) if isinstance(each, exp.Column) else 1 for each in output.walk())
        if size > MAX_NODES:
            raise MedallionError(tr("an expression is too large. Split it over several CTEs"))
        sizes[output.alias] = size


class _StatementCompiler:
    """Compiles the queries of one statement, and collects their CTEs."""

    def __init__(self, warehouse: Warehouse, tables: Mapping[Table, Source], warn: Callable[[str], None]) -> None:
        self._warehouse, self._tables, self._warn = warehouse, tables, warn
        self._ctes: list[exp.CTE] = []

    def add_cte(self, query: exp.Query) -> exp.Table:
        name = f"query_{len(self._ctes) + 1}"
        self._ctes.append(exp.CTE(this=query, alias=exp.TableAlias(this=exp.to_identifier(name))))
        return exp.table_(name)

    def with_ctes(self, query: exp.Select) -> exp.Select:
        query.set("with_", exp.With(expressions=[each.copy() for each in self._ctes]) if self._ctes else None)
        return query

    def query(self, node: exp.Expr, ctes: Mapping[str, Source], outer: Scope | None) -> _Result:
        ctes = dict(ctes)
        for cte in node.args["with_"].expressions if node.args.get("with_") else ():
            ctes[cte.alias] = self._hoist(cte, ctes)
        if isinstance(node, exp.Select):
            return self._select(node, ctes, outer)
        if isinstance(node, exp.SetOperation):
            result = self._set_operation(node, ctes, outer)
        elif isinstance(node, exp.Subquery) and not node.args.get("joins"):
            result = self.query(node.this, ctes, outer)
        else:
            raise MedallionError(tr("write the joins one after another, without parentheses around them"))
        if not any(node.args.get(each) for each in _ORDER_AND_LIMIT):
            return result
        scope = self._scope(ctes, outer)
        scope.outputs = Source.as_columns(result.outputs)
        query = exp.select(*columns(result.outputs)).from_(result.query.subquery("combined"))
        return result._replace(query=_add_order_and_limit(query, node, scope))

    def _scope(self, ctes: Mapping[str, Source], outer: Scope | None) -> Scope:
        def subquery(node: exp.Query, scope: Scope) -> Value:
            query, outputs, _ = self.query(node, ctes, scope)
            if len(outputs) != 1 and not isinstance(node.parent, exp.Exists):
                raise MedallionError(tr("a SELECT that stands for a value has one column"))
            return replace(next(iter(outputs.values())), tree=query.subquery(), uses=frozenset(), repeat=None)

        return Scope(self._warehouse.dialect, outer, subquery, self._warn)

    def _hoist(self, node: exp.Expr, ctes: Mapping[str, Source]) -> Source:
        """Moves a CTE or a subquery to the top level."""
        query, outputs, grain = self.query(node.this, ctes, None)
        return Source(self.add_cte(query), None, Source.as_columns(outputs), grain)

    def _source(self, node: exp.Expr, ctes: Mapping[str, Source]) -> Source:
        if not isinstance(node, exp.Table):
            return self._hoist(node, ctes)
        if node.args.get("joins") or node.alias_column_names:
            raise MedallionError(tr("give a table a plain alias, and write the joins one after another"))
        if not node.db and node.name not in ctes:
            raise MedallionError(
                tr("{alias} is used where its WITH does not reach. Move the WITH outwards", alias=node.alias)
            )
        return self._tables[table_of(node)] if node.db else ctes[node.name]

    def _select(self, node: exp.Select, ctes: Mapping[str, Source], outer: Scope | None) -> _Result:
        if unsupported := [key for key, value in node.args.items() if value and key not in _CLAUSES | _ORDER_AND_LIMIT]:
            clause = unsupported[0].upper().removesuffix("S")
            raise MedallionError(
                tr("a SELECT here has no {clause} clause. Write a window out in its OVER", clause=clause)
            )
        if (distinct := node.args.get("distinct")) and distinct.args.get("on"):
            raise MedallionError(tr("in place of DISTINCT ON, write QUALIFY row_number() OVER (...) = 1"))
        scope = self._scope(ctes, outer)
        query = self._from_and_where(node, ctes, scope)
        if not scope.correlated:
            for alias in possibly_repeated_sources(node, scope):
                self._mark_if_repeated(query, scope, alias)
        check_distinct(names := [each.alias_or_name for each in node.expressions])
        scope.outputs = outputs = {
            name: scope.value(each.unalias()) for name, each in zip(names, node.expressions, strict=True)
        }
        query.select(
            *(value.sortable(scope.dialect).as_(name, quoted=True) for name, value in outputs.items()), copy=False
        )
        grain = _add_group_by(query, node, scope)
        if having := node.args.get("having"):
            query.having(boolean(scope.value(having.this)).tree, copy=False)
        collapses_rows = distinct or node.args.get("group") or grain == ()
        if collapses_rows:
            outputs = {name: replace(value, repeat=None) for name, value in outputs.items()}
        if condition := node.args.get("qualify"):
            query.select(boolean(scope.value(condition.this)).tree.as_("_duto_kept"), copy=False)
            query = exp.select(*columns(outputs)).from_(query.subquery("ranked")).where(exp.column("_duto_kept"))
        if distinct:
            query, grain = query.distinct(copy=False), tuple(outputs)
        return _Result(_add_order_and_limit(query, node, scope), outputs, grain)

    def _from_and_where(self, node: exp.Select, ctes: Mapping[str, Source], scope: Scope) -> exp.Select:
        """Compiles the FROM, the joins and the WHERE."""
        query = exp.Select()
        for clause in filter(None, [node.args.get("from_"), *(node.args.get("joins") or ())]):
            scope.sources[alias := clause.this.alias] = source = self._source(clause.this, ctes)
            table = source.table.as_(alias, quoted=True)
            if not isinstance(clause, exp.Join):
                query.from_(table, copy=False)
                continue
            if clause.method not in ("", "NATURAL") or clause.kind not in ("", "INNER", "OUTER", "CROSS"):
                raise MedallionError(tr("a join is INNER, LEFT, RIGHT, FULL or CROSS. For the others, use EXISTS"))
            on = boolean(scope.value(clause.args["on"])).tree if clause.args.get("on") else None
            query.append("joins", exp.Join(this=table, on=on, side=clause.side or None, kind=None if on else "CROSS"))
        if where := node.args.get("where"):
            query.where(boolean(scope.value(where.this)).tree, copy=False)
        return query

    def _mark_if_repeated(self, rows: exp.Select, scope: Scope, alias: str) -> None:
        """Marks a source's values as repeated if, in the data, the joins repeat any of its rows."""
        if self._warehouse.value(self.with_ctes(scope.extra_rows_query(rows, alias))):
            source = scope.sources[alias]
            first, *others = scope.sources
            joined = all_of(scope.sources[each].label or each for each in (others if alias == first else [alias]))
            repeat = Repeat(tr("the join with {table}", table=joined), fanned=alias == first)
            values = {name: replace(value, repeat=repeat) for name, value in source.values.items()}
            scope.sources[alias] = source._replace(values=values)

    def _set_operation(self, node: exp.SetOperation, ctes: Mapping[str, Source], outer: Scope | None) -> _Result:
        if isinstance(node, exp.Intersect) and isinstance(node.this, exp.Union | exp.Except):
            raise MedallionError(tr("put parentheses around the INTERSECT, or around what comes before it"))
        if node.args.get("by_name") or not (node.args["distinct"] or isinstance(node, exp.Union)):
            raise MedallionError(tr("use UNION, UNION ALL, INTERSECT or EXCEPT, which every warehouse has"))
        sides = [self.query(each, ctes, outer) for each in (node.this, node.expression)]
        if len(sides[0].outputs) != len(sides[1].outputs):
            raise MedallionError(
                tr("both sides of a {operator} need the same number of columns", operator=node.key.upper())
            )
        pairs = zip(*(Source.as_columns(each.outputs).values() for each in sides), strict=True)
        unified = {
            name: unify(pair, tr("the {operator}'s {column}", operator=node.key, column=name))
            for name, pair in zip(sides[0].outputs, pairs, strict=True)
        }
        left, right = (
            exp.select(*(pair[number].tree.as_(name, quoted=True) for name, pair in unified.items())).from_(
                side.query.subquery("side", copy=False), copy=False
            )
            for number, side in enumerate(sides)
        )
        outputs = {
            name: replace(one, pii=one.pii or two.pii, hidden=one.hidden or two.hidden, repeat=one.repeat or two.repeat)
            for name, (one, two) in unified.items()
        }
        return _Result(type(node)(this=left, expression=right, distinct=node.args["distinct"]), outputs, None)


def _add_group_by(query: exp.Select, node: exp.Select, scope: Scope) -> tuple[str, ...] | None:
    """Adds the GROUP BY, and returns the grain of the result."""
    selected = {each.unalias(): each.alias_or_name for each in node.expressions}
    if group := node.args.get("group"):
        keys = [node.expressions[int(each.name) - 1].unalias() if each.is_int else each for each in group.expressions]
        if group.args.get("all"):
            keys = [each for each in selected if not each.find(exp.AggFunc, exp.Window)]
        values = [scope.value(each) for each in keys]
        positions = [
            exp.Literal.number(list(scope.outputs).index(selected[key]) + 1) if key in selected else None
            for key in keys
        ]
        trees = [value.tree if value.uses else position for value, position in zip(values, positions, strict=True)]
        query.group_by(*filter(None, trees), copy=False)
        return tuple(selected[each] for each in keys) if selected.keys() >= set(keys) else None
    if scope.aggregated or not scope.sources:
        return ()
    (alias, source), *others = scope.sources.items()
    new_names = {
        each.name: name for each, name in selected.items() if isinstance(each, exp.Column) and each.table == alias
    }
    return None if others else rename_all(source.grain, new_names)


def _add_order_and_limit(query: exp.Select, node: exp.Expr, scope: Scope) -> exp.Select:
    """Adds ORDER BY, LIMIT and OFFSET. The other columns break ties, so that the same rows stay everywhere."""
    bounds = {key: node.args[key].args.get("expression") for key in ("limit", "offset") if node.args.get(key)}
    if not bounds:
        return query  # A table has no order.
    if not all(each and each.is_int for each in bounds.values()):
        raise MedallionError(tr("LIMIT and OFFSET take a whole number"))
    positions = {name: exp.Literal.number(number) for number, name in enumerate(scope.outputs, 1)}
    selected = {each.unalias(): each.alias_or_name for each in node.expressions}
    for each in node.args["order"].expressions if node.args.get("order") else ():
        bare = isinstance(each.this, exp.Column) and not each.this.table
        if (name := each.this.name if bare else selected.get(each.this)) in positions:
            key = positions[name].copy()
        elif node.args.get("qualify"):
            raise MedallionError(tr("with QUALIFY, order by columns that are selected"))
        else:
            key = scope.ordered(each)[0].this
        query.order_by(exp.Ordered(**each.args | {"this": key}), copy=False)
    query.order_by(*(exp.Ordered(this=each, nulls_first=False) for each in positions.values()), copy=False)
    query.limit(bounds.get("limit", exp.Literal.number(2**53)), copy=False)
    return query.offset(bounds["offset"], copy=False) if "offset" in bounds else query
