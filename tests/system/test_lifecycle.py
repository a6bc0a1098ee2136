"""Tests how publishing, reloading, pausing and deleting affect running nodes and their topics."""

import json
import threading

import psutil
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tests.support.duto import go, http_input, postgres, query, row_count
from tests.support.traffic import TABLE, Traffic
from tests.support.waiting import wait_for

LULL = 0.25
"""Seconds between requests, so that some plans find no lag."""


@pytest.fixture
def admin(broker):
    return AdminClient({"bootstrap.servers": broker.bootstrap_servers, "log_level": 0})


def kafka_topics(admin, pipeline):
    return {name for name in admin.list_topics(timeout=30).topics if pipeline.name in name}


def kafka_groups(admin, pipeline):
    groups = admin.list_consumer_groups().result().valid
    return {group.group_id.removeprefix(pipeline.name) for group in groups if pipeline.name in group.group_id}


def orders(first, stop):
    return [{"id": id} for id in range(first, stop)]


def test_one_topic_feeds_two_outputs_that_pause_and_reload_apart(duto, pipeline, database, warehouse, admin):
    reloads = postgres(2, ["n1"], warehouse, "a", on_reload="truncate")
    other = postgres(3, ["n1"], warehouse, "b")
    query(database, "CREATE TABLE a AS SELECT -1 AS id")
    pipeline.publish(http_input(), reloads | {"group_suffix": "v1"}, other)
    pipeline.send(*orders(0, 50))
    pipeline.wait_caught_up()
    assert (row_count(database, "a"), row_count(database, "b")) == (51, 50)

    assert duto.cli("pause", pipeline.name, "n3").returncode == 0
    pipeline.send(*orders(50, 80))
    pipeline.wait_caught_up()
    paused = pipeline.nodes()[3]
    assert (paused["state"], paused["replicas"], paused["lag"]) == ("paused", [], 30)
    assert (row_count(database, "a"), row_count(database, "b")) == (81, 50)
    assert duto.cli("resume", pipeline.name, "3").returncode == 0
    pipeline.wait_caught_up()
    before = pipeline.pids()

    pipeline.save(http_input(), reloads | {"label": "not published"}, other)
    assert "public.a (81 rows)" in duto.cli("replay", pipeline.name, "2").stderr  # one was there before the node
    assert duto.cli("replay", pipeline.name, "2", "--allow-data-loss").returncode == 0
    pipeline.wait_caught_up()
    assert (row_count(database, "a"), row_count(database, "b")) == (80, 80)
    assert pipeline.call("GET", "/draft")["nodes"][1] == reloads | {"label": "not published", "group_suffix": "v2"}
    reloaded = pipeline.pids()
    assert (pipeline.nodes()[2]["label"], reloaded[1], reloaded[3]) == (None, before[1], before[3])
    wait_for(lambda: kafka_groups(admin, pipeline) == {"-n2-v2", "-n3-v1"})

    query(database, "INSERT INTO a VALUES (-2)")
    assert pipeline.call("POST", "/versions/1/publish")["plan"]["replays"] == []
    assert (pipeline.pids(), pipeline.nodes()[2]["group"]) == (reloaded, f"{pipeline.name}-n2-v2")

    # A restart, or another table, within the generation truncates nothing; going back to the first suffix does.
    pipeline.publish(http_input(), reloads | {"on_error": "halt"}, other)
    pipeline.send(*orders(80, 81))
    pipeline.wait_caught_up()
    assert row_count(database, "a") == 82
    refusal = pipeline.publish(http_input(), reloads | {"group_suffix": "v1"}, other, expect=409)
    assert "public.a (82 rows)" in refusal["data_loss"][0]["message"]  # The topic has 81 messages.
    pipeline.publish(allow_data_loss=True)
    pipeline.wait_caught_up()
    assert (row_count(database, "a"), row_count(database, "b")) == (81, 81)

    refusal = pipeline.call("POST", "/nodes/3/replay", expect=409)
    assert [loss["code"] for loss in refusal["data_loss"]] == ["repeats"]


def test_a_suffix_that_comes_back_before_its_group_is_gone_still_reads_from_the_beginning(
    pipeline, database, warehouse, broker
):
    output = postgres(2, ["n1"], warehouse)
    pipeline.publish(http_input(), output)
    pipeline.send(*orders(0, 10))
    pipeline.wait_caught_up()
    pipeline.call("POST", "/nodes/2/pause")
    # A stranger in the group keeps the reconciler from deleting it.
    stranger = Consumer(
        {
            "bootstrap.servers": broker.bootstrap_servers,
            "group.id": f"{pipeline.name}-n2-v1",
            "enable.auto.commit": False,
        }
    )
    stranger.subscribe([f"{pipeline.name}-n1-out"])
    wait_for(lambda: stranger.poll(0.1) or stranger.assignment())
    for suffix in ("v2", "v1"):
        pipeline.publish(http_input(), output | {"group_suffix": suffix}, allow_data_loss=True)
    assert sum(max(0, at.offset) for at in stranger.committed(stranger.assignment(), 30)) == 10
    stranger.close()
    assert pipeline.nodes()[2]["lag"] == 10
    pipeline.call("POST", "/resume")
    pipeline.wait_caught_up()
    assert row_count(database) == 20


def test_republishing_touches_only_what_changed_and_counts_pass_over_markers(duto, pipeline, database, warehouse):
    nodes = [http_input(), go(2, ["n1"]), postgres(3, ["n2"], warehouse)]
    pipeline.publish(*nodes)
    for first in (0, 20, 40):
        pipeline.send(*orders(first, first + 20))
        pipeline.wait_caught_up()
    before, endpoint = pipeline.pids(), pipeline.nodes()[1]["endpoint"]
    assert len({pid for pids in before.values() for pid in pids}) == 3

    # A listing reads markers for half a second, and the next continues from there.
    wait_for(lambda: pipeline.topics()["n2-out"]["messages"] == 60, 60, "the count without markers")
    topic = pipeline.topics()["n2-out"]
    assert [topic[name] for name in ("pipeline", "node", "partitions", "exact")] == [pipeline.name, 2, 6, True]
    assert topic["groups"] == [{"name": f"{pipeline.name}-n3-v1", "node": 3, "lag": 0, "lag_exact": True}]
    assert (len(pipeline.topics()), len(pipeline.topics(internal=True))) == (2, 7)

    pipeline.call("POST", "/nodes/3/pause")
    pipeline.send(*orders(60, 65))
    pipeline.wait(lambda nodes: nodes[3]["lag"] == 5, "the backlog")
    newest = json.loads(duto.cli("tail", topic["name"], "-n", 5, "--json").stdout)["items"]
    assert sorted(int(message["key"]) for message in newest) == [60, 61, 62, 63, 64]
    assert len(duto.cli("tail", topic["name"], "--from-beginning", "-n", 1000).stdout.splitlines()) == 65
    assert pipeline.nodes()[3]["lag"] == 5
    pipeline.call("POST", "/resume")
    pipeline.wait_running()
    before = pipeline.pids()

    nodes[0] |= {"label": "Orders", "position": {"x": 1, "y": 2}, "topic": {"retention": "30d"}}
    nodes[1] = go(2, ["n1"], nodes[1]["config"]["source"] + "// edited\n")
    plan = pipeline.publish(*nodes)["plan"]
    assert [node["action"] for node in plan["nodes"]] == ["stay", "restart", "stay"]
    pipeline.send(*orders(65, 70))
    pipeline.wait_caught_up()
    after = pipeline.pids()
    assert [after[id] == before[id] for id in (1, 2, 3)] == [True, False, True]
    assert (pipeline.nodes()[1]["endpoint"], row_count(database)) == (endpoint, 70)


def test_a_node_that_starts_at_the_latest_skips_only_what_came_before_it_was_published(pipeline, database, warehouse):
    nodes = [http_input(), postgres(2, ["n1"], warehouse)]
    pipeline.publish(*nodes)
    pipeline.send(*orders(0, 10))
    pipeline.publish(*nodes, postgres(3, ["n1"], warehouse, "late") | {"start": "latest"})
    pipeline.send(*orders(10, 13))
    pipeline.wait_caught_up()
    assert query(database, "SELECT id FROM late ORDER BY id") == [(10,), (11,), (12,)]


def test_topics_follow_the_draft_until_they_are_published_and_go_with_the_pipeline(pipeline, warehouse, admin):
    pipeline.save(http_input() | {"topic": {"partitions": 2}}, {"id": 2, "type": "transform.go"})
    assert {name: topic["partitions"] for name, topic in pipeline.topics().items()} == {"n1-out": 2, "n2-out": 6}
    output = postgres(3, ["n1"], warehouse)
    pipeline.save(http_input() | {"topic": {"partitions": 3}}, output)
    assert {name: topic["partitions"] for name, topic in pipeline.topics().items()} == {"n1-out": 3}

    pipeline.publish()
    pipeline.wait_running()
    pipeline.call("POST", "/nodes/3/pause")
    pipeline.send(*orders(0, 4))
    resource = ConfigResource("topic", f"{pipeline.name}-n1-out")
    config = {name: entry.value for name, entry in admin.describe_configs([resource])[resource].result().items()}
    assert (
        config.items()
        >= {"message.timestamp.type": "LogAppendTime", "retention.ms": "-1", "retention.bytes": "-1"}.items()
    )

    pipeline.save(output)
    pipeline.save(http_input() | {"topic": {"partitions": 5}}, output)
    assert pipeline.topics()["n1-out"].items() >= {"partitions": 3, "messages": 4}.items()
    assert pipeline.publish(expect=409)["plan"]["topics"] == [
        {"name": resource.name, "action": "recreate", "unread": 4, "exact": True}
    ]
    assert "4 unread" in pipeline.call("DELETE", expect=409)["data_loss"][0]["message"]
    pipeline.publish(allow_data_loss=True)
    assert pipeline.topics()["n1-out"].items() >= {"partitions": 5, "messages": 0}.items()

    pipeline.call("POST", "/resume")
    pipeline.send(*orders(4, 6))
    pipeline.wait_caught_up()
    pids = [pid for pids in pipeline.pids().values() for pid in pids]
    psutil.Process(pids[-1]).kill()
    pipeline.call("DELETE")
    pipeline.call("GET", expect=404)
    wait_for(lambda: not kafka_topics(admin, pipeline) and not kafka_groups(admin, pipeline))
    assert not any(map(psutil.pid_exists, pids))


def test_a_topic_recreated_in_mid_stream_loses_no_acknowledged_message(pipeline, database, warehouse):
    query(database, TABLE)
    output = postgres(2, ["n1"], warehouse)
    pipeline.publish(http_input(), output)
    with Traffic(pipeline.wait_running()[1]["endpoint"], LULL) as traffic:
        traffic.wait_for_more()
        pipeline.save(http_input() | {"topic": {"partitions": 2}}, output)
        wait_for(lambda: pipeline.duto.api.post(f"/pipelines/{pipeline.name}/publish").status_code == 201)
        traffic.wait_for_more()
    pipeline.wait_caught_up()
    assert pipeline.topics()["n1-out"]["partitions"] == 2
    traffic.check(database)


def test_a_transform_put_in_the_middle_in_mid_stream_takes_over_with_no_gap_and_no_overlap(
    pipeline, database, warehouse
):
    query(database, TABLE)
    pipeline.publish(http_input(), postgres(3, ["n1"], warehouse))
    with Traffic(pipeline.wait_running()[1]["endpoint"], LULL) as traffic:
        traffic.wait_for_more()
        pipeline.save(http_input(), go(2, ["n1"]) | {"start": "latest"}, postgres(3, ["n2"], warehouse))
        wait_for(lambda: pipeline.duto.api.post(f"/pipelines/{pipeline.name}/publish").status_code == 201)
        traffic.wait_for_more()
    pipeline.wait_caught_up()
    traffic.check(database)


def test_a_stranger_s_topic_is_neither_adopted_nor_deleted(pipeline, warehouse, admin):
    name = f"{pipeline.name}-n1-out"
    admin.create_topics([NewTopic(name, 1)])[name].result()
    wait_for(lambda: kafka_topics(admin, pipeline))
    refusal = pipeline.publish(http_input(), postgres(2, ["n1"], warehouse), expect=422)
    assert [problem["code"] for problem in refusal["problems"]] == ["topic_taken"]
    assert pipeline.topics() == {}
    pipeline.call("DELETE")
    assert kafka_topics(admin, pipeline) == {name}


def test_retention_trims_only_what_every_reader_has_read(pipeline, database, warehouse):
    source = http_input() | {"topic": {"retention": "1s", "partitions": 1}}
    pipeline.publish(
        source, postgres(2, ["n1"], warehouse, "a", on_reload="truncate"), postgres(3, ["n1"], warehouse, "b")
    )
    pipeline.send(*orders(0, 5))
    pipeline.wait_caught_up()
    pipeline.call("POST", "/nodes/3/pause")
    wait_for(lambda: pipeline.topics()["n1-out"]["messages"] == 0)
    pipeline.send(*orders(5, 12))
    pipeline.wait_caught_up()

    # Trimming younger messages elsewhere shows that these messages' time has come and gone.
    clock = pipeline.duto.pipeline()
    clock.publish(source, postgres(2, ["n1"], warehouse, "clock"))
    for tick in range(2):
        clock.send({"id": tick})
        wait_for(lambda: clock.topics()["n1-out"]["messages"] == 0)
    clock.delete()
    assert pipeline.topics()["n1-out"]["messages"] == 7

    refusal = pipeline.call("POST", "/nodes/2/replay", expect=409)
    assert [loss["code"] for loss in refusal["data_loss"]] == ["cannot_rebuild"]
    assert refusal["plan"]["replays"][0].items() >= {"messages": 7, "holds_beginning": False}.items()
    pipeline.call("POST", "/resume")
    wait_for(lambda: pipeline.topics()["n1-out"]["messages"] == 0)
    assert row_count(database, "b") == 12


def test_messages_deleted_behind_a_reader_s_back_are_reported_as_a_gap(pipeline, database, warehouse, admin):
    pipeline.publish(http_input() | {"topic": {"partitions": 1}}, postgres(2, ["n1"], warehouse))
    pipeline.send(*orders(0, 2))
    pipeline.wait_caught_up()
    pipeline.call("POST", "/nodes/2/pause")
    pipeline.send(*orders(2, 10))
    for future in admin.delete_records([TopicPartition(f"{pipeline.name}-n1-out", 0, 7)]).values():
        future.result()
    pipeline.call("POST", "/resume")
    pipeline.wait_caught_up()
    assert "5 offsets" in pipeline.nodes()[2]["warning"]
    assert row_count(database) == 5


def test_concurrent_publishes_get_distinct_versions(pipeline, warehouse):
    pipeline.save(http_input(), postgres(2, ["n1"], warehouse))
    versions = []
    threads = [threading.Thread(target=lambda: versions.append(pipeline.publish()["version"])) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(versions) == [1, 2, 3, 4]
    assert [len(node["replicas"]) for node in pipeline.wait_running().values()] == [1, 1]
