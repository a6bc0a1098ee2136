"""Parses the `table` setting, and works out which table a message goes to."""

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
    """The schema, or empty for the connection's default."""
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table


class TableTemplate:
    """Holds the parsed `table` setting. It is split before its fields are filled in, so no value can add a schema."""

    def __init__(self, text: str) -> None:
        self._schema, self._table = map(Template, split_name(text))
        if problem := _name_problem("".join(self._schema.literals) + self._table.literals[0], self._table.literals[0]):
            raise ValueError(problem)
        self.fields = (*self._schema.fields, *self._table.fields)
        self.schema = None if self._schema.fields else self._schema.literals[0]
        """The schema, or None if it depends on the message."""
        self.fixed = None if self.schema is None or self._table.fields else self.render(Message())
        """The table that all messages go to, or None if it depends on the message."""

    def render(self, message: Message) -> TableName:
        """Returns the message's table. Raises `Rejected` if a field is missing, or the name is not allowed."""
        name = TableName(self._schema.render(message), self._table.render(message))
        if not name.table or (self._schema.fields and not name.schema):
            raise Rejected(tr("the message gives an empty name for its table or schema"))
        if problem := _name_problem(str(name), name.table):
            raise Rejected(problem)
        return name


def split_name(text: str) -> TableName:
    """Splits the `table` setting into a schema and a table, without filling in its fields."""
    parts = _NAME.fullmatch(text.strip())
    if parts is None:
        raise ValueError(tr('write it as table or schema.table, and quote a name that contains a dot: "a.b"'))
    return TableName(unquote_name(parts[1] or ""), unquote_name(parts[2]))


def unquote_name(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part


def _name_problem(whole_name: str, table: str) -> str | None:
    if "\0" in whole_name:
        return tr("a table's name cannot contain a NUL character")
    if table.lower().startswith("_duto"):
        return tr("table names that start with _duto are reserved for Duto's own use")
    return None
