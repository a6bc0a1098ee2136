"""Kafka clients with the settings that every part of Duto agrees on."""

import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka import Message as Record
from confluent_kafka.admin import AdminClient

from duto_i18n import tr
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

TIMEOUT = 10.0
"""Seconds that one request to Kafka may take."""

TOPIC_MAX_BYTES = 2 * 1024 * 1024
"""`max.message.bytes` of a node's topic: the largest record, with room for its batch."""

DEAD_LETTER_MAX_BYTES = 2 * TOPIC_MAX_BYTES

_NEEDS_A_PERSON = ("AUTHORIZATION", "AUTHENTICATION", "SSL", "TOO_LARGE", "INVALID_RECORD", "POLICY", "INVALID_CONFIG")


@dataclass(frozen=True)
class Cluster:
    """librdkafka's settings for reaching a cluster."""

    settings: Mapping[str, str] = field(repr=False)

    def config(self, more: Mapping[str, Any]) -> dict[str, Any]:
        quick_return = {"reconnect.backoff.max.ms": 1000, "socket.keepalive.enable": True, "socket.nagle.disable": True}
        return {
            "client.id": "duto",
            "log_level": 0,
            "enable.metrics.push": False,
            **quick_return,
            **self.settings,
            **more,
        }

    def admin(self, more: Mapping[str, Any] = {}) -> AdminClient:
        return AdminClient(self.config(more))

    def producer(self, more: Mapping[str, Any] = {}) -> Producer:
        """Idempotent, and uncompressed so that a reader's memory is bounded by the bytes that it fetches."""
        defaults = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "allow.auto.create.topics": False,
            "linger.ms": 5,
            "batch.num.messages": 100_000,
            "message.max.bytes": DEAD_LETTER_MAX_BYTES,
            "message.timeout.ms": int(TIMEOUT * 1000),
            "queue.buffering.max.kbytes": 32 * 1024,
            "retry.backoff.ms": 20,
        }
        return Producer(self.config(defaults | dict(more)))

    def consumer(self, more: Mapping[str, Any]) -> Consumer:
        """Sees committed messages only, commits nothing by itself, and never skips to another offset."""
        defaults = {
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "fetch.queue.backoff.ms": 10,
            "fetch.error.backoff.ms": 100,
            "fetch.max.bytes": 8 * 1024 * 1024,
            "queued.max.messages.kbytes": 16 * 1024,
            "queued.min.messages": 50_000,
        }
        return Consumer(self.config(defaults | dict(more)))

    def scanner(self, *, committed: bool = True) -> "closing[Consumer]":
        """A consumer for `scan`. It joins no group."""
        settings = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"}
        isolation = "read_committed" if committed else "read_uncommitted"
        return closing(self.consumer({"group.id": "_duto-scan", "isolation.level": isolation, **settings}))

    def require_topics(self, ids: Mapping[str, str]) -> None:
        """Check that each name still means the topic with that id."""
        admin = self.admin()
        for name, future in admin.describe_topics(TopicCollection(list(ids)), request_timeout=TIMEOUT).items():
            if str(future.result().topic_id) != ids[name]:
                raise Misconfigured(
                    tr("topic {name} was replaced outside Duto. Delete it, and Duto makes its own again", name=name)
                )


def scan(scanner: Consumer, topic: str, spans: Mapping[int, range], timeout: float = TIMEOUT) -> Generator[Record]:
    """The committed records within each partition's span of offsets. A span may reach past the end."""
    return scan_all(scanner, {(topic, partition): span for partition, span in spans.items()}, timeout)


def scan_all(scanner: Consumer, spans: Mapping[tuple[str, int], range], timeout: float = TIMEOUT) -> Generator[Record]:
    """The same for several topics at once, by topic and partition."""
    pending = {place for place, span in spans.items() if span}
    scanner.assign([TopicPartition(*place, spans[place].start) for place in pending])
    deadline = time.monotonic() + timeout
    try:
        while pending:
            record = scanner.poll(0.1)
            if record is None:
                if time.monotonic() > deadline:
                    raise Unavailable(f"Kafka did not answer in time while reading {min(pending)[0]}")
                continue
            deadline = time.monotonic() + timeout
            error, offset = record.error(), record.offset() or 0
            place = record.topic() or "", record.partition() or 0
            if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:  # The group is never used.
                continue
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if not error and offset in spans[place]:
                yield record
            if error or offset >= spans[place].stop - 1:
                pending.discard(place)
    finally:
        scanner.unassign()


def deliver(producer: Producer, topic: str, records: Iterable[tuple[bytes, bytes | None]]) -> int:
    """Send keys and values outside any transaction, and wait until Kafka has all. Returns the last offset."""
    errors: list[KafkaError] = []
    last = -1

    def delivered(error: KafkaError | None, record: Record) -> None:
        nonlocal last
        if error:
            errors.append(error)
        last = record.offset() or 0

    for key, value in records:
        try:
            producer.produce(topic, value, key, on_delivery=delivered)
        except BufferError:
            producer.flush()
            producer.produce(topic, value, key, on_delivery=delivered)
        if errors:
            break
    producer.flush()
    if errors:
        raise KafkaException(errors[0])
    return last


def kafka_failure(error: KafkaError) -> Failure:
    if any(word in error.name() for word in _NEEDS_A_PERSON):
        return Misconfigured(f"Kafka refused: {error.str()}")
    return Unavailable(f"waiting for Kafka: {error.str()}")
