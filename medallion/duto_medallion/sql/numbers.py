"""Text as numbers. A pattern admits only what the type holds exactly, so that no cast rounds or overflows."""

from sqlglot import exp

from duto_medallion.base.tables import DOTTED, Column
from duto_medallion.model.locales import Conventions
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import SPACE, Parse, call, choice, converted, joined, matches, padded, substituted, trimmed

_LARGEST = 2**63 - 1
_EXPONENT = "[eE][-+]?0*([0-9]{1,2}|1[0-9]{2}|2[0-6][0-9])"
"""With 38 digits on either side of the point, a double still holds it."""


def pattern(style: Conventions, whole: int | None = None, places: int | None = None, exponent: str = "") -> str:
    """Of the numbers with at most so many digits before and after the point, apart from zeros that add nothing."""
    units = "[0-9]+" if whole is None else f"0*[0-9]{{1,{whole}}}" if whole else "0+"
    fraction = "[0-9]+" if places is None else f"[0-9]{{1,{places}}}0*" if places else "0+"
    point = f"[{style.point}]{fraction}"
    forms = [f"({'|'.join([units, *_grouped(style.groups, whole)])})({point})?", point]
    amount = f"({'|'.join(forms)})" + (f"({exponent})?" if exponent else "")
    if not (money := style.currency):
        return padded(f"[-+]?{amount}")
    before = f"[-+]|[-+]?{SPACE}{money}{SPACE}|{money}{SPACE}[-+]{SPACE}"
    return padded(f"({before})?{amount}({SPACE}{money})?")


def _grouped(groups: str, whole: int | None) -> list[str]:
    if not groups:
        return []
    group = f"([{groups}][0-9]{{3}})"
    if whole is None:
        return [f"[1-9][0-9]{{0,2}}{group}+"]
    full, more = divmod(whole, 3)
    shorter = [f"[1-9][0-9]{{0,2}}{group}{{1,{full - 1}}}"] if full > 1 else []
    return shorter + ([f"[1-9][0-9]{{0,{more - 1}}}{group}{{{full}}}"] if full and more else [])


def bare(text: exp.Expr, style: Conventions, dialect: Dialect, keep: str = "") -> exp.Expr:
    """A valid number's sign, digits and point, as SQL writes them."""
    digits = substituted(text, f"[^-0-9{style.point}{keep}]", "", dialect)
    return digits if style.point == "." else call("REPLACE", digits, style.point, ".")


def _value(text: exp.Expr, to: exp.DataType | str, style: Conventions, dialect: Dialect, keep: str = "") -> exp.Expr:
    thorough = converted(bare(text, style, dialect, keep), to, dialect)
    if dialect != "duckdb":
        return thorough
    # Most values need no regular expression, which costs several times as much as this.
    for old, new in [("R$", "")] * (style.currency == "R[$]") + [(style.groups[:1], ""), (style.point, ".")]:
        text = call("REPLACE", text, old, new) if old != new else text
    return call("COALESCE", converted(text, to, dialect), thorough)


def decimal(text: exp.Expr, column: Column, style: Conventions, dialect: Dialect) -> Parse:
    valid = matches(text, pattern(style, column.precision - column.scale, column.scale), dialect)
    return Parse(valid, _value(text, column.sql_type(), style, dialect))


def integer(text: exp.Expr, style: Conventions, dialect: Dialect) -> Parse:
    """Only a number of 19 digits has to be compared with the limits."""
    wide = converted(bare(text, style, dialect), "decimal(38, 0)", dialect)
    valid = (
        exp.case()
        .when(matches(text, pattern(style, 18, 0), dialect), exp.true())
        .when(matches(text, pattern(style, 19, 0), dialect), wide.between(-_LARGEST - 1, _LARGEST))
        .else_(exp.false())
    )
    value: exp.Expr = exp.cast(wide, "bigint")
    if dialect == "duckdb":  # Most values need no rewriting, and its casts to 38 digits are slow.
        plain = choice(exp.not_(call("CONTAINS", text, ".")), converted(text, "bigint", dialect))
        value = call("COALESCE", plain, converted(bare(text, style, dialect), "bigint", dialect))
    return Parse(valid, value)


def floating(text: exp.Expr, style: Conventions, dialect: Dialect) -> Parse:
    valid = matches(text, pattern(style, 38, 38, _EXPONENT), dialect)
    return Parse(valid, _value(text, "double", style, dialect, keep="eE"))


def digits(text: exp.Expr, style: Conventions, dialect: Dialect) -> tuple[exp.Expr, exp.Expr]:
    """How many a valid number needs before its point, and after it."""
    number = bare(text, style, dialect)
    whole, fraction = (call("SPLIT_PART", number, ".", part) for part in (1, 2))
    return call("LENGTH", trimmed(whole, dialect, "-0", "L")), call("LENGTH", trimmed(fraction, dialect, "0", "R"))


def from_json(text: exp.Expr, style: Conventions, dialect: Dialect, *, exact: bool, unsure: bool) -> exp.Expr:
    """A JSON number as the locale writes it, and if it is to be `exact`, without an exponent. Other text stays.

    Where it is `unsure` whether a `DOTTED` value was a number or text, that becomes no number at all.
    """
    cases = []
    if unsure and style.point != ".":
        cases.append((DOTTED, exp.convert("?")))
    if exact:
        cases.append(("-?[0-9]([.][0-9]+)?[eE][-+]?0*[0-3]?[0-9]", _in_full(text, style.point, dialect)))
    cases.append(("-?[0-9]+[.][0-9]+([eE][-+]?[0-9]+)?", call("REPLACE", text, ".", style.point)))
    return exp.Case(ifs=[exp.If(this=matches(text, form, dialect), true=then) for form, then in cases], default=text)


def _in_full(text: exp.Expr, point: str, dialect: Dialect) -> exp.Expr:
    """Of a number with one digit before its point, and an exponent under 40."""
    mantissa, power = (call("SPLIT_PART", call("LOWER", text), "e", part) for part in (1, 2))
    zeros = "0" * 40
    figures = joined(zeros, substituted(mantissa, "[-.]", "", dialect), zeros)
    whole = converted(power, "int", dialect) + (len(zeros) + 1)
    sign = choice(text.like("-%"), "-", "")
    return joined(sign, call("SUBSTR", figures, 1, whole), point, call("SUBSTR", figures, whole + 1))
