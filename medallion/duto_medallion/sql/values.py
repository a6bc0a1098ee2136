"""Defines `Value`, a compiled expression with its type and lineage, and checks and unifies types."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

from sqlglot import exp

from duto_i18n import any_of, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, ColumnType, Repeat
from duto_medallion.sql.dialects import Dialect, by_code_point
from duto_nodes.formats.column_types import MAX_DIGITS

Type = ColumnType | Literal["null"]
NUMBERS: tuple[Type, ...] = ("integer", "decimal", "float")
TIMES: tuple[Type, ...] = ("date", "timestamp")

INTEGER_DIGITS = 19


@dataclass(frozen=True)
class Value:
    """Holds a compiled expression, its type, and the marks that it inherits from the columns that it reads."""

    tree: exp.Expr
    """The expression, for one warehouse. Copy it before putting it in another tree."""
    type: Type
    scale: int = 0
    precision: int = MAX_DIGITS
    uses: frozenset[str] = frozenset()
    """The columns that the expression reads."""
    pii: bool = False
    hidden: bool = False
    repeat: Repeat | None = None

    @classmethod
    def of(cls, column: Column, table: str | None = None) -> "Value":
        tree = exp.column(column.name, table, quoted=True)
        precision = INTEGER_DIGITS if column.type == "integer" else column.precision
        uses = frozenset([column.name])
        return cls(tree, column.type, column.scale, precision, uses, column.pii, column.hidden, column.repeat)

    def column(self, name: str) -> Column:
        kind = "text" if self.type == "null" else self.type
        scale, precision = (self.scale, self.precision) if kind == "decimal" else (0, MAX_DIGITS)
        return Column(name, kind, scale, precision, pii=self.pii, hidden=self.hidden, repeat=self.repeat)

    def cast(self) -> "Value":
        """Adds an explicit CAST, so that the warehouse gives the value the same type."""
        kind = self.column("").sql_type()
        if type(self.tree) is exp.Cast and self.tree.to == kind:
            return self
        return replace(self, tree=exp.Cast(this=self.tree.copy(), to=kind))

    def sortable(self, dialect: Dialect) -> exp.Expr:
        return by_code_point(self.tree.copy(), dialect) if self.type == "text" else self.tree.copy()

    @property
    def whole_digits(self) -> int:
        return self.precision - self.scale

    @property
    def label(self) -> str:
        """The value's description in a message, which never names a hidden column."""
        if isinstance(self.tree, exp.Column | exp.Literal) and not self.hidden:
            return self.tree.sql()[:100] if isinstance(self.tree, exp.Literal) else ", ".join(sorted(self.uses))
        if self.uses and not self.hidden:
            return tr("an expression of {columns}", columns=", ".join(sorted(self.uses)))
        return tr("a value")


def derived(tree: exp.Expr, kind: Type, inputs: Sequence[Value], scale: int = 0, precision: int | None = None) -> Value:
    """Returns a value computed from `inputs`. It is PII or hidden if any of them is."""
    precision = precision or (INTEGER_DIGITS if kind == "integer" else MAX_DIGITS)
    return Value(
        tree,
        kind,
        scale,
        min(precision, MAX_DIGITS),
        frozenset().union(*(each.uses for each in inputs)),
        any(each.pii for each in inputs),
        any(each.hidden for each in inputs),
        repeat_of_factors(inputs),
    )


def repeat_of_factors(values: Sequence[Value]) -> Repeat | None:
    """Returns how a product, like price times quantity, repeats: only on the rows where all its factors do."""
    repeats = [each.repeat for each in values if each.uses]
    if not repeats or None in repeats:
        return None
    repeated = [each for each in repeats if each]
    key_is_lost = any(each.key is None for each in repeated)
    key = None if key_is_lost else tuple(sorted({name for each in repeated for name in each.key or ()}))
    return Repeat(repeated[0].join, key, any(each.fanned for each in repeated))


def repeat_of_terms(values: Sequence[Value]) -> Repeat | None:
    """Returns how a sum, like freight plus price, repeats. If its terms repeat differently, no key counts each once."""
    repeats = [each.repeat for each in values if each.uses]
    all_repeat_alike = len({repeat and (repeat.key,) for repeat in repeats}) <= 1
    if all_repeat_alike:
        return repeat_of_factors(values)
    repeated = [each for each in repeats if each]
    return Repeat(repeated[0].join, None, any(each.fanned for each in repeated))


def literal(value: str | bool | int | float | Decimal | date | None) -> Value:
    match value:
        case None:
            return Value(exp.null(), "null")
        case bool():
            return Value(exp.Boolean(this=value), "boolean")
        case str():
            if "\0" in value:
                raise MedallionError(tr("a text cannot hold the NUL character"))
            return Value(exp.Literal.string(value), "text")
        case datetime():
            timestamp = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            return Value(exp.Literal.string(timestamp.isoformat(" ")), "timestamp").cast()
        case date():
            return Value(exp.Literal.string(value.isoformat()), "date").cast()
    return _number(Decimal(str(value)))


def _number(number: Decimal) -> Value:
    if not math.isfinite(number) or abs(number.adjusted()) > 300:
        raise MedallionError(tr("a number is out of range"))
    whole, point, fraction = f"{number:f}".lstrip("-").partition(".")
    tree = exp.Literal.number(f"{number:f}")
    if not point and abs(number) < 2**63:
        return Value(tree, "integer", 0, len(whole))
    if len(whole + fraction) > MAX_DIGITS:
        return Value(exp.Literal.string(str(number)), "float").cast()
    return Value(tree, "decimal", len(fraction), len(whole + fraction))


def expect(value: Value, kinds: Sequence[Type], usage: str) -> Value:
    """Checks that a value has one of the types, to which a null or a quoted date or number is converted.

    `usage` names the function or operator in the error.
    """
    if value.type in kinds:
        return value
    if value.type == "null":
        return replace(value, type=kinds[0]).cast()
    if value.tree.is_string and (coerced := _coerce_text_literal(value.tree.name, kinds)):
        return coerced
    expected = {NUMBERS: tr("a number"), TIMES: tr("a date like 2024-01-31")}.get(tuple(kinds)) or any_of(kinds)
    is_untyped_column = value.type == "text" and value.uses
    fix = tr("Give it a type in a Silver's `columns`, or use cast") if is_untyped_column else tr("Use cast")
    raise MedallionError(
        tr(
            "{operation} needs {expected}, and {value} is {type}. {fix}",
            operation=usage,
            expected=expected,
            value=value.label,
            type=value.type,
            fix=fix,
        )
    )


def _coerce_text_literal(text: str, kinds: Sequence[Type]) -> Value | None:
    if "boolean" in kinds and text in ("true", "false"):
        return literal(text == "true")
    if kinds == NUMBERS and re.fullmatch(r"-?[0-9]{1,38}(\.[0-9]{1,38})?", text):
        return literal(Decimal(text))
    try:
        return literal((datetime if len(text) > 10 else date).fromisoformat(text)) if kinds == TIMES else None
    except ValueError:
        return None


def unify(values: Sequence[Value], usage: str) -> list[Value]:
    """Casts the values to one common type."""
    non_null = [each for each in values if each.type != "null"]
    leading = next((each for each in non_null if not each.tree.is_string), non_null[0] if non_null else literal(""))
    family = next((each for each in (NUMBERS, TIMES) if leading.type in each), (leading.type,))
    if leading.type == "text" and (other := next((each for each in non_null if each.type != "text"), None)):
        family = next((each for each in (NUMBERS, TIMES) if other.type in each), (other.type,))
    checked = [each if each.type == "null" else expect(each, family, usage) for each in values]
    non_null = [each for each in checked if each.type != "null"] or [leading]
    kind = max((each.type for each in non_null), key=family.index)
    scale = max(each.scale for each in non_null) if kind == "decimal" else 0
    precision = min(max(each.whole_digits for each in non_null) + scale, MAX_DIGITS)
    common = [replace(each, type=kind, scale=scale, precision=precision) for each in checked]
    return [
        after if (before.type, before.scale) == (kind, scale) else after.cast()
        for before, after in zip(checked, common, strict=True)
    ]
