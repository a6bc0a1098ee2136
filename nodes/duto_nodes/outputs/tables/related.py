"""Names the tables that are loaded with a parent table: those of its `children`, and that of its deleted keys.

Their names follow from the parent's name alone, so that a reload finds them without a message.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName, split_name
from duto_runtime.sdk.template import Template

POSITION = "position"
"""The field that numbers the items of an array from 1."""
DELETED_PREFIX = "_duto_deleted_"
"""Starts the name of a table of deleted keys, which ends with its parent's name. This is a stored format."""


class RelatedTables(NamedTuple):
    parent: TableName
    """The user's table, also while its rows go to a shadow table."""
    children: Mapping[str, TableName]
    """The table of each array field."""
    deleted: TableName | None
    """The table of deleted keys, if `version` is set."""

    @property
    def names(self) -> list[TableName]:
        return [*self.children.values(), *([self.deleted] if self.deleted else [])]

    def resolve(self, look_up: Callable[[TableName], TableName]) -> "RelatedTables":
        children = {field: look_up(name) for field, name in self.children.items()}
        return RelatedTables(self.parent, children, look_up(self.deleted) if self.deleted else None)


def child_table(child_setting: str, parent_setting: str, parent: TableName) -> TableName:
    """Returns the child table that belongs to one of the tables that the parent's setting names."""
    schema, table = map(Template, split_name(child_setting))
    name = table.literals[0]
    if table.fields:
        literals = Template(split_name(parent_setting).table).literals
        fixed_ends = rf"\A{re.escape(literals[0])}|{re.escape(literals[-1])}\Z"
        name += re.sub(fixed_ends, "", parent.table, flags=re.IGNORECASE) + table.literals[-1]
    return TableName(parent.schema if schema.fields else schema.literals[0] or parent.schema, name)


def check_child_tables(children: Mapping[str, str], parent_setting: str) -> None:
    """Raises `ValueError` unless each array of each parent table gets a table of its own."""
    parent = split_name(parent_setting)
    taken = [parent]
    for setting in children.values():
        child = split_name(setting)
        schemas_vary = Template(child.schema).fields or Template(parent.schema).fields
        follows_schema = child.schema in ("", parent.schema) or not schemas_vary
        follows_table = _varying_part(child.table) == _varying_part(parent.table)
        if not (follows_schema and follows_table):
            raise ValueError(
                tr(
                    "the child table {child} must have the same template fields as {table}, with the same text "
                    "between them, so that each parent table has its own. For raw.{{table}}, write {{table}}_itens",
                    child=setting,
                    table=parent_setting,
                )
            )
        child = TableName(child.schema or parent.schema, child.table)
        if any(_may_be_one_table(child, other) for other in taken):
            raise ValueError(tr("{child} is named twice. Give each array a table of its own", child=setting))
        taken.append(child)


def _varying_part(text: str) -> tuple[list[str], list[str]]:
    template = Template(text)
    return template.fields, template.literals[1:-1]


def _may_be_one_table(one: TableName, other: TableName) -> bool:
    schemas_differ = one.schema and other.schema and one.schema.casefold() != other.schema.casefold()
    return one.table.casefold() == other.table.casefold() and not schemas_differ
