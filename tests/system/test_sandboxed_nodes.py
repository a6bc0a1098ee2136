"""The sandbox and the memory limit of a real `duto up`, in nodes and in `duto try`, `duto check` and `duto test`."""

import json
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from duto_controlplane.documents.parsing import to_yaml
from duto_runtime import sandbox
from duto_runtime.sdk.spec import KAFKA_FILE
from tests.support.duto import Duto, go, http_input, postgres
from tests.support.probing import FAUST_PROBE, PROBE, reading, writing
from tests.support.trials import python, write_pipeline
from tests.support.waiting import wait_for

pytestmark = pytest.mark.skipif(not sandbox.abi(), reason="The sandbox needs Linux with Landlock")

GO_PROBE = """package main

import ("duto"; "os"; "strings")

func Process(m duto.Message) ([]duto.Message, error) {
	content, err := os.ReadFile(strings.Split(string(m.Value), "'")[1])
	if os.IsPermission(err) {
		return []duto.Message{{Key: m.Key, Value: []byte("denied")}}, nil
	}
	return []duto.Message{{Key: m.Key, Value: []byte("b'" + string(content) + "'")}}, err
}
"""
LEAK = """
import time
kept = []

def process(message):
    kept.extend(b"x" * 2**20 for _ in range(int(message.value)))
    time.sleep(0.002)
    return message
"""
FAUST_LEAK = """
import time, duto
kept, count, out = [], duto.app.Table("count", default=int), duto.output()

@duto.app.agent()
async def leak(stream):
    async for megabytes in stream:
        for _ in range(megabytes):
            kept.append(b"x" * 2**20)
            time.sleep(0.001)
        count["all"] += 1
        await out.send(value=count["all"])
"""


def faust(id, reads, source):
    return {"id": id, "type": "transform.faust", "from": reads, "config": {"source": source}}


def keyless_input():
    return http_input() | {"config": {}, "topic": {"partitions": 1}}


def results(pipeline, node, count):
    found = wait_for(lambda: len(found := pipeline.messages(f"n{node}-out")) >= count and found, 120)
    return [message["value"] for message in found]


@pytest.fixture(scope="module")
def srv(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("srv")).joinpath("rates").write_text("7")
    return folder


@pytest.fixture(scope="module")
def duto(broker, srv):
    """Runs a Duto whose operator has opened the very folder that holds the home, and the nodes' secrets."""
    flags = ["--kafka", broker.bootstrap_servers, "--sandbox-read", str(srv)]
    with Duto(srv / "home", *flags, env={"XDG_RUNTIME_DIR": str(srv)}) as server:
        yield server


def test_no_function_opens_the_key_the_store_a_secret_or_the_servers_environment(duto, pipeline, warehouse, srv):
    probes = [python(2, "n1", PROBE), go(3, "n1", GO_PROBE), faust(4, "n1", FAUST_PROBE)]
    probes = [node | {"topic": {"partitions": 1}} for node in probes]
    pipeline.publish(keyless_input(), *probes, postgres(5, "n1", warehouse))
    nodes = pipeline.wait_running()
    (secret_file,) = srv.glob(f"duto-secrets-*/*/{warehouse}")
    closed = [duto.home / "master.key", duto.home / "duto.db", secret_file, secret_file.with_name(KAFKA_FILE)]
    closed += [Path(f"/proc/{pid}/environ") for pid in (duto.process.pid, nodes[5]["replicas"][0]["pid"])]
    assert all(path.read_bytes() for path in closed)
    attempts, expected = [reading(path) for path in (*closed, srv / "rates")], ["denied"] * len(closed) + ["b'7'"]

    for attempt in attempts:
        assert pipeline.post(attempt, {"Content-Type": "text/plain"}).status_code == 202
    for node in (2, 3, 4):
        assert results(pipeline, node, len(attempts)) == expected

    # A Go or Python function is not given the broker's password, even from its own node's folder.
    kafka_files = list(srv.glob(f"duto-secrets-*/*/{KAFKA_FILE}"))
    assert len(kafka_files) == len(nodes)
    for file in kafka_files:
        pipeline.post(reading(file), {"Content-Type": "text/plain"})
    for node in (2, 3):
        assert results(pipeline, node, len(attempts) + len(nodes))[len(attempts) :] == ["denied"] * len(nodes)

    trial = pipeline.call("POST", "/try", {"messages": [{"value": attempt} for attempt in attempts]})
    for item, outcome in zip(trial["items"], expected, strict=True):
        assert [result["value"] for result in item["draft"]["results"]] == [outcome] * 3

    loading = f"{FAUST_PROBE}\nraise ValueError(attempt({attempts[0]!r}))"
    pipeline.save(keyless_input(), faust(4, "n1", loading))
    assert "ValueError: denied" in duto.cli("check", pipeline.name).stdout


def test_duto_test_has_the_same_sandbox_and_none_of_the_shells_variables(duto, srv, tmp_path):
    path = write_pipeline(tmp_path, keyless_input(), python(2, "n1", PROBE), faust(3, "n1", FAUST_PROBE))
    outcomes = {
        reading(duto.home / "master.key"): "denied",
        writing(path): "denied",
        reading(srv / "rates"): "b'7'",
        "[os.environ.get(name) for name in ('CLOUD_KEY', 'REGION')]": "[None, 'sul']",
    }
    cases = [{"input": {"value": code}, "expect": [{"value": said}] * 2} for code, said in outcomes.items()]
    (tmp_path / "cases.yaml").write_text(to_yaml({"cases": cases}))
    env = {"DUTO_SANDBOX_READ": f"{srv}, {tmp_path}", "CLOUD_KEY": "hush", "REGION": "sul", "DUTO_NODE_ENV": "REGION"}
    done = duto.cli("test", path, tmp_path / "cases.yaml", "--json", env=env)
    assert json.loads(done.stdout or "{}").get("passed") == len(cases), done.stdout + done.stderr


def test_a_grant_of_a_missing_path_is_refused(duto, srv):
    done = duto.cli("up", "--sandbox-write", srv / "absent")
    assert done.returncode
    assert "create it" in " ".join(done.stderr.split())


def test_up_and_the_status_say_when_the_kernel_has_no_sandbox(broker, database, tmp_path):
    """Each Python process is started as on a kernel that does not know Landlock's system calls."""
    (tmp_path / "sitecustomize.py").write_text(
        "from duto_runtime.sandbox.confinement import landlock\nlandlock._CREATE_RULESET = 9999"
    )
    env = {"PYTHONPATH": str(tmp_path)}
    with Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers, env=env) as duto:
        assert "functions are not sandboxed" in duto.log.read_text()
        pipeline = duto.pipeline()
        pipeline.publish(keyless_input(), python(2, "n1"), postgres(3, "n2", duto.secret(database)))
        nodes = pipeline.wait_running()
        assert [id for id, node in nodes.items() if "not sandboxed" in (node["warning"] or "")] == [2]
        pipeline.delete()


def test_a_leak_is_restarted_in_plain_sight_and_costs_no_message(duto, pipeline, warehouse):
    limited = {"memory": "256MiB", "topic": {"partitions": 1}, "scale": {"max": 1}}
    leaking = [python(2, "n1", LEAK) | limited, faust(3, "n1", FAUST_LEAK) | limited]
    pipeline.publish(keyless_input(), *leaking, postgres(4, "n1", warehouse))
    pipeline.send(*[1] * 200, 2000, *[1] * 200)
    assert results(pipeline, 2, 400) == ["1"] * 400
    assert results(pipeline, 3, 400) == [str(number) for number in range(1, 401)]

    def restarted():
        events = pipeline.call("GET", "/events")["items"]
        return {each["node"]: each["reason"] for each in events if each["kind"] == "out_of_memory"}

    wait_for(lambda: restarted().keys() == {2, 3})
    families = text_string_to_metric_families(duto.api.get(f"{duto.url}/metrics").text)
    samples = [each for family in families for each in family.samples if each.labels.get("pipeline") == pipeline.name]
    metrics = {(each.name, each.labels.get("node")): each.value for each in samples}
    for node, reason in restarted().items():
        assert "its `memory` of 256 MiB" in reason
        (letter,) = pipeline.dead_letters(node)
        assert (letter["value"], "`memory` leaves it" in letter["error"]) == ("2000", True)
        assert metrics["duto_memory_restarts_total", str(node)] >= 1
    assert metrics["duto_memory_bytes", "2"] > 10 * 2**20
