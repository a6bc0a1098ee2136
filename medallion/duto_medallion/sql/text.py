"""Builds text operations that mean the same in every warehouse.

Patterns use only POSIX's extended syntax, which is all that Snowflake has.
"""

from typing import Literal, NamedTuple

from sqlglot import exp

from duto_medallion.sql.dialects import Dialect

SPACES = " \t\r\n\u00a0\u202f"
SPACE = f"[{SPACES}]*"


class ParsedText(NamedTuple):
    """Holds the two expressions that read text as another type."""

    valid: exp.Expr
    """A condition that never fails a statement. It is not true of a blank or a null."""
    value: exp.Expr
    """The typed value. Where the text is not valid, this may be wrong or fail the statement."""


def call(name: str, *arguments: exp.Expr | str | int) -> exp.Expr:
    """Calls a function by its exact name, which SQLGlot does not translate."""
    return exp.Anonymous(this=name, expressions=[exp.convert(each, copy=True) for each in arguments])


def joined(*parts: exp.Expr | str) -> exp.Expr:
    whole, *rest = (exp.convert(part, copy=True) for part in parts)
    for part in rest:
        whole = exp.DPipe(this=whole, expression=part)
    return exp.paren(whole, copy=False)


def choice(condition: exp.Expr, then: exp.Expr | str | int, otherwise: exp.Expr | str | int | None = None) -> exp.Expr:
    branch = exp.If(this=condition.copy(), true=exp.convert(then, copy=True))
    return exp.Case(ifs=[branch], default=None if otherwise is None else exp.convert(otherwise, copy=True))


def trimmed(text: exp.Expr, dialect: Dialect, characters: str = SPACES, end: Literal["", "L", "R"] = "") -> exp.Expr:
    text = exp.cast(text, "text") if dialect == "snowflake" else text
    side = end or ("B" if dialect == "postgres" else "")
    return call(f"{side}TRIM", text, characters)


def cleaned(text: exp.Expr, dialect: Dialect) -> exp.Expr:
    """Trims the text, giving null if it is blank."""
    clean = call("NULLIF", trimmed(text, dialect), "")
    if dialect != "duckdb":
        return clean
    # DuckDB's TRIM costs seven times as much as checking that there is nothing to trim.
    first, last = text.between("!", "~"), call("ARRAY_EXTRACT", text, -1).between("!", "~", copy=False)
    return exp.Case(ifs=[exp.If(this=exp.And(this=first, expression=last), true=text.copy())], default=clean)


def matches(text: exp.Expr, pattern: str, dialect: Dialect) -> exp.Expr:
    """Tests whether the whole text matches the pattern."""
    if dialect == "postgres":
        return call("TEXTREGEXEQ", text, f"^(?:{pattern})$")
    return call("REGEXP_LIKE" if dialect == "snowflake" else "REGEXP_FULL_MATCH", text, pattern)


def padded(pattern: str) -> str:
    """Allows spaces around a pattern."""
    return f"{SPACE}({pattern}){SPACE}"


def regex_replace(text: exp.Expr, pattern: str, replacement: str, dialect: Dialect) -> exp.Expr:
    """Replaces every match of the pattern."""
    return call("REGEXP_REPLACE", text, pattern, replacement, *([] if dialect == "snowflake" else ["g"]))


def try_cast(text: exp.Expr, to: exp.DataType | str, dialect: Dialect) -> exp.Expr:
    """Casts text. DuckDB and Snowflake may compute it outside the CASE that guards it, so there it must not fail."""
    if dialect == "postgres":
        return exp.Cast(this=text.copy(), to=exp.DataType.build(to))
    # Unless it is told that the value is text, SQLGlot writes Snowflake's TRY_CAST as CAST.
    return exp.TryCast(this=text.copy(), to=exp.DataType.build(to), requires_string=dialect == "snowflake" or None)
