"""Keeps a query's results for change events true to the source table."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from duto_i18n import tr
from duto_nodes.formats.changes import (
    JSON_NULLS_HEADER,
    OP_HEADER,
    TYPES_HEADER,
    UNCHANGED_HEADER,
    Kind,
    Op,
    read_column_names,
    read_types,
    write_types,
)
from duto_nodes.formats.json_text import Fields, decode_fields
from duto_nodes.transforms.sql.query import Query
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Headers, Message

_SAME_VALUES = {
    Kind.INT64: {Kind.INT16, Kind.INT32},
    Kind.DECIMAL: {Kind.DECIMAL},
    Kind.FLOAT64: {Kind.FLOAT32},
    Kind.TEXT: {Kind.UUID, Kind.BYTES, Kind.TIME, Kind.TIMETZ, Kind.INTERVAL},
    Kind.JSON: set(Kind),
}
"""For a declared type, the source's types that a column keeps if the query only passes it on."""
_LISTS = (UNCHANGED_HEADER, JSON_NULLS_HEADER)
_encode = msgspec.json.encode


class Layout(NamedTuple):
    """Describes what a query makes of the change events of one table."""

    origins: Mapping[str, str]
    """The fields that the result passes on unchanged: the event's name for each, by the result's."""
    types: bytes
    """The result's `duto-types`."""


class ChangeEventRules:
    """Rewrites one query's results for change events."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._layout = lru_cache(256)(self._find_layout)

    def result(self, event: Message, values: Sequence[bytes]) -> tuple[bytes | None, Headers]:
        """Returns the value and the headers of the one event that the query's topic gets, or raises `Rejected`.

        With no `values` that is a delete, so that no stale row stays.
        """
        if len(values) > 1:
            raise Rejected(
                tr(
                    "the query made {count:,} rows of a change event, which is one row under one key. To load an "
                    "array into a table of its own, set `children` on the Output",
                    count=len(values),
                )
            )
        headers = dict(event.headers or ())
        listed = {name: read_column_names(name, text) for name in _LISTS if (text := headers.get(name))}
        for name in set(listed.get(UNCHANGED_HEADER, ())).intersection(self._query.shape.used):
            raise Rejected(
                tr(
                    'the query needs "{name}", which the source left out because it had not changed. Make the source '
                    "send whole rows, as with REPLICA IDENTITY FULL",
                    name=name,
                )
            )
        key = _key_fields(event.key)
        origins, types = self._layout(headers[TYPES_HEADER] or b"", tuple(key))
        value = values[0] if values else None
        edits = {TYPES_HEADER: types}
        if value is None:
            edits |= {OP_HEADER: Op.DELETE.encode()} | dict.fromkeys(listed, b"")
        else:
            self._require_same_key(key, value, origins)
            for header, columns in listed.items():
                names = [name for name, origin in origins.items() if origin in columns]
                edits[header] = _encode(names) if names else b""
                if header == UNCHANGED_HEADER:
                    value = _encode({name: each for name, each in decode_fields(value).items() if name not in names})
        kept = [header for header in event.headers or () if header[0] not in edits]
        return value, kept + [edit for edit in edits.items() if edit[1]]

    def _find_layout(self, header: bytes, key: tuple[str, ...]) -> Layout:
        source_types = read_types(header)
        columns = self._query.columns_for(source_types)
        origins = self._query.origins(columns, source_types)
        types = {name: source_types[origin] for name, origin in origins.items()}
        for column in columns:
            before = types.get(column.name)
            if before is None or before.kind not in _SAME_VALUES.get(column.type.kind, ()):
                types[column.name] = column.type
        return Layout(origins, write_types(types | {name: source_types[name] for name in key if name in source_types}))

    def _require_same_key(self, key: Fields, value: bytes, origins: Mapping[str, str]) -> None:
        """A table takes the key's fields from the key, so one that was masked or excluded would still be stored."""
        if all(origins.get(name) == name for name in key):
            return
        fields = {name.lower(): (name, each) for name, each in decode_fields(value).items()}
        for name, each in key.items():
            if name.lower() in fields:
                is_kept = fields[name.lower()] == (name, each)
            else:
                is_kept = not self._query.shape.has_rest or name in origins.values()
            if not is_kept:
                raise Rejected(another_key(tr('the query changes or removes "{name}", a part of the key', name=name)))


def _key_fields(key: bytes | None) -> Fields:
    try:
        return decode_fields(key or b"{}")
    except (ValueError, RecursionError):
        return {}


def another_key(cause: str) -> str:
    return tr("{cause}. A change event must keep its key, since a delete has nothing else to find its row", cause=cause)
