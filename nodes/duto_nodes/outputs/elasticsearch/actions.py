"""Turning messages into the lines of a bulk request."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from elasticsearch import Elasticsearch

from duto_i18n import tr
from duto_nodes.connections.elasticsearch.client import failure
from duto_nodes.formats.changes import UNCHANGED_HEADER, read_unchanged
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig, IdField, index_name
from duto_runtime import Batch, Context, Message, Rejected, Template
from duto_runtime.sdk.template import field_text

LONGEST_ID = 512
"""Bytes. A longer id would make the server refuse the whole request."""
_UNCHANGED_BYTES = 32 * 1024


class Action(msgspec.Struct, gc=False):
    source: int
    """Its message's place in the batch."""
    index: str
    id: str
    lines: bytes
    unchanged: Sequence[str] = ()
    """The fields that its document must still take from the one that it replaces."""

    @property
    def document(self) -> bytes:
        """Empty for a delete."""
        return self.lines.partition(b"\n")[2]

    @property
    def size(self) -> int:
        """With a guess for the values that it lacks, which are large."""
        return len(self.lines) + _UNCHANGED_BYTES * len(self.unchanged)


class _Document(msgspec.Struct, gc=False):
    """Decoding one proves that the text is a single JSON object, and builds none of its values."""

    timestamp: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="@timestamp")


_inspect = msgspec.json.Decoder(_Document).decode
_quote = msgspec.json.Encoder().encode


class Actions:
    def __init__(self, config: ElasticsearchConfig, context: Context) -> None:
        self._config = config
        self._context = context
        self._template = Template(config.index)
        self._replaces = config.id != "position" and not config.data_stream
        self._verb = b"create" if config.data_stream else b"index"

    def of(self, batch: Batch) -> Iterator[Action]:
        """In order. It rejects the messages that can make none."""
        fixed = None if self._template.fields else self._template.literals[0]
        for source, message in enumerate(batch):
            try:
                yield self._action(source, fixed or index_name(self._template, message), message)
            except Rejected as rejected:
                batch.reject(source, str(rejected))

    def _action(self, source: int, index: str, message: Message) -> Action:
        if message.value is not None:
            verb, document = self._verb, self._document(message)
        elif self._config.data_stream:
            raise Rejected(tr("the value is null, and nothing can be deleted from a data stream"))
        elif self._config.id == "position":
            raise Rejected(tr("the value is null, and with id: position it names no document to delete"))
        else:
            verb, document = b"delete", b""
        id = self._id(message)
        if not 0 < len(id.encode()) <= LONGEST_ID:
            raise Rejected(
                tr(
                    "the document's id has {count} bytes, and must have 1 to {longest_id}",
                    count=len(id.encode()),
                    longest_id=LONGEST_ID,
                )
            )
        lines = b'{"%b":{"_index":%b,"_id":%b}}\n%b' % (verb, _quote(index), _quote(id), document)
        header = message.header(UNCHANGED_HEADER) if self._replaces and document else None
        return Action(source, index, id, lines, read_unchanged(header) if header else ())

    def _document(self, message: Message) -> bytes:
        value = (message.value or b"").removeprefix(BOM_UTF8)
        try:
            stamped = _inspect(value).timestamp
        except (ValueError, RecursionError) as error:
            raise Rejected(tr("the value is no JSON object: {error}", error=error)) from None
        if self._config.data_stream and not stamped:
            rest = value.lstrip()[1:].lstrip()
            value = b'{"@timestamp":%d%b%b' % (message.timestamp, b"" if rest.startswith(b"}") else b",", rest)
        # Valid JSON has line breaks only between its tokens.
        return value.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"

    def _id(self, message: Message) -> str:
        origin = self._config.id
        if origin == "key":
            if message.key is None:
                raise Rejected(
                    tr("the message has no key to be its id. Give it one, or set id: position or {{field: NAME}}")
                )
            return field_text(message, "key")
        if not isinstance(origin, IdField):
            return self._context.position(message)
        if message.value is not None:
            return field_text(Message(value=message.value.removeprefix(BOM_UTF8)), f"value.{origin.field}")
        try:
            return field_text(Message(value=message.key), f"value.{origin.field}")
        except Rejected:
            raise Rejected(
                tr(
                    "the value is null, and the key is no JSON object with {field}, so it names nothing to delete",
                    field=origin.field,
                )
            ) from None


_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def complete(client: Elasticsearch, actions: Sequence[Action]) -> None:
    """Copy those values from each document's last version, be it stored or earlier among these actions.

    The server's own partial update would round long numbers, and keep the members that an object has lost.
    """
    places = list(dict.fromkeys((action.index, action.id) for action in actions if action.unchanged))
    if not places:
        return
    found = client.mget(docs=[{"_index": index, "_id": id} for index, id in places])["docs"]
    latest = dict(zip(places, map(_source, found), strict=True))
    for action in actions:
        if (place := (action.index, action.id)) not in latest:
            continue
        try:
            members = _members(action.document or b"{}")
        except ValueError:
            continue  # A name is not UTF-8, so the server will refuse the document.
        if action.unchanged:
            members = {name: latest[place][name] for name in action.unchanged if name in latest[place]} | members
            action.lines = action.lines.removesuffix(action.document) + msgspec.json.encode(members) + b"\n"
            action.unchanged = ()
        latest[place] = members


def _source(found: dict[str, Any]) -> dict[str, Any]:
    if (error := found.get("error")) and error.get("type") != "index_not_found_exception":
        raise failure(403 if error.get("type") == "security_exception" else 503, error, f" for {found['_index']}")
    source: dict[str, Any] = found.get("_source", {})
    return source
