"""Turns a table's rows into change events, and into dead letters where a row cannot be sent."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import msgspec

from duto_i18n import join, tr
from duto_nodes.formats.changes import (
    JSON_NULLS_HEADER,
    OP_HEADER,
    POSITION_HEADER,
    SCHEMA_HEADER,
    TABLE_HEADER,
    TYPES_HEADER,
    Op,
    SourceType,
    write_types,
)
from duto_nodes.inputs.cdc.keys import SIGNATURE_HEADER, Key
from duto_nodes.inputs.cdc.names import TableName
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Headers, Message

PAGE_BYTES = 8 * 1024 * 1024
CHUNK_ROWS = 400
"""How many rows to convert at once. With more, their values would not stay in the processor's cache."""
MAX_VALUE_BYTES = 2 * MAX_MESSAGE_BYTES
"""The most bytes of a row that its dead letter holds. A value of this size is already too large for a message."""

Row = Sequence[Any]

_encode = msgspec.json.Encoder(decimal_format="number").encode
_OP_HEADERS = {op: (OP_HEADER, op.encode()) for op in Op}


class _EscapedKey(bytes):
    """A key that is not valid Unicode. It can identify a dead letter or a snapshot's position, but never an event."""


@dataclass
class Page:
    """The events and dead letters of one read, and their approximate size in bytes."""

    messages: list[Message] = field(default_factory=list)
    rejected: list[tuple[Message, str]] = field(default_factory=list)
    size: int = 0

    def extend(self, other: "Page") -> None:
        self.messages += other.messages
        self.rejected += other.rejected
        self.size += other.size

    def keys(self, route: str) -> set[bytes | None]:
        """Returns the keys of one table's events and dead letters."""
        messages = (*self.messages, *(message for message, _ in self.rejected))
        return {message.key for message in messages if message.route == route}

    def discard(self, keys: Set[bytes | None]) -> None:
        if keys:
            self.messages = [message for message in self.messages if message.key not in keys]
            self.rejected = [(message, reason) for message, reason in self.rejected if message.key not in keys]


class EventBuilder:
    """Builds the events of one table, from rows that start with its columns."""

    def __init__(self, route: str, table: TableName, types: Mapping[str, SourceType], key: Key) -> None:
        self.route = route
        self._table = table
        self._names = list(types)
        self._key = [(name, self._names.index(name)) for name in key.types]
        types_header = write_types(types)
        self._table_headers: Headers = [
            (SCHEMA_HEADER, table.schema.encode()),
            (TABLE_HEADER, table.table.encode()),
            (TYPES_HEADER, types_header),
        ]
        if key.needs_signature_header:
            self._table_headers.append((SIGNATURE_HEADER, _encode(key.signature)))
        self.overhead = len(types_header) + 200
        """The approximate size of an event's key and headers."""

    def headers(self, op: Op, position: Headers) -> Headers:
        return [_OP_HEADERS[op], *self._table_headers, *position]

    def key(self, row: Row) -> bytes:
        fields = {name: row[index] for name, index in self._key}
        try:
            return _encode(fields)
        except UnicodeEncodeError:
            return _EscapedKey(_escaped_json(fields))

    def add_row(self, page: Page, key: bytes, row: Row, headers: Headers) -> None:
        fields = dict(zip(self._names, row, strict=False))
        try:
            value = _encode(fields)
        except UnicodeEncodeError:
            reason = tr("a row of {table} holds half of a surrogate pair, which is not valid text", table=self._table)
            self._reject(page, key, _escaped_json(fields), headers, reason)
        else:
            self._add_value(page, key, value, headers)

    def add_json(
        self,
        page: Page,
        keys: Sequence[bytes],
        values: Sequence[bytes | None],
        headers: Iterable[Headers],
        json_nulls: Mapping[int, list[str]] = {},
    ) -> None:
        """Adds many events whose keys and values are JSON already. A value of None is a delete.

        `json_nulls` has, by an event's index, the columns that hold the document `null`.
        """
        if json_nulls:
            headers = [
                [(JSON_NULLS_HEADER, _encode(json_nulls[index])), *each] if index in json_nulls else each
                for index, each in zip(range(len(keys)), headers, strict=False)
            ]
        sizes = list(map(len, filter(None, values)))
        if max(sizes, default=0) <= MAX_MESSAGE_BYTES:
            page.messages += map(Message, keys, values, headers, repeat(self.route))
            page.size += sum(sizes) + len(keys) * self.overhead
            return
        for key, value, event_headers in zip(keys, values, headers, strict=False):
            self._add_value(page, key, value, event_headers)

    def _add_value(self, page: Page, key: bytes, value: bytes | None, headers: Headers) -> None:
        if value and len(value) > MAX_MESSAGE_BYTES:
            reason = tr(
                "a row of {table} is over {limit:,} bytes as JSON. Name its large columns in the table's `exclude`",
                table=self._table,
                limit=MAX_MESSAGE_BYTES,
            )
            self._reject(page, key, value, headers, reason)
            return
        page.messages.append(Message(key, value, headers, self.route))
        page.size += len(value or key) + self.overhead

    def add_delete(self, page: Page, key: bytes, position: Headers) -> None:
        headers = self.headers(Op.DELETE, position)
        if isinstance(key, _EscapedKey):
            reason = tr(
                "a row of {table} was deleted, and its key holds half of a surrogate pair, which is not valid text",
                table=self._table,
            )
            self._reject(page, key, None, headers, reason)
            return
        self._add_value(page, key, None, headers)

    def _reject(self, page: Page, key: bytes, value: bytes | None, headers: Headers, reason: str) -> None:
        """Adds a dead letter. Its offset is a hash of its key and position, so only a repeat counts as the same one."""
        origin = hashlib.sha256(key + (dict(headers)[POSITION_HEADER] or b"")).digest()
        dead_letter = Message(bytes(key), value and value[:MAX_VALUE_BYTES], headers, self.route, str(self._table))
        dead_letter.offset = int.from_bytes(origin[:7]) >> 3
        size = len(value or key)
        if size > MAX_VALUE_BYTES:
            reason = join(". ", [reason, tr("This dead letter holds its first {size:,} bytes", size=MAX_VALUE_BYTES)])
        page.rejected.append((dead_letter, reason))
        page.size += size


def _escaped_json(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, default=msgspec.to_builtins).encode()
