"""Reads the key and the cursor of a page's rows, and says why a row has none."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_keys import MissingKey, field_reader
from duto_runtime import Rejected

_NOT_PLAIN = re.compile(rb"\n[n{\[]")
"""Matches a line that is null, an object or an array."""
_field_reader = cache(field_reader)


class NoSuchField(Rejected):
    """The row does not have the field at all."""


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


def read_field(row: bytes, path: str, setting: str) -> bytes | None:
    """Returns the field that a setting names, or raises `Rejected`."""
    try:
        return _field_reader(path)(row)
    except MissingKey as missing:
        if missing.value is None:
            raise NoSuchField(
                tr('the row has no field "{field}", which `{setting}` names', field=path, setting=setting)
            ) from None
        raise Rejected(
            tr(
                'the row has {value} in the field "{field}", where `{setting}` needs text or a number',
                value=missing.value,
                field=path,
                setting=setting,
            )
        ) from None
    except (ValueError, RecursionError) as error:
        raise Rejected(tr("the row cannot be read as JSON: {error}", error=error)) from None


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
