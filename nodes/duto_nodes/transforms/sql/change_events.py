"""Keeps a query's results for change events true to the source table."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.changes import (
    JSON_NULLS_HEADER,
    OP_HEADER,
    TYPES_HEADER,
    UNCHANGED_HEADER,
    Kind,
    Op,
    SourceType,
    read_column_names,
    read_types,
    write_types,
)
from duto_nodes.transforms.sql.messages import Fields
from duto_nodes.transforms.sql.query import Column, Query
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Headers, Result

_SAME_VALUES = {
    Kind.INT64: {Kind.INT16, Kind.INT32},
    Kind.DECIMAL: {Kind.DECIMAL},
    Kind.FLOAT64: {Kind.FLOAT32},
    Kind.TIMESTAMP: {Kind.TIMESTAMPTZ},
    Kind.TEXT: {Kind.UUID, Kind.BYTES, Kind.TIME, Kind.TIMETZ, Kind.INTERVAL},
    Kind.JSON: set(Kind),
}
"""For a declared type, the source's types that a column keeps if the query only passes it on."""
_decode_fields = msgspec.json.Decoder(Fields).decode
_encode = msgspec.json.encode


class ChangeEvent:
    """Rewrites the results of one change event. Each method may raise `Rejected`."""

    def __init__(self, index: int, key: bytes | None, headers: Headers) -> None:
        self._index = index
        self._key = key
        self._headers = dict(headers)
        self._all_headers = headers
        try:
            self._key_fields = _decode_fields(key) if key else {}
        except (ValueError, RecursionError):
            self._key_fields = {}

    def result(self, route: str, query: Query, columns: Sequence[Column], values: Sequence[bytes]) -> Result:
        """Returns the one event for a query's topic. With no `values`, that is a delete, so that no stale row stays."""
        if len(values) > 1:
            raise Rejected(
                tr(
                    "the query made {count:,} rows of a change event, which is one row under one key. To load an "
                    "array into a table of its own, set `children` on the Output",
                    count=len(values),
                )
            )
        unchanged = self._names(UNCHANGED_HEADER)
        for name in set(unchanged).intersection(query.shape.used):
            raise Rejected(
                tr(
                    'the query needs "{name}", which the source left out because it had not changed. Make the source '
                    "send whole rows, as with REPLICA IDENTITY FULL",
                    name=name,
                )
            )
        source_types = read_types(self._headers[TYPES_HEADER] or b"")
        origins = query.origins(columns, source_types)
        edits = {TYPES_HEADER: self._types(source_types, columns, origins)}
        value = values[0] if values else None
        if value is None:
            edits[OP_HEADER] = Op.DELETE.encode()
        else:
            self._require_same_key(value, origins)
        for header in (UNCHANGED_HEADER, JSON_NULLS_HEADER):
            if header in self._headers:
                listed = self._names(header) if value else ()
                names = [name for name, origin in origins.items() if origin in listed]
                edits[header] = _encode(names) if names else b""
                if value and names and header == UNCHANGED_HEADER:
                    value = _encode({name: each for name, each in _decode_fields(value).items() if name not in names})
        kept = [header for header in self._all_headers if header[0] not in edits]
        return Result(self._index, self._key, value, kept + [edit for edit in edits.items() if edit[1]], route)

    def _names(self, header: str) -> list[str]:
        return read_column_names(header, names) if (names := self._headers.get(header)) else []

    def _types(
        self, source_types: Mapping[str, SourceType], columns: Sequence[Column], origins: Mapping[str, str]
    ) -> bytes:
        types = {name: source_types[origin] for name, origin in origins.items()}
        for column in columns:
            before = types.get(column.name)
            if before is None or before.kind not in _SAME_VALUES.get(column.type.kind, ()):
                types[column.name] = column.type
        return write_types(types | {name: source_types[name] for name in self._key_fields.keys() & source_types})

    def _require_same_key(self, value: bytes, origins: Mapping[str, str]) -> None:
        """A table takes the key's fields from the key, so a changed one would be stored as it was, even if masked."""
        if all(origins.get(name) == name for name in self._key_fields):
            return
        key = {name.lower(): (name, each) for name, each in self._key_fields.items()}
        for name, each in _decode_fields(value).items():
            if name.lower() in key and key[name.lower()] != (name, Raw(each)):
                raise Rejected(another_key(tr('the query changes "{name}", a part of the key', name=name)))


def another_key(cause: str) -> str:
    return tr("{cause}. A change event must keep its key, since a delete has nothing else to find its row", cause=cause)
