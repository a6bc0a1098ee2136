"""Text as dates and timestamps. The patterns know the calendar, so that no cast meets an impossible day."""

from sqlglot import exp

from duto_medallion.model.date_formats import EPOCHS, compile_format
from duto_medallion.model.locales import Conventions
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.text import Parse, call, choice, converted, joined, matches, padded, substituted, trimmed

_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_CALENDAR = (
    {"y": _YEAR, "m": "(0?[1-9]|1[0-2])", "d": "(0?[1-9]|1[0-9]|2[0-8])"},
    {"y": _YEAR, "m": "(0?[13-9]|1[0-2])", "d": "(29|30)"},
    {"y": _YEAR, "m": "(0?[13578]|1[02])", "d": "31"},
    {"y": f"([0-9]{{2}}{_FOURTH}|{_FOURTH}00)", "m": "0?2", "d": "29"},
)
_ZONE = "[-+](0[0-9]|1[0-4])(:?[0-5][0-9])?"
_ISO = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_SECONDS = (-62_135_596_800, 253_402_300_800)
"""From 1970 to the years 1 and 10000."""


def pattern(style: Conventions, fraction: str = "[0-9]+") -> str:
    orders = ["ymd", style.order] if style.order else ["ymd"]
    days = "|".join("[-/.]".join(parts[field] for field in order) for order in orders for parts in _CALENDAR)
    clock = f"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.,]{fraction})?)?"
    return padded(f"({days})([Tt ]{clock} ?([Zz]|UTC|{_ZONE})?)?")


def date(text: exp.Expr, style: Conventions, dialect: Dialect) -> Parse:
    """Of a timestamp, the day that is written."""
    return Parse(matches(text, pattern(style), dialect), _day(text, style, dialect))


def _day(text: exp.Expr, style: Conventions, dialect: Dialect) -> exp.Expr:
    day = substituted(substituted(trimmed(text, dialect), "[Tt ].*", "", dialect), "[/.]", "-", dialect)
    if style.order:
        year_first = "-".join(f"\\{style.order.index(field) + 1}" for field in "ymd")
        day = substituted(day, "^([0-9]{1,2})-([0-9]{1,2})-([0-9]{4})$", year_first, dialect)
    if dialect == "snowflake":
        day = substituted(substituted(day, "-([0-9])-", r"-0\1-", dialect), "-([0-9])$", r"-0\1", dialect)
    thorough = converted(day, "date", dialect)
    if dialect != "duckdb":
        return thorough
    # Most values need no regular expression, which costs several times as much as this.
    iso = choice(text.like("____-__-__"), converted(text, "date", dialect))
    usual = "/".join(f"%{field}" for field in style.order or "ymd").replace("y", "Y")
    return call("COALESCE", iso, converted(call("TRY_STRPTIME", text, usual), "date", dialect), thorough)


def timestamp(text: exp.Expr, style: Conventions, dialect: Dialect) -> Parse:
    """One with an offset becomes UTC, unless that could leave the years 1 to 9999."""
    at_the_edge = matches(text, padded(f"(0001-01-01|9999-12-31).*:.*{_ZONE}"), dialect)
    valid = matches(text, pattern(style, "[0-9]{1,6}0*"), dialect).and_(
        exp.not_(at_the_edge).or_(matches(text, padded(".*[-+]00(:?00)?"), dialect))
    )
    time = substituted(trimmed(text, dialect), "^[^Tt ]*[Tt ]?", "", dialect)
    clock = call("REPLACE", substituted(time, "[^0-9:.,].*", "", dialect), ",", ".")
    zone = substituted(time, "^[^-+]*|:", "", dialect)
    seconds = call("SPLIT_PART", clock, ":", 3)

    def number(figures: exp.Expr) -> exp.Expr:
        return converted(joined("0", figures), "bigint", dialect)

    east = number(call("SUBSTR", zone, 2, 2)) * 60 + number(call("SUBSTR", zone, 4, 2))
    minutes = number(call("SPLIT_PART", clock, ":", 1)) * 60 + number(call("SPLIT_PART", clock, ":", 2))
    minutes += choice(zone.like("-%"), 1, -1) * east
    fraction = number(call("RPAD", joined(call("SPLIT_PART", seconds, ".", 2), "0"), 6, "0"))
    micros = (minutes * 60 + number(call("SPLIT_PART", seconds, ".", 1))) * 1_000_000 + fraction
    value = _later(_day(text, style, dialect), micros, dialect)
    if dialect == "duckdb":
        usual = matches(text, f"{_ISO}[T ][0-9:.]+Z?", dialect)
        value = call("COALESCE", choice(usual, converted(text, "timestamp", dialect)), value)
    return Parse(valid, value)


def _later(day: exp.Expr, micros: exp.Expr, dialect: Dialect) -> exp.Expr:
    if dialect == "snowflake":
        return call("DATEADD", exp.var("MICROSECOND"), micros, exp.cast(day, "timestampntz"))
    if dialect == "duckdb":
        return exp.paren(exp.cast(day, "timestamp") + call("TO_MICROSECONDS", micros))
    return exp.paren(exp.cast(day, "timestamp") + exp.cast(joined(micros, " microseconds"), "interval"))


def epoch(text: exp.Expr, unit: str, dialect: Dialect) -> Parse:
    count = converted(trimmed(text, dialect), "bigint", dialect)
    first, end = (seconds * 1_000_000 // EPOCHS[unit] for seconds in _SECONDS)
    valid = choice(matches(text, padded("-?[0-9]{1,18}"), dialect), count.between(first, end - 1))
    start = exp.cast(exp.Literal.string("1970-01-01"), "date")
    return Parse(valid, _later(start, choice(valid, count) * EPOCHS[unit], dialect))


def as_iso(text: exp.Expr, format: str, dialect: Dialect) -> exp.Expr:
    """Null unless the text is in that format. Years 00 to 68 are of this century, as in POSIX."""
    written, fields = compile_format(format)
    text = trimmed(text, dialect)
    group = {field: f"\\{number}" for number, field in enumerate(fields, 1)}
    day = f"{group.get('Y') or group['y']}-{group['m']}-{group.get('d', '01')}"
    clock = f"{group.get('H', '00')}:{group.get('M', '00')}:{group.get('S', '00')}.{group.get('f', '0')}"
    iso = substituted(text, f"^{written}$", f"{day} {clock}", dialect)
    if "y" in group:
        iso = joined(choice(matches(iso, "(69|[7-9]).*", dialect), "19", "20"), iso)
    return choice(matches(text, written, dialect), iso)
