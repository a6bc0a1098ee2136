"""`duto up` and `duto demo` themselves."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
from confluent_kafka.admin import AclBinding, AdminClient

from tests.support.duto import COMMAND, Duto, go, http_input, postgres, query, row_count
from tests.support.traffic import TABLE, Traffic
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]


def node_processes(duto):
    return sorted(p.pid for p in duto.processes() if "duto_runtime" in p.info["cmdline"])


def printed_link(log):
    """Returns the server's address and the code."""
    return wait_for(lambda: re.search(r"(http://\S+)/sign-in#code=(\S+)\n", log.read_text())).groups()


def deny_topics(broker, prefix):
    admin = AdminClient({"bootstrap.servers": broker.bootstrap_servers})
    rule = AclBinding("topic", prefix, "prefixed", f"User:{broker.username}", "*", "all", "deny")
    admin.create_acls([rule])[rule].result()


@pytest.mark.soak
def test_up_resumes_after_a_kill_and_after_a_stop_with_no_orphan_and_no_second_copy(tmp_path, kafka_programs, database):
    query(database, TABLE)
    with Duto(tmp_path / "home") as duto:
        second = duto.cli("up", "--port", 0)
        assert (second.returncode, "already running" in second.stderr) == (1, True)

        pipeline = duto.pipeline()
        pipeline.publish(http_input(), go(2, ["n1"]), postgres(3, ["n2"], duto.secret(database)))
        endpoint = pipeline.wait_running()[1]["endpoint"]
        with Traffic(endpoint) as traffic:
            traffic.wait_for_more()
            earlier = duto.processes()
            # A frozen copy cannot notice that its parent is gone.
            os.kill(pipeline.pids()[3][0], signal.SIGSTOP)
            duto.stop(signal.SIGKILL)
            duto.start()
            assert pipeline.wait_running()[1]["endpoint"] == endpoint
            assert not set(earlier) & set(duto.processes())
            assert node_processes(duto) == sorted(pid for pids in pipeline.pids().values() for pid in pids)
            traffic.wait_for_more()
            pipeline.call("POST", "/nodes/3/pause")
            traffic.wait_for_more()
            assert duto.stop(signal.SIGINT) == 0
            assert duto.processes() == []

        duto.start()
        assert pipeline.wait_running()[3]["state"] == "paused"
        pipeline.call("POST", "/resume")
        pipeline.wait_caught_up()
        traffic.check(database)
        listening = [c for p in [*duto.processes(), psutil.Process(duto.process.pid)] for c in p.net_connections()]
        assert {c.laddr.ip.removeprefix("::ffff:") for c in listening if c.status == "LISTEN"} == {"127.0.0.1"}

    password = database.split(":")[2].partition("@")[0].encode()
    kept = [path for path in duto.home.rglob("*") if path.is_file() and "kafka" not in path.parts]
    assert [
        path for path in [*kept, duto.log] if any(s in path.read_bytes() for s in (password, duto.token.encode()))
    ] == []


@pytest.mark.soak
def test_a_team_s_setup_with_its_own_secured_kafka_and_a_postgresql_store(tmp_path, secure_broker, broker, database):
    flags = ["--kafka", secure_broker.address, "--kafka-username", secure_broker.username]
    flags += ["--kafka-ca-file", str(secure_broker.ca_file), "--replication-factor", "1"]
    env = {"DUTO_DATABASE": database, "DUTO_MASTER_KEY": "k" * 40, "DUTO_KAFKA_PASSWORD": secure_broker.password}
    with Duto(tmp_path / "home", *flags, env=env) as duto:
        pipeline, unrelated = duto.pipeline(), duto.secret("somebody else's")
        secret, forbidden = duto.secret(database), duto.pipeline()
        deny_topics(secure_broker, forbidden.name)
        forbidden.save(http_input())
        pipeline.publish(http_input(), go(2, ["n1"]), postgres(3, ["n2"], secret))
        pipeline.send({"id": 1}, {"id": 2})
        pipeline.wait_caught_up()
        assert row_count(database) == 2
        assert duto.call("GET", "/platform")["kafka"] == {"bootstrap_servers": secure_broker.address}
        admin = AdminClient(secure_broker.client_settings)
        assert f"{pipeline.name}-n2-out" in admin.list_topics(timeout=30).topics

        for process in duto.processes():
            visible = str([process.info["environ"], process.info["cmdline"]])
            assert not [value for value in [duto.token, *env.values()] if value in visible]
        handed = {}
        for id, (pid,) in pipeline.pids().items():
            command = psutil.Process(pid).cmdline()
            handed[id] = {path.name for path in Path(command[command.index("--secrets") + 1]).iterdir()}
        assert handed == {1: {".kafka.json"}, 2: {".kafka.json"}, 3: {".kafka.json", secret}}
        assert unrelated not in handed[3]

        twin = duto.cli("up", "--port", 0, *flags, env={"DUTO_HOME": str(tmp_path / "other")})
        assert (twin.returncode, "another `duto up` is using this database" in twin.stderr) == (1, True)

    def refusal(*other_flags, **other_env):
        result = duto.cli("up", "--port", 0, *(other_flags or flags), env=other_env)
        assert result.returncode == 1
        return result.stderr

    assert "uthentication" in refusal(DUTO_KAFKA_PASSWORD="not-the-password")
    assert "another master key" in refusal(DUTO_MASTER_KEY="x" * 40)
    assert "needs as many brokers" in refusal(*flags, "--replication-factor", 3)
    assert "--new-cluster" in refusal("--kafka", broker.bootstrap_servers, DUTO_KAFKA_PASSWORD="")
    assert secure_broker.password not in duto.log.read_text()


def test_without_a_token_the_cli_finds_the_one_that_up_made(tmp_path, broker):
    env = {"DUTO_TOKEN": "", "KUBERNETES_SERVICE_HOST": ""}
    with Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers, env=env) as duto:
        url, code = printed_link(duto.log)
        token = duto.call("POST", "/sign-in", {"code": code})["token"]
        assert (url, token) == (duto.url, (duto.home / "token").read_text().strip())
        assert token not in duto.log.read_text()
        assert "No pipelines yet" in duto.cli("status").stdout
        assert (duto.home / "token").stat().st_mode & 0o077 == 0
        duto.call("GET", "/pipelines", expect=401)


def test_a_start_without_duto_token_leaves_that_token_valid(tmp_path, broker):
    with Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers) as duto:
        duto.stop()
        duto.env["DUTO_TOKEN"] = ""
        duto.start()
        duto.call("GET", "/pipelines", expect=200)


def test_the_demo_runs_from_a_wheel_and_leaves_no_process_behind(tmp_path, kafka_programs, postgres_programs):
    """The wheel is unpacked ahead of the checkout on the path, so a file that it lacks is missed."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTHONUNBUFFERED": "1"}
    output = tmp_path / "demo.log"
    with output.open("wb") as log:
        demo = subprocess.Popen([COMMAND, "demo", "--orders", "1200"], cwd=tmp_path, env=env, stdout=log, stderr=log)
    try:
        wait_for(lambda: demo.poll() is not None or "until Ctrl-C" in output.read_text(), 240)
        assert "Every count is right" in output.read_text()
        url, code = printed_link(output)
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            assert http.post("/api/v1/sign-in", json={"code": code}).is_success
            page = http.get("/pipelines/vendas")
            script = http.get(re.search(r'src="(/assets/[^"]+\.js)"', page.text)[1])
        assert (page.headers["cache-control"], script.headers["content-encoding"]) == ("no-cache", "gzip")
        assert "immutable" in script.headers["cache-control"]
        assert script.content == (tmp_path / "site/duto_controlplane/static" / script.url.path[1:]).read_bytes()
        children = psutil.Process(demo.pid).children(recursive=True)
    finally:
        demo.send_signal(signal.SIGINT)
    assert demo.wait(120) == 0
    assert "1,198 rows" in output.read_text()
    assert len(children) > 5
    assert psutil.wait_procs(children, timeout=10)[1] == []
