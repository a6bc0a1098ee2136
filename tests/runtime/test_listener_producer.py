"""Tests the producer that sends a Listener's messages."""

import asyncio
from types import SimpleNamespace

import pytest

from duto_runtime import MAX_MESSAGE_BYTES, Message, Unavailable
from duto_runtime.kafka.clients import Cluster
from duto_runtime.loops import listener_producer
from duto_runtime.process.disk import DiskGuard
from duto_runtime.sdk.spec import Target


@pytest.mark.parametrize("count", [1, 40], ids=["queued", "waiting for room"])
def test_one_unconfirmed_request_fails_the_later_ones_and_none_is_sent_again(monkeypatch, count):
    """Kafka may have a later one already, and would not know it under a new producer epoch."""
    producers, failures, no_cluster = [], [], Cluster({})
    copy = SimpleNamespace(
        spec=SimpleNamespace(targets={"": Target("t", "id")}),
        cluster=SimpleNamespace(producer=lambda more: producers.append(no_cluster.producer(more)) or producers[-1]),
        status=SimpleNamespace(failed=failures.append),
        disk=DiskGuard(SimpleNamespace(disk=None, depth=0, targets={})),
    )

    async def send_two():
        producer = listener_producer.ListenerProducer(copy, mark_working=pytest.fail)
        monkeypatch.setattr(listener_producer, "TIMEOUT", 0.1)
        first = asyncio.create_task(producer.emit([Message(value=b"first")]))
        await asyncio.sleep(0)
        monkeypatch.setattr(listener_producer, "TIMEOUT", 3600)
        later = producer.emit([Message(value=bytes(MAX_MESSAGE_BYTES))] * count)
        return await asyncio.gather(first, later, return_exceptions=True)

    assert [(type(error), "timed out" in str(error)) for error in asyncio.run(send_two())] == [(Unavailable, True)] * 2
    assert list(map(len, producers)) == [0, 0]
    assert len(failures) == 2
