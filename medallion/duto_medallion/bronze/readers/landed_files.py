"""Parses all the landed files of one load into the Parquet files of its Bronze."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import duckdb
from msgspec.structs import replace

from duto_i18n import join, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Shape
from duto_medallion.bronze.readers.columns import UNPARSED, ColumnRegistry
from duto_medallion.bronze.readers.csv_rows import read_csv
from duto_medallion.bronze.readers.json_rows import read_document, read_messages, read_ndjson
from duto_medallion.bronze.readers.parquet_writer import ParquetWriter
from duto_medallion.warehouses import duckdb_engine
from duto_nodes.sources.files.detection import detect_format
from duto_nodes.sources.files.reading import Reading
from duto_runtime import Misconfigured


class LandedFile(NamedTuple):
    """Points to a file in the landing folder."""

    path: Path
    source: str
    """The `_source` of the file's rows, and the file's name in messages."""
    format: str | None = None
    """The format of a file that Duto wrote itself, in UTF-8.

    `ndjson` has a record on each line. `messages` is Parquet with a topic's `key` and `value` as text.
    """


class ParsedLoad(NamedTuple):
    """Holds a load's rows as Parquet files that are ready to stage."""

    files: list[Path]
    """The Parquet files, of which there is at least one. Each has exactly the shape's columns."""
    shape: Shape
    rows: int
    present: list[str]
    """The columns that this load had, without `INGEST_COLUMNS`."""


def parse_landed_files(
    files: Sequence[LandedFile],
    reading: Reading,
    *,
    known: Sequence[Column],
    first_row: int,
    ingest_at: datetime,
    folder: Path,
    warn: Callable[[str], None],
) -> ParsedLoad:
    """Parses the files. The shape is all of `known`, then the new columns, then `INGEST_COLUMNS`.

    No error or warning names a source's column or quotes a value, since either may be private.
    """
    folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="bronze-", dir=folder))
    columns = ColumnRegistry(known)
    warnings: dict[str, list[str]] = {}
    readable = {folder, *(file.path.parent for file in files if file.format == "messages")}
    with (
        duckdb_engine.converting_errors(),
        duckdb_engine.connect(folder / "spill", list(readable)) as connection,
        closing(ParquetWriter(connection, folder, columns, first_row, ingest_at)) as writer,
    ):
        for file in files:
            for warning in _read(file, reading, writer, connection):
                warnings.setdefault(warning, []).append(file.source)
        written = writer.finish()
    for warning, (first, *others) in warnings.items():
        sources = tr("{file} and {count:,} more", file=first, count=len(others)) if others else first
        warn(join(": ", [sources, warning]))
    if writer.unparsed:
        warn(
            tr(
                "{count:,} of the rows could not be parsed. Their text is kept in the column {column}",
                count=writer.unparsed,
                column=UNPARSED,
            )
        )
    if columns.suffixed:
        warn(
            tr(
                "{count:,} of the new columns got a number, like _2, after a name that was taken",
                count=columns.suffixed,
            )
        )
    present = {columns.all[position].name for position in columns.present}
    flagged = (
        replace(each, json_numbers=each.name in writer.json_numbers, dotted_text=each.name in writer.dotted_text)
        for each in columns.shape.columns
    )
    return ParsedLoad(
        written, Shape(tuple(flagged)), writer.rows, [name for name in columns.shape.names if name in present]
    )


def _read(
    file: LandedFile, reading: Reading, writer: ParquetWriter, connection: duckdb.DuckDBPyConnection
) -> list[str]:
    """Reads one file, and returns its warnings."""
    warnings: list[str] = []
    writer.begin_source(file.source)
    try:
        match file.format or detect_format(file.path, file.source, reading):
            case "messages":
                read_messages(_messages(file.path, connection), reading.records, writer)
            case "ndjson":
                read_ndjson(file.path, Reading() if file.format else reading, writer)
            case "json":
                read_document(file.path, reading, writer, warnings.append)
            case _:
                read_csv(file.path, reading, writer, warnings.append)
    except (MedallionError, Misconfigured) as error:
        raise MedallionError(join(": ", [file.source, error])) from None
    return warnings


def _messages(path: Path, connection: duckdb.DuckDBPyConnection) -> Iterator[tuple[str | None, str | None]]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT key, value FROM read_parquet(?, hive_partitioning = false)", [str(path)])
        while batch := cursor.fetchmany(256):
            yield from batch
