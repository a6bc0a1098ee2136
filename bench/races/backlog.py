"""Gives a running contender a whole backlog at one instant."""

from functools import cache
from typing import Any

import msgspec

from bench import orders
from bench.run_context import RunContext
from bench.topic import Topic


class Backlog:
    """Holds a backlog ready. It is written in one transaction, so readers see none of it until `release`."""

    def __init__(self, context: RunContext, topic: Topic, count: int) -> None:
        settings = {"transactional.id": f"{topic.name}-backlog", "transaction.timeout.ms": 600_000, "linger.ms": 20}
        self._producer = context.testbed.kafka.producer(settings)
        self._producer.init_transactions()
        self._producer.begin_transaction()
        produce: Any = self._producer.produce
        for number, (key, value) in enumerate(_messages(count), 1):
            produce(topic.name, value, key, headers=orders.HEADERS)
            if number % 50_000 == 0:
                self._producer.flush()
        self._producer.flush()

    def release(self) -> None:
        self._producer.commit_transaction()


@cache
def _messages(count: int) -> list[tuple[bytes, bytes]]:
    """Builds the messages as the HTTP Input makes them."""
    return [(b"%d" % order.pedido_id, msgspec.json.encode(order)) for order in orders.orders(count)]
