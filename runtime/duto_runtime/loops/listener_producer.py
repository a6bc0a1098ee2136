"""Sends a Listener's messages to Kafka, outside any transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, kafka_failure
from duto_runtime.kafka.partitioner import ANY, partitioner
from duto_runtime.kafka.writer import unsendable
from duto_runtime.process.disk import DiskNearlyFull
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.errors import Rejected, Unavailable
from duto_runtime.sdk.message import Delivery, Message

_DISK_FULL = tr("Kafka's disk is nearly full")


class _Receipt:
    """Counts the delivery reports of one request. `done` resolves after the last of them."""

    __slots__ = ("deadline", "done", "error", "remaining")

    def __init__(self, count: int) -> None:
        self.remaining = count
        self.deadline = time.monotonic() + TIMEOUT
        self.error: KafkaError | None = None
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def __call__(self, error: KafkaError | None, _record: Record) -> None:
        self.remaining -= 1
        if self.error is None:
            self.error = error
        if not self.remaining and not self.done.done():
            self.done.set_result(None)

    def time_out(self) -> None:
        self.error = KafkaError(KafkaError._MSG_TIMED_OUT)
        self.done.set_result(None)


class ListenerProducer:
    """Sends a Listener's messages to Kafka, and watches Kafka's health.

    Delivery reports are served on the event loop, because a second thread would compete with it for the interpreter.
    """

    def __init__(self, copy: Copy, mark_working: Callable[[], None]) -> None:
        self._copy = copy
        self._mark_working = mark_working
        self._topics = {route: (target.name, partitioner(target)) for route, target in copy.spec.targets.items()}
        self._producer = self._new_producer()
        self._receipts: deque[_Receipt] = deque()
        """The receipts of the requests in progress, oldest first."""
        self._polling = False
        self._needs_check = True
        """Whether `watch` must check that Kafka is reachable: at the start, and after any error."""
        self._unreachable = False
        self._disk_is_full = False
        self._unconfirmed_bytes = 0
        """The bytes that were sent and may not be on the disk yet."""
        self._fatal: KafkaError | None = None

    async def emit(self, messages: Sequence[Message], _deliveries: Sequence[Delivery] = ()) -> None:
        """Implements `Emit`: returns once Kafka has every message."""
        size = self._admit(messages)
        if not messages:
            return
        self._unconfirmed_bytes += size
        self._receipts.append(receipt := _Receipt(len(messages)))
        try:
            await self._produce(messages, receipt)
            await receipt.done
        except KafkaException as error:
            receipt.error = error.args[0]
            receipt.done.cancel()
        finally:
            self._unconfirmed_bytes -= size
        if receipt.error is not None:
            self._on_error(receipt.error)
            self._copy.status.failed(kafka_failure(receipt.error))
            raise Unavailable(tr("Kafka did not confirm the messages: {error}", error=receipt.error.str()))
        self._copy.status.meter.written += len(messages)
        if not self._disk_is_full:
            self._mark_working()

    async def watch(self) -> None:
        """Follows Kafka's health, so that requests are refused at once while it is unreachable.

        Returns when the copy is stopping. Raises after a fatal error of the producer, which ends the attempt.
        """
        while not self._copy.stopping.is_set():
            self._copy.status.meter.beat()
            self._producer.poll(0)
            if self._fatal is not None:
                raise KafkaException(self._fatal)
            if self._has_room(0) and self._needs_check:
                self._needs_check = self._unreachable = not await asyncio.to_thread(self._is_reachable)
                if self._unreachable:
                    self._copy.status.failed(Unavailable(tr("Kafka is not reachable, so requests are refused")))
                elif self._copy.status.report.state != "failing":
                    self._mark_working()
            await asyncio.sleep(0.1)

    def _admit(self, messages: Sequence[Message]) -> int:
        """Raises unless the messages may be sent now. Returns the bytes to count as unconfirmed."""
        for _, reason in unsendable(messages, self._copy.spec.targets):
            raise Rejected(reason)
        if self._unreachable:
            raise Unavailable(tr("Kafka is not reachable"))
        size = self._copy.disk.size_of(messages)
        may_be_full = size or self._disk_is_full  # The size is 0 while there is ample room.
        if may_be_full and not self._has_room(self._unconfirmed_bytes + size):
            raise DiskNearlyFull(_DISK_FULL)  # The sender must not learn the folder's path.
        return size

    def _has_room(self, size: int) -> bool:
        try:
            self._copy.disk.require(size)
        except DiskNearlyFull as shortage:
            if not self._disk_is_full:
                self._copy.status.failed(shortage)
            self._disk_is_full = self._needs_check = True
        else:
            self._disk_is_full = False
        return not self._disk_is_full

    async def _produce(self, messages: Sequence[Message], receipt: _Receipt) -> None:
        produce: Any = self._producer.produce
        topics = self._topics
        for message in messages:
            topic, partition_of = topics[message.route]
            partition = partition_of(message.key) if partition_of else ANY
            while True:
                try:
                    produce(topic, message.value, message.key, partition, receipt, None, 0, message.headers)
                    break
                except BufferError:
                    if not self._polling:
                        self._poll()
                    await asyncio.sleep(0.005)
                    if receipt.error is not None:
                        raise KafkaException(receipt.error) from None
        if not self._polling:
            self._poll()

    def _poll(self) -> None:
        """Serves delivery reports, and schedules itself again while any message is unconfirmed."""
        self._producer.poll(0)
        while self._receipts and self._receipts[0].done.done():
            self._receipts.popleft()
        if self._receipts and time.monotonic() > self._receipts[0].deadline:
            self._fail_unconfirmed()
        self._polling = len(self._producer) > 0
        if self._polling:
            asyncio.get_running_loop().call_later(0.001, self._poll)

    def _new_producer(self) -> Producer:
        """Makes a producer without a message timeout. Each request has a deadline instead.

        If one message timed out, the client would renumber the others, and Kafka could store some of them twice.
        """
        return self._copy.cluster.producer({"linger.ms": 1, "message.timeout.ms": 0, "error_cb": self._on_error})

    def _fail_unconfirmed(self) -> None:
        """Fails every unconfirmed request, and replaces the producer so that none of their messages is sent again."""
        while self._receipts:
            if not (receipt := self._receipts.popleft()).done.done():
                receipt.time_out()
        old_producer, self._producer = self._producer, self._new_producer()
        old_producer.purge()
        old_producer.poll(0)

    def _is_reachable(self) -> bool:
        topic, _ = next(iter(self._topics.values()))
        try:
            partitions = self._producer.list_topics(topic, timeout=3).topics[topic].partitions.values()
        except KafkaException:
            return False
        return any(partition.leader >= 0 for partition in partitions)

    def _on_error(self, error: KafkaError) -> None:
        self._needs_check = True
        if error.fatal():
            self._fatal = error
