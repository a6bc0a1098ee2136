"""Compiles conversions from one type to another."""

import re
from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.sql import casts
from duto_medallion.sql.arithmetic import as_decimal
from duto_medallion.sql.dialects import Dialect, SqlTemplate
from duto_medallion.sql.values import INTEGER_DIGITS, NUMBERS, TIMES, Value, derived, expect
from duto_nodes.formats.locales import LocaleName

_FIELDS = {"%Y": "YYYY", "%y": "YY", "%m": "MM", "%d": "DD", "%H": "HH24", "%M": "MI", "%S": "SS"}
_LETTERS = {letters: field for field, letters in _FIELDS.items()} | {"AAAA": "%Y", "HH": "%H"}


def convert(value: Value, to: Column, dialect: Dialect) -> Value:
    """Compiles a user's CAST. Text that is not valid for the type gives null."""
    precision = INTEGER_DIGITS if to.type == "integer" else to.precision
    if to.type == "text":
        return as_text(value, dialect)
    if value.tree.is_string and to.type in TIMES:
        value = expect(value, TIMES, "cast")
    elif value.type == "text":
        return parse_text(value, to, dialect)
    elif value.type in NUMBERS and to.type == "decimal":
        return as_decimal(value, to.scale, to.precision)
    elif (value.type, to.type) == ("float", "integer"):
        value = as_decimal(value, 0)
    elif (value.type, to.type) == ("boolean", "integer"):
        value = replace(
            value, tree=SqlTemplate("CASE a WHEN TRUE THEN 1 WHEN FALSE THEN 0 END").tree(dialect, value.tree)
        )
    elif value.type not in (to.type, "null") and not any({value.type, to.type} <= {*each} for each in (NUMBERS, TIMES)):
        raise MedallionError(
            tr(
                "{value} is {type}, which cannot be cast to {target}",
                value=value.label,
                type=value.type,
                target=to.type,
            )
        )
    return replace(value, type=to.type, scale=to.scale, precision=precision).cast()


def parse_text(
    text: Value, to: Column, dialect: Dialect, locale: LocaleName | None = None, pattern: str | None = None
) -> Value:
    try:
        tree = casts.cast(text.tree.copy(), to, dialect, locale, pattern)
    except ValueError as error:
        raise MedallionError(str(error)) from None
    return derived(tree, to.type, [text], to.scale, to.precision if to.type == "decimal" else None).cast()


def as_text(value: Value, dialect: Dialect) -> Value:
    match value.type:
        case "text":
            return value
        case "float":
            raise MedallionError(
                tr("{value} is a float, which each warehouse writes differently. Round it first", value=value.label)
            )
        case "date" | "timestamp":
            return format_date(value, "%Y-%m-%d" if value.type == "date" else "%Y-%m-%d %H:%M:%S", dialect)
        case "decimal":
            value = as_decimal(value, value.scale)
    return derived(value.tree, "text", [value]).cast()


def format_date(timestamp: Value, pattern: str, dialect: Dialect) -> Value:
    """Formats a date by a pattern like `%Y-%m` or `YYYY-MM`. Only the fields reach the warehouse's formatter."""
    if "%" not in pattern:
        pattern = re.sub("|".join(sorted(_LETTERS, key=len, reverse=True)), lambda each: _LETTERS[each[0]], pattern)
    timestamp, parts = expect(timestamp, TIMES, tr("a date's format")), []
    tokens = re.findall(r"(?:%[YymdHMS][-/: ]*)+|%.?|[^%]+", pattern, re.DOTALL)
    if not any(token[:2] in _FIELDS for token in tokens):
        raise MedallionError(tr("a date's format needs one of {fields}, like %Y-%m", fields=" ".join(_FIELDS)))
    for token in tokens:
        if token[:2] in _FIELDS:
            letters = re.sub("%.", lambda each: _FIELDS[each[0]], token)
            server = f"TO_CHAR(CAST(a AS TIMESTAMP), '{letters}')"
            parts.append(SqlTemplate(f"STRFTIME(a, '{token}')", server, server).tree(dialect, timestamp.tree))
        elif token[0] == "%" and token != "%%":
            raise MedallionError(
                tr("a date's format has only {fields} and %%, which are alike everywhere", fields=" ".join(_FIELDS))
            )
        else:
            parts.append(exp.Literal.string(token.replace("%%", "%")))
    return derived(concatenate(parts), "text", [timestamp])


def concatenate(texts: list[exp.Expr]) -> exp.Expr:
    tree = texts[0]
    for text in texts[1:]:
        tree = exp.DPipe(this=tree, expression=text)
    return tree
