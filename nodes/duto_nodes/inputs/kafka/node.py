"""The Kafka Input."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import msgspec
from confluent_kafka import KafkaException
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_nodes.connections.kafka import TIMESTAMP_HEADER, Link, failure
from duto_nodes.formats import changes
from duto_nodes.inputs.kafka.checkpoints import Bookmarks
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.fetcher import Feed
from duto_nodes.inputs.kafka.topics import Topics
from duto_runtime.kafka.clients import DEAD_LETTER_MAX_BYTES
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES, Message, record_size
from duto_runtime.sdk.node import Context, Input, Read

if TYPE_CHECKING:
    from duto_nodes.inputs.kafka.values import Values

_LARGEST_LETTER = DEAD_LETTER_MAX_BYTES - MAX_MESSAGE_BYTES
_EXCERPT_BYTES = 64 * 1024
_SHOWN = 10
_CHANGE_EVENT = {changes.OP_HEADER, changes.SCHEMA_HEADER, changes.TABLE_HEADER, changes.POSITION_HEADER}
_STEERING = {changes.OP_HEADER, changes.TYPES_HEADER, changes.UNCHANGED_HEADER}
"""They make an Output upsert and retype, so only a whole change event may bring them."""
_NO_HEADERS: dict[str, Any] = {}

Refusals = list[tuple[Message, str]]


class KafkaInput(Input[KafkaInputConfig]):
    def __init__(self, config: KafkaInputConfig, context: Context) -> None:
        super().__init__(config, context)
        self._resources = ExitStack()
        self._values: Values | None = None

    def open(self) -> None:
        config, context, keep = self.config, self.context, self._resources.enter_context
        if config.format != "raw":
            from duto_nodes.inputs.kafka import values  # loads fastavro and httpx, which start slowly

            self._values = keep(closing(values.Values(config)))
        link = Link(config.cluster(context.cluster), hasty=True)
        self._topics = keep(closing(Topics(config, context, link)))
        self._bookmarks = Bookmarks(
            context.checkpoints,
            latest=config.start == "latest" and not context.reload,
            on_gap=config.on_gap,
            replay=tr("duto replay {pipeline} {node}", pipeline=context.pipeline, node=context.node),
        )
        group = f"{context.pipeline}-n{context.node}"
        self._feed = keep(closing(Feed(config, group, link, self._topics, self._bookmarks)))

    def close(self) -> None:
        self._resources.close()

    def check(self) -> str:
        self.open()
        try:
            names = sorted({place.topic for place in self._topics.survey()})
        except KafkaException as error:
            raise failure(error.args[0], tr("list its topics")) from None
        for name in set(self.config.topics).difference(names):
            raise Misconfigured(tr("topic {name} does not exist. Create it, or correct `topics`", name=name))
        self._topics.require_read(names)
        found = [
            tr("connected to Kafka"),
            f"can read {_some(names, ', ')}" if names else tr("no topic matches `pattern` yet"),
        ]
        if self._values and self._values.registry:
            self._values.registry.ping()
            found.append(tr("the Schema Registry answers"))
        return "; ".join(found)

    def read(self) -> Read:
        try:
            records = self._feed.fetch()
        except KafkaException as error:
            raise failure(error.args[0], tr("read the source")) from None
        originals, refused = _messages(records)
        as_they_are = self._values is None and _are_small(originals)
        messages = originals if as_they_are else self._convert(originals, refused)
        warnings, self._feed.warnings = self._feed.warnings, []
        if len(warnings) > _SHOWN:
            for warning in warnings:
                self.context.log.error(warning)
        letters = [self._letter(message, reason) for message, reason in refused]
        return Read(messages, self._bookmarks.take(), letters, warning=_some(warnings, "; ") or None)

    def _convert(self, originals: list[Message], refused: Refusals) -> list[Message]:
        messages: list[Message] = []
        if values := self._values:
            values.begin_batch()
        for original in originals:
            try:
                if values and len(original.value or b"") <= _LARGEST_LETTER:
                    messages += _fitting(values.convert(original))
                else:
                    messages += _fitting([original])
            except Rejected as error:
                refused.append((original, str(error)))
        return messages

    def _letter(self, message: Message, reason: str) -> tuple[Message, str]:
        """Small enough to store, and with an origin that no message of an earlier topic of that name had."""
        place = self._feed.places[message.topic, message.partition]
        if not self._bookmarks.is_first(place):
            message.topic = f"{place.topic}@{place.topic_id}"
        if record_size(message.key, message.value, message.headers) > _LARGEST_LETTER:
            message.key, message.value, message.headers = None, (message.value or b"")[:_EXCERPT_BYTES], None
            reason += f". Only the value's first {_EXCERPT_BYTES:,} bytes are kept here; the whole is at the source"
        return message, reason


def _messages(records: Iterable[Any]) -> tuple[list[Message], Refusals]:
    messages: list[Message] = []
    refused: Refusals = []
    record: Record
    for record in records:
        time = record.timestamp()[1]
        message = Message(
            record.key(),
            record.value(),
            None,
            "",
            record.topic() or "",
            record.partition() or 0,
            record.offset() or 0,
            time,
        )
        try:
            headers: Any = record.headers() or []
        except (SystemError, UnicodeError):  # The client raises either, and must not be asked again.
            refused.append((message, tr("the name of a header is not UTF-8 text, so no header could be kept")))
            continue
        named = dict(headers) if headers else _NO_HEADERS
        if named and not _STEERING.isdisjoint(named) and not named.keys() >= _CHANGE_EVENT:
            headers = [header for header in headers if header[0] not in _STEERING]
        if TIMESTAMP_HEADER not in named and time >= 0:
            headers.append((TIMESTAMP_HEADER, b"%d" % time))
        message.headers = headers
        messages.append(message)
    return messages, refused


def _are_small(messages: list[Message]) -> bool:
    return max(map(len, map(msgspec.msgpack.encode, messages)), default=0) < MAX_MESSAGE_BYTES


def _fitting(messages: list[Message]) -> list[Message]:
    """The runtime would refuse the same, but would store what the message became, and not its original bytes."""
    for message in messages:
        if (size := len(message.value or b"")) > MAX_MESSAGE_BYTES:
            raise Rejected(
                tr(
                    "the value comes to {size:,} bytes, and the limit is {max_message_bytes:,}",
                    size=size,
                    max_message_bytes=MAX_MESSAGE_BYTES,
                )
            )
        if (size := record_size(message.key, message.value, message.headers)) > MAX_RECORD_BYTES:
            raise Rejected(
                tr(
                    "key, value and headers come to {size:,} bytes, and the limit is {max_record_bytes:,}",
                    size=size,
                    max_record_bytes=MAX_RECORD_BYTES,
                )
            )
    return messages


def _some(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return separator.join(items[:_SHOWN] + more)
