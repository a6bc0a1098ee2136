"""A bare poll: `python -m bench.bare.api_poller SERVERS TOPIC URL` sends the rows of a paged API, a page at a time.

Each page commits with its token and the greatest cursor, in the topic `TOPIC-state`. It imports nothing of Duto's, and
runs until it is killed.
"""

import gc
import signal
import sys
from datetime import UTC, datetime
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import msgspec
from confluent_kafka import Producer

from bench.bare.sign_in import client


class _Page(msgspec.Struct):
    data: list[msgspec.Raw]
    next_cursor: int | None


class _Order(msgspec.Struct, gc=False):
    pedido_id: int
    criado_em: datetime


def poll(servers: str, topic: str, url: str) -> None:
    gc.disable()
    writing = {"transactional.id": topic, "partitioner": "murmur2_random", "linger.ms": 20, "retry.backoff.ms": 10}
    producer = Producer({**client(servers), "socket.nagle.disable": True, "log_level": 3, **writing})
    producer.init_transactions()
    for name in (topic, f"{topic}-state"):
        producer.list_topics(name)  # or the first transaction may wait a second for the topic's metadata
    produce: Any = producer.produce
    connection, decode = HTTPConnection(urlsplit(url).netloc), msgspec.json.Decoder(_Order).decode
    page, greatest = _Page([], 0), datetime.min.replace(tzinfo=UTC)
    while page.next_cursor is not None:
        connection.request("GET", f"/?cursor={page.next_cursor}")
        page = msgspec.json.decode(connection.getresponse().read(), type=_Page)
        producer.begin_transaction()
        for row in page.data:
            order = decode(row)
            greatest = max(greatest, order.criado_em)
            produce(topic, bytes(row), b"%d" % order.pedido_id)
        produce(f"{topic}-state", msgspec.json.encode([page.next_cursor, greatest]), b"progress")
        producer.commit_transaction()
    signal.pause()


if __name__ == "__main__":
    poll(*sys.argv[1:])
