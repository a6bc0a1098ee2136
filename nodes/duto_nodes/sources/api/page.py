"""Parses one response of an API: its rows, each as the server wrote it, and what it says about the next page."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_runtime import Misconfigured

_ROW_FIELDS = ("data", "results", "items", "records", "rows", "value", "content", "dados", "itens", "resultados")
_METADATA_FIELDS = ("meta", "metadata", "links", "_links", "paging", "pagination", "page_info", "response_metadata")
_NEXT_LINK = re.compile(r'<([^>]*)>[^<]*?;\s*rel="?(?:[\w ]* )?next\b', re.IGNORECASE)


class Page:
    """Holds one response. Without `records`, the rows' path is detected and then stored in `self.records`."""

    def __init__(self, body: bytes, link_header: str, records: str | None) -> None:
        self.size = len(body)
        self.link = match[1] if (match := _NEXT_LINK.search(link_header)) else None
        self._document, self._fields = _document(body.removeprefix(codecs.BOM_UTF8))
        self.records = records
        self.rows = self._rows()

    def at(self, path: str) -> Any:
        """Returns the value at a dotted path, or None."""
        value = _value_at(self._fields, path)
        return None if value is None else msgspec.json.decode(value)

    def has(self, path: str) -> bool:
        return _value_at(self._fields, path) is not None

    def metadata(self, *names: str) -> Iterator[Any]:
        """Yields the values with these names, ignoring case and punctuation, from the top level or the metadata."""
        wanted, groups = set(map(_letters_of, names)), set(map(_letters_of, _METADATA_FIELDS))
        nested = [_object(value) for name, value in self._fields.items() if _letters_of(name) in groups]
        nested += [_object(value) for fields in nested for name, value in fields.items() if _letters_of(name) in groups]
        for fields in (self._fields, *nested):
            yield from (msgspec.json.decode(value) for name, value in fields.items() if _letters_of(name) in wanted)

    def _rows(self) -> list[Raw]:
        if _starts_with(self._document, b"["):
            return _array(self._document)
        if self.records == ".":
            return [self._document]
        self.records = self.records or _find_rows_path(self._fields)
        value = _value_at(self._fields, self.records) if self.records else None
        if value is None or not (_starts_with(value, b"[") or bytes(value) == b"null"):
            fix = tr("Set records to their path, like resultado.itens, or to . if the answer itself is the one row")
            if self.records:
                raise Misconfigured(
                    tr("the API's answer has no array of rows at {path}. {fix}", path=self.records, fix=fix)
                )
            raise Misconfigured(tr("the API's answer has no array of rows. {fix}", fix=fix))
        return _array(value) if _starts_with(value, b"[") else []


def _document(body: bytes) -> tuple[Raw, dict[str, Raw]]:
    """Parses a body as JSON, and returns it with its fields. NDJSON, and an empty body, become an array."""
    with suppress(ValueError, RecursionError):
        document = Raw(body.strip())
        fields = _object(document)
        return document if fields else msgspec.json.decode(document, type=Raw), fields
    try:
        return Raw(msgspec.json.encode(msgspec.json.Decoder(Raw).decode_lines(body))), {}
    except (ValueError, RecursionError):
        raise Misconfigured(tr("the API's answer is not JSON. Check url, and that auth is not missing")) from None


def _find_rows_path(fields: dict[str, Raw], depth: int = 0) -> str | None:
    arrays = [
        name
        for name, value in fields.items()
        if _starts_with(value, b"[") and name not in (*_METADATA_FIELDS, "errors")
    ]
    if named := [name for name in _ROW_FIELDS if name in arrays] or arrays:
        return named[0] if len(arrays) == 1 or named[0] in _ROW_FIELDS else None
    inner = [
        f"{name}.{path}"
        for name, value in fields.items()
        if depth < 2
        and name not in (*_METADATA_FIELDS, "error")
        and (path := _find_rows_path(_object(value), depth + 1))
    ]
    return inner[0] if len(inner) == 1 else None


def _value_at(fields: dict[str, Raw], path: str) -> Raw | None:
    """Follows a dotted path. A field's name may itself have a dot, like `@odata.nextLink`."""
    if path in fields:
        return fields[path]
    name, _, rest = path.partition(".")
    return _value_at(_object(fields[name]), rest) if name in fields else None


def _starts_with(value: Raw, bracket: bytes) -> bool:
    return memoryview(value)[:1] == bracket


def _object(value: Raw) -> dict[str, Raw]:
    return msgspec.json.decode(value, type=dict[str, Raw]) if _starts_with(value, b"{") else {}


def _array(value: Raw) -> list[Raw]:
    return msgspec.json.decode(value, type=list[Raw])


def _letters_of(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())
