"""One JSON value on each line."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_text import scan
from duto_nodes.outputs.files.formats.base import File, Format
from duto_nodes.outputs.files.schemas import Columns, Schema
from duto_nodes.outputs.files.staging import Lines
from duto_runtime import Batch, Rejected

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
