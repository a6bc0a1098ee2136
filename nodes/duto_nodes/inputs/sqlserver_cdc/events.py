"""Rows as change events."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from duto_i18n import tr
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
from duto_nodes.inputs.sqlserver_cdc.columns import LONGEST_VALUE, Column
from duto_nodes.inputs.sqlserver_cdc.keys import SPELLING_HEADER, is_outlined, spelling
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Headers, Message

PAGE_BYTES = 8 * 1024 * 1024

_encode = msgspec.json.Encoder(decimal_format="number").encode
_OPS = {op: (OP_HEADER, op.encode()) for op in Op}
_NO_TEXT = tr("holds half of a surrogate pair, which is no text")


class _EscapedKey(bytes):
    """A key that is no text. It can name a dead letter and a place in a snapshot, but never an event."""


@dataclass
class Page:
    messages: list[Message] = field(default_factory=list)
    rejected: list[tuple[Message, str]] = field(default_factory=list)
    size: int = 0

    def extend(self, other: "Page") -> None:
        self.messages += other.messages
        self.rejected += other.rejected
        self.size += other.size


def position(lsn: bytes, command: int | None = 0, sequence: bytes = bytes(10), operation: int = 0) -> tuple[str, bytes]:
    """The header. As text, it sorts in commit order across a database's tables."""
    return POSITION_HEADER, f"{lsn.hex()}:{command or 0:08x}:{sequence.hex()}:{operation}".encode()


class Events:
    """Makes the events of one table, from rows that start with its columns."""

    def __init__(self, route: str, table: TableName, columns: Sequence[Column], key: Sequence[Column]) -> None:
        self._route = route
        self._table = table
        self._names = [column.name for column in columns]
        self._key = [(column.name, self._names.index(column.name)) for column in key]
        types = write_types({column.name: column.source_type for column in columns})
        self._source: Headers = [
            (SCHEMA_HEADER, table.schema.encode()),
            (TABLE_HEADER, table.table.encode()),
            (TYPES_HEADER, types),
        ]
        if not is_outlined(key):
            self._source.append((SPELLING_HEADER, _encode(spelling(key))))
        self._overhead = len(types) + 200

    def headers(self, op: Op, place: Headers) -> Headers:
        return [_OPS[op], *self._source, *place]

    def key(self, row: Row) -> bytes:
        fields = {name: row[index] for name, index in self._key}
        try:
            return _encode(fields)
        except UnicodeEncodeError:
            return _EscapedKey(_escaped(fields))

    def put(self, page: Page, key: bytes, row: Row, headers: Headers) -> None:
        fields = dict(zip(self._names, row, strict=False))
        try:
            value = _encode(fields)
        except UnicodeEncodeError:
            self._reject(page, key, _escaped(fields), headers, _NO_TEXT)
            return
        if len(value) > MAX_MESSAGE_BYTES:
            flaw = tr(
                "is over {max_message_bytes:,} bytes as JSON. Name its large columns in the table's `exclude`",
                max_message_bytes=MAX_MESSAGE_BYTES,
            )
            self._reject(page, key, value, headers, flaw)
            return
        page.messages.append(Message(key, value, headers, self._route))
        page.size += len(value) + self._overhead

    def delete(self, page: Page, key: bytes, place: Headers) -> None:
        headers = self.headers(Op.DELETE, place)
        if isinstance(key, _EscapedKey):
            self._reject(page, key, None, headers, tr("was deleted, and its key {no_text}", no_text=_NO_TEXT))
            return
        page.messages.append(Message(key, None, headers, self._route))
        page.size += len(key) + self._overhead

    def _reject(self, page: Page, key: bytes, value: bytes | None, headers: Headers, flaw: str) -> None:
        """Its offset is a hash of its key and position, so that a repeat collapses and no other letter does."""
        origin = hashlib.sha256(key + (dict(headers)[POSITION_HEADER] or b"")).digest()
        letter = Message(bytes(key), value and value[:LONGEST_VALUE], headers, self._route, str(self._table))
        letter.offset = int.from_bytes(origin[:7]) >> 3
        size = len(value or key)
        cut = (
            tr(". This letter holds its first {longest_value:,} bytes", longest_value=LONGEST_VALUE)
            if size > LONGEST_VALUE
            else ""
        )
        page.rejected.append((letter, tr("a row of {table} {flaw}{cut}", table=self._table, flaw=flaw, cut=cut)))
        page.size += size


def _escaped(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, default=msgspec.to_builtins).encode()
