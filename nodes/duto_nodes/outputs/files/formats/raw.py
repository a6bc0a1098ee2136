"""One file for each message."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from operator import methodcaller

from duto_nodes.outputs.files.formats.base import File, Format
from duto_nodes.outputs.files.schemas import Columns
from duto_nodes.outputs.files.staging import Lines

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
