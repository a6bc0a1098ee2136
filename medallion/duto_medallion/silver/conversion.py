"""Describes how a Silver's column is cast from an input column, and explains why a value cannot be cast."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from duto_i18n import any_of, join, tr
from duto_medallion.base.tables import AMBIGUOUS_NUMBER, Column
from duto_medallion.model.silver import Typing
from duto_medallion.silver.row_validator import RowValidator, column_ref
from duto_medallion.sql import datetimes, numbers
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import matches, padded
from duto_nodes.formats.locales import CONVENTIONS, LocaleName


@dataclass(frozen=True)
class Conversion:
    """Describes the cast of the input column `source` to the Silver's column `to`."""

    source: Column
    to: Column
    typing: Typing
    dialect: Dialect
    rewritten_column: str | None = None
    """The column that has the source's text in the locale's form, if the source itself does not."""

    @property
    def locale(self) -> LocaleName | None:
        """The locale of the source's text. A value that already has a type has no locale."""
        return self.typing.locale if self.source.type == "text" else None

    @property
    def is_already_typed(self) -> bool:
        same = self.source.type == self.to.type != "text"
        return same and self.typing.digits in (None, (self.source.precision, self.source.scale))

    @property
    def raw(self) -> exp.Expr:
        """The source column as text."""
        column = column_ref(self.source.name)
        return column if self.source.type == "text" else exp.cast(column, "text")

    @property
    def text(self) -> exp.Expr:
        """The text to parse."""
        return column_ref(self.rewritten_column) if self.rewritten_column else self.raw


def cast_error_reason(conversion: Conversion, validator: RowValidator) -> exp.Expr:
    """Returns an expression that gives the index of the reason for an invalid value."""

    def reason(text: str) -> exp.Expr:
        return validator.reason(join(": ", [conversion.to.name, text]), [conversion.source.name])

    *special, (_, otherwise) = _explanations(conversion)
    case = exp.case()
    for condition, text in special:
        case = case.when(condition, reason(text), copy=False)
    return case.else_(reason(otherwise), copy=False) if special else reason(otherwise)


def _explanations(conversion: Conversion) -> Iterator[tuple[exp.Expr, str]]:
    """Yields each possible reason with its condition. The last one applies when no other does."""
    kind, format, locale, dialect = conversion.to.type, conversion.typing.format, conversion.locale, conversion.dialect
    conventions = CONVENTIONS[locale]
    if kind == "boolean":
        yes, no = (conventions.yes[0], conventions.no[0]) if locale and conventions.yes else ("true", "false")
        if locale:
            problem = tr("not a boolean in {locale}, like {yes} or {no}", locale=locale, yes=yes, no=no)
        else:
            problem = tr("not a boolean without a locale, like {yes} or {no}", yes=yes, no=no)
        yield exp.true(), join(". ", [problem, tr("Set `locale`, or add a replace step")])
    elif format:
        problem = tr("not a {type} that exists, in the format {format}", type=kind, format=format)
        yield exp.true(), join(". ", [problem, tr("Correct it, or the column's `format`")])
    elif kind in ("date", "timestamp"):
        if kind == "timestamp":
            too_precise = matches(conversion.text, datetimes.pattern(conventions), dialect)
            reason = tr("a timestamp has up to six places of a second, and a year up to 9999. Declare it as text")
            yield too_precise, reason
        if not locale:
            year_last = matches(conversion.text, padded("[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}.*"), dialect)
            reason = tr("an ambiguous {type}: the day or the month may be first. Set `locale` or `format`", type=kind)
            yield year_last, reason
        local_examples = {"dmy": ["31/12/2024"], "mdy": ["12/31/2024"], None: []}[conventions.order]
        examples = any_of([*local_examples, "2024-12-31"])
        problem = tr("not a {type} that exists, like {examples}", type=kind, examples=examples)
        yield exp.true(), join(". ", [problem, tr("Correct it, or set `locale` or `format`")])
    else:
        yield from _number_explanations(conversion)


def _number_explanations(conversion: Conversion) -> Iterator[tuple[exp.Expr, str]]:
    to, locale, dialect = conversion.to, conversion.locale, conversion.dialect
    conventions = CONVENTIONS[locale]
    if conversion.source.json_numbers and conversion.source.dotted_text and conventions.point != ".":
        reason = tr("ambiguous, among JSON numbers and {locale} text. Send the field in one form", locale=locale)
        yield matches(conversion.raw, AMBIGUOUS_NUMBER, dialect), reason
    out_of_range = {
        "integer": tr("not a whole number of 64 bits. Declare it as decimal"),
        "decimal": tr(
            "it has more digits than decimal({precision},{scale}) holds. Declare more, or a float",
            precision=to.precision,
            scale=to.scale,
        ),
        "float": tr("beyond the range of a float. Declare it as text"),
    }
    yield matches(conversion.text, numbers.pattern(conventions), dialect), out_of_range[to.type]
    exponent = tr("it has an exponent, so it may have lost digits. Declare it as float, or export it in full")
    scientific = matches(conversion.text, numbers.pattern(conventions, exponent="[eE][-+]?[0-9]+"), dialect)
    yield scientific, out_of_range["float"] if to.type == "float" else exponent
    example = f"1{conventions.groups[:1]}234" + ("" if to.type == "integer" else f"{conventions.point}56")
    if locale:
        problem = tr("not a number in {locale}, like {example}", locale=locale, example=example)
    else:
        problem = tr("not a number without a locale, like {example}", example=example)
    yield exp.true(), join(". ", [problem, tr("Correct it, set the column's `locale`, or add a replace step")])
