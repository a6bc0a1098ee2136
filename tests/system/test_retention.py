"""What a long pause costs, on a cluster that forgets an empty group's offsets after a minute."""

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from duto_deploy.broker import Broker
from tests.support.duto import Duto, go, http_input, postgres, query, row_count
from tests.support.waiting import wait_for

FORGETFUL = {"offsets.retention.minutes": "1", "offsets.retention.check.interval.ms": "500"}


@pytest.fixture
def forgetful(kafka_programs, tmp_path):
    with Broker(tmp_path / "kafka", kafka_programs, settings=FORGETFUL, short_lived=True) as broker:
        with Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers) as duto:
            yield duto, AdminClient({"bootstrap.servers": broker.bootstrap_servers, "log_level": 0})
        broker.kill()


def orders(first, stop, size=0):
    return [{"id": id, "text": "x" * size} for id in range(first, stop)]


def offsets(admin, group):
    found = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
    return [at for at in found.topic_partitions if at.offset >= 0]


@pytest.mark.soak
def test_a_paused_node_outlasts_the_retention_of_its_topic_and_of_its_offsets_and_loses_nothing(forgetful, database):
    duto, admin = forgetful
    pipeline = duto.pipeline()
    brief = {"topic": {"retention": "1s"}}
    # The messages of n2-out stay, so that a reader that had lost its place would read them again.
    pipeline.publish(http_input() | brief, go(2, ["n1"]), go(3, ["n2"]), postgres(4, ["n3"], duto.secret(database)))
    pipeline.send(*orders(0, 20))
    wait_for(lambda: row_count(database) == 20)
    pipeline.call("POST", "/nodes/2/pause")
    pipeline.call("POST", "/nodes/3/pause")
    pipeline.send(*orders(20, 50))

    # A group that Duto does not know, left after the pause, shows when Kafka would have forgotten.
    group = pipeline.nodes()[3]["group"]
    stranger = ConsumerGroupTopicPartitions("stranger", offsets(admin, group))
    admin.alter_consumer_group_offsets([stranger])["stranger"].result()
    assert offsets(admin, "stranger")
    wait_for(lambda: not offsets(admin, "stranger"), 200, "Kafka to forget a group")

    assert pipeline.topics()["n1-out"]["messages"] == 30
    assert [pipeline.nodes()[id]["lag"] for id in (2, 3)] == [30, 0]
    pipeline.call("POST", "/resume")
    wait_for(lambda: row_count(database) >= 50)
    pipeline.wait_caught_up()
    assert query(database, "SELECT id FROM orders ORDER BY id") == [(id,) for id in range(50)]


def test_retention_waits_for_a_kafka_input_of_another_pipeline(pipeline, database, warehouse):
    brief = {"topic": {"retention": "1s", "partitions": 1}}
    pipeline.publish(http_input() | brief, http_input(2) | brief, postgres(3, ["n1", "n2"], warehouse, "own"))
    follower = pipeline.duto.pipeline()
    source = {"id": 1, "type": "input.kafka", "config": {"topics": [f"{pipeline.name}-n1-out"]}}
    follower.publish(source, postgres(2, ["n1"], warehouse))
    follower.wait_running()
    follower.call("POST", "/nodes/1/pause")
    pipeline.send(*orders(0, 5))
    for tick in range(2):  # Trimming younger messages of the other topic shows that their time has come and gone.
        pipeline.send({"id": tick}, node=2)
        wait_for(lambda: pipeline.topics()["n2-out"]["messages"] == 0)
    assert pipeline.topics()["n1-out"]["messages"] == 5
    follower.call("POST", "/resume")
    wait_for(lambda: row_count(database) == 5 and pipeline.topics()["n1-out"]["messages"] == 0)
    follower.delete()


def test_max_unread_warns_at_half_and_drops_the_oldest_only_beyond_it(pipeline, database, warehouse):
    source = http_input() | {"topic": {"retention": "1s", "max_unread": "1MiB", "partitions": 1}}
    pipeline.publish(source, postgres(2, ["n1"], warehouse), postgres(3, ["n1"], warehouse, "sibling"))
    pipeline.send(*orders(0, 1))
    pipeline.wait_caught_up()
    pipeline.call("POST", "/nodes/2/pause")

    pipeline.send(*orders(1, 61, 10_000))
    nodes = pipeline.wait(lambda nodes: nodes[2]["warning"], "a warning")
    assert "max_unread of 1.0MiB" in nodes[2]["warning"]
    assert nodes[2]["lag"] == 60
    pipeline.wait(lambda nodes: not nodes[3]["warning"], "no warning for the reader that keeps up")

    pipeline.send(*orders(61, 151, 10_000))
    kept = pipeline.wait(lambda nodes: nodes[2]["lag"] < 108, "the excess to go")[2]["lag"]
    assert kept * 10_200 >= 2**20
    pipeline.call("POST", "/resume")
    pipeline.wait_caught_up()
    ids = [id for (id,) in query(database, "SELECT id FROM orders WHERE id > 0 ORDER BY id")]
    assert ids == list(range(ids[0], 151))
    dropped = [event for event in pipeline.call("GET", "/events")["items"] if event["kind"] == "dropped"]
    assert {event["node"] for event in dropped} == {2}
    assert sum(event["detail"]["offsets"] for event in dropped) == ids[0] - 1
    assert row_count(database, "sibling") == 151
