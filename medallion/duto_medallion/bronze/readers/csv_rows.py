"""Reads a CSV file."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from duto_i18n import tr
from duto_medallion.bronze.readers.parquet_writer import ParquetWriter, token
from duto_nodes.sources.files.csv_layout import Layout
from duto_nodes.sources.files.csv_records import open_csv
from duto_nodes.sources.files.csv_splitter import Record
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import is_utf8, open_text

MIN_DUCKDB_BYTES = 2**18
"""The size from which DuckDB reads a file. A smaller one is not worth a statement and a Parquet file of its own."""

_BLOCK = 2**20


def read_csv(path: Path, reading: Reading, writer: ParquetWriter, warn: Callable[[str], None]) -> None:
    with open_csv(path, reading, warn) as (layout, header, records):
        positions = writer.columns.positions_of_header(header)
        if path.stat().st_size >= MIN_DUCKDB_BYTES and _read_with_duckdb(
            path, reading.encoding, layout, positions, writer
        ):
            return
        if long_rows := _read_records(records, positions, writer):
            warn(
                tr(
                    "{count:,} of its rows had more fields than the header. They are kept, from the column _extra_1 on",
                    count=long_rows,
                )
            )


def _read_records(records: Iterator[Record], positions: list[int], writer: ParquetWriter) -> int:
    """Adds the records as rows, and returns how many were longer than the header."""
    width, long_rows = len(positions), 0
    in_order = positions == list(range(width))
    for _, text, fields, gap in records:
        if width == 1:  # In a file of one column, an empty line is an empty value.
            for _ in range(gap):
                writer.add_at({})
        if fields is None:
            writer.add_unparsed(text)
        elif len(fields) > width and any(fields[width:]):
            long_rows += 1
            while not fields[-1]:
                fields.pop()
            extras = [writer.columns.extra(number + 1) for number in range(len(fields) - width)]
            writer.add_at(dict(zip(positions + extras, map(token, fields), strict=True)))
        elif in_order:
            writer.add(map(token, fields[:width]))
        else:
            writer.add_at(dict(zip(positions, map(token, fields), strict=False)))
    return long_rows


def _read_with_duckdb(
    path: Path, encoding: str, layout: Layout, positions: Sequence[int], writer: ParquetWriter
) -> bool:
    """Has DuckDB read the file. It returns false, with no row added, unless the values would equal `CsvSplitter`'s."""
    if layout.delimiter == " " or not layout.delimiter.isascii() or len(positions) == 1:
        return False
    utf8_file = writer.folder / "plain.csv"
    try:
        if is_utf8(encoding) and not layout.skipped:
            with suppress(OSError):
                os.link(path, utf8_file)
        if not utf8_file.exists():
            with open_text(path, encoding) as text, utf8_file.open("w", encoding="utf-8", newline="") as copy:
                for _ in range(layout.skipped):
                    text.readline()
                shutil.copyfileobj(text, copy, _BLOCK)
        return not _duckdb_would_misread(utf8_file) and writer.add_csv(utf8_file, layout.delimiter, positions)
    finally:
        utf8_file.unlink(missing_ok=True)


def _duckdb_would_misread(path: Path) -> bool:
    """Looks for what DuckDB misreads: it keeps a NUL, misses a quote after two spaces, and joins `"a" "b"`."""
    with path.open("rb") as file:
        tail = b""
        while block := file.read(_BLOCK):
            block = tail + block
            if b"\0" in block or (b'"' in block and (b'  "' in block or b'" "' in block)):
                return True
            tail = block[-2:]
    return False
