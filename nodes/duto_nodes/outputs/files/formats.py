"""What a format does."""

from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import methodcaller
from typing import IO, NamedTuple, cast

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_text import scan
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.schemas import Columns, Schema
from duto_nodes.outputs.files.staging import Lines
from duto_runtime import Batch, Rejected


class File(NamedTuple):
    write: Callable[[IO[bytes]], object]
    """Writes the same bytes for the same lines, with bounded memory."""
    tag: str = ""
    """Goes into the name, to tell apart and order the files of a format that makes several for one path."""


class Format(ABC):
    extension: str
    content_type: str
    compresses_itself = False
    has_schema = False
    """Whether the files' columns come from the node's `Schema`."""

    def __init__(self, config: FileConfig) -> None:
        self.config = config

    @abstractmethod
    def line(self, key: bytes | None, value: bytes | None) -> bytes:
        """A message as it is staged, with no line break, or `Rejected`.

        The outcome depends on this message alone.
        """

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        """The lines of these messages, and how many they are. Rejects the others, and the same ones in a retry."""
        lines = []
        for index in indexes:
            try:
                lines.append(self.line(batch.keys[index], batch.values[index]))
            except Rejected as error:
                batch.reject(index, str(error))
        return b"\n".join([*lines, b""]), len(lines)

    @abstractmethod
    def files(self, lines: Lines, columns: Columns) -> Iterator[File]:
        """The files of one path."""


DELETED = "_deleted"

fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
"""A JSON object's members, each as it was written."""


def json_line(key: bytes | None, value: bytes | None) -> bytes:
    """The value on one line, changed in nothing but white space. A delete becomes its key, marked as deleted."""
    if value is None:
        value = _delete(key)
    try:
        value.decode()
        scan(value)
        return msgspec.json.format(value, indent=-1) if b"\n" in value or b"\r" in value else value
    except (ValueError, RecursionError) as error:
        raise Rejected(
            tr("the value is not JSON ({error}). Only format: raw takes other values", error=error)
        ) from None


def _delete(key: bytes | None) -> bytes:
    try:
        text = None if key is None else key.decode()
    except UnicodeError:
        raise Rejected(tr("a delete is written as its key, and this key is not UTF-8 text")) from None
    with suppress(ValueError, RecursionError):
        return msgspec.json.encode({**fields(key or b""), DELETED: True})
    return msgspec.json.encode({"_key": text, DELETED: True})


class Ndjson(Format):
    extension = ".ndjson"
    content_type = "application/x-ndjson"

    def line(self, key: bytes | None, value: bytes | None) -> bytes:
        return json_line(key, value)

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        values = cast("list[bytes]", list(map(batch.values.__getitem__, indexes)))
        # Nearly always every value is a line already. A null one raises TypeError.
        with suppress(TypeError, ValueError, RecursionError):
            deque(map(scan, values), maxlen=0)
            lines = b"\n".join([*values, b""])
            if lines.count(b"\n") == len(values) and b"\r" not in lines:
                lines.decode()
                return lines, len(values)
        return super().stage(batch, indexes, schema)

    def files(self, lines: Lines, columns: Columns) -> Iterator[File]:
        yield File(lines.copy_to)


_NULL = b"-"


class Raw(Format):
    extension = ""
    content_type = "application/octet-stream"

    def line(self, key: bytes | None, value: bytes | None) -> bytes:
        return _NULL if value is None else b64encode(value)

    def files(self, lines: Lines, columns: Columns) -> Iterator[File]:
        for number, line in enumerate(lines, 1):
            deleted = line.startswith(_NULL)
            content = b"" if deleted else b64decode(line)
            yield File(methodcaller("write", content), f"-{number:04}" + (".deleted" if deleted else ""))
