"""The bundled broker on a real disk of 200 MiB."""

import json
import re
from itertools import count

import httpx
import pytest

from duto_runtime.process.disk import HELD_BACK
from tests.support.duto import http_input, postgres, query, row_count
from tests.support.small_disk import MIB, SmallDisk
from tests.support.waiting import wait_for

ROWS = 200
"""Of a request, which then has 2 MB."""
SWELL = """def process(message):
    row = message.json()
    return row | {"text": row["text"] * 3}
"""


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with SmallDisk(tmp_path_factory.mktemp("small")) as disk:
        yield disk


@pytest.fixture(scope="module")
def small(kafka_programs, disk):
    with disk.duto() as duto:
        yield duto


@pytest.fixture
def pipeline(small, disk):
    yield (pipeline := small.pipeline())
    disk.unfill()
    pipeline.delete()
    wait_for(lambda: disk.free() > 160 * MIB, what="a deleted pipeline's space")


class Sender:
    def __init__(self, pipeline):
        self._endpoint = pipeline.wait_running()[1]["endpoint"]
        self.accepted = 0

    def send(self):
        lines = (json.dumps({"id": self.accepted + n, "text": "x" * 10_000}) for n in range(ROWS))
        headers = {"Content-Type": "application/x-ndjson"}
        answer = httpx.post(self._endpoint, content="\n".join(lines), headers=headers, timeout=90, trust_env=False)
        self.accepted += ROWS * (answer.status_code == 202)
        return answer

    def until_refused(self):
        return next(answer for _ in count() if (answer := self.send()).status_code != 202)

    def until_accepted(self):
        wait_for(lambda: self.send().status_code == 202, 90, "the Input to go on")


def events(pipeline):
    found = pipeline.call("GET", "/events", limit=1000)["items"]
    return {(event["node"], event["detail"]["state"]) for event in found if event["kind"] == "disk"}


def metric(duto, name):
    return float(re.search(rf"^{name} (\S+)", duto.api.get(f"{duto.url}/metrics").text, re.MULTILINE)[1])


def wait_held(pipeline, *ids):
    return pipeline.wait(lambda nodes: all(HELD_BACK in (nodes[id]["error"] or "") for id in ids), "a hold")


def python(id, reads):
    return {"id": id, "type": "transform.python", "from": [reads], "config": {"source": SWELL}}


def test_a_paused_output_s_backlog_warns_then_holds_the_input_and_a_resume_frees_it(small, disk, pipeline, database):
    pipeline.publish(http_input(), postgres(2, ["n1"], small.secret(database)))
    sender = Sender(pipeline)
    pipeline.call("POST", "/nodes/2/pause")
    assert (pipeline.nodes()[1]["warning"], metric(small, "duto_disk_low")) == (None, 0)

    while disk.free() > 90 * MIB:
        assert sender.send().status_code == 202
    nodes = pipeline.wait(lambda nodes: nodes[1]["warning"], "the early warning")
    assert ("disk is filling" in nodes[2]["warning"], nodes[1]["error"]) == (True, None)
    assert metric(small, "duto_disk_low") == 1

    refusal = sender.until_refused()
    assert (refusal.status_code, "disk" in refusal.text, "retry-after" in refusal.headers) == (503, True, True)
    assert str(disk.path) not in refusal.text
    assert str(disk.path) in wait_held(pipeline, 1)[1]["error"]
    assert 45 * MIB < disk.free() < 56 * MIB
    wait_for(lambda: events(pipeline) == {(1, "low"), (1, "held")})

    pipeline.call("POST", "/nodes/2/resume")
    sender.until_accepted()
    wait_for(lambda: disk.free() > 125 * MIB, what="the space of what was read")
    pipeline.wait(lambda nodes: not (nodes[1]["warning"] or nodes[1]["error"] or nodes[2]["lag"]), "all to be well")
    assert query(database, "SELECT count(*), count(DISTINCT id) FROM orders") == [(sender.accepted,) * 2]
    wait_for(lambda: events(pipeline) == {(1, "low"), (1, "held"), (1, "trimmed"), (1, "ok")})
    assert pipeline.messages("n1-out"), "only as much as was needed has gone"
    recent = pipeline.call("GET", "/nodes/2/replay/plan", from_time="1h")
    assert [replay["holds_beginning"] for replay in recent["replays"]] == [False]

    pipeline.call("POST", "/nodes/2/pause")
    sender.until_refused()
    pipeline.call("DELETE", expect=204, allow_data_loss=True)
    wait_for(lambda: disk.free() > 125 * MIB, what="the space of the deleted backlog")


@pytest.mark.soak
def test_transforms_that_swell_a_backlog_are_held_too_and_it_still_drains(small, disk, pipeline, database):
    pipeline.publish(http_input(), python(2, "n1"), python(3, "n2"), postgres(4, ["n3"], small.secret(database)))
    sender = Sender(pipeline)
    for node in (2, 3, 4):
        pipeline.call("POST", f"/nodes/{node}/pause")
    disk.fill(leave=100 * MIB)
    sender.until_refused()
    for node in (2, 3):
        pipeline.call("POST", f"/nodes/{node}/resume")
        wait_held(pipeline, node)
    assert disk.free() > 15 * MIB
    pipeline.call("POST", "/nodes/4/resume")
    wait_for(lambda: row_count(database) == sender.accepted, 600, "the backlog to drain")
    assert "Kafka has stopped" not in small.log.read_text()


@pytest.mark.soak
def test_other_programs_fill_the_disk_to_the_last_byte_and_delete_still_frees_it(small, disk, pipeline, database):
    cron = {"id": 3, "type": "input.cron", "config": {"schedule": "* * * * * *"}}
    pipeline.publish(http_input(), postgres(2, ["n1", "n3"], small.secret(database)), cron)
    sender = Sender(pipeline)
    pipeline.call("POST", "/nodes/2/pause")
    for _ in range(40):
        assert sender.send().status_code == 202
    disk.fill(leave=40 * MIB)
    wait_held(pipeline, 1, 3)
    disk.unfill()
    pipeline.wait_running()
    disk.fill()
    wait_held(pipeline, 1)
    wait_for(lambda: disk.free() > MIB, what="the ballast to give way")
    path = f"/pipelines/{pipeline.name}"
    wait_for(lambda: small.api.delete(path, params={"allow_data_loss": True}).is_success, 120, "the deletion")
    wait_for(lambda: disk.free() > 75 * MIB, what="its space")
