"""Why a value is not of its column's type, and what would mend it."""

from collections.abc import Iterator

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import DOTTED
from duto_medallion.model.locales import CONVENTIONS
from duto_medallion.silver.conversion import Conversion
from duto_medallion.silver.row_validator import RowValidator
from duto_medallion.sql import datetimes as moments
from duto_medallion.sql import numbers
from duto_medallion.sql.text import matches, padded


def explain(conversion: Conversion, sieve: RowValidator) -> exp.Expr:
    """The verdict on a value that does not fit."""

    def reason(text: str) -> exp.Expr:
        return sieve.reason(f"{conversion.to.name}: {text}", [conversion.source.name])

    *special, (_, otherwise) = _explanations(conversion)
    case = exp.case()
    for condition, text in special:
        case = case.when(condition, reason(text), copy=False)
    return case.else_(reason(otherwise), copy=False) if special else reason(otherwise)


def _explanations(conversion: Conversion) -> Iterator[tuple[exp.Expr, str]]:
    """The last holds when no other does."""
    kind, format, locale, dialect = conversion.to.type, conversion.typing.format, conversion.locale, conversion.dialect
    style = CONVENTIONS[locale]
    written = tr("in {locale}", locale=locale) if locale else tr("without a locale")
    if kind == "boolean":
        words = f"{style.yes[0]} or {style.no[0]}" if locale and style.yes else tr("true or false")
        yield (
            exp.true(),
            tr(
                "not a boolean {written}, like {words}. Set `locale`, or add a replace step",
                written=written,
                words=words,
            ),
        )
    elif format:
        yield (
            exp.true(),
            tr(
                "not a {kind} that exists, in the format {format}. Correct it, or the column's `format`",
                kind=kind,
                format=format,
            ),
        )
    elif kind in ("date", "timestamp"):
        if kind == "timestamp":
            fine = matches(conversion.text, moments.pattern(style), dialect)
            yield fine, tr("a timestamp has up to six places of a second, and a year up to 9999. Declare it as text")
        if not locale:
            unsure = matches(conversion.text, padded("[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}.*"), dialect)
            yield (
                unsure,
                tr("an ambiguous {kind}: the day or the month may be first. Set `locale` or `format`", kind=kind),
            )
        like = {"dmy": "31/12/2024 or ", "mdy": "12/31/2024 or ", None: ""}[style.order]
        yield (
            exp.true(),
            tr(
                "not a {kind} that exists, like {like}2024-12-31. Correct it, or set `locale` or `format`",
                kind=kind,
                like=like,
            ),
        )
    else:
        yield from _number_explanations(conversion)


def _number_explanations(conversion: Conversion) -> Iterator[tuple[exp.Expr, str]]:
    to, locale, dialect = conversion.to, conversion.locale, conversion.dialect
    style = CONVENTIONS[locale]
    if conversion.source.json_numbers and conversion.source.dotted_text and style.point != ".":
        fix = tr("Send the field in one form")
        yield (
            matches(conversion.raw, DOTTED, dialect),
            tr("ambiguous, among JSON numbers and {locale} text. {fix}", locale=locale, fix=fix),
        )
    limit = {
        "integer": tr("not a whole number of 64 bits. Declare it as decimal"),
        "decimal": tr(
            "it has more digits than decimal({precision},{scale}) holds. Declare more, or a float",
            precision=to.precision,
            scale=to.scale,
        ),
        "float": tr("beyond the range of a float. Declare it as text"),
    }
    yield matches(conversion.text, numbers.pattern(style), dialect), limit[to.type]
    exponent = tr("it has an exponent, so it may have lost digits. Declare it as float, or export it in full")
    scientific = matches(conversion.text, numbers.pattern(style, exponent="[eE][-+]?[0-9]+"), dialect)
    yield scientific, limit["float"] if to.type == "float" else exponent
    written = tr("in {locale}", locale=locale) if locale else tr("without a locale")
    fix = tr("Correct it, set the column's `locale`, or add a replace step")
    like = f"1{style.groups[:1]}234" + f"{style.point}56" * (to.type != "integer")
    yield (
        exp.true(),
        tr("not a number {written}, like {like}. {fix}", written=written, like=like, fix=fix),
    )
