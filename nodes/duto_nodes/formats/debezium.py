"""Unwraps Debezium's events, and Kafka Connect's flat rows, into change events."""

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
from duto_nodes.formats.changes import Kind, Op, SourceType, write_types
from duto_nodes.formats.connect_types import (
    CONVERSION_ERRORS,
    Column,
    Schema,
    UnknownType,
    configured_column,
    schema_column,
)
from duto_nodes.formats.json_text import decode_fields
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Headers, Message

Row = dict[str, Any]

_OPS = {"r": Op.SNAPSHOT, "c": Op.INSERT, "u": Op.UPDATE, "d": Op.DELETE}
_NULL = msgspec.Raw(b"null")

# Debezium sends this marker in place of a large value that an update did not change. Each type has its own form of it.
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
    """Holds a value with its schema inline, as Connect's JSON converter writes it."""

    schema: msgspec.Raw = _NULL
    payload: msgspec.Raw = msgspec.Raw()


_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode
_decode_event = msgspec.json.Decoder(_Event, float_hook=msgspec.Raw).decode
_decode_row = msgspec.json.Decoder(Row, float_hook=msgspec.Raw).decode
_encode = msgspec.json.encode


class Document(NamedTuple):
    """Holds a key or a value as JSON, and its Connect schema as JSON if that came separately."""

    json: bytes
    schema: bytes | None = None


class _ConvertedRow(NamedTuple):
    row: Row
    types: bytes
    """The value of `duto-types`."""
    unchanged: list[str]
    """The columns that had Debezium's marker in place of a value."""
    json_nulls: list[str]
    """The columns that hold the JSON document `null`."""


class _TableSchema:
    """Holds the columns of one Connect schema, and converts its rows."""

    def __init__(self, configured: Mapping[str, str], schema_json: bytes) -> None:
        schema = msgspec.json.decode(schema_json, type=Schema | None) or Schema()
        row = next((field for field in schema.fields if field.field == "after" and field.fields), schema)
        name = schema.name or ""
        is_debezium_schema = name.startswith("io.debezium.connector.") or name.endswith(".Envelope")
        self.is_flat = row is schema and bool(schema.fields) and not is_debezium_schema
        """Whether a value is the row itself, as from Connect's other sources, and not an event around it."""
        columns = {} if row.fields else {name: configured_column(text) for name, text in configured.items()}
        self._unknown_types: dict[str, str] = {}
        for field in row.fields:
            try:
                columns[field.field] = schema_column(field)
            except UnknownType as unknown:
                if field.field in configured:
                    columns[field.field] = configured_column(configured[field.field])
                else:
                    self._unknown_types[field.field] = str(unknown)
        self.columns = {
            name: column for name, column in columns.items() if column and not (self.is_flat and name == "__deleted")
        }
        self.types = write_types({name: column.type for name, column in self.columns.items()})
        self._json_columns = [name for name, column in self.columns.items() if column.type.kind is Kind.JSON]

    def convert(self, row: Row) -> _ConvertedRow:
        """Converts a row to the form that change events have.

        A value that does not match its column's type is kept as it is, and that column is left out of `duto-types`.
        """
        for name, logical_type in self._unknown_types.items():
            if row.get(name) is not None:
                raise Rejected(
                    tr(
                        'column "{column}" has the logical type {type}, which Duto cannot decode. Give it a type in '
                        "`columns`, or `raw` to take it as it is written",
                        column=name[:100],
                        type=logical_type[:100],
                    )
                )
        converted = {}
        mistyped = set()
        widened: dict[str, SourceType] = {}
        unchanged = []
        for name, value in row.items():
            cls = type(value)
            # This looks for Debezium's marker, which is a text, a list or a map.
            if (value in _MARKER_TEXTS) if cls is str else (cls in (list, dict) and value in _MARKER_CONTAINERS):
                unchanged.append(name)
                continue
            if value is not None and (column := self.columns.get(name)):
                if cls not in column.json_types:
                    mistyped.add(name)
                elif column.convert:
                    try:
                        value = column.convert(value)
                    except CONVERSION_ERRORS as error:
                        value, widened[name] = _convert_to_wider(name, column, value, error)
            converted[name] = value
        json_nulls = [name for name in self._json_columns if _is_json_null(converted.get(name))]
        if not (mistyped or widened):
            return _ConvertedRow(converted, self.types, unchanged, json_nulls)
        types = {name: column.type for name, column in self.columns.items() if name not in mistyped} | widened
        return _ConvertedRow(converted, write_types(types), unchanged, json_nulls)


def _convert_to_wider(name: str, column: Column, value: Any, error: Exception) -> tuple[Any, SourceType]:
    """Returns a value that its column has refused with `error`, and the wider type that holds it. Raises `Rejected`."""
    if column.wider and column.wider.convert:
        with suppress(*CONVERSION_ERRORS):
            return column.wider.convert(value), column.wider.type
    cause = tr("it has no {field}", field=error) if isinstance(error, KeyError) else error
    raise Rejected(tr('column "{column}" cannot be read: {cause}', column=name[:100], cause=cause)) from None


class _LastEvent(NamedTuple):
    """Remembers from a partition's newest event what a tombstone does not say."""

    table_name: tuple[str, str]
    table: _TableSchema
    op: Op | None = None


class Unwrapper:
    """Turns the messages of Debezium's topics into change events.

    `key` names the columns that replace the message's key. `configured` gives columns their types where no schema does.
    """

    def __init__(self, key: Sequence[str] = (), configured: Mapping[str, str] = {}) -> None:
        self._key = key
        self._table_schema = lru_cache(maxsize=512)(lambda schema: _TableSchema(configured, schema))
        self._last_events: dict[tuple[str, int], _LastEvent] = {}

    def unwrap(self, message: Message, key: Document | None, value: Document | None) -> list[Message]:
        """Returns the change events for one message, whose key and value are given as JSON. Raises `Rejected`."""
        try:
            content, schema = value or (b"null", b"null")
            if schema is None:
                wrapper = _decode_wrapper(content)
                content, schema = bytes(wrapper.payload) or content, bytes(wrapper.schema)
            if content == b"null":
                return self._unwrap_tombstone(message, key)
            table = self._table_schema(schema)
            event = _flat_event(content) if table.is_flat else _decode_event(content)
            return self._unwrap_event(message, key, event, table)
        except ValueError as error:
            raise Rejected(tr("the value is not a Debezium event: {error}", error=error)) from None
        except RecursionError:
            raise Rejected(tr("the event is nested too deeply")) from None

    def _unwrap_event(
        self, message: Message, key: Document | None, event: _Event, table: _TableSchema
    ) -> list[Message]:
        if event.op == "t":
            raise Rejected(
                tr("the source table was truncated, which a change event cannot express. Empty the destination too")
            )
        if (op := _OPS.get(event.op or "")) is None:
            raise ValueError(tr("its `op` is none of r, c, u and d. Read only the topics of tables, with whole events"))
        source = event.source or _Source()
        topic_schema, topic_table = _table_from_topic(message.topic)
        table_name = source.schema or source.db or topic_schema, source.table or topic_table
        self._last_events[message.topic, message.partition] = _LastEvent(table_name, table, op)
        if op is not Op.DELETE and event.after is None:
            raise ValueError(tr("it has no `after`"))
        converted = table.convert((event.before if op is Op.DELETE else event.after) or {})
        event_key = self._event_key(converted.row, key, table, op)
        if op is Op.DELETE:
            return [_change_event(message, op, table_name, converted.types, event_key, None)]
        old_key = self._pick_key(table.convert(event.before).row) if self._key and event.before else None
        key_changed = old_key is not None and _encode(old_key) != event_key
        # A new row has no stored value to keep, so a value that Debezium left out would be lost.
        if converted.unchanged and (key_changed or op is not Op.UPDATE):
            raise Rejected(
                tr(
                    'the row is new under this key, and Debezium left out the value of "{column}", as it does when '
                    "an update changes the key. Set REPLICA IDENTITY FULL on the source table, and update the row "
                    "there to send it whole",
                    column=converted.unchanged[0][:100],
                )
            )
        if not key_changed:
            return [_change_event(message, op, table_name, converted.types, event_key, converted)]
        return [
            _change_event(message, Op.DELETE, table_name, converted.types, _encode(old_key), None),
            _change_event(message, Op.INSERT, table_name, converted.types, event_key, converted),
        ]

    def _event_key(self, row: Row, key: Document | None, table: _TableSchema, op: Op) -> bytes | None:
        """Returns the change event's key: the configured key columns, or else the message's own key."""
        if self._key:
            picked = self._pick_key(row) or self._pick_key(self._key_fields(key, table, strict=False))
            if picked is None:
                raise Rejected(tr("the event lacks a value for `key` ({key})", key=", ".join(self._key)))
            return _encode(picked)
        if fields := self._key_fields(key, table, strict=not table.is_flat):
            return _encode(fields)
        if op is Op.DELETE:
            raise Rejected(tr("the delete has no key to say which row. Name the table's key columns in `key`"))
        # Connect's other sources often have a bare value as the key, which still keeps a row's messages in order.
        bare = _unwrap_key(key).json if key and table.is_flat else b"null"
        return None if bare == b"null" else bare

    def _unwrap_tombstone(self, message: Message, key: Document | None) -> list[Message]:
        """Returns a delete, since compaction may have removed the delete event, and flat rows have no such event."""
        last = self._last_events.get((message.topic, message.partition))
        table_name, table, last_op = last or _LastEvent(_table_from_topic(message.topic), self._table_schema(b"null"))
        fields = self._key_fields(key, table, strict=not self._key)
        event_key = self._pick_key(fields) if self._key else fields
        if event_key:
            return [_change_event(message, Op.DELETE, table_name, table.types, _encode(event_key), None)]
        # The tombstone names no row. Dropping it loses nothing if it follows its own delete event, or has no key.
        follows_its_delete = last_op is Op.DELETE
        if follows_its_delete or key is None or _unwrap_key(key).json == b"null":
            return []
        raise Rejected(
            tr("the tombstone's key lacks a value for `key` ({key}), so it names no row", key=", ".join(self._key))
        )

    def _pick_key(self, row: Row) -> Row | None:
        """Returns the configured key columns of a row, or None if any is missing or null."""
        picked = {name: row.get(name) for name in self._key}
        return None if None in picked.values() else picked

    def _key_fields(self, key: Document | None, table: _TableSchema, *, strict: bool) -> Row:
        """Returns the key's converted fields. A key that is not an object has none, or is rejected if `strict`."""
        content, schema = _unwrap_key(key) if key else (b"null", None)
        try:
            fields = {} if content == b"null" else _decode_row(content)
            return (table if schema in (None, b"null") else self._table_schema(schema)).convert(fields).row
        except ValueError as error:
            if not strict:
                return {}
            raise Rejected(
                tr("the key is not a JSON object: {error}. Name the table's key columns in `key`", error=error)
            ) from None


def _is_json_null(value: Any) -> bool:
    return isinstance(value, msgspec.Raw) and bytes(value).strip() == b"null"


def _unwrap_key(key: Document) -> Document:
    """Splits a key that has its schema inline into the two parts. Any other key stays as it is."""
    with suppress(ValueError):
        parts = decode_fields(key.json)
        if parts.keys() == {"schema", "payload"} and bytes(parts["schema"]).startswith((b"{", b"null")):
            return Document(bytes(parts["payload"]), bytes(parts["schema"]))
    return key


def _flat_event(content: bytes) -> _Event:
    """Reads a flat row as an update, unless the fields that Debezium's own flattening adds say otherwise."""
    row = _decode_row(content)
    if row.pop("__deleted", None) in ("true", True) or row.get("__op") == "d":
        return _Event("d", before=row)
    return _Event(row["__op"] if row.get("__op") in ("r", "c", "t") else "u", after=row)


def _table_from_topic(topic: str) -> tuple[str, str]:
    """Returns the schema and the table, with which the name of a Debezium topic ends."""
    *_, schema, table = "", *topic.split(".")
    return schema, table


def _change_event(
    origin: Message,
    op: Op,
    table_name: tuple[str, str],
    types: bytes,
    key: bytes | None,
    converted: _ConvertedRow | None,
) -> Message:
    event_headers = {
        changes.OP_HEADER: op.encode(),
        changes.SCHEMA_HEADER: table_name[0].encode(),
        changes.TABLE_HEADER: table_name[1].encode(),
        changes.POSITION_HEADER: f"{origin.topic}:{origin.partition}:{origin.offset}".encode(),
        changes.TYPES_HEADER: types,
    }
    if converted and converted.unchanged:
        event_headers[changes.UNCHANGED_HEADER] = _encode(converted.unchanged)
    if converted and converted.json_nulls:
        event_headers[changes.JSON_NULLS_HEADER] = _encode(converted.json_nulls)
    headers: Headers = [
        *(header for header in origin.headers or () if header[0] not in event_headers),
        *event_headers.items(),
    ]
    return msgspec.structs.replace(origin, key=key, value=converted and _encode(converted.row), headers=headers)
