"""Writes Avro object container files."""

import hashlib
import re
from typing import IO, Any

import fastavro
import msgspec

from duto_nodes.outputs.files.column_types import ColumnType
from duto_nodes.outputs.files.tabular import Table, TableFormat

_TYPES: dict[str, Any] = {
    "text": "string",
    "integer": "long",
    "float": "double",
    "boolean": "boolean",
    "date": {"type": "int", "logicalType": "date"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
}
_NOT_IN_NAMES = re.compile(r"\A[0-9]|[^A-Za-z0-9_]")


class Avro(TableFormat):
    extension = ".avro"
    content_type = "application/avro"
    compresses_itself = True

    def write(self, table: Table, target: IO[bytes]) -> None:
        names, types = _avro_names(table.names), table.types
        columns = [
            {"name": name, "type": ["null", _avro_type(column_type)], "default": None}
            | ({} if name == field else {"doc": field})
            for name, field, column_type in zip(names, table.names, types, strict=True)
        ]
        records = (dict(zip(names, map(ColumnType.cast, types, row), strict=True)) for row in table.rows())
        fastavro.writer(
            target,
            {"type": "record", "name": "Row", "namespace": "duto", "fields": columns},
            records,
            codec="deflate" if self.config.compression == "gzip" else "null",
            # The marker is random by default, but a retried file must have the same bytes.
            sync_marker=hashlib.sha256(msgspec.json.encode(columns)).digest()[:16],
        )


def _avro_type(column_type: ColumnType) -> Any:
    decimal = {
        "type": "bytes",
        "logicalType": "decimal",
        "precision": column_type.precision,
        "scale": column_type.scale,
    }
    return _TYPES.get(column_type.name, decimal)


def _avro_names(fields: list[str]) -> list[str]:
    """Makes names of ASCII letters, digits and `_` alone. Any other character becomes `_x` and its code point."""
    taken = set(fields)
    names = []
    for field in fields:
        name = _NOT_IN_NAMES.sub(lambda match: f"_x{ord(match[0]):X}", field) or "_"
        while name != field and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names
