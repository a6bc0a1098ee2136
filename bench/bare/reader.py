"""The consumer of the bare loops that write to a destination."""

from confluent_kafka import Consumer

from bench.bare.sign_in import client


def subscribed(servers: str, group: str, topic: str) -> Consumer:
    settings = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer({**client(servers), "group.id": group, "log_level": 3, **settings})
    consumer.subscribe([topic])
    return consumer
