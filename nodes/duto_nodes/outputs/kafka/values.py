"""Putting values into the node's `format`."""

import time
from collections.abc import Callable
from functools import partial

from duto_i18n import tr
from duto_nodes.connections.schema_registry.client import Registered, Registry
from duto_nodes.formats.changes import UNCHANGED_HEADER, read_unchanged
from duto_nodes.formats.json_text import require_json
from duto_nodes.formats.json_to_avro import AvroEncoder
from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Headers

LATEST_SECONDS = 30.0
"""How long a subject's latest schema is used before the registry is asked again."""

Encode = Callable[[bytes], bytes]
"""Raises `Rejected`."""


class Values:
    """For the formats `json` and `avro`."""

    def __init__(self, config: KafkaOutputConfig) -> None:
        self._config = config
        self._inline = AvroEncoder(config.avro_schema) if config.avro_schema else None
        self._registry = Registry(config.schema_registry) if config.schema_registry else None
        self._known: dict[str, tuple[float, Encode]] = {}

    def close(self) -> None:
        if self._registry:
            self._registry.close()

    def encoder(self, topic: str) -> Encode:
        if self._registry is None:
            return self._inline.encode if self._inline else require_json
        subject = self._subject(topic)
        if subject not in self._known or (not self._inline and time.monotonic() > self._known[subject][0]):
            found = self._look_up(self._registry, subject)
            found = found or self._registry.register(subject, self._config.avro_schema or "")
            encode = partial((self._inline or _encoder(subject, found)).encode, prefix=found.prefix)
            self._known[subject] = time.monotonic() + LATEST_SECONDS, encode
        return self._known[subject][1]

    def require_whole(self, headers: Headers | None) -> None:
        """Raises `Rejected` for an update that leaves columns out, where the format cannot say so."""
        if self._config.format == "avro" and (names := dict(headers or ()).get(UNCHANGED_HEADER)):
            raise Rejected(
                tr(
                    "the update leaves {names} unchanged, which Avro would write as null. Have the source "
                    "send whole rows, as with REPLICA IDENTITY FULL",
                    names=", ".join(read_unchanged(names))[:200],
                )
            )

    def check(self, topic: str | None) -> str | None:
        """What works of the registry, if there is one. Registers nothing."""
        if self._registry is None:
            return None
        if topic is None and self._config.subject is None:
            self._registry.ping()
            return tr("the Schema Registry answers")
        subject = self._subject(topic or "")
        if (found := self._look_up(self._registry, subject)) is None:
            self._registry.ping()
            return tr("the schema is yet to be registered under {subject}", subject=subject)
        _encoder(subject, found)
        return tr("subject {subject} has the schema, with id {found_id}", subject=subject, found_id=found.id)

    def _subject(self, topic: str) -> str:
        return self._config.subject or f"{topic}-value"

    def _look_up(self, registry: Registry, subject: str) -> Registered | None:
        """None if the schema is to be registered."""
        schema = self._config.avro_schema
        found = registry.find(subject, schema) if schema else registry.latest(subject)
        if found is None and not (schema and self._config.register_schema):
            fix = tr("turn on `register_schema`") if schema else "set `avro_schema`"
            raise Misconfigured(
                tr(
                    "the Schema Registry lacks the schema of subject {subject}. Register it, or {fix}",
                    subject=subject,
                    fix=fix,
                )
            )
        return found


def _encoder(subject: str, found: Registered) -> AvroEncoder:
    try:
        return AvroEncoder(found.schema, found.references)
    except ValueError as error:
        raise Misconfigured(
            tr("the schema of subject {subject} cannot be used: {error}", subject=subject, error=error)
        ) from None
