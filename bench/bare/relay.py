"""A bare transactional relay: `python -m bench.bare.relay SERVERS GROUP SOURCE TARGET` copies a topic exactly once.

It imports nothing of Duto's, and runs until it is killed.
"""

import gc
import sys
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

from bench.bare.sign_in import client

_BATCH = 50_000


def relay(servers: str, group: str, source: str, target: str, edit: Callable[[Any], bytes] | None = None) -> None:
    gc.disable()
    shared = {**client(servers), "socket.nagle.disable": True, "log_level": 3}
    reading = {
        "group.id": group,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 10,
    }
    writing = {
        "transactional.id": group,
        "partitioner": "murmur2_random",
        "linger.ms": 20,
        "batch.num.messages": 100_000,
        "retry.backoff.ms": 10,
    }
    consumer, producer = Consumer(shared | reading), Producer(shared | writing)
    consumer.subscribe([source])
    producer.init_transactions()
    producer.list_topics(target)  # or the first transaction may wait a second for the topic's metadata
    produce: Any = producer.produce
    while True:
        if not (records := consumer.consume(_BATCH, 0.05)):
            continue
        producer.begin_transaction()
        for record in records:
            if record.error():
                raise KafkaException(record.error())
            produce(target, edit(record.value()) if edit else record.value(), record.key(), headers=record.headers())
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    relay(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4])
