"""Parses text as dates and timestamps. The patterns know the calendar, so that no cast meets an impossible day."""

from sqlglot import exp

from duto_medallion.model.date_formats import EPOCHS, compile_format
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import ParsedText, call, choice, joined, matches, padded, regex_replace, trimmed, try_cast
from duto_nodes.formats.locales import Conventions

_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_MULTIPLE_OF_FOUR = "(0[48]|[2468][048]|[13579][26])"
_CALENDAR = (
    {"y": _YEAR, "m": "(0?[1-9]|1[0-2])", "d": "(0?[1-9]|1[0-9]|2[0-8])"},
    {"y": _YEAR, "m": "(0?[13-9]|1[0-2])", "d": "(29|30)"},
    {"y": _YEAR, "m": "(0?[13578]|1[02])", "d": "31"},
    {"y": f"([0-9]{{2}}{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)", "m": "0?2", "d": "29"},
)
_ZONE = "[-+](0[0-9]|1[0-4])(:?[0-5][0-9])?"
_ISO = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_EPOCH_RANGE = (-62_135_596_800, 253_402_300_800)
"""The seconds from 1970 to the years 1 and 10000."""


def pattern(conventions: Conventions, fraction: str = "[0-9]+") -> str:
    """Returns a regular expression for the valid dates of a locale, with an optional time."""
    orders = ["ymd", conventions.order] if conventions.order else ["ymd"]
    days = "|".join("[-/.]".join(parts[field] for field in order) for order in orders for parts in _CALENDAR)
    clock = f"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.,]{fraction})?)?"
    return padded(f"({days})([Tt ]{clock} ?([Zz]|UTC|{_ZONE})?)?")


def date(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> ParsedText:
    """Parses a date. A timestamp gives the day that is written, whatever its time zone."""
    return ParsedText(matches(text, pattern(conventions), dialect), _day(text, conventions, dialect))


def _day(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> exp.Expr:
    day = regex_replace(regex_replace(trimmed(text, dialect), "[Tt ].*", "", dialect), "[/.]", "-", dialect)
    if conventions.order:
        year_first = "-".join(f"\\{conventions.order.index(field) + 1}" for field in "ymd")
        day = regex_replace(day, "^([0-9]{1,2})-([0-9]{1,2})-([0-9]{4})$", year_first, dialect)
    if dialect == "snowflake":
        day = regex_replace(regex_replace(day, "-([0-9])-", r"-0\1-", dialect), "-([0-9])$", r"-0\1", dialect)
    general = try_cast(day, "date", dialect)
    if dialect != "duckdb":
        return general
    # Most values need no regular expression, which is several times slower than these casts.
    iso = choice(text.like("____-__-__"), try_cast(text, "date", dialect))
    usual = "/".join(f"%{field}" for field in conventions.order or "ymd").replace("y", "Y")
    return call("COALESCE", iso, try_cast(call("TRY_STRPTIME", text, usual), "date", dialect), general)


def timestamp(text: exp.Expr, conventions: Conventions, dialect: Dialect) -> ParsedText:
    """Parses a timestamp. One with an offset becomes UTC, and is invalid if that could leave the years 1 to 9999."""
    is_first_or_last_day = matches(text, padded(f"(0001-01-01|9999-12-31).*:.*{_ZONE}"), dialect)
    valid = matches(text, pattern(conventions, "[0-9]{1,6}0*"), dialect).and_(
        exp.not_(is_first_or_last_day).or_(matches(text, padded(".*[-+]00(:?00)?"), dialect))
    )
    time = regex_replace(trimmed(text, dialect), "^[^Tt ]*[Tt ]?", "", dialect)
    clock = call("REPLACE", regex_replace(time, "[^0-9:.,].*", "", dialect), ",", ".")
    zone = regex_replace(time, "^[^-+]*|:", "", dialect)
    seconds = call("SPLIT_PART", clock, ":", 3)

    def number(digits: exp.Expr) -> exp.Expr:
        return try_cast(joined("0", digits), "bigint", dialect)

    offset_minutes = number(call("SUBSTR", zone, 2, 2)) * 60 + number(call("SUBSTR", zone, 4, 2))
    minutes = number(call("SPLIT_PART", clock, ":", 1)) * 60 + number(call("SPLIT_PART", clock, ":", 2))
    minutes += choice(zone.like("-%"), 1, -1) * offset_minutes
    fraction = number(call("RPAD", joined(call("SPLIT_PART", seconds, ".", 2), "0"), 6, "0"))
    micros = (minutes * 60 + number(call("SPLIT_PART", seconds, ".", 1))) * 1_000_000 + fraction
    value = _add_microseconds(_day(text, conventions, dialect), micros, dialect)
    if dialect == "duckdb":
        usual = matches(text, f"{_ISO}[T ][0-9:.]+Z?", dialect)
        value = call("COALESCE", choice(usual, try_cast(text, "timestamp", dialect)), value)
    return ParsedText(valid, value)


def _add_microseconds(day: exp.Expr, micros: exp.Expr, dialect: Dialect) -> exp.Expr:
    if dialect == "snowflake":
        return call("DATEADD", exp.var("MICROSECOND"), micros, exp.cast(day, "timestampntz"))
    if dialect == "duckdb":
        return exp.paren(exp.cast(day, "timestamp") + call("TO_MICROSECONDS", micros))
    return exp.paren(exp.cast(day, "timestamp") + exp.cast(joined(micros, " microseconds"), "interval"))


def epoch(text: exp.Expr, unit: str, dialect: Dialect) -> ParsedText:
    count = try_cast(trimmed(text, dialect), "bigint", dialect)
    first, end = (seconds * 1_000_000 // EPOCHS[unit] for seconds in _EPOCH_RANGE)
    valid = choice(matches(text, padded("-?[0-9]{1,18}"), dialect), count.between(first, end - 1))
    start = exp.cast(exp.Literal.string("1970-01-01"), "date")
    return ParsedText(valid, _add_microseconds(start, choice(valid, count) * EPOCHS[unit], dialect))


def as_iso(text: exp.Expr, format: str, dialect: Dialect) -> exp.Expr:
    """Rewrites text in `format` as ISO text, or as null if it does not match. Years 00 to 68 are 20xx, as in POSIX."""
    format_pattern, fields = compile_format(format)
    text = trimmed(text, dialect)
    group = {field: f"\\{number}" for number, field in enumerate(fields, 1)}
    day = f"{group.get('Y') or group['y']}-{group['m']}-{group.get('d', '01')}"
    clock = f"{group.get('H', '00')}:{group.get('M', '00')}:{group.get('S', '00')}.{group.get('f', '0')}"
    iso = regex_replace(text, f"^{format_pattern}$", f"{day} {clock}", dialect)
    if "y" in group:
        iso = joined(choice(matches(iso, "(69|[7-9]).*", dialect), "19", "20"), iso)
    return choice(matches(text, format_pattern, dialect), iso)
