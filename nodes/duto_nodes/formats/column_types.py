"""Parses the types that users declare for columns, in a Silver and in the SQL Transform."""

import re
from typing import Literal, NamedTuple, get_args

from duto_i18n import tr

ColumnType = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp"]
MAX_DIGITS = 38

_SYNONYMS = {
    **dict.fromkeys(("string", "varchar"), "text"),
    **dict.fromkeys(("int", "bigint"), "integer"),
    "numeric": "decimal",
    "double": "float",
    "bool": "boolean",
    "datetime": "timestamp",
}
_TYPE = re.compile(r"([a-z]+)(?:\(([0-9]{1,3})(?:,([0-9]{1,3}))?\))?")


class DeclaredType(NamedTuple):
    kind: str
    precision: int = 0
    """A decimal's precision. It is 0 for a plain `decimal`, and for any other type."""
    scale: int = 0

    def __str__(self) -> str:
        return f"{self.kind}({self.precision},{self.scale})" if self.precision else self.kind


def parse_type(text: str) -> DeclaredType | None:
    """Returns None for an unknown type. Raises `ValueError` for a decimal whose bounds are impossible."""
    match = _TYPE.fullmatch(text.lower().replace(" ", ""))
    if not match:
        return None
    name = _SYNONYMS.get(match[1], match[1])
    if name not in get_args(ColumnType) or (match[2] and name != "decimal"):
        return None
    if not match[2]:
        return DeclaredType(name)
    precision, scale = int(match[2]), int(match[3] or 0)
    if not max(scale, 1) <= precision <= MAX_DIGITS or scale == MAX_DIGITS:
        raise ValueError(
            tr("decimal(p,s) has 1 to {limit} digits in all, of which s follow the point", limit=MAX_DIGITS)
        )
    return DeclaredType(name, precision, scale)
