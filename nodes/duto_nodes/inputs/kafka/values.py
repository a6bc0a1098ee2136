"""Reading messages in the node's `format`."""

from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

import msgspec

from duto_i18n import tr
from duto_nodes.connections.schema_registry.client import Registry
from duto_nodes.formats.avro_to_json import AvroDecoder
from duto_nodes.formats.connect_types import from_avro
from duto_nodes.formats.debezium import Document, Unwrapper
from duto_nodes.formats.json_text import require_json
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Message

_ID_HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}


class _Known(NamedTuple):
    decoder: AvroDecoder
    connect_schema: bytes | None


class Values:
    """For every format but `raw`."""

    def __init__(self, config: KafkaInputConfig) -> None:
        self._config = config
        try:
            self._inline = AvroDecoder(config.avro_schema) if config.avro_schema else None
        except ValueError as error:
            raise Misconfigured(tr("`avro_schema` cannot be used: {error}", error=error)) from None
        self.registry = Registry(config.schema_registry) if config.schema_registry else None
        self._unwrapper = Unwrapper(config.key, config.columns)
        self._known = lru_cache(maxsize=1024)(self._look_up)
        self._unknown: dict[int | UUID, str] = {}
        decoded = {"value": True, "key": config.avro_keys or config.format == "debezium"}
        self._spent = {header for part, header in _ID_HEADERS.items() if self.registry and decoded[part]}
        self.convert = {"json": _json, "avro": self._avro, "debezium": self._debezium}[config.format]
        """The messages that one becomes; it is itself left as it is. Raises `Rejected`."""

    def close(self) -> None:
        if self.registry:
            self.registry.close()

    def begin_batch(self) -> None:
        """A schema that the registry lacks is asked for once in each batch."""
        self._unknown.clear()

    def _avro(self, message: Message) -> list[Message]:
        key, value = message.key, self._document(message, "value", message.value)
        if self._config.avro_keys and (found := self._document(message, "key", key)):
            key = msgspec.json.decode(found.json).encode() if found.json.startswith(b'"') else found.json
        return [self._with(message, key, value.json if value else None)]

    def _debezium(self, message: Message) -> list[Message]:
        key, value = self._document(message, "key", message.key), self._document(message, "value", message.value)
        return self._unwrapper.unwrap(self._with(message, None, None), key, value)

    def _with(self, message: Message, key: bytes | None, value: bytes | None) -> Message:
        headers = [header for header in message.headers or () if header[0] not in self._spent]
        return msgspec.structs.replace(message, key=key, value=value, headers=headers)

    def _document(self, message: Message, part: str, content: bytes | None) -> Document | None:
        if content is None:
            return None
        try:
            if self.registry is None:
                return Document(self._inline.decode(content) if self._inline else content)
            header = message.header(_ID_HEADERS[part])
            if part == "key" and self._config.format == "debezium" and not header and content[:1] > b"\x01":
                return Document(content)  # Connect's keys have a converter of their own.
            id, rest = _schema_id(header or content)
            known = self._known(id)
            return Document(known.decoder.decode(content if header else rest, framed=True), known.connect_schema)
        except Rejected as error:
            raise Rejected(tr("the {part} cannot be read: {error}", part=part, error=error)) from None

    def _look_up(self, id: int | UUID) -> _Known:
        assert self.registry is not None
        debezium = self._config.format == "debezium"
        if id not in self._unknown:
            try:
                found = self.registry.schema(id)
                decoder = AvroDecoder(found.schema, found.references, logical_types=not debezium)
                connect = msgspec.json.encode(from_avro(decoder.schema, decoder.named)) if debezium else None
                return _Known(decoder, connect)
            except (ValueError, RecursionError) as error:
                self._unknown[id] = tr("schema {id} cannot be used: {error}", id=id, error=error)
            except Rejected as error:
                self._unknown[id] = str(error)
        raise Rejected(self._unknown[id])


def _json(message: Message) -> list[Message]:
    if message.value is not None:
        require_json(message.value)
    return [message]


def _schema_id(content: bytes) -> tuple[int | UUID, bytes]:
    """The id that it begins with, and the rest."""
    if content[:1] == b"\x00" and len(content) >= 5:
        return int.from_bytes(content[1:5], signed=True), content[5:]
    if content[:1] == b"\x01" and len(content) >= 17:
        return UUID(bytes=content[1:17]), content[17:]
    raise Rejected(tr("it names no schema, as the Schema Registry's wire format does in a prefix or a header"))
