"""Turns a table's rows into change events, and into dead letters where a row cannot be sent."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from duto_i18n import join, tr
from duto_nodes.connections.sqlserver.names import TableName
from duto_nodes.connections.sqlserver.session import Row
from duto_nodes.formats.changes import (
    OP_HEADER,
    POSITION_HEADER,
    SCHEMA_HEADER,
    TABLE_HEADER,
    TYPES_HEADER,
    Op,
    write_types,
)
from duto_nodes.inputs.sqlserver_cdc.columns import MAX_VALUE_BYTES, Column
from duto_nodes.inputs.sqlserver_cdc.keys import SIGNATURE_HEADER, is_coarse_signature_enough, key_signature
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Headers, Message

PAGE_BYTES = 8 * 1024 * 1024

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


def position_header(
    lsn: bytes, command: int | None = 0, sequence: bytes = bytes(10), operation: int = 0
) -> tuple[str, bytes]:
    """Returns an event's position. As text, positions sort in commit order across a database's tables."""
    return POSITION_HEADER, f"{lsn.hex()}:{command or 0:08x}:{sequence.hex()}:{operation}".encode()


class EventBuilder:
    """Builds the events of one table, from rows that start with its columns."""

    def __init__(self, route: str, table: TableName, columns: Sequence[Column], key: Sequence[Column]) -> None:
        self._route = route
        self._table = table
        self._names = [column.name for column in columns]
        self._key = [(column.name, self._names.index(column.name)) for column in key]
        types = write_types({column.name: column.source_type for column in columns})
        self._table_headers: Headers = [
            (SCHEMA_HEADER, table.schema.encode()),
            (TABLE_HEADER, table.table.encode()),
            (TYPES_HEADER, types),
        ]
        if not is_coarse_signature_enough(key):
            self._table_headers.append((SIGNATURE_HEADER, _encode(key_signature(key))))
        self._overhead = len(types) + 200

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
            return
        if len(value) > MAX_MESSAGE_BYTES:
            reason = tr(
                "a row of {table} is over {limit:,} bytes as JSON. Name its large columns in the table's `exclude`",
                table=self._table,
                limit=MAX_MESSAGE_BYTES,
            )
            self._reject(page, key, value, headers, reason)
            return
        page.messages.append(Message(key, value, headers, self._route))
        page.size += len(value) + self._overhead

    def add_delete(self, page: Page, key: bytes, position: Headers) -> None:
        headers = self.headers(Op.DELETE, position)
        if isinstance(key, _EscapedKey):
            reason = tr(
                "a row of {table} was deleted, and its key holds half of a surrogate pair, which is not valid text",
                table=self._table,
            )
            self._reject(page, key, None, headers, reason)
            return
        page.messages.append(Message(key, None, headers, self._route))
        page.size += len(key) + self._overhead

    def _reject(self, page: Page, key: bytes, value: bytes | None, headers: Headers, reason: str) -> None:
        """Adds a dead letter. Its offset is a hash of its key and position, so only a repeat counts as the same one."""
        origin = hashlib.sha256(key + (dict(headers)[POSITION_HEADER] or b"")).digest()
        dead_letter = Message(bytes(key), value and value[:MAX_VALUE_BYTES], headers, self._route, str(self._table))
        dead_letter.offset = int.from_bytes(origin[:7]) >> 3
        size = len(value or key)
        if size > MAX_VALUE_BYTES:
            reason = join(". ", [reason, tr("This dead letter holds its first {size:,} bytes", size=MAX_VALUE_BYTES)])
        page.rejected.append((dead_letter, reason))
        page.size += size


def _escaped_json(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, default=msgspec.to_builtins).encode()
