"""Compiles arithmetic that gives one result in every warehouse. Scales follow Snowflake's rules, which are fixed."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.sql.dialects import Dialect, SqlTemplate, parenthesised
from duto_medallion.sql.values import NUMBERS, Value, derived, expect, repeat_of_terms, unify
from duto_nodes.formats.column_types import MAX_DIGITS

_FAST_DIGITS = 18
"""Up to this precision DuckDB computes in 64 bits, and overflows where the other warehouses would not."""
_FLOAT_SCALE = 12


def add(left: Value, right: Value, operator: type[exp.Add | exp.Sub]) -> Value:
    terms = [expect(each, NUMBERS, "+" if operator is exp.Add else "-") for each in (left, right)]
    scale = max(each.scale for each in terms)
    total = _operation(operator, *terms, scale=scale, digits=max(each.whole_digits for each in terms) + 1 + scale)
    return replace(total, repeat=repeat_of_terms(terms))


def negative(value: Value) -> Value:
    value = expect(value, NUMBERS, "-")
    return replace(value, tree=exp.Neg(this=parenthesised(value.tree.copy())))


def multiply(left: Value, right: Value) -> Value:
    left, right = expect(left, NUMBERS, "*"), expect(right, NUMBERS, "*")
    product = _operation(exp.Mul, left, right, scale=left.scale + right.scale, digits=left.precision + right.precision)
    scale = min(product.scale, max(left.scale, right.scale, 12))
    return product if scale == product.scale else as_decimal(product, scale)


def divide(left: Value, right: Value, dialect: Dialect) -> Value:
    """Divides, giving null for a zero divisor.

    The result is a decimal, rounded half away from zero, unless either operand is a float.
    """
    left, right = expect(left, NUMBERS, "/"), expect(right, NUMBERS, "/")
    if "float" in (left.type, right.type):
        trees = (each.tree for each in unify([left, right], "/"))
        return derived(SqlTemplate("a / NULLIF(b, 0)").tree(dialect, *trees), "float", [left, right])
    scale = max(left.scale, min(left.scale + 6, 12))
    # DuckDB's `/` gives a float, so it divides whole numbers, with one more digit to round by.
    shift = scale + 1 + right.scale - left.scale
    quotient = f"({_unscaled('a', left.scale)} * {10**shift}) // NULLIF({_unscaled('b', right.scale)}, 0)"
    template = SqlTemplate(
        f"CAST({quotient} AS DECIMAL(38, 0)) * 0.{'0' * scale}1",
        "CAST(a AS DECIMAL(120, 80)) / NULLIF(b, 0)",
        "a / NULLIF(b, 0)",
    )
    return derived(template.tree(dialect, left.tree, right.tree), "decimal", [left, right], scale).cast()


def integer_divide(left: Value, right: Value, dialect: Dialect) -> Value:
    left, right = expect(left, ["integer"], "//"), expect(right, ["integer"], "//")
    template = SqlTemplate("a // NULLIF(b, 0)", "a / NULLIF(b, 0)", "(a - a % NULLIF(b, 0)) / NULLIF(b, 0)")
    return derived(template.tree(dialect, left.tree, right.tree), "integer", [left, right]).cast()


def remainder(left: Value, right: Value, dialect: Dialect) -> Value:
    left, right = unify([expect(each, ["integer", "decimal"], "%") for each in (left, right)], "%")
    tree = SqlTemplate("a % NULLIF(b, 0)").tree(dialect, left.tree, right.tree)
    return derived(tree, left.type, [left, right], left.scale, left.precision)


def as_decimal(value: Value, scale: int, precision: int = MAX_DIGITS) -> Value:
    """Casts to a decimal, rounding half away from zero. A float is first rounded to the digits that all agree on."""
    if not 0 <= scale < MAX_DIGITS or not max(scale, 1) <= precision <= MAX_DIGITS:
        raise MedallionError(
            tr("a decimal has up to {limit} digits, of which fewer follow the point", limit=MAX_DIGITS)
        )
    if value.type == "float" and scale < _FLOAT_SCALE:
        value = as_decimal(value, _FLOAT_SCALE)
    return replace(value, type="decimal", scale=scale, precision=precision).cast()


def rounded(value: Value, places: int) -> Value:
    if places < 0:
        tens = exp.Round(this=as_decimal(value, value.scale).tree, decimals=exp.Literal.number(places))
        return derived(tens, "integer" if value.type == "integer" else "decimal", [value]).cast()
    return value if value.type == "integer" else as_decimal(value, places, min(value.whole_digits + 1 + places, 38))


def _operation(operator: type[exp.Binary], left: Value, right: Value, *, scale: int, digits: int) -> Value:
    kind = max(left.type, right.type, key=NUMBERS.index)
    if kind == "float":
        left, right = unify([left, right], tr("arithmetic"))
        scale = 0
    elif kind == "integer" and not isinstance(left.tree, exp.Column | exp.Binary | exp.Cast):
        left = left.cast()
    elif kind == "decimal" and digits > _FAST_DIGITS >= max(left.precision, right.precision):
        left = as_decimal(left, left.scale)
    if scale >= MAX_DIGITS:
        raise MedallionError(tr("a product has too many digits after the point. Round its factors"))
    tree = operator(this=parenthesised(left.tree.copy()), expression=parenthesised(right.tree.copy()))
    return derived(tree, kind, [left, right], scale, digits if kind == "decimal" else None)


def _unscaled(argument: str, scale: int) -> str:
    """Returns DuckDB's SQL for a decimal's digits as an integer."""
    return (
        f"CAST(CAST({argument} AS DECIMAL(38, {scale})) * {10**scale} AS HUGEINT)"
        if scale
        else f"CAST({argument} AS HUGEINT)"
    )
