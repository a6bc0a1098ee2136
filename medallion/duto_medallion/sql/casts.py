"""Reading text as numbers, dates and booleans: exactly or not at all, and alike in every warehouse."""

from sqlglot import exp

from duto_medallion.base.tables import Column
from duto_medallion.model.date_formats import EPOCHS
from duto_medallion.model.locales import CONVENTIONS, Conventions, LocaleName
from duto_medallion.sql import datetimes as moments
from duto_medallion.sql import numbers
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import Parse, call, choice, cleaned, matches, trimmed

__all__ = ["Parse", "cast", "cleaned", "matches", "parse"]


def cast(
    text: exp.Expr, to: Column, dialect: Dialect, locale: LocaleName | None = None, format: str | None = None
) -> exp.Expr:
    """The text as the column's type, or null if it is not that. It never fails a statement."""
    return cleaned(text, dialect) if to.type == "text" else choice(*parse(text, to, dialect, locale, format))


def parse(
    text: exp.Expr, to: Column, dialect: Dialect, locale: LocaleName | None = None, format: str | None = None
) -> Parse:
    """The trees are for this dialect alone, and repeat `text`, so that should be short."""
    style = CONVENTIONS[locale]
    match to.type:
        case "text":
            return Parse(trimmed(text, dialect).neq(""), cleaned(text, dialect))
        case "integer":
            return numbers.integer(text, style, dialect)
        case "decimal":
            return numbers.decimal(text, to, style, dialect)
        case "float":
            return numbers.floating(text, style, dialect)
        case "boolean":
            return _boolean(text, style, dialect)
    if format in EPOCHS:
        valid, value = moments.epoch(text, format, dialect)
        return Parse(valid, exp.cast(value, "date") if to.type == "date" else value)
    if format:
        text, style = moments.as_iso(text, format, dialect), CONVENTIONS[None]
    return (moments.date if to.type == "date" else moments.timestamp)(text, style, dialect)


def _boolean(text: exp.Expr, style: Conventions, dialect: Dialect) -> Parse:
    word = call("LOWER", trimmed(text, dialect))
    yes, no = _spellings("true", "t", "yes", "y", "1", *style.yes), _spellings("false", "f", "no", "n", "0", *style.no)
    return Parse(word.isin(*yes, *no), word.isin(*yes))


def _spellings(*words: str) -> list[str]:
    """Under the C locale, PostgreSQL lowers no accented letter."""
    halfway = ("".join(char if char.isascii() else char.upper() for char in word) for word in words)
    return list(dict.fromkeys([*words, *halfway]))
