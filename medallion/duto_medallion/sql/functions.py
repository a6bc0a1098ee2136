"""Compiles the scalar functions. Each gives the same result in every warehouse."""

import inspect
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from duto_i18n import tr, trn
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.sql.arithmetic import rounded
from duto_medallion.sql.conversions import as_text, concatenate, convert, format_date, parse_text
from duto_medallion.sql.dialects import Dialect, SqlTemplate
from duto_medallion.sql.values import NUMBERS, TIMES, Type, Value, derived, expect, literal, repeat_of_terms, unify

_TEXT: tuple[Type, ...] = ("text",)
_INTEGER: tuple[Type, ...] = ("integer",)
_SPACES = SqlTemplate("' ' || CHR(9) || CHR(10) || CHR(13) || CHR(160)")
_BASES = {chr(code): unicodedata.normalize("NFD", chr(code))[0] for code in range(0xC0, 0x180)}
_ACCENTED = "".join(char for char, base in _BASES.items() if base != char)
_UNACCENTED = "".join(_BASES[char] for char in _ACCENTED)
_PERIODS = ("year", "quarter", "month", "week", "day", "hour", "minute")
_PARTS = {unit: SqlTemplate(f"EXTRACT({unit} FROM CAST(a AS TIMESTAMP))") for unit in _PERIODS} | {
    "week": SqlTemplate("WEEK(a)", "EXTRACT(week FROM a)", "WEEKISO(a)"),
    "isodow": SqlTemplate("ISODOW(a)", "EXTRACT(isodow FROM a)", "DAYOFWEEKISO(a)"),
}
_POSITION = SqlTemplate("STRPOS(a, b)", snowflake="CHARINDEX(b, a)")
_REPLACE_ALL = SqlTemplate("REGEXP_REPLACE(a, b, c, 'g')", snowflake="REGEXP_REPLACE(a, b, c)")


def call(name: str, arguments: Sequence[Value], dialect: Dialect) -> Value:
    if name in _SIMPLE:
        argument_types, result_type, template = _SIMPLE[name]
        _check_argument_count(name, len(arguments), len(argument_types), len(argument_types))
        values = [expect(value, kinds, name) for value, kinds in zip(arguments, argument_types, strict=True)]
        if result_type == "float":
            values = [replace(each, type="float", scale=0).cast() for each in values]
        result = derived(template.tree(dialect, *(each.tree for each in values)), result_type, values)
        return result.cast() if result_type in ("integer", "date") else result
    function = _COMPILERS[name]
    parameters = list(inspect.signature(function).parameters.values())[1:]
    maximum = 100 if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(parameters)
    _check_argument_count(name, len(arguments), sum(each.default is each.empty for each in parameters), maximum)
    return function(dialect, *arguments)


def _check_argument_count(name: str, actual: int, minimum: int, maximum: int) -> None:
    if not minimum <= actual <= maximum:
        if maximum > minimum:
            message = trn(
                "{function} takes {minimum} to {count} argument, and has {actual}",
                "{function} takes {minimum} to {count} arguments, and has {actual}",
                maximum,
                function=name,
                minimum=minimum,
                actual=actual,
            )
        else:
            message = trn(
                "{function} takes {count} argument, and has {actual}",
                "{function} takes {count} arguments, and has {actual}",
                minimum,
                function=name,
                actual=actual,
            )
        raise MedallionError(message)


def integer_literal(value: Value, usage: str, minimum: int = 0) -> int:
    """Returns an argument that must be an integer literal. `usage` names the argument in the error."""
    if value.type != "integer" or not value.tree.is_int or not minimum <= int(value.tree.to_py()) <= 1_000_000:
        raise MedallionError(
            tr("{argument} must be a literal whole number of at least {minimum}", argument=usage, minimum=minimum)
        )
    return int(value.tree.to_py())


def text_literal(value: Value, usage: str) -> str:
    """Returns an argument that must be a text literal. `usage` names the argument in the error."""
    if not value.tree.is_string:
        raise MedallionError(tr("{argument} must be a text in single quotes", argument=usage))
    return value.tree.name


def parse_unit(unit: str, units: Sequence[str] = _PERIODS) -> str:
    if (name := unit.lower().removesuffix("s")) not in units:
        raise MedallionError(tr("choose the unit from: {units}", units=", ".join(units)))
    return name


def add_interval(timestamp: Value, amount: int, unit: str, dialect: Dialect) -> Value:
    timestamp, unit = expect(timestamp, TIMES, tr("an interval")), parse_unit(unit)
    if unit in ("quarter", "week"):
        amount, unit = (amount * 3, "month") if unit == "quarter" else (amount * 7, "day")
    template = SqlTemplate(
        f"a + INTERVAL '{amount}' {unit}", snowflake=f"DATEADD({unit}, {amount}, CAST(a AS TIMESTAMP))"
    )
    kind = "timestamp" if unit in ("hour", "minute") else timestamp.type
    return derived(template.tree(dialect, timestamp.tree), kind, [timestamp]).cast()


def _change_case(name: str) -> SqlTemplate:
    """Returns UPPER or LOWER. PostgreSQL's own collation may know only ASCII, and the warehouses differ on ß and İ."""
    text = "REPLACE(a, 'ß', 'SS')" if name == "UPPER" else "REPLACE(a, 'İ', 'I')"
    return SqlTemplate(f"{name}({text})", f'{name}({text} COLLATE "und-x-icu") COLLATE "C"')


def _trim(name: str, dialect: Dialect, text: Value, characters: Value | None = None) -> Value:
    values = [expect(each, _TEXT, name) for each in (text, characters or Value(_SPACES.tree(dialect), "text"))]
    if dialect == "snowflake":  # The fake Snowflake of the tests keeps the other arguments only after a cast.
        values[0] = values[0].cast()
    function = "BTRIM" if (name, dialect) == ("trim", "postgres") else name.upper()
    return derived(exp.Anonymous(this=function, expressions=[each.tree.copy() for each in values]), "text", values)


def _substring(dialect: Dialect, text: Value, start: Value, length: Value | None = None) -> Value:
    """Compiles `substring`. The warehouses differ on a start before 1 and on a negative length, so both are bounded."""
    values = [expect(text, _TEXT, "substring")]
    for value, minimum in [(start, 1), *([(length, 0)] if length else [])]:
        if value.tree.is_number:
            integer_literal(value, tr("substring's start") if minimum else tr("substring's length"), minimum)
        else:
            value = expect(value, _INTEGER, "substring")
            bounded = SqlTemplate(f"CAST(CASE WHEN a < {minimum} THEN {minimum} ELSE a END AS INT)")
            value = replace(value, tree=bounded.tree(dialect, value.tree))
        values.append(value)
    return derived(exp.Anonymous(this="SUBSTR", expressions=[each.tree.copy() for each in values]), "text", values)


def _left_or_right(name: str, dialect: Dialect, text: Value, length: Value) -> Value:
    text, length = expect(text, _TEXT, name), expect(length, _INTEGER, name)
    template = SqlTemplate(f"{name}(a, CAST(CASE WHEN b < 0 THEN 0 ELSE b END AS INT))")
    return derived(template.tree(dialect, text.tree, length.tree), "text", [text, length])


def _split_part(dialect: Dialect, text: Value, separator: Value, part: Value) -> Value:
    text, number = expect(text, _TEXT, "split_part"), integer_literal(part, tr("split_part's position"), -1000)
    if not text_literal(separator, tr("split_part's separator")) or not number:
        raise MedallionError(tr("split_part needs a separator, and a position that counts from 1, or back from -1"))
    template = SqlTemplate(f"CASE WHEN a IS NOT NULL THEN SPLIT_PART(a, b, {number}) END")
    return derived(template.tree(dialect, text.tree, separator.tree), "text", [text])


def _pad(name: str, dialect: Dialect, text: Value, length: Value, fill: Value) -> Value:
    if not text_literal(fill, tr("{function}'s fill text", function=name)):
        raise MedallionError(tr("{function}'s fill text cannot be empty", function=name))
    text = as_text(text, dialect)
    width = integer_literal(length, tr("the length of {function}", function=name))
    template = SqlTemplate(f"{name}(a, {width}, b)")
    return derived(template.tree(dialect, text.tree, fill.tree), "text", [text])


def _concat(dialect: Dialect, *values: Value) -> Value:
    texts = [SqlTemplate("COALESCE(a, '')").tree(dialect, as_text(each, dialect).tree) for each in values]
    return derived(concatenate(texts), "text", values)


def _regexp_matches(dialect: Dialect, text: Value, pattern: Value) -> Value:
    text_literal(pattern, tr("a regular expression"))
    template = SqlTemplate("REGEXP_MATCHES(a, b)", "a ~ b", "REGEXP_COUNT(a, b) > 0")
    return derived(template.tree(dialect, expect(text, _TEXT, "regexp_matches").tree, pattern.tree), "boolean", [text])


def _regexp_replace(dialect: Dialect, text: Value, pattern: Value, new: Value, flags: Value | None = None) -> Value:
    if text_literal(flags or literal(""), tr("regexp_replace's flag")) != "g":
        raise MedallionError(tr("regexp_replace replaces every match. Say so with a fourth argument, 'g'"))
    trees = (exp.Literal.string(text_literal(each, tr("a regular expression"))) for each in (pattern, new))
    return derived(_REPLACE_ALL.tree(dialect, expect(text, _TEXT, "regexp_replace").tree, *trees), "text", [text])


def _digits(dialect: Dialect, text: Value) -> Value:
    return _regexp_replace(dialect, expect(text, _TEXT, "digits"), *map(literal, ("[^0-9]", "", "g")))


def _squeeze(dialect: Dialect, text: Value) -> Value:
    return _regexp_replace(dialect, _trim("trim", dialect, text), *map(literal, ("[ \\t\\n\\r\xa0]+", " ", "g")))


def _abs(dialect: Dialect, number: Value) -> Value:
    number = expect(number, NUMBERS, "abs")
    return replace(number, tree=exp.Abs(this=number.tree.copy()))


def _round(dialect: Dialect, number: Value, places: Value | None = None) -> Value:
    return rounded(
        expect(number, NUMBERS, "round"), integer_literal(places, tr("round's places"), -18) if places else 0
    )


def _coalesce_or_extreme(name: str, dialect: Dialect, *arguments: Value) -> Value:
    """Compiles `coalesce`, `greatest` or `minimum`, whose arguments have one type. All three skip nulls."""
    values = unify(arguments, name)
    if len(values) == 1:
        return values[0]
    trees = [each.sortable(dialect) if name != "coalesce" else each.tree.copy() for each in values]
    kind = {"coalesce": exp.Coalesce, "greatest": exp.Greatest, "least": exp.Least}[name]
    tree = kind(this=trees[0], expressions=trees[1:], **({} if name == "coalesce" else {"ignore_nulls": True}))
    return replace(
        derived(tree, values[0].type, values, values[0].scale, values[0].precision), repeat=repeat_of_terms(values)
    )


def _nullif(dialect: Dialect, value: Value, other: Value) -> Value:
    value, other = unify([value, other], "nullif")
    tree = exp.Nullif(this=value.tree.copy(), expression=other.tree.copy())
    return replace(derived(tree, value.type, [value, other], value.scale, value.precision), repeat=value.repeat)


def _date_part(dialect: Dialect, unit: Value, timestamp: Value) -> Value:
    return call(parse_unit(text_literal(unit, tr("the part of a date")), list(_PARTS)), [timestamp], dialect)


def _date_trunc(dialect: Dialect, unit: Value, timestamp: Value) -> Value:
    name, timestamp = parse_unit(text_literal(unit, tr("date_trunc's unit"))), expect(timestamp, TIMES, "date_trunc")
    template = SqlTemplate(f"DATE_TRUNC('{name}', a)", f"DATE_TRUNC('{name}', CAST(a AS TIMESTAMP))")
    return derived(template.tree(dialect, timestamp.tree), timestamp.type, [timestamp]).cast()


def _date_diff(dialect: Dialect, unit: Value, start: Value, end: Value) -> Value:
    """Counts the boundaries of the unit that lie between two times."""
    name = parse_unit(text_literal(unit, tr("date_diff's unit")), ("year", "month", "day", "hour", "minute"))
    timestamps = [expect(each, TIMES, "date_diff") for each in (start, end)]
    years = "EXTRACT(year FROM b) - EXTRACT(year FROM a)"
    seconds = "EXTRACT(epoch FROM DATE_TRUNC('{0}', CAST(b AS TIMESTAMP)) - DATE_TRUNC('{0}', CAST(a AS TIMESTAMP)))"
    postgres = {
        "year": years,
        "month": f"({years}) * 12 + EXTRACT(month FROM b) - EXTRACT(month FROM a)",
        "day": "CAST(b AS DATE) - CAST(a AS DATE)",
        "hour": f"{seconds.format('hour')} / 3600",
        "minute": f"{seconds.format('minute')} / 60",
    }
    template = SqlTemplate(f"DATE_DIFF('{name}', a, b)", postgres[name], f"DATEDIFF({name}, a, b)")
    return derived(template.tree(dialect, *(each.tree for each in timestamps)), "integer", timestamps).cast()


def _strptime(dialect: Dialect, text: Value, pattern: Value) -> Value:
    return parse_text(
        expect(text, _TEXT, "strptime"), Column("", "timestamp"), dialect, None, text_literal(pattern, tr("a format"))
    )


_SIMPLE: dict[str, tuple[list[tuple[Type, ...]], Type, SqlTemplate]] = {
    "upper": ([_TEXT], "text", _change_case("UPPER")),
    "lower": ([_TEXT], "text", _change_case("LOWER")),
    "unaccent": ([_TEXT], "text", SqlTemplate(f"TRANSLATE(a, '{_ACCENTED}', '{_UNACCENTED}')")),
    "length": ([_TEXT], "integer", SqlTemplate("LENGTH(a)")),
    "replace": ([_TEXT] * 3, "text", SqlTemplate("REPLACE(a, b, c)")),
    "strpos": ([_TEXT] * 2, "integer", _POSITION),
    "contains": ([_TEXT] * 2, "boolean", SqlTemplate("CONTAINS(a, b)", "STRPOS(a, b) > 0")),
    "starts_with": ([_TEXT] * 2, "boolean", SqlTemplate("STARTS_WITH(a, b)", snowflake="STARTSWITH(a, b)")),
    "ends_with": ([_TEXT] * 2, "boolean", SqlTemplate("RIGHT(a, CAST(LENGTH(b) AS INT)) = b")),
    "sign": ([NUMBERS], "integer", SqlTemplate("SIGN(a)")),
    "floor": ([NUMBERS], "integer", SqlTemplate("FLOOR(a)")),
    "ceil": ([NUMBERS], "integer", SqlTemplate("CEIL(a)")),
    "sqrt": ([NUMBERS], "float", SqlTemplate("SQRT(CASE WHEN a >= 0 THEN a END)")),
    "ln": ([NUMBERS], "float", SqlTemplate("LN(CASE WHEN a > 0 THEN a END)")),
    "exp": ([NUMBERS], "float", SqlTemplate("EXP(a)")),
    "power": ([NUMBERS] * 2, "float", SqlTemplate("POWER(a, b)")),
    "last_day": (
        [TIMES],
        "date",
        SqlTemplate("LAST_DAY(a)", "DATE_TRUNC('month', CAST(a AS TIMESTAMP)) + INTERVAL '1 month' - INTERVAL '1 day'"),
    ),
    "current_date": ([], "date", SqlTemplate("CURRENT_DATE", snowflake="SYSDATE()")),
    **{unit: ([TIMES], "integer", template) for unit, template in _PARTS.items()},
}
"""The functions that are a single template, each with its argument types and its result type."""
_SIMPLE["strip_accents"] = _SIMPLE["unaccent"]
_COMPILERS: dict[str, Callable[..., Value]] = {
    **{name: partial(_trim, name) for name in ("trim", "ltrim", "rtrim")},
    **{name: partial(_left_or_right, name) for name in ("left", "right")},
    **{name: partial(_pad, name) for name in ("lpad", "rpad")},
    **{name: partial(_coalesce_or_extreme, name) for name in ("coalesce", "greatest", "least")},
    "substring": _substring,
    "split_part": _split_part,
    "concat": _concat,
    "digits": _digits,
    "squeeze": _squeeze,
    "regexp_matches": _regexp_matches,
    "regexp_replace": _regexp_replace,
    "abs": _abs,
    "round": _round,
    "nullif": _nullif,
    "date_part": _date_part,
    "date_trunc": _date_trunc,
    "date_diff": _date_diff,
    "strptime": _strptime,
    "strftime": lambda dialect, timestamp, pattern: format_date(
        timestamp, text_literal(pattern, tr("a format")), dialect
    ),
    "date": lambda dialect, value: convert(value, Column("", "date"), dialect),
    "each_row": lambda dialect, value: replace(value, repeat=None),
}
