"""What an API's answer holds: its rows, each as the server wrote it, and what it says of the next page."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError

_ROWS = ("data", "results", "items", "records", "rows", "value", "content", "dados", "itens", "resultados")
_METADATA = ("meta", "metadata", "links", "_links", "paging", "pagination", "page_info", "response_metadata")
_NEXT_LINK = re.compile(r'<([^>]*)>[^<]*?;\s*rel="?(?:[\w ]* )?next\b', re.IGNORECASE)


class Page:
    """`records` is the path of the rows. Without one they are looked for, and `self.records` says where they were."""

    def __init__(self, body: bytes, link_header: str, records: str | None) -> None:
        self.size = len(body)
        self.link = match[1] if (match := _NEXT_LINK.search(link_header)) else None
        self._document = _document(body.removeprefix(codecs.BOM_UTF8))
        self._fields = _object(self._document)
        self.records = records
        self.rows = self._rows()

    def at(self, path: str) -> Any:
        """The value at a dotted path, or None."""
        found = _descend(self._document, path)
        return None if found is None else msgspec.json.decode(found)

    def has(self, path: str) -> bool:
        return _descend(self._document, path) is not None

    def told(self, *names: str) -> Iterator[Any]:
        """The values under these names, however spelled, at the top of the answer or in its metadata."""
        wanted, groups = set(map(_bare, names)), set(map(_bare, _METADATA))
        nested = [_object(value) for name, value in self._fields.items() if _bare(name) in groups]
        nested += [_object(value) for fields in nested for name, value in fields.items() if _bare(name) in groups]
        for fields in (self._fields, *nested):
            yield from (msgspec.json.decode(value) for name, value in fields.items() if _bare(name) in wanted)

    def _rows(self) -> list[Raw]:
        if _opens(self._document, b"["):
            return _array(self._document)
        if self.records == ".":
            return [self._document]
        self.records = self.records or _where(self._fields)
        found = _descend(self._document, self.records) if self.records else None
        if found is None or not (_opens(found, b"[") or bytes(found) == b"null"):
            raise MedallionError(
                f"the API's answer has no array of rows{f' at {self.records}' if self.records else ''}. "
                "Set records to their path, like resultado.itens, or to . if the answer itself is the one row"
            )
        return _array(found) if _opens(found, b"[") else []


def _document(body: bytes) -> Raw:
    """NDJSON, and an empty body, become an array."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body.strip(), type=Raw)
    try:
        return Raw(msgspec.json.encode(msgspec.json.Decoder(Raw).decode_lines(body)))
    except (ValueError, RecursionError):
        raise MedallionError(tr("the API's answer is not JSON. Check url, and that auth is not missing")) from None


def _where(fields: dict[str, Raw], depth: int = 0) -> str | None:
    arrays = [name for name, value in fields.items() if _opens(value, b"[") and name not in (*_METADATA, "errors")]
    if named := [name for name in _ROWS if name in arrays] or arrays:
        return named[0] if len(arrays) == 1 or named[0] in _ROWS else None
    inner = [
        f"{name}.{path}"
        for name, value in fields.items()
        if depth < 2 and name not in (*_METADATA, "error") and (path := _where(_object(value), depth + 1))
    ]
    return inner[0] if len(inner) == 1 else None


def _descend(value: Raw, path: str) -> Raw | None:
    """A name may itself have a dot, like `@odata.nextLink`."""
    fields = _object(value)
    if path in fields:
        return fields[path]
    name, _, rest = path.partition(".")
    return _descend(fields[name], rest) if name in fields else None


def _opens(value: Raw, bracket: bytes) -> bool:
    return memoryview(value)[:1] == bracket


def _object(value: Raw) -> dict[str, Raw]:
    return msgspec.json.decode(value, type=dict[str, Raw]) if _opens(value, b"{") else {}


def _array(value: Raw) -> list[Raw]:
    return msgspec.json.decode(value, type=list[Raw])


def _bare(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())
