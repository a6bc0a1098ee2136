"""Detects a change to a table's key that would write the same key as other bytes.

To Kafka, 1.5 and 1.50 are two keys. To a destination they are one, so deleting the old key would remove a live row.
"""

from collections.abc import Mapping, Sequence

from duto_i18n import tr
from duto_nodes.connections.sqlserver.names import TableName
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.inputs.sqlserver_cdc.columns import Column
from duto_runtime.sdk.errors import Misconfigured

SIGNATURE_HEADER = "duto-key-types"
"""The header that holds the `key_signature` as a JSON array. Events have it if `coarse_signature` is not enough."""

_INTEGER_KINDS = (Kind.INT16, Kind.INT32, Kind.INT64)


def key_signature(key: Sequence[Column]) -> list[str]:
    """Returns each key column's name, and as much of its type as affects how a value is written. It is stored."""
    return [f"{column.name} {_exact_type(column)}" for column in key]


def coarse_signature(key: Mapping[str, SourceType]) -> list[str]:
    """Returns the part of the signature that an event's header `duto-types` shows."""
    return [f"{name} {_coarse_type(type_)}" for name, type_ in key.items()]


def is_coarse_signature_enough(key: Sequence[Column]) -> bool:
    return all(column.kind in (*_INTEGER_KINDS, Kind.DECIMAL, Kind.UUID, Kind.DATE, Kind.BOOL) for column in key)


def require_same_key(table: TableName, old: list[str], new: list[str]) -> None:
    if old != new:
        raise Misconfigured(
            tr(
                "the key of {table} was ({old_key}), and is now ({new_key}). Give that table another `topic`, and "
                "drop its copies, which have the old key",
                table=table,
                old_key=", ".join(old),
                new_key=", ".join(new),
            )
        )


def _coarse_type(type_: SourceType) -> str:
    if type_.kind == Kind.DECIMAL:
        return f"decimal of scale {type_.scale}"  # verbatim: it is stored in checkpoints and headers.
    return "integer" if type_.kind in _INTEGER_KINDS else type_.kind


def _exact_type(column: Column) -> str:
    if column.kind in (*_INTEGER_KINDS, Kind.DECIMAL):
        return _coarse_type(column.source_type)
    if column.type in ("char", "nchar", "binary"):  # Values are padded to the length.
        return f"{column.type}({column.length // 2 if column.is_utf16 else column.length})"
    return f"{column.type}({column.scale})" if column.type in ("time", "datetime2", "datetimeoffset") else column.type
