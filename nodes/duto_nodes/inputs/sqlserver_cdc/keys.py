"""A topic's keys must keep their spelling.

To Kafka, 1.5 and 1.50 are two keys. To a destination they are one, so the delete of the old would remove a live row.
"""

from collections.abc import Mapping, Sequence

from duto_i18n import tr
from duto_nodes.connections.sqlserver.names import TableName
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.inputs.sqlserver_cdc.columns import Column
from duto_runtime.sdk.errors import Misconfigured

SPELLING_HEADER = "duto-key-types"
"""The `spelling` as a JSON array, on the events of a table whose `outline` does not settle it."""

_INTEGERS = (Kind.INT16, Kind.INT32, Kind.INT64)


def spelling(key: Sequence[Column]) -> list[str]:
    """Each column's name, and as much of its type as shows in a value."""
    return [f"{column.name} {_type(column)}" for column in key]


def outline(key: Mapping[str, SourceType]) -> list[str]:
    """The part of the spelling that an event's `duto-types` tells."""
    return [f"{name} {_kind(type_)}" for name, type_ in key.items()]


def is_outlined(key: Sequence[Column]) -> bool:
    return all(column.kind in (*_INTEGERS, Kind.DECIMAL, Kind.UUID, Kind.DATE, Kind.BOOL) for column in key)


def require_same(table: TableName, was: list[str], now: list[str]) -> None:
    if was != now:
        raise Misconfigured(
            tr(
                "the key of {table} was ({was}), and is now ({now}). Give that table another `topic`, and "
                "drop its copies, whose key is the old one",
                table=table,
                was=", ".join(was),
                now=", ".join(now),
            )
        )


def _kind(type_: SourceType) -> str:
    if type_.kind == Kind.DECIMAL:
        return tr("decimal of scale {scale}", scale=type_.scale)
    return "integer" if type_.kind in _INTEGERS else type_.kind


def _type(column: Column) -> str:
    if column.kind in (*_INTEGERS, Kind.DECIMAL):
        return _kind(column.source_type)
    if column.type in ("char", "nchar", "binary"):  # Values are padded to the length.
        return f"{column.type}({column.length // 2 if column.utf16 else column.length})"
    return f"{column.type}({column.scale})" if column.type in ("time", "datetime2", "datetimeoffset") else column.type
