"""Fitted rows as text for PostgreSQL.

A JSON array of strings, numbers, booleans and nulls is nearly a line of CSV with backslash escapes, and nearly an array
literal. So msgspec writes both, and only the brackets and the escapes of control characters need mending.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from duto_i18n import tr
from duto_nodes.outputs.tables.rows import ABSENT, Cells, Rows
from duto_runtime.sdk.errors import Rejected

COPY_OPTIONS = "FORMAT csv, NULL 'null', ESCAPE E'\\\\'"

_CONTROL = re.compile(rb"\\(?:[bfnrt]|u00..)")
_CONTROLS = {msgspec.json.encode(chr(code))[1:-1]: bytes([code]) for code in range(1, 32)}
_BACKSLASH = b"\xff"  # Stands for an escaped backslash: UTF-8 never has this byte.
_encoder = msgspec.json.Encoder()


def csv_lines(rows: Rows) -> bytes:
    lines = _encoder.encode_lines(zip(*map(_nulled, rows.fields.values()), strict=True))
    return _unescaped(b"\n".join(lines[1:-2].split(b"]\n["))) + b"\n"


def array_literal(cells: Cells) -> str:
    return "{" + _unescaped(_encoder.encode(_nulled(cells))[1:-1]).decode() + "}"


def presence_literal(cells: Cells) -> str:
    return array_literal(Cells([value is not ABSENT for value in cells.values]))


def _nulled(cells: Cells) -> Sequence[Any]:
    return [None if value is ABSENT else value for value in cells.values] if cells.partial else cells.values


def _unescaped(text: bytes) -> bytes:
    if b"\\" not in text or not _CONTROL.search(text):
        return text
    text = text.replace(b"\\\\", _BACKSLASH)
    if b"\\u0000" in text:
        raise Rejected(tr("a string holds a NUL character (\\u0000), which PostgreSQL cannot store"))
    return _CONTROL.sub(lambda escape: _CONTROLS[escape[0]], text).replace(_BACKSLASH, b"\\\\")
