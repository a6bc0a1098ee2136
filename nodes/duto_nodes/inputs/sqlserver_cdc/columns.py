"""SQL Server's types: how each is selected without loss, and how a key's value is given back to the server."""

import base64
from codecs import utf_16_le_decode
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from duto_nodes.connections.sqlserver.names import quoted
from duto_nodes.connections.sqlserver.session import Row
from duto_nodes.formats.changes import Kind, SourceType
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES

LONGEST_VALUE = 2 * MAX_MESSAGE_BYTES
"""A large object is read no further than this, which is already too much for a message."""

_LONGEST_UTF16 = 2 * LONGEST_VALUE
_CLR = 240
_TEXTS = ("char", "varchar", "nchar", "nvarchar", "text", "ntext", "xml", "json")
_KINDS = {
    "bit": Kind.BOOL,
    "tinyint": Kind.INT16,
    "smallint": Kind.INT16,
    "int": Kind.INT32,
    "bigint": Kind.INT64,
    "real": Kind.FLOAT32,
    "float": Kind.FLOAT64,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "datetimeoffset": Kind.TIMESTAMPTZ,
    "uniqueidentifier": Kind.UUID,
    **dict.fromkeys(("smalldatetime", "datetime", "datetime2"), Kind.TIMESTAMP),
    **dict.fromkeys(("decimal", "numeric", "money", "smallmoney"), Kind.DECIMAL),
    **dict.fromkeys(("binary", "varbinary", "image", "timestamp"), Kind.BYTES),
    **dict.fromkeys(_TEXTS, Kind.TEXT),
}
_TIMES = (Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)


class Column(NamedTuple):
    """A row of `sys.columns`."""

    name: str
    id: int
    type: str
    """The system type, also for an alias of it."""
    type_id: int
    length: int
    precision: int
    scale: int
    collation: str | None

    @property
    def supported(self) -> bool:
        return self.type in _KINDS or self.type_id == _CLR

    @property
    def kind(self) -> Kind:
        return Kind.BYTES if self.type_id == _CLR else _KINDS[self.type]

    @property
    def source_type(self) -> SourceType:
        return SourceType(self.kind, self.precision, self.scale) if self.kind == Kind.DECIMAL else SourceType(self.kind)

    @property
    def large(self) -> bool:
        return self.length == -1 or self.type in ("text", "ntext", "image")

    @property
    def utf16(self) -> bool:
        """Whether it is selected as bytes. The driver gives "", or fails, for text with half of a surrogate pair."""
        return self.type in ("nchar", "nvarchar") or (self.large and self.kind == Kind.TEXT)

    @property
    def width(self) -> int:
        """About how many bytes the driver needs for a value. It goes by the declared length, not the actual one."""
        if self.large:
            return MAX_MESSAGE_BYTES
        return max(100, 2 * self.length if self.type in ("char", "varchar") else self.length)

    @property
    def sql(self) -> str:
        return f"t.{quoted(self.name)}"

    def selected(self) -> str:
        """The server writes times, as Python holds only six digits of a second, and decodes its own code pages."""
        if self.large and self.utf16:
            return f"SUBSTRING(CAST(CAST({self.sql} AS nvarchar(max)) AS varbinary(max)), 1, {_LONGEST_UTF16})"
        if self.large:
            return f"SUBSTRING(CAST({self.sql} AS varbinary(max)), 1, {LONGEST_VALUE})"
        if self.utf16:
            # The inner cast keeps it UTF-16 if the column has been given another type, which capture reports late.
            return f"CAST(CAST({self.sql} AS nvarchar({self.length // 2})) AS varbinary({self.length}))"
        if self.kind in _TIMES:
            return f"CONVERT(nvarchar(40), {self.sql}, 126)"
        if self.kind == Kind.UUID:
            return f"LOWER(CAST({self.sql} AS nvarchar(36)))"
        if self.type in ("char", "varchar"):
            return f"CAST({self.sql} AS nvarchar({self.length if self.length <= 4000 else 'max'}))"
        if self.type_id == _CLR:
            return f"CAST({self.sql} AS varbinary({self.length}))"
        return self.sql

    def marker(self) -> str:
        """A parameter of the column's own type and collation. Any other may sort differently, and skip rows."""
        if self.type in ("char", "varchar") and self.collation and self.collation.isidentifier():
            return f"CAST(CAST(? AS nvarchar(4000)) COLLATE {self.collation} AS varchar(8000))"
        if self.utf16:
            return "CAST(? AS nvarchar(4000))"
        if self.type in ("decimal", "numeric"):
            return f"CAST(? AS decimal({self.precision}, {self.scale}))"
        if self.kind in (*_TIMES, Kind.UUID, Kind.DECIMAL, Kind.FLOAT32) or self.type == "hierarchyid":
            return f"CAST(? AS {self.type})"
        return "?"

    def parameter(self, value: Any) -> Any:
        """For `marker`, from a field of a message's key that was read with its fractions as `Decimal`."""
        if value is None:
            return None
        if self.kind == Kind.BYTES:
            return base64.b64decode(value)
        if self.kind == Kind.DECIMAL:
            return f"{Decimal(value):f}"
        if self.utf16:
            return value.encode("utf-16-le", "surrogatepass")
        return float(value) if self.kind in (Kind.FLOAT32, Kind.FLOAT64) else value


def decoded(row: Row, utf16: Sequence[int]) -> Row:
    """With text at those places. Half of a pair is kept, unless it was `selected` that cut the pair."""
    values = list(row)
    for index in utf16:
        if (data := values[index]) is not None:
            values[index] = utf_16_le_decode(data, "surrogatepass", len(data) < _LONGEST_UTF16)[0]
    return values
