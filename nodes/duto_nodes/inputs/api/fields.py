"""Reads the key and the cursor of a page's rows, and says why a row has none."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from duto_nodes.sources.fields import read_field
from duto_runtime import Rejected

_NOT_PLAIN = re.compile(rb"\n[n{\[]")
"""Matches a line that is null, an object or an array."""


class Column(NamedTuple):
    texts: list[bytes | None]
    """The field of each row, as a message's key would have it, or None."""
    problems: dict[int, Rejected]
    """By index, why a row has no usable value."""


def read_columns(rows: Sequence[bytes], paths: dict[str, str]) -> dict[str, Column]:
    """Reads from every row the fields that these settings name."""
    if columns := _plain_columns(rows, paths):
        return columns
    for setting, path in paths.items():
        texts, problems = columns[setting] = Column([None] * len(rows), {})
        for index, row in enumerate(rows):
            try:
                texts[index] = read_field(row, path, setting)
            except Rejected as error:
                problems[index] = error.with_traceback(None)
    return columns


def _plain_columns(rows: Sequence[bytes], paths: dict[str, str]) -> dict[str, Column]:
    """Reads the usual page in one call: every row has the fields at its top level, with no escape in their values.

    It returns no column for any other page.
    """
    fields = tuple(set(paths.values()))
    try:
        decoded = _decoder(fields)(b"[%b]" % b",".join(rows)) if rows and fields else []
    except (ValueError, RecursionError):
        return {}
    columns = {}
    for setting, path in paths.items():
        lines = b"\n" + b"\n".join(map(attrgetter(f"_{fields.index(path)}"), decoded))
        if not decoded or b"\\" in lines or _NOT_PLAIN.search(lines):
            return {}
        columns[setting] = Column([*lines[1:].replace(b'"', b"").split(b"\n")], {})
    return columns


@cache
def _decoder(fields: tuple[str, ...]) -> Callable[[bytes], list[Any]]:
    names = {f"_{index}": field for index, field in enumerate(fields)}
    shape = msgspec.defstruct("Shape", [(name, msgspec.Raw) for name in names], rename=names, gc=False)
    return msgspec.json.Decoder(list[shape]).decode  # type: ignore[valid-type]
