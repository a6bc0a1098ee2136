"""Writes a node's topics in Kafka transactions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import msgspec
from confluent_kafka import Producer, TopicPartition

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.kafka.librdkafka import send_offsets
from duto_runtime.kafka.partitioner import ANY, partitioner
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES, Message, Result, record_size
from duto_runtime.sdk.spec import Target

Outgoing = Message | Result

_CHECKED_TOGETHER = 128
"""How many messages have their size checked together, which is much quicker than one by one."""
_route, _key = attrgetter("route"), attrgetter("key")


def unsendable(messages: Sequence[Outgoing], targets: Mapping[str, Target]) -> Iterator[tuple[int, str]]:
    """Yields the index of each message that no retry could get into its topic, with the reason."""
    for start in range(0, len(messages), _CHECKED_TOGETHER):
        chunk = messages[start : start + _CHECKED_TOGETHER]
        if len(chunk) == 1 or not _are_within_limits(chunk, targets):
            for index, message in enumerate(chunk, start):
                if reason := _why_unsendable(message, targets):
                    yield index, reason


def _are_within_limits(messages: Sequence[Outgoing], targets: Mapping[str, Target]) -> bool:
    """Checks many messages at once. A header's framing counts for at most three times its size in MessagePack."""
    for route in set(map(_route, messages)):
        if route not in targets or (targets[route].compact and None in map(_key, messages)):
            return False
    return len(msgspec.msgpack.encode(messages)) < MAX_MESSAGE_BYTES // 4


def _why_unsendable(message: Outgoing, targets: Mapping[str, Target]) -> str | None:
    target = targets.get(message.route)
    if target is None:
        route, routes = repr(message.route[:200]), ", ".join(sorted(filter(None, targets)))
        if not routes:
            return tr("route {route} is not among the node's routes (none). Add it to `routes`", route=route)
        return tr(
            "route {route} is not among the node's routes ({routes}). Add it to `routes`", route=route, routes=routes
        )
    if target.compact and message.key is None:
        return tr("the message has no key, and the compacted topic {topic} needs one", topic=target.name)
    if (size := len(message.value or b"")) > MAX_MESSAGE_BYTES:
        return tr("the value has {size:,} bytes, and the limit is {limit:,}", size=size, limit=MAX_MESSAGE_BYTES)
    if (size := record_size(message.key, message.value, message.headers)) > MAX_RECORD_BYTES:
        return tr(
            "key, value and headers have {size:,} bytes together, and the limit is {limit:,}",
            size=size,
            limit=MAX_RECORD_BYTES,
        )
    return None


def fence(cluster: Cluster, transactional_id: str) -> Producer:
    """Takes over a transactional id: its open transaction ends, and its previous producer can write no more."""
    producer = cluster.producer(
        {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": 30_000,
            # A transaction that follows another closely is refused until the markers of the first are written.
            "retry.backoff.ms": 2,
            "queue.buffering.max.messages": 200_000,
        }
    )
    producer.init_transactions(TIMEOUT)
    return producer


class Writer:
    """The producer of one attempt. A transaction that fails stays open until the next writer with its id aborts it."""

    def __init__(self, producer: Producer, targets: Mapping[str, Target]) -> None:
        self.producer = producer
        self._topics = {route: (target.name, partitioner(target)) for route, target in targets.items()}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.producer.begin_transaction()
        yield
        self.commit()

    def commit(self) -> None:
        self.producer.commit_transaction(2 * TIMEOUT)

    def add_offsets(self, offsets: list[TopicPartition], group: object) -> None:
        send_offsets(self.producer, offsets, group)

    def send(self, messages: Iterable[Outgoing], delivered: Callable[..., None] | None = None) -> None:
        """Produces each message to the topic of its route."""
        produce: Any = self.producer.produce
        topics = self._topics
        for message in messages:
            topic, partition_of = topics[message.route]
            key = message.key
            try:
                # The arguments before the headers are two callbacks and a timestamp. Keywords would be 20% slower.
                produce(
                    topic,
                    message.value,
                    key,
                    partition_of(key) if partition_of else ANY,
                    delivered,
                    None,
                    0,
                    message.headers,
                )
            except BufferError:
                self.producer.flush()
                self.send([message], delivered)

    def store(self, topic: str, records: Iterable[tuple[bytes, bytes | None]], partition: int = -1) -> None:
        """Produces keys and values to one of Duto's own topics. Without a `partition`, each key picks one."""
        for key, value in records:
            try:
                self.producer.produce(topic, value, key, partition)
            except BufferError:
                self.producer.flush()
                self.producer.produce(topic, value, key, partition)
