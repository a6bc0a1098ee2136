"""A producer that waits for the outcome of every message."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from duto_nodes.connections.kafka import Link
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.sdk.message import Headers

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
