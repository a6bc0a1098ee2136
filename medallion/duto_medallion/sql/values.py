"""A compiled expression, with its type and what it was made from."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, ColumnType, Repeat
from duto_medallion.sql.dialects import Dialect, by_code_point

Type = ColumnType | Literal["null"]
NUMBERS: tuple[Type, ...] = ("integer", "decimal", "float")
TIMES: tuple[Type, ...] = ("date", "timestamp")
MOST_DIGITS = 38
INTEGER_DIGITS = 19


@dataclass(frozen=True)
class Value:
    tree: exp.Expr
    """For one warehouse. Copy it before putting it in another tree."""
    type: Type
    scale: int = 0
    precision: int = MOST_DIGITS
    uses: frozenset[str] = frozenset()
    """The columns that it reads."""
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
        scale, precision = (self.scale, self.precision) if kind == "decimal" else (0, MOST_DIGITS)
        return Column(name, kind, scale, precision, pii=self.pii, hidden=self.hidden, repeat=self.repeat)

    def cast(self) -> "Value":
        """With its type spelled out, so that the warehouse has the same one."""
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
        """For a message."""
        if isinstance(self.tree, exp.Column | exp.Literal) and not self.hidden:
            return self.tree.sql()[:100] if isinstance(self.tree, exp.Literal) else ", ".join(sorted(self.uses))
        return (
            tr("an expression of {names}", names=", ".join(sorted(self.uses)))
            if self.uses and not self.hidden
            else tr("a value")
        )


def derived(tree: exp.Expr, kind: Type, inputs: Sequence[Value], scale: int = 0, precision: int | None = None) -> Value:
    precision = precision or (INTEGER_DIGITS if kind == "integer" else MOST_DIGITS)
    return Value(
        tree,
        kind,
        scale,
        min(precision, MOST_DIGITS),
        frozenset().union(*(each.uses for each in inputs)),
        any(each.pii for each in inputs),
        any(each.hidden for each in inputs),
        finest(inputs),
    )


def finest(values: Sequence[Value]) -> Repeat | None:
    """Of a product, like price times quantity: it is repeated only where all its factors are."""
    repeats = [each.repeat for each in values if each.uses]
    if not repeats or None in repeats:
        return None
    known = [each for each in repeats if each]
    lost = any(each.key is None for each in known)
    key = None if lost else tuple(sorted({name for each in known for name in each.key or ()}))
    return Repeat(known[0].join, key, any(each.fanned for each in known))


def alike(values: Sequence[Value]) -> Repeat | None:
    """Of terms, like freight plus price. If they repeat differently, no choice of rows counts each once."""
    repeats = [each.repeat for each in values if each.uses]
    if len({each and (each.key,) for each in repeats}) <= 1:
        return finest(values)
    known = [each for each in repeats if each]
    return Repeat(known[0].join, None, any(each.fanned for each in known))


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
            moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            return Value(exp.Literal.string(moment.isoformat(" ")), "timestamp").cast()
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
    if len(whole + fraction) > MOST_DIGITS:
        return Value(exp.Literal.string(str(number)), "float").cast()
    return Value(tree, "decimal", len(fraction), len(whole + fraction))


def expect(value: Value, kinds: Sequence[Type], what: str) -> Value:
    """A null, or a quoted date or number, takes the type."""
    if value.type in kinds:
        return value
    if value.type == "null":
        return replace(value, type=kinds[0]).cast()
    if value.tree.is_string and (read := _quoted(value.tree.name, kinds)):
        return read
    wanted = {NUMBERS: tr("a number"), TIMES: tr("a date like 2024-01-31")}.get(tuple(kinds), " or ".join(kinds))
    fix = (
        tr("Give it a type in a Silver's `columns`, or use cast")
        if value.type == "text" and value.uses
        else tr("Use cast")
    )
    raise MedallionError(
        tr(
            "{what} needs {wanted}, and {label} is {type}. {fix}",
            what=what,
            wanted=wanted,
            label=value.label,
            type=value.type,
            fix=fix,
        )
    )


def _quoted(text: str, kinds: Sequence[Type]) -> Value | None:
    if "boolean" in kinds and text in ("true", "false"):
        return literal(text == "true")
    if kinds == NUMBERS and re.fullmatch(r"-?[0-9]{1,38}(\.[0-9]{1,38})?", text):
        return literal(Decimal(text))
    try:
        return literal((datetime if len(text) > 10 else date).fromisoformat(text)) if kinds == TIMES else None
    except ValueError:
        return None


def unify(values: Sequence[Value], what: str) -> list[Value]:
    """The same values, all of one type."""
    typed = [each for each in values if each.type != "null"]
    lead = next((each for each in typed if not each.tree.is_string), typed[0] if typed else literal(""))
    family = next((each for each in (NUMBERS, TIMES) if lead.type in each), (lead.type,))
    if lead.type == "text" and (other := next((each for each in typed if each.type != "text"), None)):
        family = next((each for each in (NUMBERS, TIMES) if other.type in each), (other.type,))
    fitted = [each if each.type == "null" else expect(each, family, what) for each in values]
    typed = [each for each in fitted if each.type != "null"] or [lead]
    kind = max((each.type for each in typed), key=family.index)
    scale = max(each.scale for each in typed) if kind == "decimal" else 0
    precision = min(max(each.whole_digits for each in typed) + scale, MOST_DIGITS)
    common = [replace(each, type=kind, scale=scale, precision=precision) for each in fitted]
    return [
        after if (before.type, before.scale) == (kind, scale) else after.cast()
        for before, after in zip(fitted, common, strict=True)
    ]
