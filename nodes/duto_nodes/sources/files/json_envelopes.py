"""Finds the records in a JSON document, which may wrap them in an envelope."""

import re
from collections.abc import Callable, Mapping

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_text import decode_fields

_PAYLOAD_FIELDS = ("data", "dados", "results", "resultados", "records", "registros", "rows")
_PAGING_FIELD = re.compile(r"meta|pag|total|count|next|prev|link|status|success|header|offset|limit|cursor", re.I)
_ID_FIELD = re.compile(r"(?!request|trace|correlation)(id|id_.*|.*_id|.*(?-i:[a-z]Id))", re.I)
_MAX_ENVELOPE_FIELDS = 6
"""An object with more fields than this beside its array is a record, not an envelope."""

_OBJECTS = re.compile(rb"\[\s*\{")
_EMPTY = re.compile(rb"\[\s*\]")
_items = msgspec.json.Decoder(list[Raw]).decode


def path_steps(path: str) -> list[str]:
    return [step for step in path.removeprefix("$").split(".") if step]


def records_at(document: Raw | str, path: str) -> list[Raw] | None:
    """Returns the records at a dotted path, or None if it leads to neither an array nor an object."""
    try:
        current = msgspec.json.decode(document, type=Raw)
        steps = path_steps(path)
        while steps:
            fields = decode_fields(current)
            length = next((n for n in range(1, len(steps) + 1) if ".".join(steps[:n]) in fields), 1)
            current, steps = fields[".".join(steps[:length])], steps[length:]
    except (KeyError, msgspec.DecodeError):
        return None
    if _starts_with(current, b"["):
        return _items(current)
    return [current] if _starts_with(current, b"{") else None


def records_of(document: Raw, warn: Callable[[str], None]) -> list[Raw]:
    """Returns the items of an array or of an envelope, or else the document itself as the one record."""
    if not _starts_with(document, b"{"):
        return _items(document) if _starts_with(document, b"[") else [document]
    fields = decode_fields(document)
    name = rows_field(fields, warn)
    return [document] if name is None else _items(fields[name])


def rows_field(fields: Mapping[str, Raw | bytes], warn: Callable[[str], None]) -> str | None:
    """Returns the name of the field that holds an envelope's rows, or None if the object is itself a record."""
    arrays = [name for name, value in fields.items() if _OBJECTS.match(value)]
    empty = [name for name, value in fields.items() if _EMPTY.fullmatch(value)]
    for name in sorted(arrays + empty, key=lambda name: (name in empty, name.lower() != "data")):
        if name.lower() in _PAYLOAD_FIELDS:
            return name
    candidates = arrays or empty
    if len(candidates) == 1:
        other_fields = [name for name in fields if name != candidates[0] and not _PAGING_FIELD.search(name)]
        has_id = any(map(_ID_FIELD.fullmatch, fields))  # An object with an id is a record, not an envelope.
        if not has_id and len(other_fields) <= (_MAX_ENVELOPE_FIELDS if arrays else 0):
            if other_fields:
                warn(tr("its one array was taken as the rows. Set `records` to its name, or to `.` for a single row"))
            return candidates[0]
    if any(map(_OBJECTS.search, fields.values())):
        warn(tr("it was taken as a single row. Set `records` to the path of an array of rows, or to `.` to confirm"))
    return None


def _starts_with(value: Raw, bracket: bytes) -> bool:
    return memoryview(value)[:1] == bracket
