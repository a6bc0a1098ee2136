"""Detects a change to a table's key that would write the same key as other bytes.

To Kafka, 1.5 and 1.50 are two keys. To a destination they are one, so deleting the old key would remove a live row.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.inputs.cdc.names import TableName
from duto_runtime.sdk.errors import Misconfigured

SIGNATURE_HEADER = "duto-key-types"
"""The header that holds `Key.signature` as a JSON array. Events have it if `coarse_signature` is not enough."""

INTEGER_KINDS = (Kind.INT16, Kind.INT32, Kind.INT64)
_KINDS_WITH_ONE_SPELLING = (*INTEGER_KINDS, Kind.DECIMAL, Kind.UUID, Kind.DATE, Kind.BOOL)


class Key(NamedTuple):
    """The columns that identify a table's rows, in order."""

    types: dict[str, SourceType]
    signature: list[str]
    """Each column's name, and as much of its type as affects how a value is written. It is stored."""

    @classmethod
    def of(cls, types: dict[str, SourceType]) -> "Key":
        """Returns a key whose values are written the same for as long as these types stay."""
        return cls(types, coarse_signature(types))

    @property
    def needs_signature_header(self) -> bool:
        has_one_spelling = all(type_.kind in _KINDS_WITH_ONE_SPELLING for type_ in self.types.values())
        return not has_one_spelling and self.signature != coarse_signature(self.types)


def coarse_signature(key: Mapping[str, SourceType]) -> list[str]:
    """Returns the part of the signature that an event's header `duto-types` shows."""
    return [f"{name} {coarse_type(type_)}" for name, type_ in key.items()]


def coarse_type(type_: SourceType) -> str:
    if type_.kind == Kind.DECIMAL:
        return f"decimal of scale {type_.scale}"  # verbatim: it is stored in checkpoints and headers.
    return "integer" if type_.kind in INTEGER_KINDS else type_.kind


def is_same_key(old: list[str], new: list[str]) -> bool:
    """Compares two signatures. An integer and a decimal of scale 0 are written alike."""
    return list(map(_as_integer, old)) == list(map(_as_integer, new))


def _as_integer(column: str) -> str:
    return re.sub(r" decimal of scale 0$", " integer", column)


def require_same_key(table: TableName, old: list[str], new: list[str]) -> None:
    if not is_same_key(old, new):
        raise Misconfigured(
            tr(
                "the key of {table} was ({old_key}), and is now ({new_key}). Give that table another `topic`, and "
                "drop its copies, which have the old key",
                table=table,
                old_key=", ".join(old),
                new_key=", ".join(new),
            )
        )
