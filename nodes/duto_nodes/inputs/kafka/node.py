"""Runs `input.kafka`: turns the source's records into messages, in the configured format."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import msgspec
from confluent_kafka import KafkaException
from confluent_kafka import Message as Record

from duto_i18n import join, plain, tr, trn
from duto_nodes.connections.kafka import TIMESTAMP_HEADER, ClusterConnection, request_failure
from duto_nodes.formats import changes
from duto_nodes.inputs.kafka.checkpoints import OffsetCheckpoints
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.fetcher import Fetcher, missing_topic_error
from duto_nodes.inputs.kafka.topics import SourceTopics
from duto_runtime.kafka.clients import DEAD_LETTER_MAX_BYTES
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES, Message, record_size
from duto_runtime.sdk.node import Context, Input, Read

if TYPE_CHECKING:
    from duto_nodes.inputs.kafka.decoder import MessageDecoder

_MAX_DEAD_LETTER_BYTES = DEAD_LETTER_MAX_BYTES - MAX_MESSAGE_BYTES
_EXCERPT_BYTES = 64 * 1024
_MAX_LISTED = 10
_CHANGE_EVENT_HEADERS = {changes.OP_HEADER, changes.SCHEMA_HEADER, changes.TABLE_HEADER, changes.POSITION_HEADER}
_OUTPUT_CONTROL_HEADERS = {changes.OP_HEADER, changes.TYPES_HEADER, changes.UNCHANGED_HEADER, changes.JSON_NULLS_HEADER}
"""The headers that make an Output upsert rows and change types. Only a complete change event may carry them."""
_NO_HEADERS: dict[str, Any] = {}

Rejections = list[tuple[Message, str]]


class KafkaInput(Input[KafkaInputConfig]):
    def __init__(self, config: KafkaInputConfig, context: Context) -> None:
        super().__init__(config, context)
        self._resources = ExitStack()
        self._decoder: MessageDecoder | None = None

    def open(self) -> None:
        config, context, enter = self.config, self.context, self._resources.enter_context
        if config.format != "raw":
            from duto_nodes.inputs.kafka import decoder  # It loads fastavro and httpx, which are slow to import.

            self._decoder = enter(closing(decoder.MessageDecoder(config)))
        connection = ClusterConnection(config.cluster(context.cluster), fail_fast=True)
        self._topics = enter(closing(SourceTopics(config, context, connection)))
        self._checkpoints = OffsetCheckpoints(
            context.checkpoints,
            latest=config.start == "latest" and not context.reload,
            on_gap=config.on_gap,
            replay_command=f"duto replay {context.pipeline} {context.node}",  # verbatim
        )
        group = f"{context.pipeline}-n{context.node}"
        self._fetcher = enter(closing(Fetcher(config, group, connection, self._topics, self._checkpoints)))

    def close(self) -> None:
        self._resources.close()

    def check(self) -> str:
        self.open()
        try:
            names = sorted({source.topic for source in self._topics.list_partitions()})
        except KafkaException as error:
            raise request_failure(error.args[0], tr("list its topics")) from None
        for name in set(self.config.topics).difference(names):
            raise missing_topic_error(name)
        self._topics.require_read(names)
        findings = [
            tr("connected to Kafka"),
            tr("can read {topics}", topics=_abridged(names, ", ")) if names else tr("no topic matches `pattern` yet"),
        ]
        if self._decoder and self._decoder.registry:
            self._decoder.registry.ping()
            findings.append(tr("the Schema Registry answers"))
        return join("; ", findings)

    def read(self) -> Read:
        try:
            records = self._fetcher.fetch()
        except KafkaException as error:
            raise request_failure(error.args[0], tr("read the source")) from None
        originals, rejections = _to_messages(records)
        needs_no_conversion = self._decoder is None and _are_small(originals)
        messages = originals if needs_no_conversion else self._convert(originals, rejections)
        warnings, self._fetcher.warnings = self._fetcher.warnings, []
        if len(warnings) > _MAX_LISTED:
            for warning in warnings:
                self.context.log.error(plain(warning))
        dead_letters = [self._dead_letter(message, reason) for message, reason in rejections]
        return Read(
            messages, self._checkpoints.take_uncommitted(), dead_letters, warning=_abridged(warnings, "; ") or None
        )

    def _convert(self, originals: list[Message], rejections: Rejections) -> list[Message]:
        """Returns the messages in the node's format, and adds those that are invalid or too large to `rejections`."""
        messages: list[Message] = []
        if decoder := self._decoder:
            decoder.begin_batch()
        for original in originals:
            try:
                if decoder and len(original.value or b"") <= _MAX_DEAD_LETTER_BYTES:
                    messages += _require_size_limits(decoder.convert(original))
                else:
                    messages += _require_size_limits([original])
            except Rejected as error:
                rejections.append((original, str(error)))
        return messages

    def _dead_letter(self, message: Message, reason: str) -> tuple[Message, str]:
        """Makes a rejected message small enough to store, and gives it an origin that is unique.

        A recreated topic reuses offsets, so its id is added to its name.
        """
        source = self._fetcher.assignment[message.topic, message.partition]
        if not self._checkpoints.is_original_topic(source):
            message.topic = f"{source.topic}@{source.topic_id}"
        if record_size(message.key, message.value, message.headers) > _MAX_DEAD_LETTER_BYTES:
            message.key, message.value, message.headers = None, (message.value or b"")[:_EXCERPT_BYTES], None
            note = tr(
                "Only the value's first {size:,} bytes are kept here; the whole is at the source", size=_EXCERPT_BYTES
            )
            reason = join(". ", [reason, note])
        return message, reason


def _to_messages(records: Iterable[Any]) -> tuple[list[Message], Rejections]:
    messages: list[Message] = []
    rejections: Rejections = []
    record: Record
    for record in records:
        timestamp = record.timestamp()[1]
        message = Message(
            record.key(),
            record.value(),
            None,
            "",
            record.topic() or "",
            record.partition() or 0,
            record.offset() or 0,
            timestamp,
        )
        try:
            headers: Any = record.headers() or []
        except (SystemError, UnicodeError):  # The client raises either, and `headers` must not be called again.
            rejections.append((message, tr("the name of a header is not UTF-8 text, so no header could be kept")))
            continue
        by_name = dict(headers) if headers else _NO_HEADERS
        has_control_header = by_name and not _OUTPUT_CONTROL_HEADERS.isdisjoint(by_name)
        if has_control_header and not by_name.keys() >= _CHANGE_EVENT_HEADERS:
            headers = [header for header in headers if header[0] not in _OUTPUT_CONTROL_HEADERS]
        if TIMESTAMP_HEADER not in by_name and timestamp >= 0:
            headers.append((TIMESTAMP_HEADER, b"%d" % timestamp))
        message.headers = headers
        messages.append(message)
    return messages, rejections


def _are_small(messages: list[Message]) -> bool:
    """Says whether every message is certainly within the size limits, with no Python code run for each."""
    return max(map(len, map(msgspec.msgpack.encode, messages)), default=0) < MAX_MESSAGE_BYTES


def _require_size_limits(messages: list[Message]) -> list[Message]:
    """Returns the messages, or raises `Rejected` if one is too large.

    The runtime would reject it too, but its dead letter would hold the converted message, not the original bytes.
    """
    for message in messages:
        size, limit = len(message.value or b""), MAX_MESSAGE_BYTES
        if size > limit:
            raise Rejected(tr("the value comes to {size:,} bytes, and the limit is {limit:,}", size=size, limit=limit))
        size, limit = record_size(message.key, message.value, message.headers), MAX_RECORD_BYTES
        if size > limit:
            raise Rejected(
                tr("key, value and headers come to {size:,} bytes, and the limit is {limit:,}", size=size, limit=limit)
            )
    return messages


def _abridged(items: list[str], separator: str) -> str:
    """Joins the first items, and counts the rest."""
    omitted = len(items) - _MAX_LISTED
    more = [trn("and {count} more", "and {count} more", omitted)] if omitted > 0 else []
    return join(separator, items[:_MAX_LISTED] + more)
