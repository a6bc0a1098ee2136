"""Unwrapping Debezium's events, and Connect's flat rows, into change events."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import md5
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from duto_i18n import tr
from duto_nodes.formats import changes
from duto_nodes.formats.changes import Op, write_types
from duto_nodes.formats.connect_types import FAULTS, Schema, UnknownType, column, stated_column
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Headers, Message

Row = dict[str, Any]

_OPS = {"r": Op.SNAPSHOT, "c": Op.INSERT, "u": Op.UPDATE, "d": Op.DELETE}
_NULL = msgspec.Raw(b"null")

# What Debezium sends for a large value that an update left alone, in the form that each type gives it.
_MARKER = "__debezium_unavailable_value"
_MARKER_BYTES = _MARKER.encode()
_MARKER_TEXTS = {
    _MARKER,
    b64encode(_MARKER_BYTES).decode(),
    _MARKER_BYTES.hex(),
    *(f'{{"{_MARKER}":{space}"{_MARKER}"}}' for space in ("", " ")),
}
_MARKER_UUID = str(UUID(bytes=md5(_MARKER_BYTES, usedforsecurity=False).digest(), version=3))
_MARKER_CONTAINERS = [*([text] for text in (*_MARKER_TEXTS, _MARKER_UUID)), list(_MARKER_BYTES), {_MARKER: _MARKER}]


class _Source(msgspec.Struct):
    db: str | None = None
    schema: str | None = None
    table: str | None = None


class _Event(msgspec.Struct):
    op: str | None = None
    before: Row | None = None
    after: Row | None = None
    source: _Source | None = None


class _Wrapper(msgspec.Struct):
    schema: msgspec.Raw = _NULL
    payload: msgspec.Raw = msgspec.Raw()


_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode
_decode_event = msgspec.json.Decoder(_Event, float_hook=msgspec.Raw).decode
_decode_row = msgspec.json.Decoder(Row, float_hook=msgspec.Raw).decode
_decode_parts = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


class Document(NamedTuple):
    """A key or a value as JSON, and the JSON of its Connect schema if that came apart from it."""

    json: bytes
    schema: bytes | None = None


class _Written(NamedTuple):
    row: Row
    types: bytes
    unchanged: list[str]


class _Table:
    """The columns of one schema."""

    def __init__(self, stated: Mapping[str, str], schema_json: bytes) -> None:
        schema = msgspec.json.decode(schema_json, type=Schema | None) or Schema()
        row = next((field for field in schema.fields if field.field == "after" and field.fields), schema)
        name = schema.name or ""
        is_debeziums = name.startswith("io.debezium.connector.") or name.endswith(".Envelope")
        self.flat = row is schema and bool(schema.fields) and not is_debeziums
        """Whether a value is the row itself, as from Connect's other sources, and not an event around it."""
        found = {} if row.fields else {name: stated_column(text) for name, text in stated.items()}
        self._unknown: dict[str, str] = {}
        for field in row.fields:
            try:
                found[field.field] = column(field)
            except UnknownType as unknown:
                if field.field in stated:
                    found[field.field] = stated_column(stated[field.field])
                else:
                    self._unknown[field.field] = str(unknown)
        self.columns = {name: of for name, of in found.items() if of and not (self.flat and name == "__deleted")}
        self.types = write_types({name: each.type for name, each in self.columns.items()})

    def write(self, row: Row) -> _Written:
        """The row as a change event holds it. A value that belies its type is kept, and has none."""
        for name, logical_type in self._unknown.items():
            if row.get(name) is not None:
                raise Rejected(
                    tr(
                        'column "{name}" has the logical type {logical_type}, which Duto cannot decode. Give '
                        "it a type in `columns`, or `raw` to take it as it is written",
                        name=name[:100],
                        logical_type=logical_type[:100],
                    )
                )
        written, belied, unchanged = {}, set(), []
        for name, value in row.items():
            kind = type(value)
            if value in _MARKER_TEXTS if kind is str else kind in (list, dict) and value in _MARKER_CONTAINERS:
                unchanged.append(name)
                continue
            if value is not None and (of := self.columns.get(name)):
                if kind not in of.takes:
                    belied.add(name)
                elif of.convert:
                    try:
                        value = of.convert(value)
                    except FAULTS as error:
                        cause = tr("it has no {error}", error=error) if isinstance(error, KeyError) else error
                        raise Rejected(
                            tr('column "{name}" cannot be read: {cause}', name=name[:100], cause=cause)
                        ) from None
            written[name] = value
        if not belied:
            return _Written(written, self.types, unchanged)
        types = write_types({name: of.type for name, of in self.columns.items() if name not in belied})
        return _Written(written, types, unchanged)


class _Last(NamedTuple):
    """Of the newest event of a partition, what a tombstone lacks."""

    place: tuple[str, str]
    table: _Table
    op: Op | None = None


class Unwrapper:
    """`key` names the columns that replace the message's key. `stated` gives types where no schema does."""

    def __init__(self, key: Sequence[str] = (), stated: Mapping[str, str] = {}) -> None:
        self._key = key
        self._table = lru_cache(maxsize=512)(lambda schema: _Table(stated, schema))
        self._last: dict[tuple[str, int], _Last] = {}

    def unwrap(self, message: Message, key: Document | None, value: Document | None) -> list[Message]:
        """The change events for one message, whose key and value are given as JSON. Raises `Rejected`."""
        try:
            content, schema = value or (b"null", b"null")
            if schema is None:
                wrapper = _decode_wrapper(content)
                content, schema = bytes(wrapper.payload) or content, bytes(wrapper.schema)
            if content == b"null":
                return self._tombstone(message, key)
            table = self._table(schema)
            return self._changes(message, key, _flat_event(content) if table.flat else _decode_event(content), table)
        except ValueError as error:
            raise Rejected(tr("the value is no Debezium event: {error}", error=error)) from None
        except RecursionError:
            raise Rejected(tr("the event is nested too deeply")) from None

    def _changes(self, message: Message, key: Document | None, event: _Event, table: _Table) -> list[Message]:
        if event.op == "t":
            raise Rejected(
                tr("the source table was truncated, which no change event can say. Empty the destination too")
            )
        if (op := _OPS.get(event.op or "")) is None:
            raise ValueError(tr("its `op` is none of r, c, u and d. Read only the topics of tables, with whole events"))
        source, (schema, name) = event.source or _Source(), _named_by(message.topic)
        place = source.schema or source.db or schema, source.table or name
        self._last[message.topic, message.partition] = _Last(place, table, op)
        if op is not Op.DELETE and event.after is None:
            raise ValueError(tr("it has no `after`"))
        written = table.write((event.before if op is Op.DELETE else event.after) or {})
        identity = self._identity(written.row, key, table, op)
        if op is Op.DELETE:
            return [_event(message, op, place, written.types, identity, None)]
        old = self._pick(table.write(event.before).row) if self._key and event.before else None
        moved = old is not None and _encode(old) != identity
        if written.unchanged and (moved or op is not Op.UPDATE):
            raise Rejected(
                f'the row is new under this key, and Debezium left out the value of "{written.unchanged[0][:100]}", '
                "as it does when an update changes the key. Set REPLICA IDENTITY FULL on the source table, and update "
                "the row there to send it whole"
            )
        put = _event(message, Op.INSERT if moved else op, place, written.types, identity, written)
        return [_event(message, Op.DELETE, place, written.types, _encode(old), None), put] if moved else [put]

    def _identity(self, row: Row, key: Document | None, table: _Table, op: Op) -> bytes | None:
        if self._key:
            if (picked := self._pick(row) or self._pick(self._key_fields(key, table, strict=False))) is None:
                raise Rejected(tr("the event lacks a value for `key` ({key})", key=", ".join(self._key)))
            return _encode(picked)
        if fields := self._key_fields(key, table, strict=not table.flat):
            return _encode(fields)
        if op is Op.DELETE:
            raise Rejected(tr("the delete has no key to say which row. Name the table's key columns in `key`"))
        # Connect's other sources often have a bare value as the key, which still keeps a row's messages in order.
        bare = _unwrapped(key).json if key and table.flat else b"null"
        return None if bare == b"null" else bare

    def _tombstone(self, message: Message, key: Document | None) -> list[Message]:
        """A delete, since compaction may have left nothing else of one, and flat rows have no other."""
        last = self._last.get((message.topic, message.partition))
        place, table, op = last or _Last(_named_by(message.topic), self._table(b"null"))
        fields = self._key_fields(key, table, strict=not self._key)
        if identity := self._pick(fields) if self._key else fields:
            return [_event(message, Op.DELETE, place, table.types, _encode(identity), None)]
        if op is Op.DELETE or key is None or _unwrapped(key).json == b"null":
            return []  # It follows its own delete event, or is of no row.
        raise Rejected(
            tr("the tombstone's key lacks a value for `key` ({key}), so it names no row", key=", ".join(self._key))
        )

    def _pick(self, row: Row) -> Row | None:
        picked = {name: row.get(name) for name in self._key}
        return None if None in picked.values() else picked

    def _key_fields(self, key: Document | None, table: _Table, *, strict: bool) -> Row:
        """A key that is no object has none, or is rejected if `strict`."""
        content, schema = _unwrapped(key) if key else (b"null", None)
        try:
            fields = {} if content == b"null" else _decode_row(content)
            return (table if schema in (None, b"null") else self._table(schema)).write(fields).row
        except ValueError as error:
            if not strict:
                return {}
            raise Rejected(
                tr("the key is no JSON object: {error}. Name the table's key columns in `key`", error=error)
            ) from None


def _unwrapped(key: Document) -> Document:
    with suppress(ValueError):
        parts = _decode_parts(key.json)
        if parts.keys() == {"schema", "payload"} and bytes(parts["schema"]).startswith((b"{", b"null")):
            return Document(bytes(parts["payload"]), bytes(parts["schema"]))
    return key


def _flat_event(content: bytes) -> _Event:
    """A row is an update, unless it has the fields in which Debezium's own flattening says otherwise."""
    row = _decode_row(content)
    if row.pop("__deleted", None) in ("true", True) or row.get("__op") == "d":
        return _Event("d", before=row)
    return _Event(row["__op"] if row.get("__op") in ("r", "c", "t") else "u", after=row)


def _named_by(topic: str) -> tuple[str, str]:
    """Debezium's topics end in the schema and the table."""
    *_, schema, table = "", *topic.split(".")
    return schema, table


def _event(
    origin: Message, op: Op, place: tuple[str, str], types: bytes, key: bytes | None, written: _Written | None
) -> Message:
    own = {
        changes.OP_HEADER: op.encode(),
        changes.SCHEMA_HEADER: place[0].encode(),
        changes.TABLE_HEADER: place[1].encode(),
        changes.POSITION_HEADER: f"{origin.topic}:{origin.partition}:{origin.offset}".encode(),
        changes.TYPES_HEADER: types,
    }
    if written and written.unchanged:
        own[changes.UNCHANGED_HEADER] = _encode(written.unchanged)
    headers: Headers = [*(header for header in origin.headers or () if header[0] not in own), *own.items()]
    return msgspec.structs.replace(origin, key=key, value=written and _encode(written.row), headers=headers)
