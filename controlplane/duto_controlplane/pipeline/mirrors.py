"""Decides which Outputs are direct mirrors of a database, and so can be verified."""

from collections.abc import Iterable
from typing import NamedTuple

from duto_i18n import tr
from duto_runtime.sdk.settings import Traits

_FIELDS_OF_A_TABLE = ("schema", "table", "topic")
"""The template fields that have one value for all the messages of a source table."""


class TypedNode(NamedTuple):
    id: int
    type: str
    traits: Traits


def why_not_verifiable(output: TypedNode, writers: Iterable[TypedNode]) -> str | None:
    """Returns the reason, as a clause, or None if it can be verified. `writers` are the nodes that it reads."""
    if not output.type.startswith("output."):
        return tr("it is not an Output")
    if not output.traits.verifiable:
        return tr("{type} cannot be compared with a source, as PostgreSQL and Snowflake can", type=output.type)
    for writer in writers:
        if writer.type.startswith("transform."):
            return tr("it reads the Transform n{node}, so its rows need not equal a source's", node=writer.id)
        if not writer.traits.verifiable:
            return tr("it reads n{node}, and {type} has no tables to compare with", node=writer.id, type=writer.type)
    if not output.traits.mirrors:
        return tr("it has mode: append, so its tables hold every change instead of the current rows")
    if output.traits.row_version:
        return tr("it has `version`, so it skips the changes of a source that lower that field")
    if output.traits.child_arrays:
        return tr("it has `children`, so it divides a source's row among several tables")
    if fields := [field for field in output.traits.row_scope if field not in _FIELDS_OF_A_TABLE]:
        return tr("its `table` has the field {{{field}}}, which may divide a source table's rows", field=fields[0])
    return None
