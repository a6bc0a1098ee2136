import threading
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException

from duto_runtime import MAX_MESSAGE_BYTES, Message, Unavailable
from duto_runtime.kafka import librdkafka, writer
from duto_runtime.kafka.clients import Cluster


def test_offsets_that_the_client_never_returns_from_fail_the_attempt(monkeypatch):
    monkeypatch.setattr(librdkafka, "TIMEOUT", 0.01)
    released = threading.Event()
    stuck = SimpleNamespace(send_offsets_to_transaction=lambda *_: released.wait())
    with pytest.raises(Unavailable, match="did not answer"):
        writer.Writer(stuck, {}).add_offsets([], None)
    released.set()


def test_offsets_that_are_refused_fail_the_attempt():
    nowhere = Cluster({})
    with nowhere.scanner() as consumer, pytest.raises(KafkaException, match="transactional"):
        writer.Writer(nowhere.producer(), {}).add_offsets([], consumer.consumer_group_metadata())


def test_an_unsendable_message_is_found_by_its_index_anywhere_in_a_batch():
    messages = [Message(value=b"a") for _ in range(1000)]
    messages[127].route = messages[128].route = "unknown"
    messages[999].value = bytes(MAX_MESSAGE_BYTES + 1)
    targets = {"": SimpleNamespace(name="t", compact=False)}
    assert [index for index, _ in writer.unsendable(messages, targets)] == [127, 128, 999]
