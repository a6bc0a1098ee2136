"""Decodes the Kafka Input's messages from its `format`: JSON, Avro or Debezium."""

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

_SCHEMA_ID_HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}


class _Schema(NamedTuple):
    decoder: AvroDecoder
    connect_schema: bytes | None


class MessageDecoder:
    """Converts source messages to JSON or to change events. The format `raw` does not use it."""

    def __init__(self, config: KafkaInputConfig) -> None:
        self._config = config
        try:
            self._inline_decoder = AvroDecoder(config.avro_schema) if config.avro_schema else None
        except ValueError as error:
            raise Misconfigured(tr("`avro_schema` cannot be used: {error}", error=error)) from None
        self.registry = Registry(config.schema_registry) if config.schema_registry else None
        self._unwrapper = Unwrapper(config.key, config.columns)
        self._schema = lru_cache(maxsize=1024)(self._fetch_schema)
        self._schema_errors: dict[int | UUID, str] = {}
        is_decoded = {"value": True, "key": config.avro_keys or config.format == "debezium"}
        self._dropped_headers = {
            header for part, header in _SCHEMA_ID_HEADERS.items() if self.registry and is_decoded[part]
        }
        converters = {"json": _convert_json, "avro": self._convert_avro, "debezium": self._convert_debezium}
        self.convert = converters[config.format]
        """Returns the messages that one source message becomes, without changing it. Raises `Rejected`."""

    def close(self) -> None:
        if self.registry:
            self.registry.close()

    def begin_batch(self) -> None:
        """Forgets failed lookups, so that the registry is asked for a missing schema once in each batch."""
        self._schema_errors.clear()

    def _convert_avro(self, message: Message) -> list[Message]:
        key, value = message.key, self._decode(message, "value", message.value)
        if self._config.avro_keys and (document := self._decode(message, "key", key)):
            key = msgspec.json.decode(document.json).encode() if document.json.startswith(b'"') else document.json
        return [self._replace_content(message, key, value.json if value else None)]

    def _convert_debezium(self, message: Message) -> list[Message]:
        key, value = self._decode(message, "key", message.key), self._decode(message, "value", message.value)
        return self._unwrapper.unwrap(self._replace_content(message, None, None), key, value)

    def _replace_content(self, message: Message, key: bytes | None, value: bytes | None) -> Message:
        headers = [header for header in message.headers or () if header[0] not in self._dropped_headers]
        return msgspec.structs.replace(message, key=key, value=value, headers=headers)

    def _decode(self, message: Message, part: str, content: bytes | None) -> Document | None:
        """Decodes the message's `part`, which is `key` or `value`, to JSON. Returns None for null."""
        if content is None:
            return None
        try:
            if self.registry is None:
                return Document(self._inline_decoder.decode(content) if self._inline_decoder else content)
            header = message.header(_SCHEMA_ID_HEADERS[part])
            is_debezium_key = part == "key" and self._config.format == "debezium"
            # Kafka Connect has a separate converter for keys, so a key that names no schema is not Avro.
            if is_debezium_key and not header and content[:1] > b"\x01":
                return Document(content)
            schema_id, rest = _split_schema_id(header or content)
            schema = self._schema(schema_id)
            return Document(schema.decoder.decode(content if header else rest, framed=True), schema.connect_schema)
        except Rejected as error:
            if part == "key":
                raise Rejected(tr("the key cannot be read: {error}", error=error)) from None
            raise Rejected(tr("the value cannot be read: {error}", error=error)) from None

    def _fetch_schema(self, schema_id: int | UUID) -> _Schema:
        assert self.registry is not None
        is_debezium = self._config.format == "debezium"
        if schema_id not in self._schema_errors:
            try:
                registered = self.registry.schema(schema_id)
                decoder = AvroDecoder(registered.schema, registered.references, logical_types=not is_debezium)
                connect_schema = msgspec.json.encode(from_avro(decoder.schema, decoder.named)) if is_debezium else None
                return _Schema(decoder, connect_schema)
            except (ValueError, RecursionError) as error:
                self._schema_errors[schema_id] = tr("schema {id} cannot be used: {error}", id=schema_id, error=error)
            except Rejected as error:
                self._schema_errors[schema_id] = str(error)
        raise Rejected(self._schema_errors[schema_id])


def _convert_json(message: Message) -> list[Message]:
    if message.value is not None:
        require_json(message.value)
    return [message]


def _split_schema_id(content: bytes) -> tuple[int | UUID, bytes]:
    """Splits the registry's wire format into the schema's id or GUID, and the bytes that follow it."""
    if content[:1] == b"\x00" and len(content) >= 5:
        return int.from_bytes(content[1:5], signed=True), content[5:]
    if content[:1] == b"\x01" and len(content) >= 17:
        return UUID(bytes=content[1:17]), content[17:]
    raise Rejected(tr("it names no schema, as the Schema Registry's wire format does in a prefix or a header"))
