"""Defines Duto's change events.

The key is the primary key as a JSON object, the value is the flat row, and a null value is a delete.

Every event, a delete too, carries the headers named here. `duto-types` is a JSON object with each column's type, like
`{"id":"int32","total":"decimal(12,2)"}`. In the key and the value, each type is written as follows.

| Type | JSON |
|---|---|
| `bool`, `int16`, `int32`, `int64`, `text` | As itself |
| `float32`, `float64` | A number, or the string `NaN`, `Infinity` or `-Infinity` |
| `decimal(p,s)`, or `decimal` where the source sets no bounds | A number with all its digits, or the same in a string |
| `bytes` | A string of base64 |
| `date`, `time` | `2031-05-06`, `07:08:09.1234567`, with up to 7 digits of fraction |
| `timestamp`, `timestamptz` | `2031-05-06T07:08:09.1234567`, and the same followed by `Z` or `+02:00` |
| `timetz` | `07:08:09.5Z`, or with an offset like `+02:00` |
| `interval` | ISO 8601, with a sign on each part: `P1Y2M`, `PT-1M-30S` |
| `uuid` | A string in the usual form, with hyphens |
| `json` | The document itself, not a string that holds it |

A `date`, `timestamp` or `timestamptz` may also be `infinity` or `-infinity`.

An update may leave out columns whose values the source did not send because they had not changed. It then names them
in `duto-unchanged`, a JSON array, and they must keep their values at the destination.

A null is SQL's NULL, except in the `json` columns that `duto-json-nulls` names, which hold the document `null`.
"""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected

OP_HEADER = "duto-op"
SCHEMA_HEADER = "duto-schema"
TABLE_HEADER = "duto-table"
POSITION_HEADER = "duto-position"
TYPES_HEADER = "duto-types"
UNCHANGED_HEADER = "duto-unchanged"
JSON_NULLS_HEADER = "duto-json-nulls"

_DECIMAL = re.compile(r"decimal\(([0-9]{1,4}),([0-9]{1,4})\)")


class Op(StrEnum):
    """Lists the values of `duto-op`. A change of key is a delete and an insert."""

    SNAPSHOT = "snapshot"
    INSERT = "insert"
    UPDATE = "update"
    DELETE = "delete"


class Kind(StrEnum):
    """Lists the column types of `duto-types`, without a decimal's precision and scale."""

    BOOL = "bool"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    DECIMAL = "decimal"
    TEXT = "text"
    BYTES = "bytes"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    UUID = "uuid"
    JSON = "json"
    TIMETZ = "timetz"
    INTERVAL = "interval"


class SourceType(NamedTuple):
    """Describes a column's type in the source database."""

    kind: Kind
    precision: int = 0
    """A decimal's precision. It is 0 for a decimal with no bounds, and for any other type."""
    scale: int = 0

    def __str__(self) -> str:
        return f"{self.kind}({self.precision},{self.scale})" if self.precision else str(self.kind)


def write_types(types: Mapping[str, SourceType]) -> bytes:
    """Returns the value of `duto-types`. Call it once for each table, and not for each event."""
    return msgspec.json.encode({name: str(type_) for name, type_ in types.items()})


@lru_cache(maxsize=256)
def read_types(header: bytes) -> Mapping[str, SourceType]:
    """Parses `duto-types`. Raises `Rejected` for what `write_types` could not have written."""
    try:
        texts = msgspec.json.decode(header, type=dict[str, str])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Rejected(
            tr("the header duto-types is not a JSON object of column names and types: {error}", error=error)
        ) from None
    return MappingProxyType({name: _parse_type(name, text) for name, text in texts.items()})


def read_column_names(name: str, header: bytes) -> list[str]:
    """Parses `duto-unchanged` or `duto-json-nulls`, or raises `Rejected`."""
    try:
        return msgspec.json.decode(header, type=list[str])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Rejected(
            tr("the header {header} is not a JSON array of column names: {error}", header=name, error=error)
        ) from None


def _parse_type(column: str, text: str) -> SourceType:
    if (bounds := _DECIMAL.fullmatch(text)) and int(bounds[1]) >= max(int(bounds[2]), 1):
        return SourceType(Kind.DECIMAL, int(bounds[1]), int(bounds[2]))
    try:
        return SourceType(Kind(text))
    except ValueError:
        raise Rejected(
            tr(
                'the header duto-types gives "{column}" the unknown type "{type}". Use one of {types} or decimal(p,s)',
                column=column[:100],
                type=text[:100],
                types=", ".join(Kind),
            )
        ) from None
