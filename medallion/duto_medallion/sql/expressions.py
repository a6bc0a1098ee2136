"""Checks a user's expression against the known columns, and compiles it for one warehouse."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import cast

from sqlglot import exp
from sqlglot.helper import ensure_list

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, ColumnType
from duto_medallion.sql import arithmetic, operators
from duto_medallion.sql.aggregates import (
    ADDITIVE,
    AGGREGATES,
    NAVIGATION_FUNCTIONS,
    RANKS,
    Aggregation,
    inflation_error,
    window_function,
)
from duto_medallion.sql.conversions import convert
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.functions import add_interval, call, text_literal
from duto_medallion.sql.guard import FUNCTIONS, TYPES, parse
from duto_medallion.sql.names import find
from duto_medallion.sql.operators import choose, operand
from duto_medallion.sql.snowflake import adapt_to_snowflake, cumulative_boolean
from duto_medallion.sql.values import Value, derived, literal

MAX_NODES = 20_000
"""The size limit of a compiled expression. Some functions write an argument twice, so it can grow exponentially."""


class Compiler:
    """Compiles expressions over one row. Subclasses allow aggregates and subqueries."""

    def __init__(self, columns: Sequence[Column], dialect: Dialect, *, windows: bool = False) -> None:
        self.columns, self.dialect, self._windows = columns, dialect, windows

    def compile(self, text: str) -> Value:
        tree = parse(text)
        return self.value(adapt_to_snowflake(tree) if self.dialect == "snowflake" else tree)

    def value(self, node: exp.Expr) -> Value:
        value = self._value(node)
        if next(islice(value.tree.walk(), MAX_NODES, None), None) is not None:
            raise MedallionError(tr("an expression is too large. Split it over several steps"))
        return value

    def column(self, node: exp.Column) -> Value:
        if node.table or node.is_star:
            raise MedallionError(tr("name a column alone, without its table"))
        return Value.of(find(node.name, self.columns))

    def subquery(self, node: exp.Query) -> Value:
        """Compiles a subquery that has one column."""
        raise MedallionError(tr("a step cannot hold a SELECT. Use a join, or the task's `sql`"))

    def aggregate(self, node: exp.Expr) -> Value:
        raise MedallionError(tr("an aggregate belongs in the `measures` of a group_by, and not within another"))

    def deduplicate(self, aggregation: Aggregation) -> Aggregation:
        """Returns an aggregation that takes each repeated value once. This class cannot make one, and so refuses."""
        if aggregation.value and aggregation.value.repeat:
            raise inflation_error(aggregation.name, aggregation.value, aggregation.value.repeat)
        return aggregation

    def aggregation(self, node: exp.Expr) -> Aggregation:
        """Compiles the arguments of an aggregate call, and its FILTER if it has one."""
        when = self.value(node.expression.this) if isinstance(node, exp.Filter) else None
        node = node.this if when else node
        name, arguments = _name_and_arguments(node)
        if name not in AGGREGATES:
            raise MedallionError(tr("{function} takes no FILTER", function=name))
        if len(arguments) > (2 if name == "string_agg" else 1):
            raise MedallionError(tr("{function} takes one argument", function=name))
        argument, sorted_by = arguments[0] if arguments else exp.Star(), []
        if isinstance(argument, exp.Order):
            argument, sorted_by = argument.this, argument.expressions
        if distinct := isinstance(argument, exp.Distinct):
            if len(argument.expressions) != 1 or name == "median":
                raise MedallionError(tr("{function} cannot take this DISTINCT", function=name))
            argument = argument.expressions[0]
        value = None if name == "count" and isinstance(argument, exp.Star) else self.value(argument)
        if name == "count_if" and value:
            name, value = "count", choose([(value, literal(1))], literal(None))
        if when:
            value = choose([(when, value or literal(1))], literal(None))
        separator = text_literal(self.value(arguments[1]), tr("a separator")) if len(arguments) > 1 else ","
        aggregation = Aggregation(name, value, distinct, separator, [self.ordered(each)[0] for each in sorted_by])
        is_changed_by_repeats = name in ADDITIVE and not distinct
        return self.deduplicate(aggregation) if is_changed_by_repeats else aggregation

    def ordered(self, node: exp.Ordered) -> tuple[exp.Ordered, Value]:
        value = self.value(node.this)
        return exp.Ordered(**node.args | {"this": value.sortable(self.dialect)}), value

    def _value(self, node: exp.Expr) -> Value:
        match node:
            case exp.Paren():
                return self.value(node.this)
            case exp.Column():
                return self.column(node)
            case exp.Literal() | exp.Boolean() | exp.Null():
                return _constant(node)
            case exp.Query():
                return self.subquery(node)
            case exp.Neg():
                return arithmetic.negative(self.value(node.this))
            case exp.Predicate() | exp.Connector() | exp.Not() if type(node) not in FUNCTIONS:
                predicate = self._predicate(node)
                return operators.negate(predicate) if node.args.get("negate") else predicate
            case exp.Add() | exp.Sub() if isinstance(interval := node.expression, exp.Interval):
                amount = int(interval.name) * (1 if isinstance(node, exp.Add) else -1)
                return add_interval(self.value(node.this), amount, interval.text("unit"), self.dialect)
            case exp.Binary() if not isinstance(node, exp.Func):
                return operators.binary(type(node), self.value(node.left), self.value(node.right), self.dialect)
        return self._function(node)

    def _predicate(self, node: exp.Expr) -> Value:
        match node:
            case exp.Connector():
                return operators.connect(type(node), [self.value(each) for each in node.flatten()])
            case exp.Not():
                return operators.negate(self.value(node.this))
            case exp.Exists():
                subquery = self.subquery(node.this)
                return derived(exp.Exists(this=subquery.tree.this), "boolean", [subquery])
            case exp.Is() if isinstance(node.expression, exp.Null):
                value = self.value(node.this)
                return derived(operand(value).is_(exp.null()), "boolean", [value])
            case exp.In():
                return self._in(node)
            case exp.Between():
                value, low, high = (self.value(node.args[each]) for each in ("this", "low", "high"))
                bounds = [operators.compare(exp.GTE, value, low, self.dialect)]
                return operators.connect(exp.And, [*bounds, operators.compare(exp.LTE, value, high, self.dialect)])
        left, right = self.value(node.this), self.value(node.expression)
        if isinstance(node, exp.Like | exp.ILike):
            return operators.like(left, right, self.dialect, ignore_case=isinstance(node, exp.ILike))
        operator = exp.NullSafeEQ if isinstance(node, exp.Is) else cast(type[exp.Binary], type(node))
        return operators.compare(operator, left, right, self.dialect)

    def _in(self, node: exp.In) -> Value:
        value = self.value(node.this)
        if query := node.args.get("query"):
            subquery = self.subquery(query)
            operators.comparable([value, subquery])
            return derived(exp.In(this=operand(value), query=subquery.tree), "boolean", [value, subquery])
        if not node.expressions:
            raise MedallionError(tr("IN needs at least one value"))
        values = operators.comparable([value, *map(self.value, node.expressions)])
        tree = exp.In(this=operand(values[0]), expressions=[each.tree.copy() for each in values[1:]])
        return derived(tree, "boolean", values)

    def _function(self, node: exp.Expr) -> Value:
        match node:
            case exp.Case() | exp.If():
                return self._case(node)
            case exp.Cast():
                return convert(self.value(node.this), _cast_target(node.to), self.dialect)
            case exp.Window():
                return self._window(node)
            case exp.Filter():
                return self.aggregate(node)
        name, arguments = _name_and_arguments(node)
        if name in AGGREGATES:
            return self.aggregate(node)
        if name in (*RANKS, *NAVIGATION_FUNCTIONS):
            raise MedallionError(tr("{function} needs a window, like OVER (ORDER BY a_column)", function=name))
        if name == "share" and len(arguments) == 1:
            total = self._window(exp.Window(this=exp.Sum(this=arguments[0].copy())))
            return arithmetic.divide(self.value(arguments[0]), total, self.dialect)
        if name == "share":
            raise MedallionError(tr("share takes one argument, like share(sum(valor))"))
        return call(name, [self.value(each) for each in arguments], self.dialect)

    def _case(self, node: exp.Case | exp.If) -> Value:
        subject = self.value(node.this) if isinstance(node, exp.Case) and node.this else None
        cases = []
        for branch in node.args["ifs"] if isinstance(node, exp.Case) else [node]:
            when = self.value(branch.this)
            when = operators.compare(exp.EQ, subject, when, self.dialect) if subject else when
            cases.append((when, self.value(branch.args["true"])))
        return choose(cases, self.value(node.args.get("default") or node.args.get("false") or exp.null()))

    def _window(self, node: exp.Window) -> Value:
        if not self._windows:
            raise MedallionError(tr("a window or a share reads other rows. Use it in a Gold's `derive` or `measures`"))
        if node.args.get("alias"):
            raise MedallionError(tr("write a window out in its OVER (...), without a name"))
        parts = [self.value(each) for each in node.args.get("partition_by") or ()]
        order = [self.ordered(each) for each in node.args["order"].expressions] if node.args.get("order") else []
        frame = node.args.get("spec")
        if frame and not all(isinstance(each, exp.Literal) for each in frame.iter_expressions()):
            raise MedallionError(tr("a window's frame takes whole numbers, like ROWS 2 PRECEDING"))

        def over(value: Value) -> Value:
            window = exp.Window(
                this=value.tree.copy(),
                partition_by=[each.tree.copy() for each in parts],
                order=exp.Order(expressions=[each.copy() for each, _ in order]) if order else None,
                spec=frame.copy() if frame else None,
            )
            return replace(value, tree=cumulative_boolean(window) if self.dialect == "snowflake" else window)

        name, arguments = _name_and_arguments(node.this.this if isinstance(node.this, exp.Filter) else node.this)
        if name in AGGREGATES and name not in ("median", "string_agg"):
            return self.aggregation(node.this).compile(self.dialect, over)
        if name not in (*RANKS, *NAVIGATION_FUNCTIONS) or not order or isinstance(node.this, exp.Filter):
            raise MedallionError(
                tr("{function} cannot have this window. A rank, lag or lead needs an ORDER BY in it", function=name)
            )
        if name.endswith("_value") and not frame:  # Snowflake's default is the whole partition.
            frame = exp.WindowSpec(kind="ROWS", start="UNBOUNDED", start_side="PRECEDING", end="CURRENT ROW")
        return over(window_function(name, [self.value(each) for each in arguments]))


def _constant(node: exp.Expr) -> Value:
    if not node.is_number:
        return literal(node.to_py())
    try:
        return literal(Decimal(node.name))
    except ArithmeticError:
        raise MedallionError(tr("a number cannot be read. Write it like 1234.56")) from None


def _name_and_arguments(node: exp.Expr) -> tuple[str, list[exp.Expr]]:
    """Returns a function's name and its arguments, as DuckDB writes them."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower(), node.expressions
    if (name := FUNCTIONS.get(type(node))) is None:
        raise MedallionError(tr("{keyword} cannot stand here, where a value is needed", keyword=node.key.upper()))
    keys = list(node.arg_types)
    if name in ("date_trunc", "date_diff"):
        keys = ["unit", "expression", "this"]
    elif name == "trim":
        name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.args.get("position", ""), name)
    elif name == "lpad" and not node.args.get("is_left"):
        name = "rpad"
    arguments = [each for key in keys for each in ensure_list(node.args.get(key))]
    trees = [each for each in arguments if isinstance(each, exp.Expr)]
    return name, [exp.Literal.string(each.name) if isinstance(each, exp.Var) else each for each in trees]


def _cast_target(kind: exp.DataType) -> Column:
    name = cast(ColumnType, TYPES[kind.this.name])
    if name != "decimal":
        return Column("", name)
    if not kind.expressions or not all(each.name.isdigit() for each in kind.expressions):
        raise MedallionError(tr("give a decimal its digits, like decimal(18,2)"))
    precision, scale, *_ = (*(int(each.name) for each in kind.expressions), 0)
    return Column("", name, scale, precision)
