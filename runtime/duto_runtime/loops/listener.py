"""The loop of an Input that senders push to: a request is acknowledged once Kafka has its messages."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import uvloop
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, kafka_failure
from duto_runtime.kafka.partitioner import ANY, partitioner
from duto_runtime.kafka.writer import unsendable
from duto_runtime.loops.retry import Loop
from duto_runtime.process.disk import DiskShort
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.node import Listener

_AWAY = tr("Kafka is not reachable")
_FULL = tr("Kafka's disk is nearly full")


class ListenerLoop(Loop):
    def __init__(self, copy: Copy, kind: type[Listener[Any]]) -> None:
        super().__init__(copy)
        self._kind = kind

    def attempt(self) -> None:
        with self.copy.opened(self._kind) as node:
            uvloop.run(self._serve(node))

    async def _serve(self, node: Listener[Any]) -> None:
        if self.copy.listening is None:
            raise Misconfigured(tr("the node has no address to listen on: its traits must give one"))
        intake = Intake(self.copy, self.working)
        watch = asyncio.create_task(intake.watch())
        await node.serve(self.copy.listening, intake.emit, lambda: asyncio.shield(watch))
        if watch.done():
            watch.result()


class _Receipt:
    """Counts one request's delivery reports."""

    __slots__ = ("deadline", "done", "error", "left")

    def __init__(self, count: int) -> None:
        self.left = count
        self.deadline = time.monotonic() + TIMEOUT
        self.error: KafkaError | None = None
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def __call__(self, error: KafkaError | None, _record: Record) -> None:
        self.left -= 1
        if self.error is None:
            self.error = error
        if not self.left and not self.done.done():
            self.done.set_result(None)

    def time_out(self) -> None:
        self.error = KafkaError(KafkaError._MSG_TIMED_OUT)
        self.done.set_result(None)


class Intake:
    """Delivery reports are served on the event loop: a second thread would fight it for the interpreter."""

    def __init__(self, copy: Copy, working: Callable[[], None]) -> None:
        self._copy = copy
        self._working = working
        self._topics = {route: (target.name, partitioner(target)) for route, target in copy.spec.targets.items()}
        self._producer = self._new_producer()
        self._receipts: deque[_Receipt] = deque()
        """Oldest first."""
        self._polling = False
        self._suspect = True
        self._away = False
        self._held_back = False
        self._unconfirmed = 0
        """Bytes on their way to the disk."""
        self._fatal: KafkaError | None = None

    async def emit(self, messages: Sequence[Message]) -> None:
        for _, reason in unsendable(messages, self._copy.spec.targets):
            raise Rejected(reason)
        if self._away:
            raise Unavailable(_AWAY)
        if not messages:
            return
        size = self._copy.disk.weigh(messages)
        if not self._has_room(self._unconfirmed + size):
            raise DiskShort(_FULL)  # a sender is not told the folder
        self._unconfirmed += size
        self._receipts.append(receipt := _Receipt(len(messages)))
        try:
            await self._produce(messages, receipt)
            await receipt.done
        except KafkaException as error:
            receipt.error = error.args[0]
            receipt.done.cancel()
        finally:
            self._unconfirmed -= size
        if receipt.error is not None:
            self._on_error(receipt.error)
            self._copy.status.failed(kafka_failure(receipt.error))
            raise Unavailable(f"Kafka did not confirm the messages: {receipt.error.str()}")
        self._copy.status.meter.written += len(messages)
        if not self._held_back:
            self._working()

    async def watch(self) -> None:
        """Follow Kafka's health, so that requests are refused at once while it is away. Ends with the attempt."""
        while not self._copy.stopping.is_set():
            self._copy.status.meter.beat()
            self._producer.poll(0)
            if self._fatal is not None:
                raise KafkaException(self._fatal)
            if self._has_room(0) and self._suspect:
                self._suspect = self._away = not await asyncio.to_thread(self._reachable)
                if self._away:
                    self._copy.status.failed(Unavailable(tr("{away}, so requests are refused", away=_AWAY)))
                elif self._copy.status.report.state != "failing":
                    self._working()
            await asyncio.sleep(0.1)

    def _has_room(self, size: int) -> bool:
        try:
            self._copy.disk.require(size)
        except DiskShort as shortage:
            if not self._held_back:
                self._copy.status.failed(shortage)
            self._held_back = self._suspect = True
        else:
            self._held_back = False
        return not self._held_back

    async def _produce(self, messages: Sequence[Message], receipt: _Receipt) -> None:
        produce: Any = self._producer.produce
        topics = self._topics
        for message in messages:
            topic, place = topics[message.route]
            partition = place(message.key) if place else ANY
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
        self._producer.poll(0)
        while self._receipts and self._receipts[0].done.done():
            self._receipts.popleft()
        if self._receipts and time.monotonic() > self._receipts[0].deadline:
            self._give_up()
        self._polling = len(self._producer) > 0
        if self._polling:
            asyncio.get_running_loop().call_later(0.001, self._poll)

    def _new_producer(self) -> Producer:
        """No message times out by itself: the client would then renumber the others, and Kafka take some twice."""
        return self._copy.cluster.producer({"linger.ms": 1, "message.timeout.ms": 0, "error_cb": self._on_error})

    def _give_up(self) -> None:
        """Fail every unconfirmed request, and send none of their messages again."""
        while self._receipts:
            if not (receipt := self._receipts.popleft()).done.done():
                receipt.time_out()
        spent, self._producer = self._producer, self._new_producer()
        spent.purge()
        spent.poll(0)

    def _reachable(self) -> bool:
        topic, _ = next(iter(self._topics.values()))
        try:
            partitions = self._producer.list_topics(topic, timeout=3).topics[topic].partitions.values()
        except KafkaException:
            return False
        return any(partition.leader >= 0 for partition in partitions)

    def _on_error(self, error: KafkaError) -> None:
        self._suspect = True
        if error.fatal():
            self._fatal = error
