"""Producing messages in order, past those that the cluster refuses.

Kafka refuses a whole batch for one message in it, and does not always say which. The producer is gapless: it then
stops, and sends nothing that would overtake that batch. The suspects go again, each in a batch of its own, and a new
producer goes on with the rest.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, murmur2

from duto_i18n import tr
from duto_nodes.connections.kafka import Link, failure
from duto_nodes.outputs.kafka.topics import Topics
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.sdk.message import Batch, Headers, record_size

Outgoing = tuple[int, str, bytes | None, bytes | None, Headers | None, int]
"""Index in its batch, topic, key, value, headers and timestamp."""

Errors = dict[int, KafkaError]
"""For each message that was not delivered, by index."""

_SETTINGS = {
    "acks": "all",
    "delivery.report.only.error": True,
    "message.timeout.ms": 0,  # a timeout would leave a gap, and would punish a slow link: `_drain` watches instead
    "linger.ms": 100,  # each call ends with a flush, which does not linger
    "queue.buffering.max.messages": 0,  # the runtime's batch is the bound
    "queue.buffering.max.kbytes": 2**31 - 1,
}


def _report(errors: Errors, index: int, error: KafkaError, _record: object) -> None:
    errors[index] = error


def unsent(messages: Sequence[Outgoing]) -> Errors:
    return dict.fromkeys((message[0] for message in messages), KafkaError(KafkaError._PURGE_QUEUE))


class Channel:
    def __init__(self, link: Link, settings: Mapping[str, Any]) -> None:
        self.producer = link.client(link.cluster.producer, _SETTINGS | dict(settings))
        self.fatal: KafkaError | None = None
        """Why the producer has stopped for good."""
        self._link = link
        self._errors: Errors = {}
        self._reports: list[Callable[..., None]] = []
        """A delivery callback for each index, made once."""

    def close(self) -> None:
        """Drop what is not yet delivered. The connections end with the last reference to this."""
        self.producer.purge()
        while len(self.producer):
            self._flush()

    def deliver(self, messages: Sequence[Outgoing]) -> Errors:
        errors, reports = self._errors, self._reports
        errors.clear()
        reports += [partial(_report, errors, index) for index in range(len(reports), messages[-1][0] + 1)]
        produce: Any = self.producer.produce
        try:
            for index, topic, key, value, headers, timestamp in messages:
                # By position, since keywords are slow to parse. -1 leaves the partition to the key.
                produce(topic, value, key, -1, reports[index], None, timestamp, headers)
        except KafkaException as raised:
            errors.update(unsent([later for later in messages if later[0] > index]))
            errors[index] = raised.args[0]
        self._drain()
        return dict(errors)

    def _drain(self) -> None:
        """Wait for as long as acknowledgements keep coming."""
        least, deadline = len(self.producer), time.monotonic() + TIMEOUT
        while waiting := self._flush():
            self._link.raise_refusal()
            if self.fatal:
                self.producer.purge(in_queue=True, in_flight=False, blocking=False)  # retries that it would never send
            if waiting < least:
                least, deadline = waiting, time.monotonic() + TIMEOUT
            elif time.monotonic() > deadline:
                raise self._link.silence()

    def _flush(self) -> int:
        """How many messages still wait. A producer that stops raises once, and then reports on each message."""
        try:
            return self.producer.flush(0.1)
        except KafkaException as raised:
            self.fatal = raised.args[0]
            return len(self.producer)


SIFTING_SECONDS = 60.0
"""How long a write may look for refused messages before it hands back the rest, so that progress is committed."""

_ALONE = {"enable.idempotence": False, "batch.num.messages": 1, "linger.ms": 0}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_REFUSED = (*_TOO_LARGE, KafkaError.INVALID_RECORD, KafkaError.INVALID_TIMESTAMP)
_BYSTANDER = ("_PURGE_QUEUE", "_PURGE_INFLIGHT", "_FATAL", "_INVALID_DIFFERENT_RECORD", "OUT_OF_ORDER_SEQUENCE_NUMBER")


class Sender:
    def __init__(self, link: Link, topics: Topics) -> None:
        self._link = link
        self._topics = topics
        self._partitions: dict[str, int] = {}
        self._unwritten: set[tuple[str, int]] = set()
        """The partitions that have nothing from the present producer, where a broker would not notice a gap."""
        self._batch_bytes = 1_000_000
        """Falls until Kafka's batches fit the topics, whose limits the node may have no right to read."""

    @cached_property
    def _channel(self) -> Channel:
        return Channel(self._link, {"enable.gapless.guarantee": True, "batch.size": self._batch_bytes})

    @property
    def producer(self) -> Producer:
        return self._channel.producer

    def close(self) -> None:
        """Drop what is not yet delivered. Using the sender again makes a new producer."""
        self._partitions.clear()
        self._unwritten.clear()
        if channel := vars(self).pop("_channel", None):
            channel.close()

    def prepare(self, topic: str) -> None:
        """Call before sending to a topic. Raises `Rejected` for one that can never be written."""
        if topic not in self._partitions:
            self._partitions[topic] = count = self._topics.ensure(self.producer, topic)
            self._unwritten.update((topic, number) for number in range(count))

    def send(self, messages: Sequence[Outgoing], batch: Batch) -> None:
        """Return once each message is acknowledged, rejected or handed back."""
        deadline = time.monotonic() + SIFTING_SECONDS
        while errors := self._attempt(messages):
            suspects = _refused(messages, errors, self._channel)
            self.close()
            messages, last, rejected = _remaining(messages, errors), suspects[-1][0], len(batch.rejections)
            left = self._sift([each for each in messages if each[0] <= last], batch.reject, deadline)
            messages = [*left, *(each for each in messages if each[0] > last)]
            if len(batch.rejections) == rejected and (large := [s for s in suspects if _is_large(errors[s[0]])]):
                self._batch_bytes = max(1, min(self._batch_bytes, sum(map(_size, large))) // 2)
            if messages and time.monotonic() > deadline:
                batch.stop_at(messages[0][0])
                return
            for topic in {message[1] for message in messages}:
                self.prepare(topic)

    def _attempt(self, messages: Sequence[Outgoing]) -> Errors:
        """Nothing follows the first message to a partition until that one is acknowledged."""
        start = 0
        while start < len(messages):
            end = self._through_a_first(messages, start)
            if errors := self._channel.deliver(messages[start:end]):
                return errors | unsent(messages[end:])
            start = end
        return {}

    def _through_a_first(self, messages: Sequence[Outgoing], start: int) -> int:
        for at in range(start, len(messages) if self._unwritten else 0):
            _, topic, key, _, _, _ = messages[at]
            count = self._partitions[topic]
            if (key is not None or count == 1) and (place := (topic, murmur2(key or b"", count))) in self._unwritten:
                self._unwritten.remove(place)
                return at + 1
        return len(messages)

    def _sift(self, messages: list[Outgoing], reject: Callable[[int, str], None], deadline: float) -> list[Outgoing]:
        """Send each alone, so that a refusal is its own. Returns those that are still to be sent."""
        with closing(Channel(self._link, _ALONE)) as channel:
            for topic in {message[1] for message in messages}:
                self._topics.ensure(channel.producer, topic)
            done = 0
            for run in _runs(messages):
                done += len(run)
                while run and (errors := channel.deliver(run)):
                    for message in _refused(run, errors, channel):
                        if _is_large(errors[message[0]]):
                            self._batch_bytes = min(self._batch_bytes, max(1, _size(message)))
                        reject(message[0], _reason(message, errors.pop(message[0])))
                    run = [message for message in run if message[0] in errors]
                if time.monotonic() > deadline:
                    break
            return messages[done:]


def _runs(messages: list[Outgoing]) -> Iterator[list[Outgoing]]:
    """Stretches in which no key comes twice, so that all of one may be under way together."""
    run: list[Outgoing] = []
    keys: set[tuple[str, bytes | None]] = set()
    for message in messages:
        if message[2] is not None and message[1:3] in keys:
            yield run
            run, keys = [], set()
        run.append(message)
        keys.add(message[1:3])
    yield run


def _refused(messages: Sequence[Outgoing], errors: Errors, channel: Channel) -> list[Outgoing]:
    """Those that may be at fault themselves. Raises if there is none, or if the fault is no message's."""
    refused = []
    for message in messages:
        error = errors.get(message[0])
        if error is not None and error.name() not in _BYSTANDER:
            if error.code() not in _REFUSED:
                raise failure(error, f"write to topic {message[1]}")
            refused.append(message)
    if not refused:
        raise failure(channel.fatal or next(iter(errors.values())), tr("take the messages"))
    return refused


def _remaining(messages: Sequence[Outgoing], errors: Errors) -> list[Outgoing]:
    """Those not delivered, and any that overtook one of its key, as it may once a broker forgets an idle producer."""
    behind = set()
    remaining = []
    for message in messages:
        index, topic, key = message[:3]
        if index in errors or (key is not None and (topic, key) in behind):
            behind.add((topic, key))
            remaining.append(message)
    return remaining


def _is_large(error: KafkaError) -> bool:
    return error.code() in _TOO_LARGE


def _size(message: Outgoing) -> int:
    return record_size(*message[2:5])


def _reason(message: Outgoing, error: KafkaError) -> str:
    _, topic, key, _, _, timestamp = message
    if _is_large(error):
        cause = f"at about {_size(message):,} bytes, it is too large. Raise the topic's max.message.bytes"
    elif error.code() == KafkaError.INVALID_TIMESTAMP:
        cause = tr(
            "its timestamp, {timestamp}, is outside the topic's message.timestamp.before.max.ms or after.max.ms",
            timestamp=timestamp,
        )
    else:
        cause = tr("it has no key, which a compacted topic needs") if key is None else error.str()
    return tr("topic {topic} refused the message: {cause}", topic=topic, cause=cause)
