"""Reads JSON documents, NDJSON and a topic's messages.

msgspec splits each object into the text of its values, because DuckDB's JSON reader rewrites numbers: 1.10 as 1.1.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import TOPIC_COLUMNS
from duto_medallion.bronze.readers.columns import TooManyColumns
from duto_medallion.bronze.readers.parquet_writer import ParquetWriter, Token, token
from duto_nodes.sources.files import json_errors
from duto_nodes.sources.files.json_envelopes import records_at, records_of
from duto_nodes.sources.files.json_objects import parse_object, records_in_line
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import MAX_LINE_LENGTH, lines, open_text

MAX_DOCUMENT_BYTES = 256 * 2**20


class _RowAdder:
    """Adds JSON objects as rows, and anything else as an unparsed row."""

    def __init__(self, writer: ParquetWriter) -> None:
        self._writer = writer
        self._positions: dict[str, int] = {}
        self._in_order: list[str] = []
        """The names of the first columns, for the fast path of an object that has exactly those."""

    def add(self, text: str, extra_values: Mapping[int, Token] | None = None) -> None:
        if (fields := parse_object(text)) is None:
            self._writer.add_unparsed(text, extra_values)
        elif not extra_values and list(fields) == self._in_order:
            self._writer.add(fields.values())
        else:
            if new := [name for name in fields if name not in self._positions]:
                self._positions.update(zip(new, self._writer.columns.positions_of_fields(new), strict=True))
            row: dict[int, Token] = {self._positions[name]: value for name, value in fields.items()}
            if list(row) == list(range(len(row))):
                self._in_order = list(fields)
            self._writer.add_at({**row, **extra_values} if extra_values else row)

    def add_each(self, text: str, path: str | None, extra_values: Mapping[int, Token] | None = None) -> None:
        """Adds a line or a message as one row, or as the rows at `path` within it."""
        if path is None:
            self.add(text, extra_values)
            return
        records = records_in_line(text, path)
        if records is None:
            self._writer.add_unparsed(text, extra_values)
            return
        for record in records:
            self.add(str(record, "utf-8"), extra_values)


def read_messages(messages: Iterable[tuple[str | None, str | None]], path: str | None, writer: ParquetWriter) -> None:
    """Adds a topic's messages. No message fails the load, since the topic could then never be read past it."""
    rows = _RowAdder(writer)
    key_position, op_position = (writer.columns.add_internal(column.name) for column in TOPIC_COLUMNS)
    for key, value in messages:
        if value is None:
            writer.add_at({key_position: token(key), op_position: token("delete")})
            continue
        try:
            rows.add_each(value, path, {key_position: token(key)})
        except TooManyColumns:
            writer.add_unparsed(value, {key_position: token(key)})


def read_ndjson(path: Path, reading: Reading, writer: ParquetWriter) -> None:
    rows = _RowAdder(writer)
    with open_text(path, reading.encoding) as text:
        for line in lines(text):
            if not line.isspace():
                rows.add_each(line.rstrip("\r\n"), reading.records)


def read_document(path: Path, reading: Reading, writer: ParquetWriter, warn: Callable[[str], None]) -> None:
    """Reads a JSON file. Several documents, one after another, are read like the lines of NDJSON."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise MedallionError(
            tr("a JSON document may have up to {limit} MiB. Save it as NDJSON", limit=MAX_DOCUMENT_BYTES >> 20)
        )
    with open_text(path, reading.encoding) as text:
        content = b"".join(block.encode() for block in iter(lambda: text.read(2**20), ""))
    rows = _RowAdder(writer)
    for record in _records(content, reading.records, warn):
        if len(record) > MAX_LINE_LENGTH:
            raise MedallionError(json_errors.too_large())
        rows.add(str(record, "utf-8"))


def _records(content: bytes, path: str | None, warn: Callable[[str], None]) -> list[Raw]:
    try:
        documents = msgspec.json.Decoder(Raw).decode_lines(content)
        if not documents:
            raise MedallionError(json_errors.blank())
        if path is None:
            return records_of(documents[0], warn) if len(documents) == 1 else documents
        record_lists = [records_at(document, path) for document in documents]
    except RecursionError:
        raise MedallionError(json_errors.too_deep()) from None
    except msgspec.DecodeError as error:
        raise MedallionError(_describe_json_error(content, error)) from None
    if None in record_lists:
        raise MedallionError(json_errors.no_records(path))
    return [record for records in record_lists for record in records or ()]


def _describe_json_error(content: bytes, error: msgspec.DecodeError) -> str:
    if (match := re.search(r": (.*) \(byte (\d+)\)", str(error))) is None:
        return json_errors.cut_short()
    offset = int(match[2])
    cause = tr("JSON has no NaN or Infinity") if content.startswith((b"NaN", b"Infinity"), offset) else match[1]
    line, column = content.count(b"\n", 0, offset) + 1, offset - content.rfind(b"\n", 0, offset)
    return json_errors.invalid(line, column, cause)
