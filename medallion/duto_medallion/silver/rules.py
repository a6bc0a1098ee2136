"""A Silver's rules, and its key's need of a value."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Column
from duto_medallion.model.regex import portable
from duto_medallion.model.silver import Rule
from duto_medallion.silver.row_validator import Case, RowValidator, named
from duto_medallion.sql.dialects import enclosed
from duto_medallion.sql.operators import boolean, comparable, compare, connect, operand
from duto_medallion.sql.text import matches
from duto_medallion.sql.values import Value, expect, literal

_LONGEST_QUOTE = 200


def apply_rules(sieve: RowValidator, rules: Sequence[Rule], key: Sequence[Column]) -> None:
    cases: list[Case] = []
    for number, rule in enumerate(rules, 1):
        with sieve.marks.explaining(tr("rule {number}", number=number)):
            for holds, uses, text in _demands(rule, sieve):
                reason = f"{', '.join(sorted(uses))}: " * bool(uses) + f"fails {rule.name or text}"
                cases.append((exp.Not(this=enclosed(holds)), sieve.reason(reason, uses)))
    for column in key:
        cases.append(
            (
                named(column).is_(exp.null()),
                sieve.reason(tr("{column}: the key is null", column=column.name), [column.name]),
            )
        )
    sieve.reject(cases)


def quoted(formula: str, value: Value) -> str:
    """For a reason. A condition on private columns may hold their values."""
    text = " ".join(formula.split())
    return "" if value.pii or value.hidden else f" ({text[:_LONGEST_QUOTE]}{'…' * (len(text) > _LONGEST_QUOTE)})"


def _demands(rule: Rule, sieve: RowValidator) -> Iterator[tuple[exp.Expr, frozenset[str], str]]:
    """What must not be false, the columns that it reads, and its name."""
    if rule.check:
        check = boolean(sieve.compiler().compile(rule.check))
        yield check.tree, check.uses, f"check{quoted(rule.check, check)}"
    for name in rule.not_null:
        value = Value.of(sieve.find(name))
        yield exp.not_(value.tree.is_(exp.null())), value.uses, "not_null"
    for name, allowed in rule.among.items():
        value = Value.of(sieve.find(name))
        first, *others = comparable([value, *(_constant(each, value) for each in allowed)])
        yield exp.In(this=operand(first), expressions=[each.tree for each in others]), value.uses, "in"
    for name, pattern in rule.matches.items():
        value = expect(Value.of(sieve.find(name)), ["text"], "matches")
        yield matches(value.tree, portable(pattern), sieve.dialect), value.uses, "matches"
    for name, bounds in rule.between.items():
        value = Value.of(sieve.find(name))
        sides = [
            (side, literal(each)) for side, each in zip((exp.GTE, exp.LTE), bounds, strict=True) if each is not None
        ]
        within = connect(exp.And, [compare(side, value, bound, sieve.dialect) for side, bound in sides])
        yield within.tree, value.uses, "between"


def _constant(given: str | bool | int | float, beside: Value) -> Value:
    """YAML makes a number of a code like 10, which a text column has as text."""
    is_code = beside.type == "text" and isinstance(given, int) and not isinstance(given, bool)
    return literal(str(given) if is_code else given)
