"""Parses the names and patterns in a CDC Input's `tables`."""

import re
from fnmatch import fnmatchcase
from glob import escape
from typing import NamedTuple

from duto_i18n import tr

_PART = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`]+'
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")
_QUOTES = ('"', "`")


class TableName(NamedTuple):
    schema: str
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"


class Pattern(NamedTuple):
    """Selects tables in any letter case. Each part is in the syntax of `fnmatch`."""

    schema: str
    table: str

    def matches(self, name: TableName) -> bool:
        # Duto's own tables are left out, or a mirror into the same database would mirror its own offsets.
        is_own = name.table.lower().startswith("_duto")
        return not is_own and all(fnmatchcase(part.lower(), glob) for part, glob in zip(name, self, strict=True))


class SelectedName(NamedTuple):
    table: TableName
    pattern: Pattern | None = None
    """Set if the name has a `*` outside quotes."""


def parse_name(text: str, default_schema: str) -> SelectedName:
    """Reads `schema.table` or `table`. Either part may be in double quotes or backticks."""
    match = _NAME.fullmatch(text.strip())
    if match is None or not text.isprintable():
        raise ValueError(tr('write a table as schema.table, with quotes around a name that has a dot: vendas."a.b"'))
    parts = match[1] or '"{}"'.format(default_schema.replace('"', '""')), match[2]
    table = TableName(*map(_unquote, parts))
    has_wildcard = any("*" in part and not part.startswith(_QUOTES) for part in parts)
    return SelectedName(table, Pattern(*map(_to_glob, parts)) if has_wildcard else None)


def _unquote(part: str) -> str:
    return part[1:-1].replace(part[0] * 2, part[0]) if part.startswith(_QUOTES) else part


def _to_glob(part: str) -> str:
    literals = [_unquote(part)] if part.startswith(_QUOTES) else part.split("*")
    return "*".join(escape(literal.lower()) for literal in literals)
