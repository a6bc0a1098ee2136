"""Names in T-SQL."""

import re
from typing import NamedTuple

from duto_i18n import tr

_PART = r"\[(?:[^\]]|\]\])+\]|[^.\[\]]+"
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")


def quoted(name: str) -> str:
    return f"[{name.replace(']', ']]')}]"


def literal(text: str) -> str:
    """For statements that are shown to an administrator. Queries take parameters."""
    return "N'" + text.replace("'", "''") + "'"


class TableName(NamedTuple):
    schema: str
    table: str

    @classmethod
    def parse(cls, text: str) -> "TableName":
        parts = _NAME.fullmatch(text.strip())
        if parts is None or not text.isprintable():
            raise ValueError(tr("write a table as schema.table, with a name that holds a dot in brackets: dbo.[a.b]"))
        return cls(*(part[1:-1].replace("]]", "]") if part[0] == "[" else part for part in parts.groups("dbo")))

    @property
    def sql(self) -> str:
        return f"{quoted(self.schema)}.{quoted(self.table)}"

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"
