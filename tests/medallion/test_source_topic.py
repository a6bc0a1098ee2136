"""Tests a topic as a source, on a real Kafka."""

import time

import pytest
from confluent_kafka import TopicPartition

from duto_medallion.bronze.sources.topic import TopicReader
from tests.support.topic_source import Topic
from tests.support.waiting import wait_for

NOW = time.time_ns() // 1_000_000


@pytest.fixture
def topic(medallion, broker):
    return Topic(medallion, broker.bootstrap_servers)


def test_messages_accumulate_in_order_and_deletes_remove_keys_from_silver(medallion, topic):
    assert topic.load() == (0, "")
    topic.send(("a", 1), partition=1, timestamp=4_000_000_000)
    topic.send(("a", 2), ("b", 3), timestamp=6_000_000_000)
    topic.send(("b", 4), timestamp=1_000_000_000)
    assert topic.load() == (4, "")
    assert topic.load() == (0, "")
    assert topic.numbers() == "1234"

    topic.send(("a", None), ("c", 5))
    topic.tasks.append(
        {"silver": "s", "depends_on": ["bronze:t"], "columns": {"id": "text", "n": "integer"}, "key": "id"}
    )
    assert topic.load()[0] == 2
    assert topic.load(backfill="")[0] == 6
    assert medallion.rows("select _key from bronze.t where _op = 'delete'") == [("a",)]
    assert medallion.rows("select id, n from silver.s order by id") == [("b", 4), ("c", 5)]


def test_only_committed_messages_are_read(topic):
    producer = topic.cluster.producer({"transactional.id": topic.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    topic.send(("a", 9), producer=producer)
    producer.abort_transaction(60)
    producer.begin_transaction()
    topic.send(("a", 1), producer=producer)
    topic.send(("b", 2))
    assert topic.load() == (0, "")
    producer.commit_transaction(60)
    wait_for(lambda: topic.load()[0])
    assert topic.numbers() == "12"


def test_lost_messages_always_give_a_warning(topic):
    topic.send(("a", 1))
    topic.load()
    topic.send(("b", 2), ("c", 3), ("d", 4))
    for future in topic.admin.delete_records([TopicPartition(topic.name, 0, 3)]).values():
        future.result()
    new, warnings = topic.load()
    assert new == 1
    assert "up to 2 messages were removed from partition 0" in warnings
    new, warnings = topic.load(backfill="")
    assert new == 0
    assert "no longer has all that was loaded" in warnings

    topic.admin.delete_topics([topic.name])[topic.name].result()
    wait_for(lambda: topic.name not in topic.admin.list_topics(timeout=10).topics)
    assert "it does not exist" in topic.medallion.failure(topic.tasks)
    topic.create()
    topic.send(("e", 5), ("f", b"\xff"))
    new, warnings = topic.load()
    assert new == 2
    assert "was recreated" in warnings
    assert "not UTF-8" in warnings
    assert topic.numbers() == "145"


@pytest.mark.parametrize("later", [[5], [5, 6, 7]])
def test_a_truncated_log_is_read_from_its_first_new_message(topic, monkeypatch, later):
    """Simulates a topic that keeps its id, loses its third and fourth messages, and then gets others."""
    describe = TopicReader._describe
    monkeypatch.setattr(TopicReader, "_describe", lambda self: ("same", describe(self)[1]))
    for number in range(1, 5):
        topic.send(("a", number), timestamp=NOW + number)
    topic.load()
    topic.admin.delete_topics([topic.name])[topic.name].result()
    wait_for(lambda: topic.name not in topic.admin.list_topics(timeout=10).topics)
    topic.create()
    for number in (1, 2, *later):
        topic.send(("a", number), timestamp=NOW + number)
    new, warnings = topic.load()
    assert (new, "lost the newest 2 offsets" in warnings) == (len(later), True)
    assert topic.load(backfill="")[0] == 0
    assert topic.numbers() == "1234567"[: 4 + len(later)]


def test_without_kafka_the_cause_is_named(medallion):
    assert "Run it on the server" in medallion.failure([{"bronze": "t", "source": {"topic": "vendas-n2-out"}}])
