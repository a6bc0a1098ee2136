"""Turns messages into the actions of a bulk request."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from elasticsearch import Elasticsearch

from duto_i18n import tr
from duto_nodes.connections.elasticsearch.client import failure_of
from duto_nodes.formats.changes import UNCHANGED_HEADER, read_column_names
from duto_nodes.formats.json_text import decode_fields
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig, IdField, index_name
from duto_runtime import Batch, Context, Message, Rejected, Template
from duto_runtime.sdk.template import field_text

MAX_ID_BYTES = 512
"""A longer id would make the server refuse the whole request."""
_UNCHANGED_FIELD_BYTES = 32 * 1024


class Action(msgspec.Struct, gc=False):
    """One write or delete, with its lines in the body of a bulk request."""

    position: int
    """The index of its message in the batch."""
    index: str
    id: str
    lines: bytes
    unchanged: Sequence[str] = ()
    """The fields that its document must still take from the one that it replaces."""

    @property
    def document(self) -> bytes:
        """Returns the document's line, which is empty for a delete."""
        return self.lines.partition(b"\n")[2]

    @property
    def size(self) -> int:
        """Estimates the size in bytes, allowing for the unchanged fields that it still lacks, which are large."""
        return len(self.lines) + _UNCHANGED_FIELD_BYTES * len(self.unchanged)


class _TimestampOnly(msgspec.Struct, gc=False):
    """Holds only a document's `@timestamp`. Decoding it cheaply verifies that a text is a single JSON object."""

    timestamp: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="@timestamp")


_decode_timestamp = msgspec.json.Decoder(_TimestampOnly).decode
_json_string = msgspec.json.Encoder().encode


class ActionBuilder:
    """Builds each message's action: its index, its id, and its document or a delete."""

    def __init__(self, config: ElasticsearchConfig, context: Context) -> None:
        self._config = config
        self._context = context
        self._template = Template(config.index)
        self._replaces_documents = config.id != "position" and not config.data_stream
        self._verb = b"create" if config.data_stream else b"index"

    def build(self, batch: Batch) -> Iterator[Action]:
        """Yields an action for each message, in order. Rejects the messages that cannot make one."""
        fixed_index = None if self._template.fields else self._template.literals[0]
        for position, message in enumerate(batch):
            try:
                yield self._action(position, fixed_index or index_name(self._template, message), message)
            except Rejected as rejected:
                batch.reject(position, str(rejected))

    def _action(self, position: int, index: str, message: Message) -> Action:
        if message.value is not None:
            verb, document = self._verb, self._document(message)
        elif self._config.data_stream:
            raise Rejected(tr("the value is null, and nothing can be deleted from a data stream"))
        elif self._config.id == "position":
            raise Rejected(tr("the value is null, and with id: position it names no document to delete"))
        else:
            verb, document = b"delete", b""
        id = self._id(message)
        if not 0 < len(id.encode()) <= MAX_ID_BYTES:
            size, limit = len(id.encode()), MAX_ID_BYTES
            raise Rejected(tr("the document's id has {size} bytes, and must have 1 to {limit}", size=size, limit=limit))
        lines = b'{"%b":{"_index":%b,"_id":%b}}\n%b' % (verb, _json_string(index), _json_string(id), document)
        header = message.header(UNCHANGED_HEADER) if self._replaces_documents and document else None
        return Action(position, index, id, lines, read_column_names(UNCHANGED_HEADER, header) if header else ())

    def _document(self, message: Message) -> bytes:
        value = (message.value or b"").removeprefix(BOM_UTF8)
        try:
            has_timestamp = _decode_timestamp(value).timestamp
        except (ValueError, RecursionError) as error:
            raise Rejected(tr("the value is not a JSON object: {error}", error=error)) from None
        if self._config.data_stream and not has_timestamp:
            rest = value.lstrip()[1:].lstrip()
            value = b'{"@timestamp":%d%b%b' % (message.timestamp, b"" if rest.startswith(b"}") else b",", rest)
        # Valid JSON has line breaks only between its tokens.
        return value.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"

    def _id(self, message: Message) -> str:
        id_setting = self._config.id
        if id_setting == "key":
            if message.key is None:
                raise Rejected(
                    tr("the message has no key to be its id. Give it one, or set id: position or {{field: NAME}}")
                )
            return field_text(message, "key")
        if not isinstance(id_setting, IdField):
            return self._context.position(message)
        if message.value is not None:
            return field_text(Message(value=message.value.removeprefix(BOM_UTF8)), f"value.{id_setting.field}")
        try:
            return field_text(Message(value=message.key), f"value.{id_setting.field}")
        except Rejected:
            raise Rejected(
                tr(
                    "the value is null, and the key is not a JSON object with {field}, so it names nothing to delete",
                    field=id_setting.field,
                )
            ) from None


def fill_unchanged_fields(client: Elasticsearch, actions: Sequence[Action]) -> None:
    """Completes the change events that leave out the fields which an update did not touch.

    It copies them from each document's last version, whether that is stored or earlier among these actions. The
    server's own partial update would round long numbers, and keep the fields that an object has lost.
    """
    documents = list(dict.fromkeys((action.index, action.id) for action in actions if action.unchanged))
    if not documents:
        return
    stored = client.mget(docs=[{"_index": index, "_id": id} for index, id in documents])["docs"]
    latest = dict(zip(documents, map(_stored_fields, stored), strict=True))
    for action in actions:
        if (document := (action.index, action.id)) not in latest:
            continue
        try:
            fields = decode_fields(action.document or b"{}")
        except ValueError:
            continue  # A field's name is not UTF-8, so the server will refuse the document.
        if action.unchanged:
            fields = {name: latest[document][name] for name in action.unchanged if name in latest[document]} | fields
            action.lines = action.lines.removesuffix(action.document) + msgspec.json.encode(fields) + b"\n"
            action.unchanged = ()
        latest[document] = fields


def _stored_fields(result: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of one document of an `mget` response, or none if it does not exist."""
    if (error := result.get("error")) and error.get("type") != "index_not_found_exception":
        raise failure_of(403 if error.get("type") == "security_exception" else 503, error, result["_index"])
    fields: dict[str, Any] = result.get("_source", {})
    return fields
