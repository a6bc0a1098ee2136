"""A bare loop: `python -m bench.bare.copier SERVERS GROUP SOURCE TARGET` copies a topic at least once.

It imports nothing of Duto's, and runs until it is killed.
"""

import gc
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

from bench.bare.sign_in import client

_BATCH = 50_000


def copy(servers: str, group: str, source: str, target: str) -> None:
    gc.disable()
    shared = {**client(servers), "socket.nagle.disable": True, "log_level": 3}
    reading = {
        "group.id": group,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 10,
    }
    writing = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "linger.ms": 20,
        "batch.num.messages": 100_000,
    }
    consumer, producer = Consumer(shared | reading), Producer(shared | writing)
    consumer.subscribe([source])
    producer.list_topics(target)  # or the first batch may wait a second for the topic's metadata
    produce: Any = producer.produce
    while True:
        if not (records := consumer.consume(_BATCH, 0.05)):
            continue
        for record in records:
            if record.error():
                raise KafkaException(record.error())
            produce(target, record.value(), record.key(), timestamp=record.timestamp()[1], headers=record.headers())
        producer.flush()
        consumer.commit(asynchronous=False)


if __name__ == "__main__":
    copy(*sys.argv[1:])
