"""The guards that ask a destination what it holds, and a pause that cannot drain, through a real `duto up`."""

import os
import signal

import pytest
from psycopg.conninfo import make_conninfo

from tests.support.duto import http_input, postgres, row_count
from tests.support.kafka_origin import SourceTopic
from tests.support.waiting import wait_for


def codes(refusal):
    return [loss["code"] for loss in refusal["data_loss"]]


def load(pipeline, database, count, total, table="orders"):
    pipeline.send(*({"id": id} for id in range(count)))
    wait_for(lambda: row_count(database, table) == total)


def test_truncating_what_a_deleted_pipeline_loaded_needs_consent(pipeline, database, warehouse):
    nodes = http_input(), postgres(2, ["n1"], warehouse, on_reload="truncate")
    pipeline.publish(*nodes)
    load(pipeline, database, 1000, 1000)
    pipeline.delete()
    pipeline.publish(*nodes)
    load(pipeline, database, 10, 1010)

    refusal = pipeline.call("POST", "/nodes/2/replay", expect=409)
    assert (codes(refusal), "1,010 rows" in refusal["data_loss"][0]["message"]) == (["cannot_rebuild"], True)
    assert row_count(database) == 1010
    pipeline.call("POST", "/nodes/2/replay", {"allow_data_loss": True})
    wait_for(lambda: row_count(database) == 10)
    assert pipeline.call("GET", "/nodes/2/replay/plan")["data_loss"] == []


def test_a_kafka_input_that_is_published_again_appends_nothing_twice_unasked(duto, pipeline, database, broker):
    source, secret = SourceTopic(broker), duto.secret(database)
    source.send(*(b'{"id": %d}' % id for id in range(1000)))
    nodes = {"id": 1, "type": "input.kafka", "config": {"topics": [source.name]}}, postgres(2, ["n1"], secret)
    pipeline.publish(*nodes)
    wait_for(lambda: row_count(database) == 1000)
    pipeline.delete()
    assert codes(pipeline.publish(*nodes, expect=409)) == ["repeats"]

    duto.call("PUT", f"/secrets/{secret}", {"value": make_conninfo(database, dbname="absent")})
    assert [warning["code"] for warning in pipeline.publish()["plan"]["warnings"]] == ["unverified"]
    duto.call("PUT", f"/secrets/{secret}", {"value": database})
    pipeline.wait(lambda nodes: "--allow-data-loss" in (nodes[2]["error"] or ""), "n2 to stop and ask")
    assert (codes(pipeline.publish(expect=409)), row_count(database)) == (["repeats"], 1000)
    pipeline.publish(allow_data_loss=True)
    wait_for(lambda: row_count(database) == 2000)


def test_a_kafka_input_that_is_published_again_sends_nothing_twice_unasked(pipeline, broker):
    source, copy = SourceTopic(broker), SourceTopic(broker)
    source.send(b'{"id": 1}')
    nodes = (
        {"id": 1, "type": "input.kafka", "config": {"topics": [source.name]}},
        {"id": 2, "type": "output.kafka", "from": ["n1"], "config": {"topic": copy.name}},
    )
    pipeline.publish(*nodes)
    wait_for(lambda: pipeline.topics()["n1-out"]["messages"], what="the Input to read")
    pipeline.wait_caught_up()
    pipeline.delete()
    assert codes(pipeline.publish(*nodes, expect=409)) == ["repeats"]


def test_the_replay_that_a_plan_offers_fills_another_table(duto, pipeline, database, warehouse):
    pipeline.publish(http_input(), postgres(2, ["n1"], warehouse))
    load(pipeline, database, 100, 100)
    pipeline.wait_caught_up()
    [warning] = pipeline.publish(http_input(), postgres(2, ["n1"], warehouse, "sales"))["plan"]["warnings"]
    done = duto.cli(*warning["hint"].rpartition("duto ")[2].split())
    assert done.returncode == 0, done.stderr
    wait_for(lambda: row_count(database, "sales") == 100)


def test_a_table_is_known_under_another_secret_and_in_another_pipeline(duto, pipeline, database, warehouse):
    output, alias = postgres(2, ["n1"], warehouse, on_reload="truncate"), duto.secret(database)
    pipeline.publish(http_input(), output)
    load(pipeline, database, 10, 10)
    assert codes(pipeline.publish(http_input(), output, postgres(3, ["n1"], alias), expect=409)) == ["repeats"]
    other = duto.pipeline()
    try:
        other.publish(http_input(), postgres(2, ["n1"], alias))
        [loss] = pipeline.call("POST", "/nodes/2/replay", expect=409)["data_loss"]
        assert (loss["code"], f"n2 of {other.name}" in loss["message"]) == ("cannot_rebuild", True)
    finally:
        other.delete()


@pytest.mark.soak
def test_a_pause_whose_drain_times_out_says_so(pipeline, warehouse):
    pipeline.publish(http_input(), postgres(2, ["n1"], warehouse))
    pipeline.wait_running()
    os.kill(pipeline.pids()[2][0], signal.SIGSTOP)
    refusal = pipeline.call("POST", "/pause", expect=409)
    assert (refusal["code"], "the drain of n2 timed out" in refusal["detail"]) == ("drain_timeout", True)
    assert {node["state"] for node in pipeline.nodes().values()} == {"paused"}
