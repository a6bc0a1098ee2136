"""Follows a PostgreSQL source through plans, patterns, statuses and removal, on real servers."""

import signal
import uuid

import httpx
import pytest

from duto_deploy.host.ports import free_port
from duto_deploy.postgres import ThrowawayPostgres
from tests.support.duto import Duto, go, postgres, query, row_count
from tests.support.mirrored_source import NEW_TABLE, made_at, mirror, new_source
from tests.support.servers import LOGICAL_DECODING
from tests.support.waiting import wait_for


def test_a_pattern_is_planned_followed_watched_and_cleaned_up(duto, pipeline, postgres_server, database, warehouse):
    source = new_source(postgres_server)
    erp = duto.secret(source)
    nodes = mirror(erp, wal_warning="8MiB"), postgres(2, ["n1"], warehouse, "{table}") | {"start": "latest"}
    pipeline.save(*nodes)
    viewer = duto.call("POST", "/tokens", {"name": f"viewer-{uuid.uuid4().hex[:6]}", "role": "viewer"})["token"]

    def viewers_plan():
        return duto.api.get(f"/pipelines/{pipeline.name}/plan", headers={"Authorization": f"Bearer {viewer}"}).json()

    # Neither validation nor a viewer connects: if they did, the viewer would know the tables.
    assert pipeline.call("POST", "/validate") == {"problems": []}
    assert "only an editor's plan connects" in viewers_plan()["problems"][0]["message"]
    plan = pipeline.call("GET", "/plan")
    assert [topic["name"] for topic in plan["topics"]] == [f"{pipeline.name}-n1-vendas-pedidos"]
    assert any("vendas.sem_chave is not mirrored" in each["message"] for each in plan["warnings"])
    assert (viewers_plan(), made_at(source)) == (plan, (0, 0))
    pipeline.publish(plan_id=plan["plan_id"])
    wait_for(lambda: row_count(database, "pedidos") == 2, 90, "the first table")

    # A new table arrives whole, and the draft stays as it is, unpublished.
    draft = pipeline.save(*nodes, postgres(3, ["n1"], warehouse, "unpublished"))
    query(source, NEW_TABLE.format("itens"))
    wait_for(lambda: row_count(database, "itens") == 3, 90, "the new table")
    newest = pipeline.call("GET", "/versions")["items"][0]
    assert (newest["version"], newest["author"]) == (2, "duto")
    assert newest["note"] == "Add vendas.itens, found by a pattern of n1"
    assert (pipeline.call("GET", "/draft"), set(pipeline.nodes())) == (draft, {1, 2})
    replay = pipeline.call("GET", "/nodes/2/replay/plan", table="vendas.itens")["replays"]
    assert [each["messages"] for each in replay] == [3]

    # A paused node still shows its WAL, warns of it, and finds new tables.
    pipeline.call("POST", "/pause")
    query(source, "INSERT INTO vendas.sem_chave SELECT md5(n::text) FROM generate_series(1, 150000) n")
    query(source, "DROP TABLE vendas.itens; " + NEW_TABLE.format("notas"))
    node = pipeline.wait(lambda nodes: "WAL" in (nodes[1]["warning"] or ""), "a warning about WAL")[1]
    assert (node["state"], node["retained_bytes"] > 2**23) == ("paused", True)
    wait_for(lambda: "n1-vendas-notas" in pipeline.topics(), 90, "the topic of a table that came during the pause")
    assert "n1-vendas-itens" in pipeline.topics()
    metrics = httpx.get(f"{duto.url}/metrics", headers=duto.api.headers, trust_env=False).text
    assert f'duto_source_retained_bytes{{node="1",pipeline="{pipeline.name}"}}' in metrics
    assert "MiB of log (WAL)" in duto.cli("status", pipeline.name).stdout
    events = [each["reason"] for each in pipeline.call("GET", "/events", node=1)["items"]]
    assert [events.count(warning) for warning in node["warning"].splitlines()] == [1, 1]

    assert made_at(source) == (1, 1)
    pipeline.delete()
    wait_for(lambda: made_at(source) == (0, 0), 90, "the slot and the publication to go")


def test_a_source_that_does_not_answer_warns_in_the_plan_and_its_removal_can_be_given_up(duto, pipeline, warehouse):
    nowhere = duto.secret(f"postgresql://duto:hunter2@127.0.0.1:{free_port()}/erp")
    reader = postgres(2, ["n1"], warehouse, "{table}")
    (problem,) = pipeline.publish(mirror(nowhere), reader, expect=422)["problems"]
    assert (problem["code"], "refused" in problem["message"]) == ("no_table", True)
    plan = pipeline.publish(mirror(nowhere, tables=["vendas.pedidos"]), reader)["plan"]
    assert "not_surveyed" in [each["code"] for each in plan["warnings"]]

    pipeline.delete()
    (removal,) = wait_for(
        lambda: [each for each in duto.call("GET", "/removals", pipeline=pipeline.name)["items"] if each["error"]],
        90,
        "a failed removal",
    )
    shown = duto.cli("status").stdout
    assert "refused" in shown
    assert "hunter2" not in shown
    assert duto.cli("removals", "--give-up", removal["id"]).returncode == 0
    assert duto.call("GET", "/removals", pipeline=pipeline.name)["items"] == []


@pytest.mark.soak
def test_a_removal_follows_the_secret_and_outlives_a_crash(broker, postgres_programs, database, tmp_path):
    with (
        ThrowawayPostgres(postgres_programs, settings=LOGICAL_DECODING) as server,
        Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers) as duto,
    ):
        first, second, pipeline = new_source(server), new_source(server), duto.pipeline()
        erp, warehouse = duto.secret(first), duto.secret(database)
        nodes = mirror(erp, on_gap="snapshot"), go(2, ["n1"]), postgres(3, ["n2"], warehouse, "{table}")
        pipeline.publish(*nodes)
        wait_for(lambda: row_count(database, "pedidos") == 2, 180, "the rows")
        assert pipeline.call("POST", "/try", {"topic": "n1-vendas-pedidos"})["counts"]["same"] == 2

        # Another way to write the same database keeps the slot, so that no snapshot is taken again.
        duto.call("PUT", f"/secrets/{erp}", {"value": f"{first}?connect_timeout=9"})
        query(first, "INSERT INTO vendas.pedidos VALUES (3)")
        wait_for(lambda: row_count(database, "pedidos") == 3, 90, "the change")
        assert len(pipeline.wait_running() and pipeline.messages("n1-vendas-pedidos")) == 3

        duto.call("PUT", f"/secrets/{erp}", {"value": second})
        wait_for(lambda: (made_at(first), made_at(second)) == ((0, 0), (1, 1)), 90, "the slot to move")

        # The node goes while its source is down, and comes back before its slot could be removed.
        other = {"id": 5, "type": "input.http"}, postgres(6, ["n5"], warehouse)
        server.stop()
        plan = pipeline.publish(*other, allow_data_loss=True)["plan"]
        assert "Duto removes what it has made" in plan["nodes"][0]["notes"][0]
        wait_for(lambda: "The last attempt failed" in duto.cli("status", pipeline.name).stdout, 90, "the failure")
        pipeline.publish(mirror(erp, tables=["vendas.pedidos"]), *nodes[1:], allow_data_loss=True)
        server.start()
        query(second, "INSERT INTO vendas.pedidos VALUES (77)")
        wait_for(lambda: query(database, "SELECT 1 FROM pedidos WHERE id = 77"), 90, "the node to run again")
        assert (made_at(second), duto.call("GET", "/removals")["items"]) == ((1, 1), [])

        server.stop()
        deleted = duto.cli("delete", pipeline.name, "--allow-data-loss")
        assert "Duto has yet to remove" in deleted.stdout, deleted
        duto.call("DELETE", f"/secrets/{erp}")
        duto.stop(signal.SIGKILL)
        server.start()
        assert made_at(second) == (1, 1)
        duto.start()
        wait_for(lambda: made_at(second) == (0, 0), 90, "the slot and the publication to go")
        wait_for(lambda: not duto.call("GET", "/removals")["items"], 30, "nothing to be owed")
