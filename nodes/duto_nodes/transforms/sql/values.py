"""Converts JSON values to their columns' declared types, exactly or not at all.

The result is again JSON, in the one spelling that DuckDB reads and that a result message gets.
"""

import math
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal

import msgspec

from duto_i18n import tr
from duto_nodes.formats.column_types import MAX_DIGITS, DeclaredType
from duto_nodes.formats.locales import Conventions
from duto_runtime.sdk.errors import Rejected

NULL = b"null"
SEPARATOR = b"\x1e"
"""A character that JSON cannot hold unescaped."""

_MAX_EXPONENT = 400
_INTEGERS = range(-(2**63), 2**63)
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_ENDLESS = ("infinity", "-infinity")
_DAY = r"[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_USUAL = {
    "text": r'"[^\x1e]*+',
    "json": r"[^\x1e]*+",
    "integer": r"0|-?[1-9]\d{0,17}+",
    "decimal": r"-?\d{1,18}+(?:\.\d\d?+)?+",
    "float": r"-?\d{1,40}+(?:\.\d{1,40}+)?+",
    "boolean": r"true|false",
    "date": f'"{_DAY}"',
    "timestamp": rf'"{_DAY}T(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{{1,9}}+)?+(?:Z|[-+](?:0\d|1[0-4]):[0-5]\d)?+"',
}
"""The values of each type that need no conversion."""
_MOMENT = re.compile(
    r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})"
    r"(?:[Tt ] *(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?(?:([Zz]|UTC)|([-+]\d\d)(?::?([0-5]\d))?)?)?",
    re.ASCII,
)
_decode_string = msgspec.json.Decoder(str).decode
_encode = msgspec.json.encode


class Converter:
    """Converts the values of one column."""

    def __init__(self, name: str, declared: DeclaredType, conventions: Conventions) -> None:
        self._name = name
        self._declared = declared
        self._conventions = conventions
        usual = _USUAL[declared.kind]
        if declared.precision:
            whole, scale = declared.precision - declared.scale, declared.scale
            usual = (rf"-?\d{{1,{whole}}}+" if whole else "-?0") + (rf"(?:\.\d{{1,{scale}}}+)?+" if scale else "")
        self.is_usual = re.compile(f"null|{usual}".encode()).fullmatch
        self.are_usual = re.compile(rf"(?:(?:null|{usual})\x1e)*+".encode()).fullmatch
        """Tests many values at once. Each must be followed by `SEPARATOR`."""
        self._amount = _amount_pattern(conventions)
        parsers: dict[str, Callable[[str, bool], bytes | None]] = {
            "integer": self._integer,
            "decimal": self._decimal,
            "float": self._float,
            "boolean": self._boolean,
            "date": self._moment,
            "timestamp": self._moment,
        }
        self._parse = parsers.get(declared.kind)

    def convert(self, value: bytes) -> bytes:
        """Converts a value that is not usual, or raises `Rejected`."""
        if self._parse is None:
            return _encode(value.decode())
        is_string = value.startswith(b'"')
        try:
            text = _decode_string(value).strip() if is_string else value.decode()
            converted = self._parse(text, is_string) if text else NULL
        except (ValueError, ArithmeticError):
            converted = None
        if converted is None:
            raise Rejected(self._misfit(value[:100].decode(errors="replace"), is_string))
        return converted

    def _misfit(self, value: str, is_string: bool) -> str:
        reason = tr(
            'the field "{name}" holds {value}, which is not {type}',
            name=self._name,
            value=value,
            type=str(self._declared),
        )
        if is_string:
            return tr("{reason}. Correct the message, or change `columns` or `locale`", reason=reason)
        return tr("{reason}. Correct the message, or change `columns`", reason=reason)

    def _number(self, text: str, is_string: bool) -> Decimal:
        """Raises `ValueError` or `ArithmeticError` for what is no number. Only a string has a locale."""
        if is_string:
            if not (match := self._amount(text)):
                raise ValueError(text)
            whole = re.sub(r"\D", "", match["whole"])
            sign = "-" if "-" in (match["sign"], match["late_sign"]) else ""
            text = f"{sign}{whole}.{match['fraction'] or ''}{match['exponent'] or ''}"
        number = Decimal(text)
        if max(abs(number.adjusted()), abs(int(number.as_tuple().exponent))) > _MAX_EXPONENT:
            raise ValueError(text)
        return number

    def _integer(self, text: str, is_string: bool) -> bytes | None:
        number = self._exact_number(text, is_string)
        return b"%d" % int(number) if number == int(number) and int(number) in _INTEGERS else None

    def _decimal(self, text: str, is_string: bool) -> bytes | None:
        written = f"{self._exact_number(text, is_string):f}".encode()
        whole, places = digits_of(written)
        precision, scale = self._declared.precision, self._declared.scale
        return written if not precision or (whole <= precision - scale and places <= scale) else None

    def _exact_number(self, text: str, is_string: bool) -> Decimal:
        """Refuses a text like `1,2E+11`, which a spreadsheet writes after it has cut digits."""
        if is_string and "e" in text.lower():
            raise ValueError(text)
        return self._number(text, is_string)

    def _float(self, text: str, is_string: bool) -> bytes | None:
        if text in _NOT_FINITE:
            return _encode(text)
        number = self._number(text, is_string)
        is_in_range = math.isfinite(number) and bool(float(number)) == bool(number)
        return (str(number) if is_string else text).encode() if is_in_range else None

    def _boolean(self, text: str, _is_string: bool) -> bytes | None:
        if text.lower() in ("true", "t", "yes", "y", "1", *self._conventions.yes):
            return b"true"
        return b"false" if text.lower() in ("false", "f", "no", "n", "0", *self._conventions.no) else None

    def _moment(self, text: str, _is_string: bool) -> bytes | None:
        """A date also takes a timestamp, and keeps the day as it is written."""
        if text in _ENDLESS:
            return _encode(text)
        if not (match := _MOMENT.fullmatch(text)):
            return None
        first, _, second, third, hour, minute, seconds, fraction, utc, zone_hours, zone_minutes = match.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        elif len(third) == 4 and (order := self._conventions.order):
            year, month, day = (third, second, first) if order == "dmy" else (third, first, second)
        else:
            return None
        parts = (int(part or 0) for part in (year, month, day, hour, minute, seconds))
        moment = datetime(*parts).isoformat()  # type: ignore[arg-type]  # noqa: DTZ001
        if self._declared.kind == "date":
            return _encode(moment[:10])
        if abs(int(zone_hours or 0)) > 14:
            return None
        zone = "Z" if utc else f"{zone_hours}:{zone_minutes or '00'}" if zone_hours else ""
        return _encode(f"{moment}.{fraction}{zone}" if fraction else moment + zone)


def _amount_pattern(conventions: Conventions) -> Callable[[str], re.Match[str] | None]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{conventions.groups}][0-9]{{3}})+|" if conventions.groups else ""
    money = f"(?:{conventions.currency or '(?!)'})"
    return re.compile(
        rf"(?:(?P<sign>[-+])(?!.*{money}\s*[-+]))?(?:\s*{money}\s*+(?P<late_sign>[-+])?\s*)?(?=[{conventions.point}]?[0-9])"
        rf"(?P<whole>{grouped}[0-9]*)(?:[{conventions.point}](?P<fraction>[0-9]+))?(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
        rf"(?:\s*{money})?"
    ).fullmatch


def digits_of(number: bytes) -> tuple[int, int]:
    """Counts the digits that matter before and after the point, in a number with no exponent."""
    whole, _, fraction = number.partition(b".")
    return len(whole.lstrip(b"-0")), len(fraction.rstrip(b"0"))


def decimal_type(whole: int, places: int) -> str | None:
    """Returns DuckDB's type for a plain `decimal` that has these digits, or None if it has too many.

    The scale is as small as the value allows, because a product has the sum of its factors' scales. It is even, so that
    the values of a batch have few types between them.
    """
    if whole + places > MAX_DIGITS:
        return None
    scale = min(max(2, places + places % 2), MAX_DIGITS - whole)
    return f"DECIMAL({MAX_DIGITS if whole > 18 else min(18 + scale, MAX_DIGITS)},{scale})"
