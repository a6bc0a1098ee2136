"""Tests scaling, stalls, hangs and metrics, with real processes."""

import asyncio
import os
import re
import signal
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.duto import http_input, postgres, query, row_count
from tests.support.http_receiver import receiver  # noqa: F401
from tests.support.traffic import TABLE
from tests.support.waiting import wait_for

ALERTS = Path(__file__).parents[2] / "deploy" / "prometheus" / "alerts.yaml"
SLOW_UNTIL_TOLD = """import os, time

def process(message):
    if not os.path.exists(os.environ["HURRY"]):
        time.sleep(0.02)
    return [message]
"""


def events(pipeline, kind):
    return [event for event in pipeline.call("GET", "/events")["items"][::-1] if event["kind"] == kind]


def metrics(duto, pipeline, node):
    families = text_string_to_metric_families(duto.api.get(f"{duto.url}/metrics").text)
    own = {"pipeline": pipeline.name, "node": str(node)}
    return {each.name: each.value for family in families for each in family.samples if each.labels == own}


@pytest.mark.soak
def test_a_burst_takes_a_slow_transform_to_several_copies_and_back_with_each_message_once_and_in_order(
    duto, pipeline, database, warehouse, tmp_path
):
    query(database, TABLE)
    config = {"source": SLOW_UNTIL_TOLD, "env": {"HURRY": str(tmp_path / "hurry")}}
    slow = {"id": 2, "type": "transform.python", "from": ["n1"], "config": config, "scale": {"max": 3}}
    pipeline.publish(http_input(), slow, postgres(3, ["n2"], warehouse))
    pipeline.wait_running()
    count = 30_000
    pipeline.send(*({"id": n % 101, "n": n} for n in range(count)))

    def working(nodes):
        return [replica["state"] for replica in nodes[2]["replicas"]] == ["running"] * 3

    assert len(pipeline.wait(working, "three copies", 180)[3]["replicas"]) == 1
    bottleneck = wait_for(lambda: (found := pipeline.call("GET")["bottleneck"]) and found["catch_up_seconds"] and found)
    assert bottleneck["node"] == 2
    assert "The bottleneck is n2, which " in duto.cli("status", pipeline.name).stdout

    (tmp_path / "hurry").touch()
    pipeline.wait(lambda nodes: len(nodes[2]["replicas"]) == 1, "the copies to leave", 180)
    pipeline.send({"id": 0, "n": count})
    wait_for(lambda: row_count(database) > count)
    pipeline.wait_caught_up()
    rows = query(database, "SELECT id, n FROM orders ORDER BY id, arrival")
    assert rows == sorted([(n % 101, n) for n in range(count)] + [(0, count)])
    scaled = events(pipeline, "scaled")
    assert [(event["node"], event["detail"]["copies"]) for event in scaled[:2]] == [(2, 2), (2, 3)]
    assert scaled[-1]["detail"]["copies"] == 1
    assert "from 1 to 2 copies: a backlog of" in duto.cli("events", pipeline.name, "n2").stdout
    assert pipeline.call("GET")["bottleneck"] is None


def test_a_node_whose_destination_is_down_is_stalled_gets_no_copy_and_is_replaced_when_it_freezes(
    duto,
    pipeline,
    receiver,  # noqa: F811
):
    receiver.answer = lambda seen: 503
    output = {"id": 2, "type": "output.http", "from": ["n1"], "config": {"url": receiver.url}}
    pipeline.publish(http_input(), output | {"health": {"stalled_after": "4s", "hung_after": "10s"}})
    pipeline.send(*({"id": n} for n in range(50)))
    node = pipeline.wait(lambda nodes: nodes[2]["stalled"] and "503" in (nodes[2]["error"] or ""), "a stall")[2]
    assert pipeline.call("GET")["bottleneck"] == {"node": 2, "catch_up_seconds": None}
    assert re.search(r"n2 .* stalled ", duto.cli("status", pipeline.name).stdout)
    assert "503" in wait_for(lambda: events(pipeline, "held"))[0]["reason"]
    seen = metrics(duto, pipeline, 2)
    assert (seen["duto_node_stalled"], seen["duto_lag_messages"], seen["duto_copies"]) == (1, 50, 1)
    assert seen["duto_failures_total"] > 0

    os.kill(node["replicas"][0]["pid"], signal.SIGSTOP)
    assert "has not answered" in wait_for(lambda: events(pipeline, "hung"))[0]["reason"]
    receiver.answer = lambda seen: None
    wait_for(lambda: events(pipeline, "recovered"))
    wait_for(lambda: metrics(duto, pipeline, 2)["duto_messages_read_total"] == 50)
    seen = metrics(duto, pipeline, 2)
    assert (seen["duto_node_stalled"], seen["duto_restarts_total"]) == (0, len(events(pipeline, "hung")))
    assert seen["duto_latency_seconds_sum"] > 10
    assert metrics(duto, pipeline, 1)["duto_messages_written_total"] == 50
    assert not events(pipeline, "scaled")

    page = duto.api.get(f"{duto.url}/metrics").text
    expressions = [rule["expr"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
    used = set(re.findall(r"duto_\w+", " ".join(expressions)))
    assert used
    assert {name for name in used if not re.search(rf"^(# TYPE )?{name}\b", page, re.MULTILINE)} == set()
    assert duto.api.get(f"{duto.url}/metrics", headers={"Authorization": ""}).status_code == 401


def test_a_copy_that_hangs_in_one_step_says_where_and_is_replaced(pipeline, receiver):  # noqa: F811
    async def never(seen):
        receiver.answer = lambda seen: None
        await asyncio.Event().wait()

    receiver.answer = never
    output = {"id": 2, "type": "output.http", "from": ["n1"], "config": {"url": receiver.url, "timeout": "5m"}}
    pipeline.publish(http_input(), output | {"health": {"hung_after": "4s"}})
    pipeline.wait_running()
    pipeline.send({"id": 1})
    assert "health.hung_after is 4 s" in wait_for(lambda: events(pipeline, "hung"))[0]["reason"]
    assert any("outputs/http" in record.get("stack", "") for record in pipeline.logs(2))
    assert wait_for(receiver.accepted) == [b'{"id": 1}']
