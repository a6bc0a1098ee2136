"""Works around bugs in librdkafka 2.16 and its Python client. Each function gives its reason."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.sdk.errors import Unavailable

_FENCING_SECONDS = 1.0


def call_back(callback: Callable[..., None], *arguments: object) -> None:
    """Runs a rebalance callback. Unless it is raised again, the client's error leaves `poll` as a non-`Exception`."""
    try:
        callback(*arguments)
    except KafkaException as error:
        raise KafkaException(*error.args) from None


def leave(consumer: Consumer) -> None:
    """Takes a static member out of its group, which closing alone does not do.

    Also call it before closing any member that is waiting for its assignment: librdkafka can hang for good on an
    assignment that it delivers while it closes.
    """
    consumer.unsubscribe()
    for _ in range(3):
        consumer.consume(1000, 0.02)  # Serves the rebalance callbacks, even behind a queue of errors.


def keep_alive(producer: Producer) -> None:
    """Keeps a reference to a producer for a second. librdkafka frees memory twice if one ends just as it is fenced."""
    timer = threading.Timer(_FENCING_SECONDS, id, [producer])
    timer.daemon = True
    timer.start()


def send_offsets(producer: Producer, offsets: list[TopicPartition], group: object) -> None:
    """Adds offsets to the open transaction, in a thread that can be abandoned.

    Once the group's coordinator has gone, librdkafka's call may never return.
    """
    outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def send() -> None:
        try:
            producer.send_offsets_to_transaction(offsets, group, TIMEOUT)
            outcome.put(None)
        except Exception as error:
            keep_alive(producer)
            outcome.put(error)

    threading.Thread(target=send, name="offsets", daemon=True).start()
    try:
        if error := outcome.get(timeout=TIMEOUT):
            raise error
    except Empty:
        raise Unavailable(tr("waiting for Kafka: the broker of the node's group did not answer")) from None
