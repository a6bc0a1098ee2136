"""Converts values to the node's `format`."""

import time
from collections.abc import Callable
from functools import partial

from duto_i18n import join, tr
from duto_nodes.connections.schema_registry.client import RegisteredSchema, Registry
from duto_nodes.formats.changes import UNCHANGED_HEADER, read_column_names
from duto_nodes.formats.json_text import require_json
from duto_nodes.formats.json_to_avro import AvroEncoder
from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Headers

SCHEMA_CACHE_SECONDS = 30.0
"""How long a subject's latest schema is used before the registry is asked again."""

Encode = Callable[[bytes], bytes]
"""Converts one value, or raises `Rejected`."""


class ValueEncoders:
    """Gives each topic its encoder, for the formats `json` and `avro`."""

    def __init__(self, config: KafkaOutputConfig) -> None:
        self._config = config
        self._configured = AvroEncoder(config.avro_schema) if config.avro_schema else None
        """The encoder of `avro_schema`, if that is set."""
        self._registry = Registry(config.schema_registry) if config.schema_registry else None
        self._cache: dict[str, tuple[float, Encode]] = {}
        """The expiry time and the encoder of each subject. A configured schema never expires."""

    def close(self) -> None:
        if self._registry:
            self._registry.close()

    def encoder(self, topic: str) -> Encode:
        if self._registry is None:
            return self._configured.encode if self._configured else require_json
        subject = self._subject(topic)
        if subject not in self._cache or (not self._configured and time.monotonic() > self._cache[subject][0]):
            registered = self._look_up(self._registry, subject)
            registered = registered or self._registry.register(subject, self._config.avro_schema or "")
            encode = partial((self._configured or _avro_encoder(subject, registered)).encode, prefix=registered.prefix)
            self._cache[subject] = time.monotonic() + SCHEMA_CACHE_SECONDS, encode
        return self._cache[subject][1]

    def require_whole_row(self, headers: Headers | None) -> None:
        """Raises `Rejected` for an update that leaves columns out, where the format cannot express that."""
        if self._config.format == "avro" and (names := dict(headers or ()).get(UNCHANGED_HEADER)):
            raise Rejected(
                tr(
                    "the update leaves {names} unchanged, which Avro would write as null. Have the source "
                    "send whole rows, as with REPLICA IDENTITY FULL",
                    names=", ".join(read_column_names(UNCHANGED_HEADER, names))[:200],
                )
            )

    def check(self, topic: str | None) -> str | None:
        """Says what works of the registry, if there is one. It registers nothing."""
        if self._registry is None:
            return None
        if topic is None and self._config.subject is None:
            self._registry.ping()
            return tr("the Schema Registry answers")
        subject = self._subject(topic or "")
        if (registered := self._look_up(self._registry, subject)) is None:
            self._registry.ping()
            return tr("the schema is yet to be registered under {subject}", subject=subject)
        _avro_encoder(subject, registered)
        return tr("subject {subject} has the schema, with id {id}", subject=subject, id=registered.id)

    def _subject(self, topic: str) -> str:
        return self._config.subject or f"{topic}-value"

    def _look_up(self, registry: Registry, subject: str) -> RegisteredSchema | None:
        """Returns the subject's schema, or None if the node is to register it."""
        schema = self._config.avro_schema
        registered = registry.find(subject, schema) if schema else registry.latest(subject)
        if registered is None and not (schema and self._config.register_schema):
            cause = tr("the Schema Registry lacks the schema of subject {subject}", subject=subject)
            fix = tr("Register it, or turn on `register_schema`") if schema else tr("Register it, or set `avro_schema`")
            raise Misconfigured(join(". ", [cause, fix]))
        return registered


def _avro_encoder(subject: str, registered: RegisteredSchema) -> AvroEncoder:
    try:
        return AvroEncoder(registered.schema, registered.references)
    except ValueError as error:
        raise Misconfigured(
            tr("the schema of subject {subject} cannot be used: {error}", subject=subject, error=error)
        ) from None
