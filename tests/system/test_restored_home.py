"""A home is copied, runs on, and is restored; some of its logs lose their tails too. Each test has its own pipeline."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support.duto import Duto, go, http_input, postgres, query
from tests.support.http_receiver import Receiver
from tests.support.restores import truncate_log
from tests.support.servers import new_database
from tests.support.waiting import wait_for

INPUT = http_input() | {"topic": {"partitions": 1}}


def send(pipeline, first, stop):
    for start in range(first, stop, 500):
        pipeline.send(*({"id": id} for id in range(start, min(stop, start + 500))))


def ids(world, table):
    return [id for (id,) in query(world.database, f"SELECT id FROM {table} ORDER BY id")]


def require_rows(world, table, expected):
    world.pipelines[table].wait_caught_up()
    assert ids(world, table) == list(expected)


def warnings(pipeline):
    return [event["reason"] for event in pipeline.call("GET", "/events")["items"] if event["kind"] == "warning"]


@pytest.fixture(scope="module")
def world(kafka_programs, postgres_server, tmp_path_factory):
    """Provides a restored home.

    Every pipeline has delivered 1,000 messages, of which the restored home holds 500, and is then sent 1,000.
    """
    folder, database = tmp_path_factory.mktemp("restored"), new_database(postgres_server)
    with Receiver() as receiver, Duto(folder / "home") as duto:
        secret = duto.secret(database)

        def through_go(table):
            return [INPUT, go(2, ["n1"]), postgres(3, ["n2"], secret, table, on_reload="truncate")]

        def http(id, **config):
            url = f"{receiver.url}/{id}"
            return {"id": id, "type": "output.http", "from": ["n1"], "config": {"url": url, **config}}

        nodes = {
            "cut": [*through_go("cut"), postgres(4, ["n1"], secret, "cut_direct")],
            "deduped": [INPUT | http_input(dedupe="id"), postgres(3, ["n1"], secret, "deduped")],
            "plain": [http_input(), *through_go("plain")[1:]],
            "replayed": [INPUT, postgres(3, ["n1"], secret, "replayed", on_reload="truncate")],
            "backlog": through_go("backlog"),
            "letters": [INPUT, postgres(3, ["n1"], secret, "letters")],
            "keys": [INPUT, http(2), http(3, batch={"size": 500})],
        }
        pipelines = {name: duto.pipeline(name) for name in nodes}
        for name, pipeline in pipelines.items():
            pipeline.publish(*nodes[name])
        for name, pipeline in pipelines.items():
            send(pipeline, 0, 1000 if name == "cut" else 500)
        for pipeline in pipelines.values():
            pipeline.wait_caught_up()
        pipelines["deduped"].call("POST", "/nodes/3/pause")
        send(pipelines["deduped"], 500, 1000)
        for name, node in [("cut", 2), ("cut", 4), ("backlog", 2), ("letters", 3)]:
            pipelines[name].call("POST", f"/nodes/{node}/pause")
        pipelines["letters"].send({"id": "007"})
        send(pipelines["backlog"], 500, 1000)
        assert duto.stop() == 0
        shutil.copytree(duto.home, folder / "copy")

        duto.start()
        pipelines["backlog"].call("POST", "/nodes/2/resume")
        pipelines["letters"].call("POST", "/nodes/3/resume")
        pipelines["replayed"].call("POST", "/nodes/3/replay", {})
        for name in ("plain", "replayed", "keys"):
            send(pipelines[name], 500, 1000)
        for pipeline in pipelines.values():
            pipeline.wait_caught_up()
        assert duto.stop() == 0

        shutil.rmtree(duto.home)
        (folder / "copy").rename(duto.home)
        assert truncate_log(duto.home, "cut-n1-out", 0, 500) == 500
        assert truncate_log(duto.home, "deduped-n1-out", 0, 501) == 501  # The last is the transaction's marker.
        duto.start()
        for pipeline in pipelines.values():
            send(pipeline, 1000, 2000)
        yield SimpleNamespace(duto=duto, database=database, pipelines=pipelines, receiver=receiver)


def test_a_repeat_is_delivered_if_the_log_has_lost_the_first_and_its_id_remains(world):
    pipeline = world.pipelines["deduped"]
    pipeline.call("POST", "/nodes/3/resume")
    for _ in range(2):
        send(pipeline, 0, 2000)
    require_rows(world, "deduped", range(2000))


def test_a_reader_that_returns_late_to_a_cut_log_reads_all_that_came_since(world):
    pipeline = world.pipelines["cut"]
    assert [pipeline.nodes()[node]["lag"] for node in (2, 4)] == [1000, 1000]
    for node in (2, 4):
        pipeline.call("POST", f"/nodes/{node}/resume")
    wait_for(lambda: len(warnings(pipeline)) == 2, what="an event from each reader")
    assert all("lost its newest data: 500 offsets of cut-n1-out" in each for each in warnings(pipeline))
    wait_for(lambda: len(ids(world, "cut")) >= 2000, what="the rows")
    require_rows(world, "cut", range(2000))
    assert ids(world, "cut_direct") == list(range(2000))


@pytest.mark.parametrize("table", ["plain", "replayed"])
def test_every_message_after_a_restore_arrives_once_with_no_manual_step(world, table):
    wait_for(lambda: len(ids(world, table)) >= 2000, what="the rows")
    require_rows(world, table, range(2000))
    assert [replica["restarts"] for replica in world.pipelines[table].wait_running()[3]["replicas"]] == [0]


def test_a_replay_after_a_restore_needs_consent_to_drop_rows_and_reuses_no_old_offsets(world):
    pipeline = world.pipelines["replayed"]
    require_rows(world, "replayed", range(2000))
    refusal = pipeline.call("POST", "/nodes/3/replay", {}, expect=409)
    assert [loss["code"] for loss in refusal["data_loss"]] == ["cannot_rebuild"]
    pipeline.call("POST", "/nodes/3/replay", {"allow_data_loss": True})
    require_rows(world, "replayed", [*range(500), *range(1000, 2000)])


def test_different_messages_never_share_an_idempotency_key(world):
    world.pipelines["keys"].wait_caught_up()
    bodies, arrived = {}, {"/2": [], "/3": []}
    for seen in world.receiver.requests:
        assert bodies.setdefault((seen.path, seen.headers["Idempotency-Key"]), seen.body) == seen.body
    for (path, _), body in bodies.items():
        values = json.loads(body)
        arrived[path] += [value["id"] for value in (values if path == "/3" else [values])]
    assert sorted(arrived["/2"]) == sorted(arrived["/3"]) == list(range(2000))


def test_an_append_stops_and_asks_where_a_restored_backlog_would_repeat_rows(world):
    pipeline = world.pipelines["backlog"]
    pipeline.wait(lambda nodes: "waiting for n2 to start" in (nodes[3]["error"] or ""), "n3 to wait")
    pipeline.call("POST", "/nodes/2/resume")
    error = pipeline.wait_failing(3)
    assert "n2 may make some of those messages again" in error
    assert "`duto resume backlog 3 --allow-data-loss` keeps every row" in error
    assert ids(world, "backlog") == list(range(1000))
    assert world.duto.cli("resume", "backlog", 3, "--allow-data-loss").returncode == 0
    require_rows(world, "backlog", sorted([*range(2000), *range(500, 1000)]))


def test_a_message_that_was_rejected_after_the_copy_is_not_passed_over_unasked(world):
    pipeline = world.pipelines["letters"]
    pipeline.call("POST", "/nodes/3/resume")
    assert "handled 1 offset of letters-n1-out, and dead letters that it has made since" in pipeline.wait_failing(3)
    assert world.duto.cli("resume", "letters", 3, "--allow-data-loss").returncode == 0
    require_rows(world, "letters", [*range(500), *range(1000, 2000)])
