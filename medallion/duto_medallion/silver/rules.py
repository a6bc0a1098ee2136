"""Applies a Silver's rules, and rejects the rows with a null in their key."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from duto_i18n import join, tr
from duto_medallion.base.tables import Column
from duto_medallion.model.regex import portable_regex
from duto_medallion.model.silver import Rule
from duto_medallion.silver.row_validator import Case, RowValidator, column_ref
from duto_medallion.sql.dialects import parenthesised
from duto_medallion.sql.operators import boolean, comparable, compare, connect, operand
from duto_medallion.sql.text import matches
from duto_medallion.sql.values import Value, expect, literal

_MAX_FORMULA_LENGTH = 200


def apply_rules(validator: RowValidator, rules: Sequence[Rule], key: Sequence[Column]) -> None:
    cases: list[Case] = []
    for number, rule in enumerate(rules, 1):
        with validator.marks.error_context(tr("rule {number}", number=number)):
            for holds, uses, description in _conditions(rule, validator):
                reason = tr("fails {rule}", rule=rule.name or description)
                if uses:
                    reason = join(": ", [", ".join(sorted(uses)), reason])
                cases.append((exp.Not(this=parenthesised(holds)), validator.reason(reason, uses)))
    for column in key:
        reason = tr("{column}: the key is null", column=column.name)
        cases.append((column_ref(column).is_(exp.null()), validator.reason(reason, [column.name])))
    validator.reject(cases)


def with_formula(reason: str, formula: str, value: Value) -> str:
    """Adds a condition's text to a reason, unless it reads marked columns and so may contain their values."""
    if value.pii or value.hidden:
        return reason
    text = " ".join(formula.split())
    ellipsis = "…" if len(text) > _MAX_FORMULA_LENGTH else ""
    return join(" ", [reason, f"({text[:_MAX_FORMULA_LENGTH]}{ellipsis})"])


def _conditions(rule: Rule, validator: RowValidator) -> Iterator[tuple[exp.Expr, frozenset[str], str]]:
    """Yields each condition that must not be false, with the columns that it reads and its description."""
    if rule.check:
        check = boolean(validator.compiler().compile(rule.check))
        yield check.tree, check.uses, with_formula("check", rule.check, check)
    for name in rule.not_null:
        value = Value.of(validator.find(name))
        yield exp.not_(value.tree.is_(exp.null())), value.uses, "not_null"
    for name, allowed in rule.among.items():
        value = Value.of(validator.find(name))
        first, *others = comparable([value, *(_rule_literal(each, value) for each in allowed)])
        yield exp.In(this=operand(first), expressions=[each.tree for each in others]), value.uses, "in"
    for name, pattern in rule.matches.items():
        value = expect(Value.of(validator.find(name)), ["text"], "matches")
        yield matches(value.tree, portable_regex(pattern), validator.dialect), value.uses, "matches"
    for name, bounds in rule.between.items():
        value = Value.of(validator.find(name))
        sides = [
            (side, literal(each)) for side, each in zip((exp.GTE, exp.LTE), bounds, strict=True) if each is not None
        ]
        within = connect(exp.And, [compare(side, value, bound, validator.dialect) for side, bound in sides])
        yield within.tree, value.uses, "between"


def _rule_literal(constant: str | bool | int | float, column: Value) -> Value:
    """Returns a rule's constant. YAML reads a code like 10 as a number, so it becomes text for a text column."""
    is_code = column.type == "text" and isinstance(constant, int) and not isinstance(constant, bool)
    return literal(str(constant) if is_code else constant)
