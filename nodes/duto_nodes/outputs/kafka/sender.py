"""Producing messages in order, past those that the cluster refuses.

Kafka refuses a whole batch for one message in it, and does not always say which. The producer is gapless: it then
stops, and sends nothing that would overtake that batch. The suspects go again, each in a batch of its own, and a new
producer goes on with the rest.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property

from confluent_kafka import KafkaError, Producer, murmur2

from duto_i18n import tr
from duto_nodes.connections.kafka import Link, failure
from duto_nodes.outputs.kafka.channel import Channel, Errors, Outgoing, unsent
from duto_nodes.outputs.kafka.topics import Topics
from duto_runtime.sdk.message import Batch, record_size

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
