"""Commits the new deliveries of several requests, and their ids, in one Kafka transaction."""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.dedupe.index import IdIndex, oldest_kept
from duto_runtime.kafka.delivery_ids import RESTART_MARK, Entry, id_records, read_ids, with_messages
from duto_runtime.kafka.end_offsets import wait_until_decided
from duto_runtime.kafka.librdkafka import keep_alive
from duto_runtime.kafka.writer import Writer
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Delivery, Message
from duto_runtime.sdk.spec import Target

_CLOCK_STEP_MS = 60_000
"""How far before its last known record the topic is read again, in case the brokers' clocks differ."""

Places = dict[tuple[str | None, int | None], tuple[int, int]]
"""By topic and partition, the offset and timestamp of a message."""


class Pending:
    """One delivery on its way to Kafka. It is the callback of its messages' delivery reports."""

    __slots__ = ("error", "first", "ids", "last", "messages")

    def __init__(self, ids: list[bytes], messages: Sequence[Message]) -> None:
        self.ids = ids
        self.messages = messages
        self.first: Places = {}
        self.last: Places = {}
        self.error: KafkaError | None = None

    def __call__(self, error: KafkaError | None, record: Record) -> None:
        if error is None:
            at = record.topic(), record.partition()
            self.last[at] = place = record.offset() or 0, record.timestamp()[1]
            self.first.setdefault(at, place)
        else:
            self.error = error


def pending_deliveries(messages: Sequence[Message], deliveries: Sequence[Delivery]) -> list[Pending]:
    """Divides a request's messages. Those that no delivery covers have no id."""
    pending, start = [], 0
    for ids, size in deliveries:
        pending.append(Pending([sha256(id).digest() for id in ids], messages[start : start + size]))
        start += size
    return [*pending, Pending([], messages[start:])] if start < len(messages) else pending


class Committer(ExitStack):
    """Owns the transactions and the index. Call `recover` first, and again after any failure of `commit`."""

    def __init__(self, copy: Copy, topic: Target) -> None:
        super().__init__()
        self._copy = copy
        self._topic = topic
        self._routes: dict[str | None, str] = {target.name: route for route, target in copy.spec.targets.items()}
        self._consumer = self.enter_context(copy.cluster.scanner(committed=False))
        self._index: IdIndex | None = None
        self._indexed_until = 0
        """The timestamp of the last record of ids that the index has."""
        self._written: Places = {}
        """The last message that the current writer put in each partition."""
        self._writer: Writer | None = None
        self.callback(self._drop_index)

    @property
    def is_ready(self) -> bool:
        return self._writer is not None

    def recover(self) -> None:
        """Fences every earlier writer, and reads from Kafka which of their transactions committed. It blocks.

        Raises `Fenced` if a newer copy has the slot.
        """
        copy = self._copy
        copy.cluster.require_topics({self._topic.name: self._topic.id})
        with self._indexing() as index:
            if not self._indexed_until:  # The copy that this one replaces may go on serving during the long read.
                self._catch_up(index)
            if copy.stopping.is_set():
                return
            index.sort()
            copy.take_slot()
            writer = copy.writer()
            wait_until_decided(copy.cluster, self._topic.name, [0])
            if self._catch_up(index):
                self._writer, self._written = writer, {}

    async def commit(self, deliveries: list[Pending]) -> int:
        """Commits those that are new, and returns how many messages they have.

        Only calls that wait for Kafka run in a thread, because other work there would compete for the interpreter.
        """
        writer, self._writer = self._writer, None
        assert writer is not None
        try:
            with self._indexing() as index:
                if new := await self._without_repeats(index, deliveries):
                    writer.producer.begin_transaction()
                    entries = await self._send(writer, new)
                    receipt = Pending([], ())
                    for key, value in id_records(self._copy.spec.targets, entries):
                        writer.producer.produce(self._topic.name, value, key, 0, on_delivery=receipt)
                    await asyncio.to_thread(writer.commit)
                    for _, timestamp in receipt.last.values():
                        index.add(timestamp, entries)
                        index.expire(len(entries))
                        self._indexed_until = timestamp
        except KafkaException:
            keep_alive(writer.producer)
            raise
        self._writer = writer
        return sum(len(each.messages) for each in new)

    async def _without_repeats(self, index: IdIndex, deliveries: list[Pending]) -> list[Pending]:
        known: set[bytes] = set()
        if found := index.find([id for each in deliveries for id in each.ids]):
            cluster, targets = self._copy.cluster, self._copy.spec.targets
            known = await asyncio.to_thread(with_messages, cluster, self._consumer, targets, found)
        new = []
        for each in deliveries:
            is_repeat = bool(each.ids) and known.issuperset(each.ids)
            if not is_repeat:
                known.update(each.ids)
                new.append(each)
        return new

    async def _send(self, writer: Writer, deliveries: list[Pending]) -> list[Entry]:
        """Sends the messages, and returns their ids and any restart marks once Kafka has said where each message is."""
        for each in deliveries:
            writer.send(each.messages, each)
        await asyncio.to_thread(writer.producer.flush)
        entries: list[Entry] = []
        written = self._written
        for each in deliveries:
            if each.error is not None:
                raise KafkaException(each.error)
            if begun := {
                at: first for at, first in each.first.items() if at not in written or first[0] <= written[at][0]
            }:
                entries.append((RESTART_MARK, self._anchors(begun)))
            written |= each.last
            anchors = self._anchors(each.last)
            entries += [(id, anchors) for id in each.ids]
        return entries

    def _anchors(self, places: Places) -> msgspec.Raw:
        anchors = [(self._routes[topic], partition, *place) for (topic, partition), place in places.items()]
        return msgspec.Raw(msgspec.msgpack.encode(anchors))

    def _catch_up(self, index: IdIndex) -> bool:
        """Adds the ids that the index may lack. Returns False if the copy began to stop first."""
        since = max(oldest_kept(), self._indexed_until - _CLOCK_STEP_MS)
        for timestamp, entries in read_ids(self._copy.cluster, self._topic.name, self._copy.spec.targets, since):
            if self._copy.stopping.is_set():
                return False
            index.add(timestamp, entries)
            self._indexed_until = timestamp
        return True

    @contextmanager
    def _indexing(self) -> Iterator[IdIndex]:
        """Yields the index. One that fails, as on a full disk, is dropped, and `recover` builds another."""
        try:
            self._index = self._index or IdIndex(self._copy.scratch / "delivery-ids.db")
            yield self._index
        except sqlite3.Error as error:
            self._drop_index()
            raise Misconfigured(
                tr(
                    "the index of delivery ids cannot be written: {error}. Make room in {folder}",
                    error=error,
                    folder=self._copy.scratch.parent,
                )
            ) from None

    def _drop_index(self) -> None:
        if self._index:
            self._index.close()
        self._index, self._indexed_until = None, 0
