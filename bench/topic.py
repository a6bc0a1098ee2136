"""A Kafka topic that a transactional reader copies the orders to, as a destination."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any

import msgspec
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka import Message as Record
from confluent_kafka.admin import NewTopic, OffsetSpec
from msgspec.structs import asdict

from bench.clock import Timing, time_process, wait_until
from bench.job import Digest
from bench.orders import HEADERS, Order, orders
from bench.run_context import RunContext
from duto_runtime.kafka.clients import TIMEOUT, scan


class Topic:
    def __init__(self, context: RunContext, name: str, group: str = "") -> None:
        """`group` is that of the reader that writes it."""
        self.name = name
        self.group = group
        self._context = context
        self._admin = context.admin

    def create(self, partitions: int = 6) -> None:
        """Creates the topic. It lasts as long as its context."""
        topic = NewTopic(self.name, partitions, config={"message.timestamp.type": "LogAppendTime"})
        self._admin.create_topics([topic])[self.name].result()
        self._context.resources.callback(lambda: self._admin.delete_topics([self.name])[self.name].result())
        self.partitions = list(range(partitions))
        wait_until(self.has_leaders, "the new topic's leaders")

    def has_leaders(self) -> bool:
        try:
            return bool(self.ends(IsolationLevel.READ_COMMITTED))
        except KafkaException:
            return False

    @cached_property
    def partitions(self) -> list[int]:
        return list(self._admin.list_topics(self.name, TIMEOUT).topics[self.name].partitions)

    def loaded(self) -> bool:
        """Checks the offsets that commit with the messages. The reader's own topic must hold no transaction markers."""
        return sum(self._context.group_offsets(self.group).values()) >= self._context.messages and self.settled()

    def settled(self) -> bool:
        """Says whether the topic has no open transaction."""
        return self.ends(IsolationLevel.READ_COMMITTED) == self.ends(IsolationLevel.READ_UNCOMMITTED)

    def check(self) -> None:
        """Keys, values and headers, as a `read_committed` consumer gets them."""
        _expected(self._context.messages).require(self.digest(), f"topic {self.name}")

    def check_totals(self) -> None:
        """Checks the topic for orders that were given a `total`, however the JSON is spelled."""
        found = (flat(each.key(), _respelled(each.value() or b""), each.headers() or ()) for each in self.records())
        _with_totals(self._context.messages).require(Digest.of(found), f"topic {self.name}")

    def digest(self) -> Digest:
        return Digest.of(flat(record.key(), record.value(), record.headers() or ()) for record in self.records())

    def count(self) -> int:
        return sum(1 for _ in self.records())

    def records(self, starts: Mapping[int, int] = {}) -> Iterator[Record]:
        """Reads each partition from its offset in `starts`, or from its beginning."""
        ranges = {number: range(starts.get(number, 0), sys.maxsize) for number in self.partitions}
        with self._context.testbed.kafka.scanner(committed=True) as scanner:
            yield from scan(scanner, self.name, ranges)

    def clear(self) -> None:
        ends = [TopicPartition(self.name, *end) for end in self.ends(IsolationLevel.READ_COMMITTED).items()]
        for deleted in self._admin.delete_records(ends).values():
            deleted.result()

    def ends(self, isolation: IsolationLevel) -> dict[int, int]:
        wanted = {TopicPartition(self.name, number): OffsetSpec.latest() for number in self.partitions}
        answers = self._admin.list_offsets(wanted, isolation_level=isolation)
        return {at.partition: answer.result().offset for at, answer in answers.items()}


def time_relay(context: RunContext, source: str) -> Timing:
    """Times the bare transactional relay as it copies the orders from this topic."""
    copy = Topic(context, f"{context.pipeline}-baseline", f"{context.pipeline}-baseline")
    copy.create()
    arguments = [context.testbed.bootstrap_servers, copy.group, source, copy.name]
    timing = time_process([sys.executable, "-m", "bench.bare.relay", *arguments], copy.loaded)
    copy.check()
    return timing


@cache
def _expected(count: int) -> Digest:
    return Digest.of(flat(b"%d" % order.pedido_id, msgspec.json.encode(order), HEADERS) for order in orders(count))


class _Totalled(Order, forbid_unknown_fields=True):
    total: float


_decode_totalled = msgspec.json.Decoder(_Totalled).decode


def _respelled(value: bytes) -> bytes:
    order = _decode_totalled(value)
    order.total = round(order.total * 100)
    return msgspec.json.encode(order)


@cache
def _with_totals(count: int) -> Digest:
    totalled = (_Totalled(**asdict(each), total=round(each.preco * each.quantidade * 100)) for each in orders(count))
    return Digest.of(flat(b"%d" % order.pedido_id, msgspec.json.encode(order), HEADERS) for order in totalled)


def flat(key: bytes | None, value: bytes | None, headers: Iterable[Any]) -> bytes:
    return msgspec.msgpack.encode((key, value, sorted(headers)))
