"""Compiles operators, comparisons and CASE."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Repeat
from duto_medallion.sql import arithmetic
from duto_medallion.sql.conversions import as_text
from duto_medallion.sql.dialects import Dialect, SqlTemplate, parenthesised
from duto_medallion.sql.functions import call
from duto_medallion.sql.values import TIMES, Value, derived, expect, literal, repeat_of_factors, repeat_of_terms, unify

_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)
_ADD_DAYS = SqlTemplate("a + CAST(b AS INT)", snowflake="DATEADD(day, b, a)")


def operand(value: Value) -> exp.Expr:
    return parenthesised(value.tree.copy())


def boolean(value: Value, usage: str | None = None) -> Value:
    return expect(value, ["boolean"], usage or tr("a condition"))


def binary(operator: type[exp.Binary], left: Value, right: Value, dialect: Dialect) -> Value:
    if operator is exp.Add or operator is exp.Sub:
        return (
            _date_arithmetic(operator, left, right, dialect)
            if left.type in TIMES
            else arithmetic.add(left, right, operator)
        )
    if operator is exp.Mul:
        return arithmetic.multiply(left, right)
    divisions = {exp.Div: arithmetic.divide, exp.IntDiv: arithmetic.integer_divide, exp.Mod: arithmetic.remainder}
    if division := next((each for kind, each in divisions.items() if kind is operator), None):
        return division(left, right, dialect)
    if operator is exp.DPipe:
        texts = [as_text(each, dialect) for each in (left, right)]
        return derived(exp.DPipe(this=operand(texts[0]), expression=operand(texts[1])), "text", texts)
    return compare(operator, left, right, dialect)


def compare(operator: type[exp.Binary], left: Value, right: Value, dialect: Dialect) -> Value:
    pair = comparable([left, right])
    trees = [parenthesised(each.sortable(dialect)) if operator in _ORDERINGS else operand(each) for each in pair]
    return derived(operator(this=trees[0], expression=trees[1]), "boolean", pair)


def comparable(values: Sequence[Value]) -> Sequence[Value]:
    """Gives the values one type. Exact numbers already compare exactly, which saves a cast of every row."""
    return values if all(each.type in ("integer", "decimal") for each in values) else unify(values, tr("a comparison"))


def connect(operator: type[exp.Connector], values: Sequence[Value]) -> Value:
    values = [boolean(each, operator.key.upper()) for each in values]
    tree = operand(values[0])
    for value in values[1:]:
        tree = operator(this=tree, expression=operand(value))
    return derived(tree, "boolean", values)


def negate(value: Value) -> Value:
    return derived(exp.Not(this=operand(boolean(value, "NOT"))), "boolean", [value])


def like(text: Value, pattern: Value, dialect: Dialect, *, ignore_case: bool) -> Value:
    """Compiles LIKE, in whose pattern a backslash is an ordinary character."""
    pair = [expect(each, ["text"], "LIKE") for each in (text, pattern)]
    pair = [call("lower", [each], dialect) for each in pair] if ignore_case else pair
    tree = SqlTemplate("a LIKE b", r"a LIKE REPLACE(b, CHR(92), CHR(92) || CHR(92))").tree(
        dialect, pair[0].tree, pair[1].tree
    )
    return derived(tree, "boolean", pair)


def choose(cases: Sequence[tuple[Value, Value]], otherwise: Value) -> Value:
    """Compiles a CASE from its conditions and their results."""
    conditions = [boolean(condition) for condition, _ in cases]
    results = unify([*(result for _, result in cases), otherwise], tr("each result of a choice"))
    branches = [
        exp.If(this=when.tree.copy(), true=then.tree.copy()) for when, then in zip(conditions, results, strict=False)
    ]
    tree = exp.Case(ifs=branches, default=None if otherwise.type == "null" else results[-1].tree.copy())
    chosen = derived(tree, results[0].type, [*conditions, *results], results[0].scale, results[0].precision)
    if any(each.uses for each in results):
        return replace(chosen, repeat=repeat_of_terms(results))
    # A sum of constants counts rows. After a fan-out, it is unknown whether the rows before it or after it are meant.
    repeat = repeat_of_factors(conditions)
    return replace(chosen, repeat=Repeat(repeat.join, fanned=True) if repeat and repeat.fanned else None)


def _date_arithmetic(operator: type[exp.Add | exp.Sub], timestamp: Value, other: Value, dialect: Dialect) -> Value:
    timestamp = expect(timestamp, ["date"], tr("arithmetic in days"))
    if operator is exp.Sub and other.type != "integer":
        return call("date_diff", [literal("day"), other, timestamp], dialect)
    days = operand(expect(other, ["integer"], tr("adding days to a date")))
    tree = _ADD_DAYS.tree(dialect, timestamp.tree, days if operator is exp.Add else exp.Neg(this=days))
    return derived(tree, "date", [timestamp, other]).cast()
