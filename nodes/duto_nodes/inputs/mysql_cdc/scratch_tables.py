"""Recognizes the tables that gh-ost and pt-online-schema-change make while they migrate another."""

import re

from duto_nodes.inputs.cdc.names import TableName

_SCRATCH = re.compile(r"_(.+)_(?:gho|ghc|del|new|old)", re.IGNORECASE)


def migrated_table(name: TableName) -> TableName | None:
    """Returns the table that a scratch table is named after, or None if this is not one."""
    match = _SCRATCH.fullmatch(name.table)
    return TableName(name.schema, match[1]) if match else None
