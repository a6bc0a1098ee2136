"""Giving a Silver's columns their names and types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.model.locales import CONVENTIONS
from duto_medallion.model.project import Silver
from duto_medallion.model.silver import MOST_DIGITS, Typing
from duto_medallion.silver.cast_errors import explain
from duto_medallion.silver.conversion import Conversion
from duto_medallion.silver.intake import is_own
from duto_medallion.silver.row_validator import RowValidator
from duto_medallion.sql import casts, numbers
from duto_medallion.sql.conversions import as_text
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.names import check_distinct, find, new_name
from duto_medallion.sql.text import choice, cleaned, matches
from duto_medallion.sql.values import NUMBERS, Value
from duto_medallion.warehouses.base import Warehouse

_MONEY = Column("", "decimal", scale=2, precision=18)
_MOST_PLACES = 18


def assign_types(sieve: RowValidator, task: Silver, warehouse: Warehouse, *, last: bool) -> None:
    """Unless this is the `last` that computes values, a misfit becomes null, so that no step stumbles on it."""
    conversions = list(_conversions(sieve.visible, task, sieve.dialect))
    check_distinct(each.to.name for each in conversions)
    conversions = _measured(_rewritten(conversions, sieve), sieve, warehouse)
    values: dict[str, Column | Value] = {}
    cases = []
    for conversion in conversions:
        source, to, dialect = Value.of(conversion.source), conversion.to, conversion.dialect
        if conversion.is_typed:
            values[to.name] = conversion.source
        elif to.type == "text":
            text = as_text(source, dialect)
            values[to.name] = replace(text, tree=cleaned(text.tree, dialect))
        else:
            valid, tree = casts.parse(conversion.text, to, dialect, conversion.locale, conversion.typing.format)
            misfit = choice(valid, exp.false(), exp.not_(cleaned(conversion.raw, dialect).is_(exp.null())))
            cases.append((misfit, explain(conversion, sieve)))
            tree = tree if last and _cannot_fail(conversion) else choice(valid, tree)
            made = Value.of(to)
            values[to.name] = replace(source, tree=tree, type=to.type, scale=made.scale, precision=made.precision)
    sieve.project(values, cases)


def _cannot_fail(conversion: Conversion) -> bool:
    """Then the rows that stay are not checked a second time, when their values are stored."""
    simple = conversion.to.type in ("integer", "decimal", "float", "date") and not conversion.typing.format
    return simple and conversion.dialect == "duckdb"


def _conversions(columns: Sequence[Column], task: Silver, dialect: Dialect) -> Iterator[Conversion]:
    """In the input's order. A column that is read under another name does not also pass on under its own."""
    made: dict[str, list[Conversion]] = {}
    for name, typing in task.columns.items():
        source = find(typing.source or name, columns)
        precision, scale = typing.digits or (MOST_DIGITS, 0)
        to = Column(new_name(name) if typing.source else source.name, typing.kind, scale, precision)
        typing = typing.model_copy(update={"locale": typing.locale or task.locale})
        made.setdefault(source.name, []).append(Conversion(source, to, typing, dialect))
    taken = {conversion.to.name for conversions in made.values() for conversion in conversions}
    for column in columns:
        if column.name in made:
            yield from made[column.name]
        elif column.name in taken:
            raise MedallionError(
                tr("two columns would be named {column}. Give one another name, with `from`", column=column.name)
            )
        elif not is_own(column) or column.name in task.key:
            yield Conversion(column, column, Typing(type=column.type), dialect)


def _rewritten(conversions: list[Conversion], sieve: RowValidator) -> list[Conversion]:
    """Numbers that JSON or a warehouse wrote get a column of their own, since reading one repeats its text."""
    texts: dict[str, Value] = {}

    def rewrite(conversion: Conversion) -> Conversion:
        source, text, dialect = conversion.source, conversion.raw, conversion.dialect
        if (
            conversion.is_typed
            or conversion.to.type not in NUMBERS
            or not (source.json_numbers or source.type == "float")
        ):
            return conversion
        text = numbers.from_json(
            text,
            CONVENTIONS[conversion.locale],
            dialect,
            exact=conversion.to.type != "float",
            unsure=source.dotted_text,
        )
        texts[name := sieve.internal_name()] = Value(text, "text")
        return replace(conversion, rewritten=name)

    conversions = list(map(rewrite, conversions))
    if texts:
        sieve.assign(texts)
    return conversions


def _measured(conversions: list[Conversion], sieve: RowValidator, warehouse: Warehouse) -> list[Conversion]:
    """A plain `decimal` has two places and 18 digits, or as many more as its values need."""
    plain = {each.to.name: each for each in conversions if each.typing.type == "decimal" and not each.is_typed}
    if not plain:
        return conversions
    needs = [need for conversion in plain.values() for need in _needs(conversion)]
    found = iter(warehouse.fetch(sieve.query(*needs)).rows[0])
    sized = {}
    for name, conversion in plain.items():
        whole, scale = next(found) or 0, max(next(found) or 0, _MONEY.scale)
        precision = _MONEY.precision if max(whole, 12) + scale <= _MONEY.precision else MOST_DIGITS
        sized[name] = replace(conversion, to=msgspec.structs.replace(conversion.to, precision=precision, scale=scale))
    return [sized.get(each.to.name, each) for each in conversions]


def _needs(conversion: Conversion) -> Iterator[exp.Expr]:
    """The most digits before the point and after it, among the few values that are not ordinary money."""
    text, style, dialect = conversion.text, CONVENTIONS[conversion.locale], conversion.dialect
    ordinary = matches(text, numbers.pattern(style, 12, _MONEY.scale), dialect)
    possible = matches(text, numbers.pattern(style, MOST_DIGITS - _MOST_PLACES, _MOST_PLACES), dialect)
    for count in numbers.digits(text, style, dialect):
        yield exp.Max(this=exp.case().when(ordinary, exp.null()).when(possible, count))
