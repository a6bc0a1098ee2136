"""Produces messages in order, and rejects only those that the cluster refuses.

Kafka refuses a whole record batch for one message in it, and does not always say which. The producer is gapless: it
then stops, and sends nothing that would overtake that batch. The suspect messages are sent again, each in a record
batch of its own, and a new producer continues with the rest.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, Final

from confluent_kafka import KafkaError, KafkaException, Producer, murmur2

from duto_i18n import tr
from duto_nodes.connections.kafka import ClusterConnection, request_failure
from duto_nodes.outputs.kafka.topics import Topics
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.sdk.message import Batch, Headers, record_size

Outgoing = tuple[int, str, bytes | None, bytes | None, Headers | None, int]
"""A message's index in its batch, topic, key, value, headers and timestamp. It is a plain tuple for speed."""
_INDEX: Final = 0
_TOPIC: Final = 1

Errors = dict[int, KafkaError]
"""The error of each message that was not delivered, by index."""

ISOLATION_SECONDS = 60.0
"""How long a write may look for refused messages before it hands back the rest, so that progress is committed."""

_PRODUCER_SETTINGS = {
    "acks": "all",
    "delivery.report.only.error": True,
    # A timeout would leave a gap, and would fail on a slow network. `_wait_for_acks` watches for progress instead.
    "message.timeout.ms": 0,
    "linger.ms": 100,  # Each call ends with a flush, which does not linger.
    "queue.buffering.max.messages": 0,  # The runtime's batch is the limit.
    "queue.buffering.max.kbytes": 2**31 - 1,
}
_ONE_MESSAGE_PER_BATCH = {"enable.idempotence": False, "batch.num.messages": 1, "linger.ms": 0}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_MESSAGE_ERRORS = (*_TOO_LARGE, KafkaError.INVALID_RECORD, KafkaError.INVALID_TIMESTAMP)
"""The errors that a message's own content can cause."""
_SECONDARY_ERRORS = (
    "_PURGE_QUEUE",
    "_PURGE_INFLIGHT",
    "_FATAL",
    "_INVALID_DIFFERENT_RECORD",
    "OUT_OF_ORDER_SEQUENCE_NUMBER",
)
"""The errors that a message gets only because another one failed."""


class BlockingProducer:
    """Wraps a producer, and waits for the outcome of every message."""

    def __init__(self, connection: ClusterConnection, settings: Mapping[str, Any]) -> None:
        self.producer = connection.client(connection.cluster.producer, _PRODUCER_SETTINGS | dict(settings))
        self.fatal_error: KafkaError | None = None
        """Why the producer has stopped for good."""
        self._connection = connection
        self._errors: Errors = {}
        self._callbacks: list[Callable[..., None]] = []
        """A delivery callback for each index, made once."""

    def close(self) -> None:
        """Drops what is not yet delivered. The connections close with the last reference to this object."""
        self.producer.purge()
        while len(self.producer):
            self._flush()

    def deliver(self, messages: Sequence[Outgoing]) -> Errors:
        errors, callbacks = self._errors, self._callbacks
        errors.clear()
        needed = messages[-1][_INDEX] + 1
        callbacks += [partial(_record_error, errors, index) for index in range(len(callbacks), needed)]
        produce: Any = self.producer.produce
        try:
            for index, topic, key, value, headers, timestamp in messages:
                # Keyword arguments are slow to parse. The -1 lets the key choose the partition.
                produce(topic, value, key, -1, callbacks[index], None, timestamp, headers)
        except KafkaException as raised:
            errors.update(_unsent_errors([later for later in messages if later[_INDEX] > index]))
            errors[index] = raised.args[0]
        self._wait_for_acks()
        return dict(errors)

    def _wait_for_acks(self) -> None:
        """Waits for as long as acknowledgements keep coming."""
        fewest_waiting, deadline = len(self.producer), time.monotonic() + TIMEOUT
        while waiting := self._flush():
            self._connection.raise_if_refused()
            if self.fatal_error:
                # A stopped producer would never send the retries in its queue.
                self.producer.purge(in_queue=True, in_flight=False, blocking=False)
            if waiting < fewest_waiting:
                fewest_waiting, deadline = waiting, time.monotonic() + TIMEOUT
            elif time.monotonic() > deadline:
                raise self._connection.timeout_error()

    def _flush(self) -> int:
        """Returns how many messages still wait. A producer that stops raises once, and then reports on each one."""
        try:
            return self.producer.flush(0.1)
        except KafkaException as raised:
            self.fatal_error = raised.args[0]
            return len(self.producer)


def _record_error(errors: Errors, index: int, error: KafkaError, _record: object) -> None:
    errors[index] = error


def _unsent_errors(messages: Sequence[Outgoing]) -> Errors:
    return dict.fromkeys((message[_INDEX] for message in messages), KafkaError(KafkaError._PURGE_QUEUE))


class OrderedSender:
    """Sends messages so that none overtakes an earlier one of its key, even when Kafka refuses some."""

    def __init__(self, connection: ClusterConnection, topics: Topics) -> None:
        self._connection = connection
        self._topics = topics
        self._partition_counts: dict[str, int] = {}
        self._unwritten: set[tuple[str, int]] = set()
        """The partitions that have nothing from the current producer. There a broker would not notice a gap."""
        self._batch_bytes = 1_000_000
        """The size of a record batch. It falls until it fits the topics, whose limits the node may not read."""

    @cached_property
    def _gapless(self) -> BlockingProducer:
        return BlockingProducer(self._connection, {"enable.gapless.guarantee": True, "batch.size": self._batch_bytes})

    @property
    def producer(self) -> Producer:
        return self._gapless.producer

    def close(self) -> None:
        """Drops what is not yet delivered. Using the sender again makes a new producer."""
        self._partition_counts.clear()
        self._unwritten.clear()
        if gapless := vars(self).pop("_gapless", None):
            gapless.close()

    def prepare(self, topic: str) -> None:
        """Prepares a topic, which must be done before sending to it. Raises `Rejected` if it can never be written."""
        if topic not in self._partition_counts:
            self._partition_counts[topic] = count = self._topics.ensure(self.producer, topic)
            self._unwritten.update((topic, number) for number in range(count))

    def send(self, messages: Sequence[Outgoing], batch: Batch) -> None:
        """Returns once each message is acknowledged, rejected or handed back."""
        deadline = time.monotonic() + ISOLATION_SECONDS
        while errors := self._attempt(messages):
            suspects = _suspects(messages, errors, self._gapless)
            self.close()
            remaining = _to_send_again(messages, errors)
            last_suspect = suspects[-1][_INDEX]
            through_suspects = [message for message in remaining if message[_INDEX] <= last_suspect]
            after_suspects = [message for message in remaining if message[_INDEX] > last_suspect]
            rejected_before = len(batch.rejections)
            messages = [*self._send_separately(through_suspects, batch.reject, deadline), *after_suspects]
            none_rejected = len(batch.rejections) == rejected_before
            too_large = [message for message in suspects if _is_too_large(errors[message[_INDEX]])]
            if none_rejected and too_large:
                # Each message fits by itself, so it was their record batch that was too large.
                self._batch_bytes = max(1, min(self._batch_bytes, sum(map(_size, too_large))) // 2)
            if messages and time.monotonic() > deadline:
                batch.stop_at(messages[0][_INDEX])
                return
            for topic in {message[_TOPIC] for message in messages}:
                self.prepare(topic)

    def _attempt(self, messages: Sequence[Outgoing]) -> Errors:
        """Sends until an error. Nothing follows the first message to a partition until that one is acknowledged."""
        start = 0
        while start < len(messages):
            end = self._end_of_safe_run(messages, start)
            if errors := self._gapless.deliver(messages[start:end]):
                return errors | _unsent_errors(messages[end:])
            start = end
        return {}

    def _end_of_safe_run(self, messages: Sequence[Outgoing], start: int) -> int:
        """Returns the position after the next message that is the producer's first to its partition."""
        if not self._unwritten:
            return len(messages)
        for position in range(start, len(messages)):
            _, topic, key, _, _, _ = messages[position]
            count = self._partition_counts[topic]
            partition_is_known = key is not None or count == 1
            if partition_is_known and (partition := (topic, murmur2(key or b"", count))) in self._unwritten:
                self._unwritten.remove(partition)
                return position + 1
        return len(messages)

    def _send_separately(
        self, messages: list[Outgoing], reject: Callable[[int, str], None], deadline: float
    ) -> list[Outgoing]:
        """Sends each message in its own record batch, so an error is its own. Returns those left at the deadline."""
        with closing(BlockingProducer(self._connection, _ONE_MESSAGE_PER_BATCH)) as separate:
            for topic in {message[_TOPIC] for message in messages}:
                self._topics.ensure(separate.producer, topic)
            done = 0
            for run in _runs_of_distinct_keys(messages):
                done += len(run)
                while run and (errors := separate.deliver(run)):
                    for message in _suspects(run, errors, separate):
                        error = errors.pop(message[_INDEX])
                        if _is_too_large(error):
                            self._batch_bytes = min(self._batch_bytes, max(1, _size(message)))
                        reject(message[_INDEX], _rejection_reason(message, error))
                    run = [message for message in run if message[_INDEX] in errors]
                if time.monotonic() > deadline:
                    break
            return messages[done:]


def _runs_of_distinct_keys(messages: list[Outgoing]) -> Iterator[list[Outgoing]]:
    """Yields runs in which no key comes twice, so that a whole run can be in flight without reordering a key."""
    run: list[Outgoing] = []
    keys: set[tuple[str, bytes | None]] = set()
    for message in messages:
        _, topic, key = message[:3]
        if key is not None and (topic, key) in keys:
            yield run
            run, keys = [], set()
        run.append(message)
        keys.add((topic, key))
    yield run


def _suspects(messages: Sequence[Outgoing], errors: Errors, producer: BlockingProducer) -> list[Outgoing]:
    """Returns the messages that may have caused their own error. Raises a `Failure` if the cause is elsewhere."""
    suspects = []
    for message in messages:
        error = errors.get(message[_INDEX])
        if error is not None and error.name() not in _SECONDARY_ERRORS:
            if error.code() not in _MESSAGE_ERRORS:
                raise request_failure(error, tr("write to topic {topic}", topic=message[_TOPIC]))
            suspects.append(message)
    if not suspects:
        raise request_failure(producer.fatal_error or next(iter(errors.values())), tr("write the messages"))
    return suspects


def _to_send_again(messages: Sequence[Outgoing], errors: Errors) -> list[Outgoing]:
    """Returns the messages that failed, and the later ones of their keys."""
    failed_keys = set()
    remaining = []
    for message in messages:
        index, topic, key = message[:3]
        # A message can overtake a failed one once a broker forgets an idle producer. Repeating it restores the order.
        overtook_its_key = key is not None and (topic, key) in failed_keys
        if index in errors or overtook_its_key:
            failed_keys.add((topic, key))
            remaining.append(message)
    return remaining


def _is_too_large(error: KafkaError) -> bool:
    return error.code() in _TOO_LARGE


def _size(message: Outgoing) -> int:
    _, _, key, value, headers, _ = message
    return record_size(key, value, headers)


def _rejection_reason(message: Outgoing, error: KafkaError) -> str:
    _, topic, key, _, _, timestamp = message
    if _is_too_large(error):
        cause = tr("at about {size:,} bytes, it is too large. Raise the topic's max.message.bytes", size=_size(message))
    elif error.code() == KafkaError.INVALID_TIMESTAMP:
        cause = tr(
            "its timestamp, {timestamp}, is outside the topic's message.timestamp.before.max.ms or after.max.ms",
            timestamp=timestamp,
        )
    elif key is None:
        cause = tr("it has no key, which a compacted topic needs")
    else:
        cause = error.str()
    return tr("topic {topic} refused the message: {cause}", topic=topic, cause=cause)
