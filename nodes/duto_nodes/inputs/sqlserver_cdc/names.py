"""Parses and quotes names in T-SQL."""

import re

from duto_i18n import tr
from duto_nodes.inputs.cdc.names import TableName

_PART = r"\[(?:[^\]]|\]\])+\]|[^.\[\]]+"
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")


def quote_name(name: str) -> str:
    return f"[{name.replace(']', ']]')}]"


def quote_literal(text: str) -> str:
    """Quotes a string for a statement that is shown to an administrator. Queries take parameters instead."""
    return "N'" + text.replace("'", "''") + "'"


def parse_table(text: str) -> TableName:
    """Reads `schema.table`. Either part may be in brackets, and the default schema is `dbo`."""
    parts = _NAME.fullmatch(text.strip())
    if parts is None or not text.isprintable():
        raise ValueError(tr("write a table as schema.table, with brackets around a name that has a dot: dbo.[a.b]"))
    return TableName(*(part[1:-1].replace("]]", "]") if part[0] == "[" else part for part in parts.groups("dbo")))


def quote_table(table: TableName) -> str:
    return f"{quote_name(table.schema)}.{quote_name(table.table)}"
