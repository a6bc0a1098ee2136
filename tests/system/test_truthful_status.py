"""What status says when it cannot know, and to whom it says what."""

import os
import re
import signal
import uuid

from duto_controlplane.status.models import NodeStatus, PipelineStatus
from duto_controlplane.status.monitor_role import WITHHELD, status_for_monitor
from duto_deploy.host.ports import free_port
from tests.support.duto import http_input
from tests.support.waiting import wait_for
from tests.system.test_monitoring import metrics

PICKY = """def process(message):
    if b"cpf" in message.value:
        raise ValueError(message.value)
    return [message]
"""


def publish(pipeline, **transform):
    """Publishes the pipeline. n3 is paused, so what n2 writes stays unread."""
    function = {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": PICKY}} | transform
    output = {"id": 3, "type": "output.http", "from": ["n2"], "config": {"url": f"http://127.0.0.1:{free_port()}/"}}
    pipeline.publish(http_input(path="/hook-only-senders-know"), function, output)
    pipeline.call("POST", "/nodes/3/pause")


def test_a_lag_is_exact_or_marked_and_a_frozen_broker_shows(duto, pipeline, broker):
    publish(pipeline)
    pipeline.send(*({"id": n} for n in range(80)))
    for n in range(80, 100):  # Each has a transaction, and so a marker, of its own.
        pipeline.send({"id": n})
        wait_for(lambda: lag_of(pipeline, 2) == 0)
    pipeline.wait(lambda nodes: (nodes[3]["lag"], nodes[3]["lag_exact"]) == (100, True), "an exact lag")
    assert metrics(duto, pipeline, 3)["duto_lag_exact"] == 1

    # In one partition, so that there is more than a count may read.
    pipeline.call("POST", "/nodes/2/pause")
    pipeline.send(*({"id": 1} for _ in range(79_900)))
    assert (pipeline.nodes()[2]["lag"], pipeline.nodes()[2]["lag_exact"]) == (79_900, True)
    pipeline.call("POST", "/nodes/2/resume")
    wait_for(lambda: lag_of(pipeline, 2) == 0, 120)
    node = pipeline.nodes()[3]
    assert node["lag"] > 80_000
    assert (node["lag_exact"], node["sources"][0]["lag_exact"]) == (False, False)
    topic = duto.call("GET", f"/topics/{pipeline.name}-n2-out")
    assert (topic["groups"][0]["lag"], topic["groups"][0]["lag_exact"]) == (node["lag"], False)
    assert [each["groups"][0]["lag_exact"] for each in topic["by_partition"]].count(False) == 1
    assert metrics(duto, pipeline, 3)["duto_lag_exact"] == 0
    assert re.search(rf"n3 .* ≤{node['lag']:,} ", duto.cli("status", pipeline.name).stdout)
    assert re.search(rf"-n3-v1 +≤{node['lag']:,}", duto.cli("topics", pipeline.name).stdout)
    assert f"up to {node['lag']:,} unread" in str(pipeline.call("DELETE", expect=409)["data_loss"])
    [replay] = pipeline.call("POST", "/nodes/3/replay", {"allow_data_loss": True})["plan"]["replays"]
    progress = pipeline.nodes()[3]["replay"]
    assert (replay["messages"], replay["exact"]) == (progress["total"], progress["exact"]) == (node["lag"], False)

    os.kill(broker.pid, signal.SIGSTOP)
    try:
        status = pipeline.call("GET")
        assert re.match("Kafka (does|did) not answer", status["error"])
        assert [node["lag"] for node in status["nodes"]] == [None] * 3
        wait_for(lambda: "Kafka does not answer" in (pipeline.nodes()[1]["error"] or ""))
        assert "Kafka does not answer" in duto.cli("status", pipeline.name).stdout
        assert "\nduto_kafka_up 0" in duto.api.get(f"{duto.url}/metrics").text
    finally:
        os.kill(broker.pid, signal.SIGCONT)
    wait_for(lambda: pipeline.call("GET")["error"] is None)


def lag_of(pipeline, node):
    """Takes the lag from the topic that the node reads, so that the one it writes is not counted bit by bit."""
    return pipeline.duto.call("GET", f"/topics/{pipeline.name}-n{node - 1}-out")["groups"][0]["lag"]


def test_a_monitor_sees_that_a_node_fails_and_not_the_message_that_its_error_quotes(duto, pipeline):
    publish(pipeline, on_error="halt")
    pipeline.send({"id": 1, "cpf": "390.533.447-05"})
    assert "390.533.447-05" in pipeline.wait_failing(2)
    token = duto.call("POST", "/tokens", {"name": f"m{uuid.uuid4().hex[:8]}", "role": "monitor"})["token"]
    home = f"/pipelines/{pipeline.name}"
    paths = [home, "/pipelines", f"{home}/nodes/2/history", "/topics?internal=true", f"{duto.url}/metrics"]
    answers = [duto.api.get(path, headers={"Authorization": f"Bearer {token}"}).raise_for_status() for path in paths]
    assert [each.url for each in answers if re.search(r"390\.533|only-senders-know", each.text)] == []
    node = answers[0].json()["nodes"][1]
    assert (node["state"], node["error"], node["lag"]) == ("failing", WITHHELD, 1)
    assert WITHHELD in duto.cli("status", pipeline.name, env={"DUTO_TOKEN": token}).stdout


def test_a_field_that_is_added_to_a_status_is_withheld_from_a_monitor():
    class Later(NodeStatus):
        hint: str | None = None
        examples: tuple[str, ...] = ()
        count: int = 0

    node = Later(id=1, type="input.http", state="running", hint="a row", examples=["a row"], count=2)
    [seen] = status_for_monitor(
        PipelineStatus(name="p", state="published", version=1, paused=False, nodes=[node])
    ).nodes
    assert (seen.hint, seen.examples, seen.count, seen.error) == (WITHHELD, (), 2, None)


CARELESS = """import base64, json, os, urllib.parse

def process(message):
    key = json.loads(os.environ["ERP"])["k"]
    text = f"{key} {urllib.parse.quote_plus(key)} {base64.b64encode(b'ana:' + key.encode()).decode()} refused"
    print(text, flush=True)
    raise ValueError(text)
"""


def test_a_field_of_a_secret_that_a_function_quotes_encoded_is_redacted_everywhere(duto, pipeline):
    config = {"source": CARELESS, "env": {"ERP": {"secret": duto.secret('{"host": "erp", "k": "s3 nh@/ção"}')}}}
    redacted = "*** *** *** refused"
    publish(pipeline, config=config)
    pipeline.send({"id": 1})
    assert redacted in wait_for(lambda: pipeline.dead_letters(2))[0]["error"]
    wait_for(lambda: redacted in [record["event"] for record in pipeline.logs(2)])
    [item] = pipeline.call("POST", "/try")["items"]
    assert redacted in item["draft"]["rejections"][0]["error"]
    pipeline.call("POST", "/nodes/2/pause")  # or the old copy might take the next message
    publish(pipeline, config=config, on_error="halt")
    pipeline.send({"id": 2})
    pipeline.call("POST", "/nodes/2/resume")
    assert redacted in pipeline.wait_failing(2)
