import signal
import socket
import subprocess

import pytest

from duto_deploy.errors import DeployError
from duto_deploy.host import ports
from duto_deploy.host.processes import child_environment, sweep


def test_credentials_are_withheld_even_when_named(monkeypatch):
    withheld = ["DUTO_TOKEN", "DUTO_MASTER_KEY", "DUTO_DATABASE", "DUTO_KAFKA_PASSWORD", "PGPASSWORD"]
    passed = {"HTTPS_PROXY", "LC_TIME", "NAMED"}
    for name in [*withheld, *passed, "UNNAMED"]:
        monkeypatch.setenv(name, "C")
    assert child_environment([*withheld, "NAMED"]).keys() & {*withheld, *passed, "UNNAMED"} == passed


def start(owner, prelude=""):
    command = ["sh", "-c", f"{prelude} echo; read line"]
    child = subprocess.Popen(command, env=child_environment(owner=owner), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with child.stdout:
        child.stdout.readline()
    return child


def test_sweep_stops_only_the_owners_processes(owner):
    polite, stubborn, foreign = start(owner), start(owner, "trap '' TERM;"), start(f"{owner}-other")
    try:
        assert sweep(owner, grace=0.2) == 2
        assert [child.poll() for child in (polite, stubborn, foreign)] == [-signal.SIGTERM, -signal.SIGKILL, None]
    finally:
        foreign.kill()
        foreign.wait()


def test_free_port_avoids_listening_and_taken_ports(monkeypatch):
    port = ports.free_port()
    monkeypatch.setattr(ports, "PORTS", [port] * 1000)
    assert ports.free_port() == port
    with pytest.raises(DeployError, match="No free port"):
        ports.free_port([port])
    with socket.create_server((ports.LOOPBACK, port)), pytest.raises(DeployError, match="No free port"):
        ports.free_port()
