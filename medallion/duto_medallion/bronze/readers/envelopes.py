"""Finding the records in a JSON document."""

import re
from collections.abc import Callable

import msgspec
from msgspec import Raw

from duto_i18n import tr

Fields = dict[str, Raw]

_PAYLOADS = ("data", "dados", "results", "resultados", "records", "registros", "rows")
_ABOUT_PAGE = re.compile(r"meta|pag|total|count|next|prev|link|status|success|header|offset|limit|cursor", re.I)
_IDENTITY = re.compile(r"(?!request|trace|correlation)(id|id_.*|.*_id|.*(?-i:[a-z]Id))", re.I)
_MOST_BESIDE = 6
"""An object with more fields than this beside its array is a record."""

_OBJECTS = re.compile(rb"\[\s*\{")
_EMPTY = re.compile(rb"\[\s*\]")
_fields = msgspec.json.Decoder(Fields).decode
_items = msgspec.json.Decoder(list[Raw]).decode


def records_at(document: Raw | str, path: str) -> list[Raw] | None:
    """None if the path leads to neither an array nor an object."""
    try:
        found = msgspec.json.decode(document, type=Raw)
        steps = [step for step in path.removeprefix("$").split(".") if step]
        while steps:
            fields = _fields(found)
            length = next((n for n in range(1, len(steps) + 1) if ".".join(steps[:n]) in fields), 1)
            found, steps = fields[".".join(steps[:length])], steps[length:]
    except (KeyError, msgspec.DecodeError):
        return None
    return _items(found) if _opens(found, b"[") else [found] if _opens(found, b"{") else None


def records_of(document: Raw, warn: Callable[[str], None]) -> list[Raw]:
    """An array's items, an envelope's, or else the document itself."""
    if not _opens(document, b"{"):
        return _items(document) if _opens(document, b"[") else [document]
    fields = _fields(document)
    arrays = [name for name, value in fields.items() if _OBJECTS.match(value)]
    empty = [name for name, value in fields.items() if _EMPTY.fullmatch(value)]
    for name in sorted(arrays + empty, key=lambda name: (name in empty, name.lower() != "data")):
        if name.lower() in _PAYLOADS:
            return _items(fields[name])
    if len(lone := arrays or empty) == 1:
        beside = [name for name in fields if name != lone[0] and not _ABOUT_PAGE.search(name)]
        if not any(map(_IDENTITY.fullmatch, fields)) and len(beside) <= (_MOST_BESIDE if arrays else 0):
            if beside:
                warn(tr("its one array was taken as the rows. Set `records` to its name, or to `.` for a single row"))
            return _items(fields[lone[0]])
    if _OBJECTS.search(document):
        warn(tr("it was taken as a single row. Set `records` to the path of an array of rows, or to `.` to confirm"))
    return [document]


def _opens(value: Raw, bracket: bytes) -> bool:
    return memoryview(value)[:1] == bracket
