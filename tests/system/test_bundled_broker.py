"""The broker that `duto up` starts: it flushes every write, and lets in only who has its password."""

import json
import socket
import stat
import struct

import httpx
import psutil
import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource

from duto_controlplane.config.settings import ServerSettings
from duto_deploy.broker import Broker
from duto_deploy.broker.probes import unregister_broker
from tests.support.duto import Duto, http_input
from tests.support.waiting import wait_for

METADATA = struct.pack(">ihhihi", 14, 3, 1, 1, 0, -1)
DESCRIBE_CLUSTER = struct.pack(">ihhihBBB", 13, 60, 0, 1, 0, 0, 0, 0)


def copy_to(topic):
    return {"id": 2, "type": "output.kafka", "from": ["n1"], "config": {"topic": topic, "create_topics": True}}


@pytest.fixture(scope="module")
def bundled(kafka_programs, tmp_path_factory):
    """Runs Duto on a home whose broker once asked for no password, with a pipeline that uses Duto's own cluster."""
    home = tmp_path_factory.mktemp("bundled") / "home"
    with Broker(home / "kafka", kafka_programs, short_lived=True):
        pass
    with Duto(home) as duto:
        duto.pipeline("first").publish(http_input(), copy_to("copies"))
        duto.pipeline("first").send({"id": 1})
        duto.pipeline("first").wait_caught_up()
        yield duto


def settings(duto):
    return duto.call("GET", "/platform/kafka-client")["config"]


def test_a_client_without_the_password_is_refused_on_both_ports(bundled):
    ports = json.loads((bundled.home / "kafka/ports.json").read_text())
    for port, request in ((ports["client"], METADATA), (ports["controller"], DESCRIBE_CLUSTER)):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(request)
            assert connection.recv(1024) == b""
    assert not unregister_broker(ports["controller"], "guess")
    errors = []
    guessing = AdminClient(settings(bundled) | {"sasl.password": "guess", "error_cb": errors.append, "log_level": 0})
    wait_for(lambda: guessing.poll(0.1) and "Invalid username or password" in str(errors))
    with pytest.raises(KafkaException):
        guessing.list_topics(timeout=0.5)


def test_an_admin_gets_settings_that_work_and_is_audited(bundled):
    printed = dict(line.split("=", 1) for line in bundled.cli("kafka-client").stdout.splitlines())
    assert printed == settings(bundled)
    assert "first-n1-out" in AdminClient(printed).list_topics(timeout=60).topics
    entry = bundled.call("GET", "/audit")["items"][0]
    assert (entry["actor"], entry["action"]) == ("admin", "kafka-client.read")


def test_the_credentials_of_your_own_cluster_are_never_given_out(tmp_path, secure_broker):
    flags = ["--kafka", secure_broker.address, "--kafka-username", secure_broker.username]
    env = {"DUTO_KAFKA_PASSWORD": secure_broker.password, "DUTO_KAFKA_CA_FILE": str(secure_broker.ca_file)}
    with Duto(tmp_path / "home", *flags, env=env) as duto:
        assert settings(duto) == {
            "bootstrap.servers": secure_broker.address,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "ssl.ca.pem": secure_broker.ca_file.read_text(),
        }


def test_the_kafka_input_and_a_local_medallion_run_reach_it(bundled, tmp_path):
    second = bundled.pipeline("second")
    second.publish({"id": 1, "type": "input.kafka", "config": {"topics": ["copies"]}}, copy_to("more-copies"))
    assert len(wait_for(lambda: second.messages("n1-out"))) == 1
    project = {"name": "m", "workspace": "w", "tasks": [{"bronze": "t", "source": {"topic": "first-n1-out"}}]}
    (tmp_path / "medallion.yaml").write_text(json.dumps(project))
    run = bundled.cli("medallion", "run", tmp_path / "medallion.yaml", "--json")
    assert run.returncode == 0, run.stdout + run.stderr
    assert json.loads(run.stdout)["tasks"][0]["rows"] == 1


def test_the_password_is_in_no_log_command_line_or_file_that_others_may_read(bundled):
    password = settings(bundled)["sasl.password"]
    files = [bundled.log, *(path for path in bundled.home.rglob("*") if path.is_file() and "data" not in path.parts)]
    holders = {path.name: stat.S_IMODE(path.stat().st_mode) for path in files if password.encode() in path.read_bytes()}
    assert holders == {"client.json": 0o600, "controller.properties": 0o600, "server.properties": 0o600}
    assert stat.S_IMODE((bundled.home / "kafka").stat().st_mode) == 0o700
    processes = [*bundled.processes(), psutil.Process(bundled.process.pid)]
    assert password not in str([(each.cmdline(), each.environ()) for each in processes])


def test_a_copy_tells_a_stranger_no_more_than_that_it_lives(bundled):
    pid = bundled.pipeline("first").wait_running()[2]["replicas"][0]["pid"]
    [port] = [each.laddr.port for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/status", "/metrics", "/livez")] == [403, 403, 200]
        assert http.get("/status", headers={"Authorization": "Bearer guess"}).status_code == 403


def test_every_write_is_flushed_also_of_offsets_and_transactions(bundled):
    names = ["first-n1-out", "_duto-first-n2-state", "__consumer_offsets", "__transaction_state"]
    admin = AdminClient(settings(bundled))
    configs = admin.describe_configs([ConfigResource("topic", name) for name in names])
    assert [config.result()["flush.messages"].value for config in configs.values()] == ["1"] * 4


def test_the_flag_outranks_the_variable(monkeypatch):
    assert (ServerSettings.read(fsync=None).fsync, ServerSettings.read(fsync=False).fsync) == (True, False)
    monkeypatch.setenv("DUTO_FSYNC", "false")
    assert (ServerSettings.read(fsync=None).fsync, ServerSettings.read(fsync=True).fsync) == (False, True)
