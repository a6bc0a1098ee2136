"""A task's `sql`. Its expressions pass through the same compiler as the steps', which gives their types and lineage.

Each CTE and each subquery in FROM becomes one CTE at the top, so every source is a table with a known shape.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Repeat, Shape, Table, sanitised
from duto_medallion.sql.expressions import MOST_NODES
from duto_medallion.sql.guard import COMPILED, guarded, table_of, tables_of
from duto_medallion.sql.names import Marks, check_distinct, find, new_name
from duto_medallion.sql.operators import boolean
from duto_medallion.sql.snowflake import fit_to_snowflake
from duto_medallion.sql.values import Value, unify
from duto_medallion.steps.flow import columns, renamed
from duto_medallion.steps.scopes import Scope, Source, repeated_sources
from duto_medallion.warehouses.base import Warehouse

_CLAUSES = {"with_", "expressions", "from_", "joins", "where", "group", "having", "qualify", "distinct"}
_ENDINGS = {"order", "limit", "offset"}


class _Result(NamedTuple):
    query: exp.Query
    outputs: dict[str, Value]
    grain: tuple[str, ...] | None


def compile_sql(
    sql: str, warehouse: Warehouse, relation: Callable[[Table], Relation], marks: Marks, warn: Callable[[str], None]
) -> tuple[exp.Query, Shape]:
    query = guarded(sql, warehouse.prefix, functions=COMPILED)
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
            raise MedallionError(f"{unknown[1]} is a column of another table than the one named for it") from None
        raise MedallionError(str(error)[:300]) from None
    if warehouse.dialect == "snowflake":
        fit_to_snowflake(query)
    statement = _Statement(warehouse, sources, warn)
    result = statement.query(query, {}, None)
    names = [new_name(re.sub(r"^_col_(\d+)$", lambda each: f"col_{int(each[1]) + 1}", name)) for name in result.outputs]
    check_distinct(names)
    outputs = (each.as_(name, quoted=True) for each, name in zip(columns(result.outputs), names, strict=True))
    final = exp.select(*outputs).from_(statement.named(result.query))
    shape = Shape(
        tuple(value.column(name) for name, value in zip(names, result.outputs.values(), strict=True)),
        renamed(result.grain, dict(zip(result.outputs, names, strict=True))),
    )
    return statement.complete(final), shape


def _check_size(select: exp.Select) -> None:
    """Qualifying writes an alias's expression wherever it is used, which can double at each column."""
    sizes: dict[str, int] = {}
    for output in select.expressions:
        size = sum(sizes.get(each.name, 1) if isinstance(each, exp.Column) else 1 for each in output.walk())
        if size > MOST_NODES:
            raise MedallionError(tr("an expression is too large. Split it over several CTEs"))
        sizes[output.alias] = size


class _Statement:
    def __init__(self, warehouse: Warehouse, tables: Mapping[Table, Source], warn: Callable[[str], None]) -> None:
        self._warehouse, self._tables, self._warn = warehouse, tables, warn
        self._ctes: list[exp.CTE] = []

    def named(self, query: exp.Query) -> exp.Table:
        name = f"query_{len(self._ctes) + 1}"
        self._ctes.append(exp.CTE(this=query, alias=exp.TableAlias(this=exp.to_identifier(name))))
        return exp.table_(name)

    def complete(self, query: exp.Select) -> exp.Select:
        query.set("with_", exp.With(expressions=[each.copy() for each in self._ctes]) if self._ctes else None)
        return query

    def query(self, node: exp.Expr, ctes: Mapping[str, Source], outer: Scope | None) -> _Result:
        ctes = dict(ctes)
        for cte in node.args["with_"].expressions if node.args.get("with_") else ():
            ctes[cte.alias] = self._stored(cte, ctes)
        if isinstance(node, exp.Select):
            return self._select(node, ctes, outer)
        if isinstance(node, exp.SetOperation):
            result = self._combine(node, ctes, outer)
        elif isinstance(node, exp.Subquery) and not node.args.get("joins"):
            result = self.query(node.this, ctes, outer)
        else:
            raise MedallionError(tr("write the joins one after another, without parentheses around them"))
        if not any(node.args.get(each) for each in _ENDINGS):
            return result
        scope = self._scope(ctes, outer)
        scope.outputs = Source.named(result.outputs)
        query = exp.select(*columns(result.outputs)).from_(result.query.subquery("combined"))
        return result._replace(query=_ended(query, node, scope))

    def _scope(self, ctes: Mapping[str, Source], outer: Scope | None) -> Scope:
        def subquery(node: exp.Query, scope: Scope) -> Value:
            query, outputs, _ = self.query(node, ctes, scope)
            if len(outputs) != 1 and not isinstance(node.parent, exp.Exists):
                raise MedallionError("a SELECT that stands for a value has one column")
            return replace(next(iter(outputs.values())), tree=query.subquery(), uses=frozenset(), repeat=None)

        return Scope(self._warehouse.dialect, outer, subquery, self._warn)

    def _stored(self, node: exp.Expr, ctes: Mapping[str, Source]) -> Source:
        query, outputs, grain = self.query(node.this, ctes, None)
        return Source(self.named(query), None, Source.named(outputs), grain)

    def _source(self, node: exp.Expr, ctes: Mapping[str, Source]) -> Source:
        if not isinstance(node, exp.Table):
            return self._stored(node, ctes)
        if node.args.get("joins") or node.alias_column_names:
            raise MedallionError(tr("give a table a plain alias, and write the joins one after another"))
        if not node.db and node.name not in ctes:
            raise MedallionError(
                tr("{alias} is used where its WITH does not reach. Move the WITH outwards", alias=node.alias)
            )
        return self._tables[table_of(node)] if node.db else ctes[node.name]

    def _select(self, node: exp.Select, ctes: Mapping[str, Source], outer: Scope | None) -> _Result:
        if other := [key for key, value in node.args.items() if value and key not in _CLAUSES | _ENDINGS]:
            raise MedallionError(
                f"a SELECT here has no {other[0].upper().removesuffix('S')} clause. Write a window out in its OVER"
            )
        if (distinct := node.args.get("distinct")) and distinct.args.get("on"):
            raise MedallionError("in place of DISTINCT ON, write QUALIFY row_number() OVER (...) = 1")
        scope = self._scope(ctes, outer)
        query = self._rows(node, ctes, scope)
        if not scope.correlated:
            for alias in repeated_sources(node, scope):
                self._probe(query, scope, alias)
        check_distinct(names := [each.alias_or_name for each in node.expressions])
        scope.outputs = outputs = {
            name: scope.value(each.unalias()) for name, each in zip(names, node.expressions, strict=True)
        }
        query.select(
            *(value.sortable(scope.dialect).as_(name, quoted=True) for name, value in outputs.items()), copy=False
        )
        grain = _grouped(query, node, scope)
        if having := node.args.get("having"):
            query.having(boolean(scope.value(having.this)).tree, copy=False)
        if distinct or node.args.get("group") or grain == ():
            outputs = {name: replace(value, repeat=None) for name, value in outputs.items()}
        if kept := node.args.get("qualify"):
            query.select(boolean(scope.value(kept.this)).tree.as_("_duto_kept"), copy=False)
            query = exp.select(*columns(outputs)).from_(query.subquery("ranked")).where(exp.column("_duto_kept"))
        if distinct:
            query, grain = query.distinct(copy=False), tuple(outputs)
        return _Result(_ended(query, node, scope), outputs, grain)

    def _rows(self, node: exp.Select, ctes: Mapping[str, Source], scope: Scope) -> exp.Select:
        """Its FROM, joins and WHERE."""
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

    def _probe(self, rows: exp.Select, scope: Scope, alias: str) -> None:
        """Marks the source's values as repeated, if the joins do repeat any of its rows."""
        if self._warehouse.value(self.complete(scope.surplus(rows, alias))):
            source, (first, *others) = scope.sources[alias], scope.sources
            names = " and ".join(scope.sources[each].label or each for each in (others if alias == first else [alias]))
            repeat = Repeat(tr("the join with {names}", names=names), fanned=alias == first)
            values = {name: replace(value, repeat=repeat) for name, value in source.values.items()}
            scope.sources[alias] = source._replace(values=values)

    def _combine(self, node: exp.SetOperation, ctes: Mapping[str, Source], outer: Scope | None) -> _Result:
        if isinstance(node, exp.Intersect) and isinstance(node.this, exp.Union | exp.Except):
            raise MedallionError(tr("put parentheses around the INTERSECT, or around what comes before it"))
        if node.args.get("by_name") or not (node.args["distinct"] or isinstance(node, exp.Union)):
            raise MedallionError(tr("use UNION, UNION ALL, INTERSECT or EXCEPT, which every warehouse has"))
        sides = [self.query(each, ctes, outer) for each in (node.this, node.expression)]
        if len(sides[0].outputs) != len(sides[1].outputs):
            raise MedallionError(f"both sides of a {node.key.upper()} need the same number of columns")
        pairs = zip(*(Source.named(each.outputs).values() for each in sides), strict=True)
        fitted = {
            name: unify(pair, tr("the {key}'s {name}", key=node.key, name=name))
            for name, pair in zip(sides[0].outputs, pairs, strict=True)
        }
        left, right = (
            exp.select(*(pair[number].tree.as_(name, quoted=True) for name, pair in fitted.items())).from_(
                side.query.subquery("side", copy=False), copy=False
            )
            for number, side in enumerate(sides)
        )
        outputs = {
            name: replace(one, pii=one.pii or two.pii, hidden=one.hidden or two.hidden, repeat=one.repeat or two.repeat)
            for name, (one, two) in fitted.items()
        }
        return _Result(type(node)(this=left, expression=right, distinct=node.args["distinct"]), outputs, None)


def _grouped(query: exp.Select, node: exp.Select, scope: Scope) -> tuple[str, ...] | None:
    """Adds the GROUP BY, and gives the grain."""
    selected = {each.unalias(): each.alias_or_name for each in node.expressions}
    if group := node.args.get("group"):
        keys = [node.expressions[int(each.name) - 1].unalias() if each.is_int else each for each in group.expressions]
        if group.args.get("all"):
            keys = [each for each in selected if not each.find(exp.AggFunc, exp.Window)]
        values = [scope.value(each) for each in keys]
        constant = [
            exp.Literal.number(list(scope.outputs).index(selected[key]) + 1) if key in selected else None
            for key in keys
        ]
        trees = [value.tree if value.uses else position for value, position in zip(values, constant, strict=True)]
        query.group_by(*filter(None, trees), copy=False)
        return tuple(selected[each] for each in keys) if selected.keys() >= set(keys) else None
    if scope.aggregated or not scope.sources:
        return ()
    (alias, source), *others = scope.sources.items()
    moved = {each.name: name for each, name in selected.items() if isinstance(each, exp.Column) and each.table == alias}
    return None if others else renamed(source.grain, moved)


def _ended(query: exp.Select, node: exp.Expr, scope: Scope) -> exp.Select:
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
