"""Maps the types of MySQL and MariaDB to those of change events."""

from typing import NamedTuple

from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.inputs.mysql_cdc.charsets import BINARY
from duto_nodes.inputs.mysql_cdc.sql_tokens import tokenize

INTEGER_BYTES = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")
BINARIES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"),
    *("geometrycollection", "geomcollection"),
)
FIXED_BINARY_BYTES = {"uuid": 16, "inet6": 16, "inet4": 4}
"""MariaDB's types that the log shows as `binary` of this length."""

_KINDS = {
    "float": Kind.FLOAT32,
    "double": Kind.FLOAT64,
    "year": Kind.INT32,
    "date": Kind.DATE,
    "datetime": Kind.TIMESTAMP,
    "timestamp": Kind.TIMESTAMPTZ,
    "time": Kind.INTERVAL,  # It runs from -838 to 838 hours.
    "json": Kind.JSON,
    "vector": Kind.JSON,
    "uuid": Kind.UUID,
    **dict.fromkeys((*TEXTS, *GEOMETRIES, "enum", "set", "bit", "inet4", "inet6"), Kind.TEXT),
    **dict.fromkeys(BINARIES, Kind.BYTES),
}


class Column(NamedTuple):
    """As much of a column as decides how its values are written. The catalog and the log both give it."""

    name: str
    type: str
    """The `DATA_TYPE` of `information_schema.COLUMNS`."""
    is_unsigned: bool = False
    precision: int = 0
    """The digits of a number, or the bits of a `bit`."""
    scale: int = 0
    """The digits after the point, in a number or a second."""
    length: int = 0
    """The most bytes of a string."""
    charset: str = BINARY
    labels: tuple[str, ...] = ()
    """The members of an `enum` or a `set`."""

    @classmethod
    def parse(cls, name: str, declaration: str, length: int, charset: str | None) -> "Column":
        """Returns the column with this `COLUMN_TYPE`, like `decimal(12,2) unsigned`."""
        type_, *tokens = tokenize(declaration)
        numbers = [int(token.word) for token in tokens[:4] if token.word.isdecimal() and tokens[0].word == "("]
        precision, scale = (*numbers, 0, 0)[:2]
        if type_.text in ("datetime", "timestamp", "time"):
            precision, scale = 0, precision
        elif type_.text not in ("decimal", "bit", "float", "double"):
            precision = 0
        is_unsigned = any(token.word == "UNSIGNED" for token in tokens)
        labels = tuple(token.text for token in tokens if not token.word)
        return cls(name, type_.text, is_unsigned, precision, scale, length, charset or BINARY, labels)

    @property
    def is_supported(self) -> bool:
        return self.type in _KINDS or self.type in INTEGER_BYTES or self.type == "decimal"

    @property
    def source_type(self) -> SourceType:
        if self.type == "decimal":
            return SourceType(Kind.DECIMAL, self.precision, self.scale)
        if self.type in INTEGER_BYTES:
            size = INTEGER_BYTES[self.type] + self.is_unsigned
            if size > 8:
                return SourceType(Kind.DECIMAL, 20, 0)
            return SourceType(Kind.INT16 if size <= 2 else Kind.INT32 if size <= 4 else Kind.INT64)
        return SourceType(Kind.BOOL if self.type == "bit" and self.precision == 1 else _KINDS[self.type])

    def keeps_values_of(self, old: "Column") -> bool:
        """Says whether a change from the old type to this one leaves every value as it was."""
        keeps_sign = old.is_unsigned or not self.is_unsigned
        if old.type in INTEGER_BYTES and self.type in INTEGER_BYTES:
            needs_sign_bit = old.is_unsigned and not self.is_unsigned
            return keeps_sign and INTEGER_BYTES[self.type] >= INTEGER_BYTES[old.type] + needs_sign_bit
        keeps_strings = self.charset == old.charset and self.length >= old.length
        if any(old.type in family and self.type in family[1:] for family in (TEXTS, BINARIES)):
            return keeps_strings
        if self.type != old.type or not keeps_sign:
            return False
        if self.type == "decimal":
            return self.scale >= old.scale and self.precision - self.scale >= old.precision - old.scale
        if self.type in ("char", "enum", "set", "datetime", "timestamp", "time"):
            return keeps_strings and self.scale >= old.scale and self.labels[: len(old.labels)] == old.labels
        return self == old
