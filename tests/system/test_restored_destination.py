"""A destination that is restored, emptied or swapped under its node, and a group that loses its offsets."""

from contextlib import suppress

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.duto import go, http_input, postgres, query
from tests.support.restores import dump, restore
from tests.support.servers import new_database
from tests.support.waiting import wait_for

INPUT = http_input() | {"topic": {"partitions": 1}}


def load(pipeline, first, stop):
    pipeline.send(*({"id": id} for id in range(first, stop)))
    pipeline.wait_caught_up()


def ids(database):
    return [id for (id,) in query(database, "SELECT id FROM orders ORDER BY id")]


def trim(broker, pipeline, offset):
    admin = AdminClient({"bootstrap.servers": broker.bootstrap_servers})
    for done in admin.delete_records([TopicPartition(f"{pipeline.name}-n1-out", 0, offset)]).values():
        done.result()


def resume_accepting_loss(pipeline, node):
    pipeline.call("POST", f"/nodes/{node}/resume", allow_data_loss=True)
    pipeline.wait_running()


@pytest.fixture
def loaded(pipeline, warehouse):
    pipeline.publish(INPUT, postgres(2, ["n1"], warehouse))
    load(pipeline, 0, 1000)
    return pipeline


def test_a_restored_destination_gets_again_what_it_lacks(loaded, warehouse, database, programs, broker):
    old = dump(programs, database)
    load(loaded, 1000, 2000)
    restore(programs, database, old)
    load(loaded, 2000, 3000)
    assert ids(database) == list(range(3000))

    # The same while it is paused, from before its last replay.
    loaded.publish(INPUT, postgres(2, ["n1"], warehouse, on_reload="truncate"))
    loaded.call("POST", "/nodes/2/replay", {})
    loaded.wait_caught_up()
    loaded.call("POST", "/nodes/2/pause")
    restore(programs, database, old)
    loaded.call("POST", "/nodes/2/resume")
    load(loaded, 3000, 4000)
    assert ids(database) == list(range(4000))
    assert "the last 2,000 offsets" in loaded.nodes()[2]["warning"]

    # And where the topic no longer holds all that it lacks.
    trim(broker, loaded, 1500)
    restore(programs, database, old)
    loaded.send({"id": 4000})
    error = loaded.wait(lambda nodes: "trimmed" in (nodes[2]["error"] or ""), "n2 to ask")[2]["error"]
    assert f"500 offsets of {loaded.name}-n1-out that it lacks" in error
    assert ids(database) == list(range(1000))
    resume_accepting_loss(loaded, 2)
    loaded.wait_caught_up()
    assert ids(database) == [*range(1000), *range(1500, 4001)]


def test_a_dropped_table_stops_its_node_until_an_operator_chooses(loaded, database, broker, duto):
    assert loaded.call("POST", "/nodes/2/resume", expect=409, allow_data_loss=True)["code"] == "nothing_to_decide"
    query(database, "DROP TABLE orders")
    loaded.send({"id": 1000})
    error = loaded.wait_failing(2)
    assert "table public.orders, which this node has loaded, is gone" in error
    assert f"`duto replay {loaded.name} 2`" in error
    assert "The topics still hold every message" in error
    assert duto.cli("replay", loaded.name, 2).returncode == 0
    loaded.wait_caught_up()
    assert ids(database) == list(range(1001))

    trim(broker, loaded, 400)
    query(database, "DROP TABLE orders")
    loaded.send({"id": 1001})
    assert "no longer hold the first 400 offsets" in loaded.wait_failing(2)
    resume_accepting_loss(loaded, 2)
    loaded.wait_caught_up()
    assert ids(database) == [1001]

    # That consent does not cover the next time.
    query(database, "DROP TABLE orders")
    loaded.send({"id": 1002})
    assert "is gone" in loaded.wait_failing(2)


def test_a_secret_that_leads_to_an_empty_database_stops_the_node_and_a_published_change_does_not(
    loaded, duto, warehouse, database, postgres_server
):
    empty = new_database(postgres_server)
    duto.call("PUT", f"/secrets/{warehouse}", {"value": empty})
    assert "no longer has this node's offsets" in loaded.wait_failing(2)
    loaded.send({"id": 1000})
    assert query(empty, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    duto.call("PUT", f"/secrets/{warehouse}", {"value": database})
    loaded.wait_caught_up()
    assert ids(database) == list(range(1001))

    pids = loaded.pids()[2]
    loaded.publish(INPUT, postgres(2, ["n1"], duto.secret(empty)))
    wait_for(lambda: loaded.pids()[2] not in (pids, [], [None]), what="the new copy")
    load(loaded, 1001, 1002)
    assert ids(empty) == [1001]


def test_a_transform_whose_group_was_deleted_stops_and_asks(pipeline, warehouse, database, broker):
    pipeline.publish(INPUT, go(2, ["n1"]), postgres(3, ["n2"], warehouse))
    load(pipeline, 0, 100)
    pipeline.call("POST", "/nodes/2/pause")
    admin, group = AdminClient({"bootstrap.servers": broker.bootstrap_servers}), pipeline.nodes()[2]["group"]

    def deleted():
        with suppress(KafkaException):
            return admin.delete_consumer_groups([group])[group].result() is None

    wait_for(deleted, what="the group to be deleted")
    pipeline.call("POST", "/nodes/2/resume")
    assert f"the group {group} has lost its offsets" in pipeline.wait_failing(2)
    resume_accepting_loss(pipeline, 2)
    load(pipeline, 100, 200)
    assert ids(database) == list(range(200))
