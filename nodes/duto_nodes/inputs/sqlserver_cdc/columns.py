"""Maps SQL Server's types: how to select each one without loss, and how to pass a key's value back to the server."""

import base64
from codecs import utf_16_le_decode
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from duto_nodes.connections.sqlserver.session import Row
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.inputs.cdc.events import MAX_VALUE_BYTES
from duto_nodes.inputs.cdc.keys import INTEGER_KINDS, Key, coarse_type
from duto_nodes.inputs.sqlserver_cdc.names import quote_name
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES

_MAX_UTF16_BYTES = 2 * MAX_VALUE_BYTES
_CLR_TYPE_ID = 240
_TEXT_TYPES = ("char", "varchar", "nchar", "nvarchar", "text", "ntext", "xml", "json")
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
    **dict.fromkeys(_TEXT_TYPES, Kind.TEXT),
}
_TIME_KINDS = (Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)


class Column(NamedTuple):
    """A row of `sys.columns`."""

    name: str
    id: int
    type: str
    """The name of the system type. For an alias type, it is the underlying system type."""
    type_id: int
    length: int
    precision: int
    scale: int
    collation: str | None

    @property
    def is_supported(self) -> bool:
        return self.type in _KINDS or self.type_id == _CLR_TYPE_ID

    @property
    def kind(self) -> Kind:
        return Kind.BYTES if self.type_id == _CLR_TYPE_ID else _KINDS[self.type]

    @property
    def source_type(self) -> SourceType:
        return SourceType(self.kind, self.precision, self.scale) if self.kind == Kind.DECIMAL else SourceType(self.kind)

    @property
    def is_large(self) -> bool:
        return self.length == -1 or self.type in ("text", "ntext", "image")

    @property
    def is_utf16(self) -> bool:
        """Says whether it is selected as UTF-16 bytes.

        As text, half a surrogate pair makes the driver fail or give "".
        """
        return self.type in ("nchar", "nvarchar") or (self.is_large and self.kind == Kind.TEXT)

    @property
    def width(self) -> int:
        """Estimates the bytes that the driver needs for a value. The driver allocates by the declared length."""
        if self.is_large:
            return MAX_MESSAGE_BYTES
        return max(100, 2 * self.length if self.type in ("char", "varchar") else self.length)

    @property
    def sql(self) -> str:
        return f"t.{quote_name(self.name)}"

    def select_expression(self) -> str:
        """Returns the SQL that selects the column without loss.

        The server formats times, because Python keeps only six digits of a second. It also decodes its own code pages.
        """
        if self.is_large and self.is_utf16:
            return f"SUBSTRING(CAST(CAST({self.sql} AS nvarchar(max)) AS varbinary(max)), 1, {_MAX_UTF16_BYTES})"
        if self.is_large:
            return f"SUBSTRING(CAST({self.sql} AS varbinary(max)), 1, {MAX_VALUE_BYTES})"
        if self.is_utf16:
            # The inner cast keeps it UTF-16 if the column has been given another type, which capture reports late.
            return f"CAST(CAST({self.sql} AS nvarchar({self.length // 2})) AS varbinary({self.length}))"
        if self.kind in _TIME_KINDS:
            return f"CONVERT(nvarchar(40), {self.sql}, 126)"
        if self.kind == Kind.UUID:
            return f"LOWER(CAST({self.sql} AS nvarchar(36)))"
        if self.type in ("char", "varchar"):
            return f"CAST({self.sql} AS nvarchar({self.length if self.length <= 4000 else 'max'}))"
        if self.type_id == _CLR_TYPE_ID:
            return f"CAST({self.sql} AS varbinary({self.length}))"
        return self.sql

    def placeholder(self) -> str:
        """Returns a query parameter of the column's own type and collation.

        Another may sort differently and skip rows.
        """
        if self.type in ("char", "varchar") and self.collation and self.collation.isidentifier():
            return f"CAST(CAST(? AS nvarchar(4000)) COLLATE {self.collation} AS varchar(8000))"
        if self.is_utf16:
            return "CAST(? AS nvarchar(4000))"
        if self.type in ("decimal", "numeric"):
            return f"CAST(? AS decimal({self.precision}, {self.scale}))"
        if self.kind in (*_TIME_KINDS, Kind.UUID, Kind.DECIMAL, Kind.FLOAT32) or self.type == "hierarchyid":
            return f"CAST(? AS {self.type})"
        return "?"

    def parameter(self, value: Any) -> Any:
        """Converts a field of a message's key, parsed with fractions as `Decimal`, to the value for `placeholder`."""
        if value is None:
            return None
        if self.kind == Kind.BYTES:
            return base64.b64decode(value)
        if self.kind == Kind.DECIMAL:
            return f"{Decimal(value):f}"
        if self.is_utf16:
            return value.encode("utf-16-le", "surrogatepass")
        return float(value) if self.kind in (Kind.FLOAT32, Kind.FLOAT64) else value


def key_of(columns: Sequence[Column]) -> Key:
    types = {column.name: column.source_type for column in columns}
    return Key(types, [f"{column.name} {_exact_type(column)}" for column in columns])


def _exact_type(column: Column) -> str:
    if column.kind in (*INTEGER_KINDS, Kind.DECIMAL):
        return coarse_type(column.source_type)
    if column.type in ("char", "nchar", "binary"):  # Values are padded to the length.
        return f"{column.type}({column.length // 2 if column.is_utf16 else column.length})"
    return f"{column.type}({column.scale})" if column.type in ("time", "datetime2", "datetimeoffset") else column.type


def decode_utf16(row: Row, utf16_indexes: Sequence[int]) -> Row:
    """Decodes the row's values at these indexes.

    Half a surrogate pair is kept, unless the size limit split the pair.
    """
    values = list(row)
    for index in utf16_indexes:
        if (data := values[index]) is not None:
            values[index] = utf_16_le_decode(data, "surrogatepass", len(data) < _MAX_UTF16_BYTES)[0]
    return values
