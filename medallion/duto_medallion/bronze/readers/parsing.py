"""A load's landed files, as the Parquet files of its Bronze."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import duckdb
from msgspec.structs import replace

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Shape
from duto_medallion.bronze.readers.columns import UNPARSED, Columns
from duto_medallion.bronze.readers.delimited import read_csv
from duto_medallion.bronze.readers.objects import holds_lines, read_document, read_messages, read_ndjson
from duto_medallion.bronze.readers.parts import Parts
from duto_medallion.bronze.readers.text import opened
from duto_medallion.model.reading import Reading
from duto_medallion.warehouses import engine

_FORMATS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".ndjson": "ndjson", ".jsonl": "ndjson"}
_JSON = re.compile(r'\s*(\{|\[\s*[{\["\]])')


class Landed(NamedTuple):
    path: Path
    source: str
    """Its rows' `_source`, and its name in messages."""
    format: str | None = None
    """Of a file that Duto wrote, in UTF-8: `ndjson` with a record on each line, or `messages`.

    That is Parquet of a topic's `key` and `value`, as text.
    """


class Parsed(NamedTuple):
    files: list[Path]
    """At least one. Each has exactly the shape's columns."""
    shape: Shape
    rows: int
    present: list[str]
    """The columns that this load had, without the stamps."""


def read_bronze(
    files: Sequence[Landed],
    reading: Reading,
    *,
    known: Sequence[Column],
    first_row: int,
    ingest_at: datetime,
    folder: Path,
    warn: Callable[[str], None],
) -> Parsed:
    """The shape is all of `known`, then the new columns, then the stamps.

    No error or warning names a source's column or quotes a value, since either may be private.
    """
    folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="bronze-", dir=folder))
    columns = Columns(known)
    notes: dict[str, list[str]] = {}
    readable = {folder, *(file.path.parent for file in files if file.format == "messages")}
    with (
        engine.explained(),
        engine.connect(folder / "spill", list(readable)) as connection,
        closing(Parts(connection, folder, columns, first_row, ingest_at)) as parts,
    ):
        for file in files:
            for note in _read(file, reading, parts, connection):
                notes.setdefault(note, []).append(file.source)
        written = parts.finish()
    for note, (first, *others) in notes.items():
        warn(f"{first}{f' and {len(others):,} more' if others else ''}: {note}")
    if parts.unparsed:
        warn(f"{parts.unparsed:,} of the rows could not be parsed. Their text is kept in the column {UNPARSED}")
    if columns.numbered:
        warn(
            tr(
                "{numbered:,} of the new columns got a number, like _2, after a name that was taken",
                numbered=columns.numbered,
            )
        )
    present = {columns.all[place].name for place in columns.present}
    traits = (
        replace(each, json_numbers=each.name in parts.json_numbers, dotted_text=each.name in parts.dotted_text)
        for each in columns.shape.columns
    )
    return Parsed(written, Shape(tuple(traits)), parts.rows, [name for name in columns.shape.names if name in present])


def _read(file: Landed, reading: Reading, parts: Parts, connection: duckdb.DuckDBPyConnection) -> list[str]:
    """Returns its warnings."""
    notes: list[str] = []
    parts.begin(file.source)
    try:
        match file.format or _format(file, reading):
            case "messages":
                read_messages(_messages(file.path, connection), reading.records, parts)
            case "ndjson":
                read_ndjson(file.path, Reading() if file.format else reading, parts)
            case "json":
                read_document(file.path, reading, parts, notes.append)
            case _:
                read_csv(file.path, reading, parts, notes.append)
    except MedallionError as error:
        raise MedallionError(f"{file.source}: {error}") from None
    return notes


def _format(file: Landed, reading: Reading) -> str:
    named = reading.format or _FORMATS.get(Path(file.source).suffix.lower()) or _FORMATS.get(file.path.suffix.lower())
    if named is None:
        with opened(file.path, reading.encoding) as text:
            named = "json" if _JSON.match(text.read(4096)) else "csv"
    if named == "csv" or reading.format == "ndjson":
        return named
    return "ndjson" if holds_lines(file.path, reading.encoding, expected=named == "ndjson") else "json"


def _messages(path: Path, connection: duckdb.DuckDBPyConnection) -> Iterator[tuple[str | None, str | None]]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT key, value FROM read_parquet(?, hive_partitioning = false)", [str(path)])
        while batch := cursor.fetchmany(256):
            yield from batch
