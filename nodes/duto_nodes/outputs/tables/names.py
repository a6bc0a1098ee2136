"""Which table a message goes to."""

import re
from typing import NamedTuple

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.template import Template

_PART = r'"(?:[^"]|"")+"|(?:\{[^{}]*\}|[^."{]|\{(?![^{}]*\}))+'
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")


class TableName(NamedTuple):
    schema: str
    """Empty for the connection's default."""
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table


class TableTemplate:
    """The `table` setting. It is split before its fields are filled in, so no value can add a schema."""

    def __init__(self, text: str) -> None:
        self._schema, self._table = map(Template, split_name(text))
        if flaw := _flaw("".join(self._schema.literals) + self._table.literals[0], self._table.literals[0]):
            raise ValueError(flaw)
        self.fields = (*self._schema.fields, *self._table.fields)
        self.schema = None if self._schema.fields else self._schema.literals[0]
        """The schema, unless it depends on the message."""
        self.fixed = None if self.schema is None or self._table.fields else self.render(Message())
        """The one table, unless it depends on the message."""

    def render(self, message: Message) -> TableName:
        """Raises `Rejected` when the message lacks a field, or names no table that may be loaded."""
        name = TableName(self._schema.render(message), self._table.render(message))
        if not name.table or (self._schema.fields and not name.schema):
            raise Rejected(tr("the message gives an empty name for its table or schema"))
        if flaw := _flaw(str(name), name.table):
            raise Rejected(flaw)
        return name


def split_name(text: str) -> TableName:
    """The parts of the `table` setting, with their fields not filled in."""
    parts = _NAME.fullmatch(text.strip())
    if parts is None:
        raise ValueError(tr('write it as table or schema.table, with a name that holds a dot in quotes: "a.b"'))
    return TableName(unquoted(parts[1] or ""), unquoted(parts[2]))


def unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part


def _flaw(text: str, table: str) -> str | None:
    if "\0" in text:
        return tr("a table's name cannot hold a NUL character")
    if table.lower().startswith("_duto"):
        return tr("table names that start with _duto are kept for Duto's own use")
    return None
