"""Emulates SQL Server's types in SQLite: how values are stored, compared, converted, and handed to the driver."""

import re
import sqlite3
import struct
from codecs import utf_16_le_encode
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

COLLATION = "SQL_Latin1_General_CP1_CI_AS"
TYPE_IDS = {
    "image": 34,
    "text": 35,
    "uniqueidentifier": 36,
    "date": 40,
    "time": 41,
    "datetime2": 42,
    "datetimeoffset": 43,
    "tinyint": 48,
    "smallint": 52,
    "int": 56,
    "smalldatetime": 58,
    "real": 59,
    "money": 60,
    "datetime": 61,
    "float": 62,
    "sql_variant": 98,
    "ntext": 99,
    "bit": 104,
    "decimal": 106,
    "numeric": 108,
    "smallmoney": 122,
    "bigint": 127,
    "hierarchyid": 128,
    "geography": 130,
    "varbinary": 165,
    "varchar": 167,
    "binary": 173,
    "char": 175,
    "timestamp": 189,
    "nvarchar": 231,
    "nchar": 239,
    "xml": 241,
}
CLR = ("hierarchyid", "geography")
OLD_LOBS = ("text", "ntext", "image")
TEXTS = ("char", "varchar", "nchar", "nvarchar", "text", "ntext")
_DECIMALS = ("decimal", "numeric", "money", "smallmoney")
_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_BINARIES = ("binary", "varbinary", "image", "timestamp")
_TIMES = ("time", "smalldatetime", "datetime", "datetime2", "datetimeoffset")
_DEFAULTS = {
    "money": (19, 4),
    "smallmoney": (10, 4),
    "decimal": (18, 0),
    "numeric": (18, 0),
    "timestamp": (8,),
    "time": (7,),
    "datetime2": (7,),
    "datetimeoffset": (7,),
    "datetime": (3,),
    "smalldatetime": (0,),
    "xml": (-1,),
    "geography": (-1,),
    "hierarchyid": (892,),
    **dict.fromkeys(OLD_LOBS, (16,)),
}
_TIME = re.compile(r"(.*\d\d:\d\d:\d\d)(?:\.(\d+))?(.*)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_HALVES = {}
"""SQLite cannot hold half of a surrogate pair, so a private character stands for each one that has been written."""


class ServerError(Exception):
    """An error that the server sends to its client, with its SQLSTATE and its text."""


class Type(NamedTuple):
    name: str
    size: int = 30
    scale: int = 0

    @staticmethod
    @lru_cache
    def parse(text):
        name, *sizes = re.findall(r"\w+", text.lower().replace("rowversion", "timestamp"))
        return Type(name, *([-1 if size == "max" else int(size) for size in sizes] or _DEFAULTS.get(name, ())))

    def __str__(self):
        return f"{self.name}({'max' if self.size == -1 else self.size},{self.scale})"

    def described(self):
        """Returns `system_type_id`, `user_type_id`, `max_length`, `precision` and `scale`."""
        length = self.size * 2 if self.name in ("nchar", "nvarchar") and self.size > 0 else self.size
        type_id, exact = TYPE_IDS[self.name], self.name in _DECIMALS
        scale = self.size if self.name in _TIMES else self.scale
        return 240 if self.name in CLR else type_id, type_id, length, self.size if exact else 0, scale

    def declared(self):
        """Returns SQLite's column type. Its first word picks the converter, and its second the affinity."""
        if self.name in (*_INTEGERS, "bit"):
            return f"as_{self.name} INTEGER"
        if self.name in (*_BINARIES, *CLR, "real", "float"):
            return f"as_{self.name} BLOB"
        orders = {"uniqueidentifier": "guid", "datetimeoffset": "instant", **dict.fromkeys(_DECIMALS, "exact")}
        return f"as_{self.name} TEXT COLLATE {COLLATION if self.name in TEXTS else orders.get(self.name, 'BINARY')}"


def cast(value, text):
    if value is None:
        return None
    name, size, scale = Type.parse(text)
    if name == "nvarchar" and isinstance(value, str):
        return value[:size] if size > 0 else value
    if name == "varbinary":
        data = (
            utf_16_le_encode(value.translate(_HALVES) if _HALVES else value, "surrogatepass")[0]
            if isinstance(value, str)
            else value
        )
        return data[:size] if size > 0 else data
    if name in (*_INTEGERS, "bit"):
        return int(value)
    if name in _DECIMALS:
        return f"{Decimal(str(value)):.{scale}f}"
    if name in ("real", "float"):
        return struct.unpack("f", struct.pack("f", float(value)))[0] if name == "real" else float(value)
    if name == "uniqueidentifier":
        return str(UUID(value)).upper()
    if name in _TIMES:
        whole, fraction, zone = _TIME.fullmatch(value).groups("")
        return f"{whole}.{fraction.ljust(size, '0')[:size]}".rstrip(".") + zone
    if name in (*_BINARIES, *CLR):
        return value.ljust(size, b"\0") if name == "binary" else value
    value = (
        _SURROGATE.sub(_private, value.decode("utf-16-le", "surrogatepass")) if isinstance(value, bytes) else str(value)
    )
    if name in ("char", "varchar", "text"):
        value = value.encode("cp1252", "replace").decode("cp1252")
    if name in ("char", "varchar", "nchar", "nvarchar") and size > 0:
        return value[:size].ljust(size if name in ("char", "nchar") else 0)
    return value


def _private(half):
    _HALVES[code := ord(half[0]) - 0xD800 + 0x10F800] = half[0]
    return chr(code)


def as_fetched(rows, has_max):
    """Converts a value as the driver does.

    The driver gives "" for text with half of a pair, or fails if the query has a column of unbounded length.
    """

    def fetched(value):
        if not isinstance(value, str) or (text := value.translate(_HALVES)) == value:
            return value
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le") if has_max else ""

    return [tuple(map(fetched, row)) for row in rows] if _HALVES else rows


def iso_8601(value):
    """Formats a time. Style 126 leaves out a fraction of zero."""
    return value and re.sub(r"\.0+(?!\d)", "", value)


def _instant(text):
    whole, fraction, zone = _TIME.fullmatch(text).groups("")
    return datetime.fromisoformat(whole + zone).astimezone(UTC), fraction


def _by(key):
    key = lru_cache(4096)(key)
    return lambda a, b: (key(a) > key(b)) - (key(a) < key(b))


def _unreadable(_):
    raise ServerError("HYC00", "Unsupported data type -151")


def connect():
    """Opens a connection. As with the real driver, a time that is selected as it is loses its seventh digit."""
    parsers = {
        **dict.fromkeys(_TIMES, datetime.fromisoformat),
        **dict.fromkeys(_DECIMALS, Decimal),
        "date": date.fromisoformat,
        "time": time.fromisoformat,
        "uniqueidentifier": UUID,
        "bit": "1".__eq__,
    }
    for name, parse in parsers.items():
        sqlite3.register_converter(f"as_{name}", lambda data, parse=parse: parse(data.decode()))
    for name in CLR:
        sqlite3.register_converter(f"as_{name}", _unreadable)
    connection = sqlite3.connect(
        "", detect_types=sqlite3.PARSE_DECLTYPES, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA reverse_unordered_selects = ON")
    for collation in (COLLATION, "Latin1_General_CI_AS"):
        connection.create_collation(collation, _by(lambda text: text.rstrip(" ").casefold()))
    connection.create_collation("guid", _by(lambda text: text.upper().split("-")[::-1]))
    connection.create_collation("exact", _by(Decimal))
    connection.create_collation("instant", _by(_instant))
    connection.create_function("_cast", 2, cast, deterministic=True)
    # SQLite's own makes NULL of empty bytes.
    connection.create_function("substring", 3, lambda value, start, count: value and value[start - 1 :][:count])
    connection.create_function("_iso_8601", 1, iso_8601, deterministic=True)
    return connection
