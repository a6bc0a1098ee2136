"""The functions of one row. Each gives the same result in every warehouse."""

import inspect
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.sql.arithmetic import rounded
from duto_medallion.sql.conversions import as_text, convert, formatted, joined, read
from duto_medallion.sql.dialects import Dialect, Spelling
from duto_medallion.sql.values import NUMBERS, TIMES, Type, Value, alike, derived, expect, literal, unify

_TEXT: tuple[Type, ...] = ("text",)
_INTEGER: tuple[Type, ...] = ("integer",)
_SPACES = Spelling("' ' || CHR(9) || CHR(10) || CHR(13) || CHR(160)")
_BASES = {chr(code): unicodedata.normalize("NFD", chr(code))[0] for code in range(0xC0, 0x180)}
_ACCENTED = "".join(char for char, base in _BASES.items() if base != char)
_UNACCENTED = "".join(_BASES[char] for char in _ACCENTED)
_PERIODS = ("year", "quarter", "month", "week", "day", "hour", "minute")
_PARTS = {unit: Spelling(f"EXTRACT({unit} FROM CAST(a AS TIMESTAMP))") for unit in _PERIODS} | {
    "week": Spelling("WEEK(a)", "EXTRACT(week FROM a)", "WEEKISO(a)"),
    "isodow": Spelling("ISODOW(a)", "EXTRACT(isodow FROM a)", "DAYOFWEEKISO(a)"),
}
_POSITION = Spelling("STRPOS(a, b)", snowflake="CHARINDEX(b, a)")
_REPLACE_ALL = Spelling("REGEXP_REPLACE(a, b, c, 'g')", snowflake="REGEXP_REPLACE(a, b, c)")


def call(name: str, arguments: Sequence[Value], dialect: Dialect) -> Value:
    if name in _SIMPLE:
        takes, gives, spelling = _SIMPLE[name]
        _check_count(name, len(arguments), len(takes), len(takes))
        values = [expect(value, kinds, name) for value, kinds in zip(arguments, takes, strict=True)]
        if gives == "float":
            values = [replace(each, type="float", scale=0).cast() for each in values]
        result = derived(spelling.tree(dialect, *(each.tree for each in values)), gives, values)
        return result.cast() if gives in ("integer", "date") else result
    function = _OTHERS[name]
    parameters = list(inspect.signature(function).parameters.values())[1:]
    most = 100 if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(parameters)
    _check_count(name, len(arguments), sum(each.default is each.empty for each in parameters), most)
    return function(dialect, *arguments)


def _check_count(name: str, given: int, least: int, most: int) -> None:
    if not least <= given <= most:
        count = tr("{least} to {most}", least=least, most=most) if most > least else least
        raise MedallionError(f"{name} takes {count} argument{'s' * (most != 1)}, and has {given}")


def whole_number(value: Value, what: str, least: int = 0) -> int:
    if value.type != "integer" or not value.tree.is_int or not least <= int(value.tree.to_py()) <= 1_000_000:
        raise MedallionError(
            tr("{what} must be a whole number of at least {least}, written out", what=what, least=least)
        )
    return int(value.tree.to_py())


def written(value: Value, what: str) -> str:
    if not value.tree.is_string:
        raise MedallionError(tr("{what} must be a text in single quotes", what=what))
    return value.tree.name


def period(unit: str, known: Sequence[str] = _PERIODS) -> str:
    if (name := unit.lower().removesuffix("s")) not in known:
        raise MedallionError(tr("choose the unit from: {known}", known=", ".join(known)))
    return name


def shifted(moment: Value, amount: int, unit: str, dialect: Dialect) -> Value:
    moment, unit = expect(moment, TIMES, tr("an interval")), period(unit)
    if unit in ("quarter", "week"):
        amount, unit = (amount * 3, "month") if unit == "quarter" else (amount * 7, "day")
    spelling = Spelling(f"a + INTERVAL '{amount}' {unit}", snowflake=f"DATEADD({unit}, {amount}, CAST(a AS TIMESTAMP))")
    kind = "timestamp" if unit in ("hour", "minute") else moment.type
    return derived(spelling.tree(dialect, moment.tree), kind, [moment]).cast()


def _case(name: str) -> Spelling:
    """PostgreSQL's own collation may know no letter beyond ASCII. The warehouses differ on ß and İ."""
    text = "REPLACE(a, 'ß', 'SS')" if name == "UPPER" else "REPLACE(a, 'İ', 'I')"
    return Spelling(f"{name}({text})", f'{name}({text} COLLATE "und-x-icu") COLLATE "C"')


def _trim(name: str, dialect: Dialect, text: Value, characters: Value | None = None) -> Value:
    values = [expect(each, _TEXT, name) for each in (text, characters or Value(_SPACES.tree(dialect), "text"))]
    if dialect == "snowflake":  # Its stand-in keeps the other arguments only after a cast.
        values[0] = values[0].cast()
    function = "BTRIM" if (name, dialect) == ("trim", "postgres") else name.upper()
    return derived(exp.Anonymous(this=function, expressions=[each.tree.copy() for each in values]), "text", values)


def _substring(dialect: Dialect, text: Value, start: Value, length: Value | None = None) -> Value:
    """The warehouses differ on a start before 1 and on a negative length."""
    values = [expect(text, _TEXT, "substring")]
    for value, least in [(start, 1), *([(length, 0)] if length else [])]:
        if value.tree.is_number:
            whole_number(value, tr("substring's start") if least else tr("substring's length"), least)
        else:
            value = expect(value, _INTEGER, "substring")
            bounded = Spelling(f"CAST(CASE WHEN a < {least} THEN {least} ELSE a END AS INT)")
            value = replace(value, tree=bounded.tree(dialect, value.tree))
        values.append(value)
    return derived(exp.Anonymous(this="SUBSTR", expressions=[each.tree.copy() for each in values]), "text", values)


def _end(name: str, dialect: Dialect, text: Value, length: Value) -> Value:
    text, length = expect(text, _TEXT, name), expect(length, _INTEGER, name)
    spelling = Spelling(f"{name}(a, CAST(CASE WHEN b < 0 THEN 0 ELSE b END AS INT))")
    return derived(spelling.tree(dialect, text.tree, length.tree), "text", [text, length])


def _split_part(dialect: Dialect, text: Value, separator: Value, part: Value) -> Value:
    text, number = expect(text, _TEXT, "split_part"), whole_number(part, tr("split_part's position"), -1000)
    if not written(separator, tr("split_part's separator")) or not number:
        raise MedallionError(tr("split_part needs a separator, and a position that counts from 1, or back from -1"))
    spelling = Spelling(f"CASE WHEN a IS NOT NULL THEN SPLIT_PART(a, b, {number}) END")
    return derived(spelling.tree(dialect, text.tree, separator.tree), "text", [text])


def _pad(name: str, dialect: Dialect, text: Value, length: Value, fill: Value) -> Value:
    if not written(fill, tr("{name}'s filling", name=name)):
        raise MedallionError(tr("{name}'s filling cannot be empty", name=name))
    text, spelling = as_text(text, dialect), Spelling(f"{name}(a, {whole_number(length, f'the length of {name}')}, b)")
    return derived(spelling.tree(dialect, text.tree, fill.tree), "text", [text])


def _concat(dialect: Dialect, *values: Value) -> Value:
    texts = [Spelling("COALESCE(a, '')").tree(dialect, as_text(each, dialect).tree) for each in values]
    return derived(joined(texts), "text", values)


def _regexp_matches(dialect: Dialect, text: Value, pattern: Value) -> Value:
    written(pattern, tr("a regular expression"))
    spelling = Spelling("REGEXP_MATCHES(a, b)", "a ~ b", "REGEXP_COUNT(a, b) > 0")
    return derived(spelling.tree(dialect, expect(text, _TEXT, "regexp_matches").tree, pattern.tree), "boolean", [text])


def _regexp_replace(dialect: Dialect, text: Value, pattern: Value, new: Value, flags: Value | None = None) -> Value:
    if written(flags or literal(""), "regexp_replace's flag") != "g":
        raise MedallionError(tr("regexp_replace replaces every match. Say so with a fourth argument, 'g'"))
    trees = (exp.Literal.string(written(each, tr("a regular expression"))) for each in (pattern, new))
    return derived(_REPLACE_ALL.tree(dialect, expect(text, _TEXT, "regexp_replace").tree, *trees), "text", [text])


def _digits(dialect: Dialect, text: Value) -> Value:
    return _regexp_replace(dialect, expect(text, _TEXT, "digits"), *map(literal, ("[^0-9]", "", "g")))


def _squeeze(dialect: Dialect, text: Value) -> Value:
    return _regexp_replace(dialect, _trim("trim", dialect, text), *map(literal, ("[ \\t\\n\\r\xa0]+", " ", "g")))


def _abs(dialect: Dialect, number: Value) -> Value:
    number = expect(number, NUMBERS, "abs")
    return replace(number, tree=exp.Abs(this=number.tree.copy()))


def _round(dialect: Dialect, number: Value, places: Value | None = None) -> Value:
    return rounded(expect(number, NUMBERS, "round"), whole_number(places, tr("round's places"), -18) if places else 0)


def _common(name: str, dialect: Dialect, *arguments: Value) -> Value:
    """Of arguments of one type. `greatest` and `least` skip nulls."""
    values = unify(arguments, name)
    if len(values) == 1:
        return values[0]
    trees = [each.sortable(dialect) if name != "coalesce" else each.tree.copy() for each in values]
    kind = {"coalesce": exp.Coalesce, "greatest": exp.Greatest, "least": exp.Least}[name]
    tree = kind(this=trees[0], expressions=trees[1:], **({} if name == "coalesce" else {"ignore_nulls": True}))
    return replace(derived(tree, values[0].type, values, values[0].scale, values[0].precision), repeat=alike(values))


def _nullif(dialect: Dialect, value: Value, other: Value) -> Value:
    value, other = unify([value, other], "nullif")
    tree = exp.Nullif(this=value.tree.copy(), expression=other.tree.copy())
    return replace(derived(tree, value.type, [value, other], value.scale, value.precision), repeat=value.repeat)


def _date_part(dialect: Dialect, unit: Value, moment: Value) -> Value:
    return call(period(written(unit, tr("the part of a date")), list(_PARTS)), [moment], dialect)


def _date_trunc(dialect: Dialect, unit: Value, moment: Value) -> Value:
    name, moment = period(written(unit, tr("date_trunc's unit"))), expect(moment, TIMES, "date_trunc")
    spelling = Spelling(f"DATE_TRUNC('{name}', a)", f"DATE_TRUNC('{name}', CAST(a AS TIMESTAMP))")
    return derived(spelling.tree(dialect, moment.tree), moment.type, [moment]).cast()


def _date_diff(dialect: Dialect, unit: Value, start: Value, end: Value) -> Value:
    """How many of the unit's boundaries lie between them."""
    name = period(written(unit, tr("date_diff's unit")), ("year", "month", "day", "hour", "minute"))
    moments = [expect(each, TIMES, "date_diff") for each in (start, end)]
    years = "EXTRACT(year FROM b) - EXTRACT(year FROM a)"
    seconds = "EXTRACT(epoch FROM DATE_TRUNC('{0}', CAST(b AS TIMESTAMP)) - DATE_TRUNC('{0}', CAST(a AS TIMESTAMP)))"
    postgres = {
        "year": years,
        "month": f"({years}) * 12 + EXTRACT(month FROM b) - EXTRACT(month FROM a)",
        "day": "CAST(b AS DATE) - CAST(a AS DATE)",
        "hour": f"{seconds.format('hour')} / 3600",
        "minute": f"{seconds.format('minute')} / 60",
    }
    spelling = Spelling(f"DATE_DIFF('{name}', a, b)", postgres[name], f"DATEDIFF({name}, a, b)")
    return derived(spelling.tree(dialect, *(each.tree for each in moments)), "integer", moments).cast()


def _strptime(dialect: Dialect, text: Value, pattern: Value) -> Value:
    return read(
        expect(text, _TEXT, "strptime"), Column("", "timestamp"), dialect, None, written(pattern, tr("a format"))
    )


_SIMPLE: dict[str, tuple[list[tuple[Type, ...]], Type, Spelling]] = {
    "upper": ([_TEXT], "text", _case("UPPER")),
    "lower": ([_TEXT], "text", _case("LOWER")),
    "unaccent": ([_TEXT], "text", Spelling(f"TRANSLATE(a, '{_ACCENTED}', '{_UNACCENTED}')")),
    "length": ([_TEXT], "integer", Spelling("LENGTH(a)")),
    "replace": ([_TEXT] * 3, "text", Spelling("REPLACE(a, b, c)")),
    "strpos": ([_TEXT] * 2, "integer", _POSITION),
    "contains": ([_TEXT] * 2, "boolean", Spelling("CONTAINS(a, b)", "STRPOS(a, b) > 0")),
    "starts_with": ([_TEXT] * 2, "boolean", Spelling("STARTS_WITH(a, b)", snowflake="STARTSWITH(a, b)")),
    "ends_with": ([_TEXT] * 2, "boolean", Spelling("RIGHT(a, CAST(LENGTH(b) AS INT)) = b")),
    "sign": ([NUMBERS], "integer", Spelling("SIGN(a)")),
    "floor": ([NUMBERS], "integer", Spelling("FLOOR(a)")),
    "ceil": ([NUMBERS], "integer", Spelling("CEIL(a)")),
    "sqrt": ([NUMBERS], "float", Spelling("SQRT(CASE WHEN a >= 0 THEN a END)")),
    "ln": ([NUMBERS], "float", Spelling("LN(CASE WHEN a > 0 THEN a END)")),
    "exp": ([NUMBERS], "float", Spelling("EXP(a)")),
    "power": ([NUMBERS] * 2, "float", Spelling("POWER(a, b)")),
    "last_day": (
        [TIMES],
        "date",
        Spelling("LAST_DAY(a)", "DATE_TRUNC('month', CAST(a AS TIMESTAMP)) + INTERVAL '1 month' - INTERVAL '1 day'"),
    ),
    "current_date": ([], "date", Spelling("CURRENT_DATE", snowflake="SYSDATE()")),
    **{unit: ([TIMES], "integer", spelling) for unit, spelling in _PARTS.items()},
}
_SIMPLE["strip_accents"] = _SIMPLE["unaccent"]
_OTHERS: dict[str, Callable[..., Value]] = {
    **{name: partial(_trim, name) for name in ("trim", "ltrim", "rtrim")},
    **{name: partial(_end, name) for name in ("left", "right")},
    **{name: partial(_pad, name) for name in ("lpad", "rpad")},
    **{name: partial(_common, name) for name in ("coalesce", "greatest", "least")},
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
    "strftime": lambda dialect, moment, pattern: formatted(moment, written(pattern, tr("a format")), dialect),
    "date": lambda dialect, value: convert(value, Column("", "date"), dialect),
    "each_row": lambda dialect, value: replace(value, repeat=None),
}
