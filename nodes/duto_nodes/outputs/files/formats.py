"""Defines what a file format does, and the two formats without columns: NDJSON and raw.

A format stages each message as one line, and later makes files from the lines.
"""

from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import methodcaller
from typing import IO, NamedTuple, cast

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_text import decode_fields, scan_json
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.schemas import Columns, Schema
from duto_nodes.outputs.files.staging import StagedLines
from duto_runtime import Batch, Rejected

DELETED = "_deleted"
"""The field that marks a delete."""

"""Returns a JSON object's fields, each as it was written."""

_NULL = b"-"


class OutputFile(NamedTuple):
    """A file that is ready to be rendered."""

    write: Callable[[IO[bytes]], object]
    """Writes the same bytes for the same lines, with bounded memory."""
    suffix: str = ""
    """The end of the name, which tells apart and orders the files of a format that makes several for one stem."""


class Format(ABC):
    """Stages messages as lines, and makes files from them."""

    extension: str
    content_type: str
    compresses_itself = False
    has_schema = False
    """Whether the files' columns come from the node's `Schema`."""

    def __init__(self, config: FileConfig) -> None:
        self.config = config

    @abstractmethod
    def to_line(self, key: bytes | None, value: bytes | None) -> bytes:
        """Returns the message as one line, or raises `Rejected`. The outcome depends on this message alone."""

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        """Returns these messages' lines, and their number. Rejects the others, and the same ones in a retry."""
        lines = []
        for index in indexes:
            try:
                lines.append(self.to_line(batch.keys[index], batch.values[index]))
            except Rejected as error:
                batch.reject(index, str(error))
        return b"\n".join([*lines, b""]), len(lines)

    @abstractmethod
    def files(self, lines: StagedLines, columns: Columns) -> Iterator[OutputFile]:
        """Yields the files of one stem."""


def json_line(key: bytes | None, value: bytes | None) -> bytes:
    """Returns the value on one line, changed only in white space. A delete becomes its key, marked as deleted."""
    if value is None:
        value = _tombstone_json(key)
    try:
        value.decode()
        scan_json(value)
        return msgspec.json.format(value, indent=-1) if b"\n" in value or b"\r" in value else value
    except (ValueError, RecursionError) as error:
        raise Rejected(
            tr("the value is not JSON ({error}). Only format: raw takes other values", error=error)
        ) from None


def _tombstone_json(key: bytes | None) -> bytes:
    try:
        text = None if key is None else key.decode()
    except UnicodeError:
        raise Rejected(tr("a delete is written as its key, and this key is not UTF-8 text")) from None
    with suppress(ValueError, RecursionError):
        return msgspec.json.encode({**decode_fields(key or b""), DELETED: True})
    return msgspec.json.encode({"_key": text, DELETED: True})


class Ndjson(Format):
    """Writes one JSON value on each line."""

    extension = ".ndjson"
    content_type = "application/x-ndjson"

    def to_line(self, key: bytes | None, value: bytes | None) -> bytes:
        return json_line(key, value)

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        values = cast("list[bytes]", list(map(batch.values.__getitem__, indexes)))
        # Nearly always every value is a line already. A null value raises TypeError.
        with suppress(TypeError, ValueError, RecursionError):
            deque(map(scan_json, values), maxlen=0)
            lines = b"\n".join([*values, b""])
            if lines.count(b"\n") == len(values) and b"\r" not in lines:
                lines.decode()
                return lines, len(values)
        return super().stage(batch, indexes, schema)

    def files(self, lines: StagedLines, columns: Columns) -> Iterator[OutputFile]:
        yield OutputFile(lines.copy_to)


class Raw(Format):
    """Writes one file for each message. Values are staged in base64, since they may hold line breaks."""

    extension = ""
    content_type = "application/octet-stream"

    def to_line(self, key: bytes | None, value: bytes | None) -> bytes:
        return _NULL if value is None else b64encode(value)

    def files(self, lines: StagedLines, columns: Columns) -> Iterator[OutputFile]:
        for number, line in enumerate(lines, 1):
            deleted = line.startswith(_NULL)
            content = b"" if deleted else b64decode(line)
            yield OutputFile(methodcaller("write", content), f"-{number:04}" + (".deleted" if deleted else ""))
