"""Gives a Silver's columns their names and types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.model.project import Silver
from duto_medallion.model.silver import Typing
from duto_medallion.silver.conversion import Conversion, cast_error_reason
from duto_medallion.silver.inputs import is_added_by_duto
from duto_medallion.silver.row_validator import RowValidator
from duto_medallion.sql import casts, numbers
from duto_medallion.sql.conversions import as_text
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.names import check_distinct, find, valid_column_name
from duto_medallion.sql.text import choice, cleaned, matches
from duto_medallion.sql.values import NUMBERS, Value
from duto_medallion.warehouses.base import Warehouse
from duto_nodes.formats.column_types import MAX_DIGITS
from duto_nodes.formats.locales import CONVENTIONS

_MONEY = Column("", "decimal", scale=2, precision=18)
_MAX_SCALE = 18


def assign_types(validator: RowValidator, task: Silver, warehouse: Warehouse, *, last: bool) -> None:
    """Casts the columns, and rejects each row that has an invalid value.

    Unless no later step computes values (`last`), an invalid value becomes null, so that no step fails on it.
    """
    conversions = list(_conversions(validator.visible, task, validator.dialect))
    check_distinct(each.to.name for each in conversions)
    conversions = _size_decimals(_rewrite_json_numbers(conversions, validator), validator, warehouse)
    values: dict[str, Column | Value] = {}
    cases = []
    for conversion in conversions:
        source, to, dialect = Value.of(conversion.source), conversion.to, conversion.dialect
        if conversion.is_already_typed:
            values[to.name] = conversion.source
        elif to.type == "text":
            text = as_text(source, dialect)
            values[to.name] = replace(text, tree=cleaned(text.tree, dialect))
        else:
            valid, tree = casts.parse(conversion.text, to, dialect, conversion.locale, conversion.typing.format)
            is_invalid = choice(valid, exp.false(), exp.not_(cleaned(conversion.raw, dialect).is_(exp.null())))
            cases.append((is_invalid, cast_error_reason(conversion, validator)))
            tree = tree if last and _cannot_fail(conversion) else choice(valid, tree)
            typed_value = Value.of(to)
            values[to.name] = replace(
                source, tree=tree, type=to.type, scale=typed_value.scale, precision=typed_value.precision
            )
    validator.project(values, cases)


def _cannot_fail(conversion: Conversion) -> bool:
    """Says whether the cast never fails a statement, so that kept rows need no second check when stored."""
    simple = conversion.to.type in ("integer", "decimal", "float", "date") and not conversion.typing.format
    return simple and conversion.dialect == "duckdb"


def _conversions(columns: Sequence[Column], task: Silver, dialect: Dialect) -> Iterator[Conversion]:
    """Yields the conversions in the input's order. A column that `from` renames is not also kept under its own name."""
    by_source: dict[str, list[Conversion]] = {}
    for name, typing in task.columns.items():
        source = find(typing.source or name, columns)
        precision, scale = typing.digits or (MAX_DIGITS, 0)
        to = Column(valid_column_name(name) if typing.source else source.name, typing.kind, scale, precision)
        typing = typing.model_copy(update={"locale": typing.locale or task.locale})
        by_source.setdefault(source.name, []).append(Conversion(source, to, typing, dialect))
    taken = {conversion.to.name for conversions in by_source.values() for conversion in conversions}
    for column in columns:
        if column.name in by_source:
            yield from by_source[column.name]
        elif column.name in taken:
            raise MedallionError(
                tr("two columns would be named {column}. Give one another name, with `from`", column=column.name)
            )
        elif not is_added_by_duto(column) or column.name in task.key:
            yield Conversion(column, column, Typing(type=column.type), dialect)


def _rewrite_json_numbers(conversions: list[Conversion], validator: RowValidator) -> list[Conversion]:
    """Puts JSON numbers and floats, in the locale's form, in extra columns.

    A cast repeats its argument, so that must be short.
    """
    texts: dict[str, Value] = {}

    def rewrite(conversion: Conversion) -> Conversion:
        source, text, dialect = conversion.source, conversion.raw, conversion.dialect
        needs_number_cast = not conversion.is_already_typed and conversion.to.type in NUMBERS
        ignores_locale = source.json_numbers or source.type == "float"
        if not (needs_number_cast and ignores_locale):
            return conversion
        text = numbers.from_json(
            text,
            CONVENTIONS[conversion.locale],
            dialect,
            exact=conversion.to.type != "float",
            is_ambiguous=source.dotted_text,
        )
        texts[name := validator.new_internal_name()] = Value(text, "text")
        return replace(conversion, rewritten_column=name)

    conversions = list(map(rewrite, conversions))
    if texts:
        validator.assign(texts)
    return conversions


def _size_decimals(conversions: list[Conversion], validator: RowValidator, warehouse: Warehouse) -> list[Conversion]:
    """Gives each plain `decimal` two places and 18 digits, or as many more as its values need."""
    unsized = {
        each.to.name: each for each in conversions if each.typing.type == "decimal" and not each.is_already_typed
    }
    if not unsized:
        return conversions
    needs = [need for conversion in unsized.values() for need in _digits_needed(conversion)]
    digit_counts = iter(warehouse.fetch(validator.query(*needs)).rows[0])
    sized = {}
    for name, conversion in unsized.items():
        whole, scale = next(digit_counts) or 0, max(next(digit_counts) or 0, _MONEY.scale)
        precision = _MONEY.precision if max(whole, 12) + scale <= _MONEY.precision else MAX_DIGITS
        sized[name] = replace(conversion, to=msgspec.structs.replace(conversion.to, precision=precision, scale=scale))
    return [sized.get(each.to.name, each) for each in conversions]


def _digits_needed(conversion: Conversion) -> Iterator[exp.Expr]:
    """Yields the most digits before the point and after it, among the few values that are not ordinary money."""
    text, conventions, dialect = conversion.text, CONVENTIONS[conversion.locale], conversion.dialect
    ordinary = matches(text, numbers.pattern(conventions, 12, _MONEY.scale), dialect)
    possible = matches(text, numbers.pattern(conventions, MAX_DIGITS - _MAX_SCALE, _MAX_SCALE), dialect)
    for count in numbers.digits(text, conventions, dialect):
        yield exp.Max(this=exp.case().when(ordinary, exp.null()).when(possible, count))
