"""Parses text as numbers, dates and booleans: exactly or not at all, and alike in every warehouse."""

from sqlglot import exp

from duto_medallion.base.tables import Column
from duto_medallion.model.date_formats import EPOCHS
from duto_medallion.sql import datetimes, numbers
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import ParsedText, call, choice, cleaned, trimmed
from duto_nodes.formats.locales import CONVENTIONS, Conventions, LocaleName


def cast(
    text: exp.Expr, to: Column, dialect: Dialect, locale: LocaleName | None = None, format: str | None = None
) -> exp.Expr:
    """Casts text to the column's type, giving null for an invalid value. It never fails a statement."""
    return cleaned(text, dialect) if to.type == "text" else choice(*parse(text, to, dialect, locale, format))


def parse(
    text: exp.Expr, to: Column, dialect: Dialect, locale: LocaleName | None = None, format: str | None = None
) -> ParsedText:
    """Returns the test and the value of text as the column's type. Both repeat `text`, so keep that short."""
    conventions = CONVENTIONS[locale]
    match to.type:
        case "text":
            return ParsedText(trimmed(text, dialect).neq(""), cleaned(text, dialect))
        case "integer":
            return numbers.integer(text, conventions, dialect)
        case "decimal":
            return numbers.decimal(text, to, conventions, dialect)
        case "float":
            return numbers.floating(text, conventions, dialect)
        case "boolean":
            return _boolean(text, conventions, dialect)
    if format in EPOCHS:
        valid, value = datetimes.epoch(text, format, dialect)
        return ParsedText(valid, exp.cast(value, "date") if to.type == "date" else value)
    if format:
        text, conventions = datetimes.as_iso(text, format, dialect), CONVENTIONS[None]
    return (datetimes.date if to.type == "date" else datetimes.timestamp)(text, conventions, dialect)


def _boolean(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> ParsedText:
    word = call("LOWER", trimmed(text, dialect))
    yes, no = (
        _case_variants("true", "t", "yes", "y", "1", *conventions.yes),
        _case_variants("false", "f", "no", "n", "0", *conventions.no),
    )
    return ParsedText(word.isin(*yes, *no), word.isin(*yes))


def _case_variants(*words: str) -> list[str]:
    """Adds each word with its accented letters in upper case, which PostgreSQL does not lower under the C locale."""
    halfway = ("".join(char if char.isascii() else char.upper() for char in word) for word in words)
    return list(dict.fromkeys([*words, *halfway]))
