"""Makes Kafka clients with the settings that all of Duto shares, and reads and writes simple records with them."""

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
"""The seconds that one request to Kafka may take."""

TOPIC_MAX_BYTES = 2 * 1024 * 1024
"""The `max.message.bytes` of a node's topic: the largest record, with room for its batch."""

DEAD_LETTER_MAX_BYTES = 2 * TOPIC_MAX_BYTES

_MISCONFIGURED_ERRORS = (
    "AUTHORIZATION",
    "AUTHENTICATION",
    "SSL",
    "TOO_LARGE",
    "INVALID_RECORD",
    "POLICY",
    "INVALID_CONFIG",
)
"""Words in the names of the Kafka errors that no retry can fix."""


@dataclass(frozen=True)
class Cluster:
    """Makes clients for one Kafka cluster, from librdkafka's settings for reaching it."""

    settings: Mapping[str, str] = field(repr=False)

    def config(self, more: Mapping[str, Any]) -> dict[str, Any]:
        fast_reconnect = {
            "reconnect.backoff.max.ms": 1000,
            "socket.keepalive.enable": True,
            "socket.nagle.disable": True,
        }
        return {
            "client.id": "duto",
            "log_level": 0,
            "enable.metrics.push": False,
            **fast_reconnect,
            **self.settings,
            **more,
        }

    def admin(self, more: Mapping[str, Any] = {}) -> AdminClient:
        return AdminClient(self.config(more))

    def producer(self, more: Mapping[str, Any] = {}) -> Producer:
        """Makes an idempotent producer. It does not compress, so the bytes that a reader fetches bound its memory."""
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
        """Makes a consumer that sees only committed messages, never auto-commits, and never resets its offset."""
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
        """Makes a consumer for `scan`. It joins no group."""
        settings = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"}
        isolation = "read_committed" if committed else "read_uncommitted"
        return closing(self.consumer({"group.id": "_duto-scan", "isolation.level": isolation, **settings}))

    def require_topics(self, ids: Mapping[str, str]) -> None:
        """Raises unless each of these topic names still belongs to the topic with that id."""
        admin = self.admin()
        for name, future in admin.describe_topics(TopicCollection(list(ids)), request_timeout=TIMEOUT).items():
            if str(future.result().topic_id) != ids[name]:
                raise Misconfigured(
                    tr("the topic {topic} was replaced outside Duto. Delete it, and Duto recreates its own", topic=name)
                )


def scan(scanner: Consumer, topic: str, ranges: Mapping[int, range], timeout: float = TIMEOUT) -> Generator[Record]:
    """Yields a topic's records within an offset range for each partition. A range may reach past the end."""
    return scan_all(scanner, {(topic, partition): offsets for partition, offsets in ranges.items()}, timeout)


def scan_all(scanner: Consumer, ranges: Mapping[tuple[str, int], range], timeout: float = TIMEOUT) -> Generator[Record]:
    """Works like `scan` for several topics at once. The ranges are given by topic and partition."""
    pending = {place for place, offsets in ranges.items() if offsets}
    scanner.assign([TopicPartition(*place, ranges[place].start) for place in pending])
    deadline = time.monotonic() + timeout
    try:
        while pending:
            record = scanner.poll(0.1)
            if record is None:
                if time.monotonic() > deadline:
                    raise Unavailable(tr("Kafka did not answer in time while reading {topic}", topic=min(pending)[0]))
                continue
            deadline = time.monotonic() + timeout
            error, offset = record.error(), record.offset() or 0
            place = record.topic() or "", record.partition() or 0
            if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:  # The group is never used.
                continue
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if not error and offset in ranges[place]:
                yield record
            if error or offset >= ranges[place].stop - 1:
                pending.discard(place)
    finally:
        scanner.unassign()


def deliver(producer: Producer, topic: str, records: Iterable[tuple[bytes, bytes | None]]) -> int:
    """Sends keys and values outside any transaction, waits until Kafka has them all, and returns the last offset."""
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
    """Classifies an error of Kafka's client."""
    if any(word in error.name() for word in _MISCONFIGURED_ERRORS):
        return Misconfigured(tr("Kafka refused: {error}", error=error.str()))
    return Unavailable(tr("waiting for Kafka: {error}", error=error.str()))
