"""Writes Parquet files."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from duto_nodes.outputs.files.column_types import ColumnType
from duto_nodes.outputs.files.tabular import Row, Table, TableFormat

_ROW_GROUP_BYTES = 32 * 1024 * 1024
_CELL_OVERHEAD_BYTES = 64
"""About how much memory Python needs for a cell, beyond its content."""

_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}


class Parquet(TableFormat):
    extension = ".parquet"
    content_type = "application/vnd.apache.parquet"
    compresses_itself = True

    def write(self, table: Table, target: IO[bytes]) -> None:
        types = table.types
        schema = pa.schema(zip(table.names, map(_arrow_type, types), strict=True))
        codec = "gzip" if self.config.compression == "gzip" else "snappy"
        with pq.ParquetWriter(target, schema, compression=codec) as writer:
            for rows in _row_groups(table):
                columns = zip(types, zip(*rows, strict=True), strict=True)
                arrays = [
                    pa.array(list(map(column_type.cast, values)), _arrow_type(column_type))
                    for column_type, values in columns
                ]
                writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _arrow_type(column_type: ColumnType) -> Any:
    return (
        pa.decimal128(column_type.precision, column_type.scale) if column_type.precision else _TYPES[column_type.name]
    )


def _row_groups(table: Table) -> Iterator[list[Row]]:
    """Yields the rows in groups that fit in memory."""
    rows, size = [], 0
    for row in table.rows():
        rows.append(row)
        size += _CELL_OVERHEAD_BYTES * (len(row) + 1) + sum(map(len, filter(None, row)))
        if size >= _ROW_GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
