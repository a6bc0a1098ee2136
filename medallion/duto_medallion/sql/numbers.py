"""Parses text as numbers. A pattern admits only what the type holds exactly, so that no cast rounds or overflows."""

from sqlglot import exp

from duto_medallion.base.tables import AMBIGUOUS_NUMBER, Column
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import (
    SPACE,
    ParsedText,
    call,
    choice,
    joined,
    matches,
    padded,
    regex_replace,
    trimmed,
    try_cast,
)
from duto_nodes.formats.locales import Conventions

_MAX_BIGINT = 2**63 - 1
_EXPONENT = "[eE][-+]?0*([0-9]{1,2}|1[0-9]{2}|2[0-6][0-9])"
"""The exponents that a double can hold, even with 38 digits on either side of the point."""


def pattern(conventions: Conventions, whole: int | None = None, places: int | None = None, exponent: str = "") -> str:
    """Matches numbers of up to `whole` digits before the point and `places` after it, apart from padding zeros."""
    units = "[0-9]+" if whole is None else f"0*[0-9]{{1,{whole}}}" if whole else "0+"
    fraction = "[0-9]+" if places is None else f"[0-9]{{1,{places}}}0*" if places else "0+"
    point = f"[{conventions.point}]{fraction}"
    forms = [f"({'|'.join([units, *_grouped_patterns(conventions.groups, whole)])})({point})?", point]
    amount = f"({'|'.join(forms)})" + (f"({exponent})?" if exponent else "")
    if not (money := conventions.currency):
        return padded(f"[-+]?{amount}")
    before = f"[-+]|[-+]?{SPACE}{money}{SPACE}|{money}{SPACE}[-+]{SPACE}"
    return padded(f"({before})?{amount}({SPACE}{money})?")


def _grouped_patterns(groups: str, whole: int | None) -> list[str]:
    if not groups:
        return []
    group = f"([{groups}][0-9]{{3}})"
    if whole is None:
        return [f"[1-9][0-9]{{0,2}}{group}+"]
    full, more = divmod(whole, 3)
    shorter = [f"[1-9][0-9]{{0,2}}{group}{{1,{full - 1}}}"] if full > 1 else []
    return shorter + ([f"[1-9][0-9]{{0,{more - 1}}}{group}{{{full}}}"] if full and more else [])


def normalised(text: exp.Expr, conventions: Conventions, dialect: Dialect, keep: str = "") -> exp.Expr:
    """Returns a valid number's sign, digits and point, as SQL writes them."""
    digits = regex_replace(text, f"[^-0-9{conventions.point}{keep}]", "", dialect)
    return digits if conventions.point == "." else call("REPLACE", digits, conventions.point, ".")


def _value(
    text: exp.Expr, to: exp.DataType | str, conventions: Conventions, dialect: Dialect, keep: str = ""
) -> exp.Expr:
    general = try_cast(normalised(text, conventions, dialect, keep), to, dialect)
    if dialect != "duckdb":
        return general
    # Most values need no regular expression, which is several times slower than these replacements.
    for old, new in [("R$", "")] * (conventions.currency == "R[$]") + [
        (conventions.groups[:1], ""),
        (conventions.point, "."),
    ]:
        text = call("REPLACE", text, old, new) if old != new else text
    return call("COALESCE", try_cast(text, to, dialect), general)


def decimal(text: exp.Expr, column: Column, conventions: Conventions, dialect: Dialect) -> ParsedText:
    valid = matches(text, pattern(conventions, column.precision - column.scale, column.scale), dialect)
    return ParsedText(valid, _value(text, column.sql_type(), conventions, dialect))


def integer(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> ParsedText:
    """Parses an integer. Only a number of 19 digits has to be compared with the limits."""
    wide = try_cast(normalised(text, conventions, dialect), "decimal(38, 0)", dialect)
    valid = (
        exp.case()
        .when(matches(text, pattern(conventions, 18, 0), dialect), exp.true())
        .when(matches(text, pattern(conventions, 19, 0), dialect), wide.between(-_MAX_BIGINT - 1, _MAX_BIGINT))
        .else_(exp.false())
    )
    value: exp.Expr = exp.cast(wide, "bigint")
    if dialect == "duckdb":  # Most values need no rewriting, and DuckDB's casts to 38 digits are slow.
        direct = choice(exp.not_(call("CONTAINS", text, ".")), try_cast(text, "bigint", dialect))
        value = call("COALESCE", direct, try_cast(normalised(text, conventions, dialect), "bigint", dialect))
    return ParsedText(valid, value)


def floating(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> ParsedText:
    valid = matches(text, pattern(conventions, 38, 38, _EXPONENT), dialect)
    return ParsedText(valid, _value(text, "double", conventions, dialect, keep="eE"))


def digits(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> tuple[exp.Expr, exp.Expr]:
    """Counts the digits that a valid number needs before its point, and after it."""
    number = normalised(text, conventions, dialect)
    whole, fraction = (call("SPLIT_PART", number, ".", part) for part in (1, 2))
    return call("LENGTH", trimmed(whole, dialect, "-0", "L")), call("LENGTH", trimmed(fraction, dialect, "0", "R"))


def from_json(
    text: exp.Expr, conventions: Conventions, dialect: Dialect, *, exact: bool, is_ambiguous: bool
) -> exp.Expr:
    """Rewrites a JSON number as the locale writes it, and leaves other text as it is.

    With `exact`, an exponent is expanded. With `is_ambiguous`, text like 1.234 is made invalid.
    """
    cases = []
    if is_ambiguous and conventions.point != ".":
        cases.append((AMBIGUOUS_NUMBER, exp.convert("?")))
    if exact:
        cases.append(("-?[0-9]([.][0-9]+)?[eE][-+]?0*[0-3]?[0-9]", _without_exponent(text, conventions.point, dialect)))
    cases.append(("-?[0-9]+[.][0-9]+([eE][-+]?[0-9]+)?", call("REPLACE", text, ".", conventions.point)))
    return exp.Case(ifs=[exp.If(this=matches(text, form, dialect), true=then) for form, then in cases], default=text)


def _without_exponent(text: exp.Expr, point: str, dialect: Dialect) -> exp.Expr:
    """Expands a number that has one digit before its point, and an exponent under 40."""
    mantissa, power = (call("SPLIT_PART", call("LOWER", text), "e", part) for part in (1, 2))
    zeros = "0" * 40
    padded_digits = joined(zeros, regex_replace(mantissa, "[-.]", "", dialect), zeros)
    whole = try_cast(power, "int", dialect) + (len(zeros) + 1)
    sign = choice(text.like("-%"), "-", "")
    return joined(sign, call("SUBSTR", padded_digits, 1, whole), point, call("SUBSTR", padded_digits, whole + 1))
