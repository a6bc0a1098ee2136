import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from duto_deploy.host.ports import free_port
from duto_deploy.local import LocalRunner, copy, slot
from duto_deploy.runner import NodeRef, Workload
from duto_runtime.sdk.spec import Address, Spec
from tests.support.waiting import wait_for

COMMAND = [sys.executable, "-S", str(Path(__file__).with_name("scripted_copy.py"))]
REF = NodeRef("vendas", 1)


def workload(node=1, copies=1, secrets=None, listen=None, **config):
    names = {"pipeline": "vendas", "pipeline_id": "abc", "type": "t", "state_topic": "s", "dead_letter_topic": "d"}
    return Workload(Spec(node=node, config=config, listen=listen, **names), secrets or {}, copies)


@pytest.fixture
def runner(tmp_path, owner, monkeypatch):
    for name in ("DUTO_TOKEN", "PGPASSWORD", "UNLISTED", "PASSED"):
        monkeypatch.setenv(name, "x")
    runner = LocalRunner(tmp_path / "run", owner, ["PASSED", "DUTO_TOKEN"], command=COMMAND)
    yield runner
    runner.close()


def until(runner, workloads, condition):
    return wait_for(lambda: runner.apply(workloads) or condition())


def running(runner, *workloads):
    """Applies until every copy runs, and returns the pids."""

    def pids():
        replicas = [replica for each in workloads for replica in runner.replicas(each.ref)]
        return runner.settled() and all(r.report.state == "running" for r in replicas) and [r.pid for r in replicas]

    return until(runner, workloads, pids)


def failure(runner, *workloads):
    return until(runner, workloads, lambda: next((r for r in runner.replicas(REF) if r.report.error), None))


def hello(runner):
    return [record for record in runner.logs(REF, 100) if record["event"] == "hello"][-1]


def test_one_node_s_error_is_raised_after_the_other_nodes_have_had_their_step(runner):
    with pytest.raises(ExceptionGroup, match="vendas n1: "):
        runner.apply([workload(1, copies=None), workload(2)])
    assert list(runner.live()) == [NodeRef("vendas", 2)]


def test_a_copy_gets_its_own_secrets_and_nothing_of_the_platform(runner, owner, tmp_path):
    [pid] = running(runner, workload(secrets={"senha": "pão\r\n", ".kafka.json": "{}"}))
    seen = hello(runner)
    secrets, environment = Path(seen["secrets"]), seen["environment"]
    assert {path.name: path.read_bytes() for path in secrets.iterdir()} == {
        "senha": "pão\r\n".encode(),
        ".kafka.json": b"{}",
    }
    assert secrets.stat().st_mode & 0o777 == 0o700
    assert not secrets.is_relative_to(tmp_path)
    assert environment.keys() & {"DUTO_TOKEN", "PGPASSWORD", "UNLISTED", "PASSED"} == {"PASSED"}
    assert environment["DUTO_OWNER"] == owner
    assert os.getsid(pid) == pid
    own = [Path(seen["cwd"]), Path(environment["TMPDIR"])]
    assert all(path.is_dir() and path.is_relative_to(tmp_path) for path in own)

    until(runner, [], runner.settled)
    assert not any(path.exists() for path in [secrets, *own])
    runner.close()
    assert not secrets.parent.exists()


def test_only_what_changed_is_restarted(runner, gone):
    first, other = running(runner, workload(), workload(2))
    kept, added, same = running(runner, workload(copies=2), workload(2))
    assert (kept, same) == (first, other)
    assert running(runner, workload(), workload(2)) == [first, other]
    assert gone(added)
    edited, same = running(runner, workload(table="b"), workload(2))
    rotated, still = running(runner, workload(table="b", secrets={"a": "1"}), workload(2))
    assert len({first, edited, rotated}) == 3
    assert same == still == other
    assert runner.replicas(REF)[0].restarts == 0


def test_a_replacement_waits_for_the_drain(runner, tmp_path):
    old, new = workload(drain_until=str(tmp_path / "drained")), workload()
    [pid] = running(runner, old)
    for _ in range(3):
        runner.apply([new])
    assert runner.live() == {REF: {0: old.spec}}
    assert [(r.pid, r.report.state) for r in runner.replicas(REF)] == [(pid, "starting")]
    assert not runner.settled()
    (tmp_path / "drained").touch()
    running(runner, new)
    assert runner.live() == {REF: {0: new.spec}}


def test_a_copy_that_never_drains_is_killed_with_its_children(tmp_path, owner, gone):
    runner = LocalRunner(tmp_path, owner, command=COMMAND, drain_seconds=0.1)
    [pid] = running(runner, workload(drain_until=str(tmp_path / "never"), child=True))
    runner.close()
    assert gone(pid)
    wait_for(lambda: gone(hello(runner)["child"]))
    assert runner.logs(REF, 1)[0]["event"] == "The process was killed by SIGKILL"


def test_a_killed_copy_restarts_at_once(runner):
    [pid] = running(runner, workload())
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not runner.settled())
    [dead] = runner.replicas(REF)
    assert (dead.pid, dead.report.state, dead.report.error) == (None, "failing", "The process was killed by SIGKILL")
    runner.apply([workload()])
    [replica] = runner.replicas(REF)
    assert replica.pid not in (None, pid)
    assert replica.restarts == 1


def delays(runner):
    return [record["retry_in"] for record in runner.logs(REF, 1000) if "retry_in" in record]


def test_backoff_doubles_up_to_a_limit(runner, monkeypatch):
    monkeypatch.setattr(slot, "FIRST_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(slot, "MAX_BACKOFF_SECONDS", 0.03)
    until(runner, [workload(crash="x")], lambda: len(delays(runner)) >= 5)
    assert delays(runner)[:5] == [0, 0.01, 0.02, 0.03, 0.03]


def test_backoff_is_forgotten_after_a_stable_run(runner, monkeypatch):
    monkeypatch.setattr(slot, "STABLE_SECONDS", 0)
    until(runner, [workload(crash="x")], lambda: len(delays(runner)) >= 3)
    assert set(delays(runner)) == {0}


def test_a_crash_loop_shows_its_cause_and_ends_with_a_new_spec(runner, monkeypatch):
    monkeypatch.setattr(slot, "FIRST_BACKOFF_SECONDS", 3600)
    monkeypatch.setattr(slot, "MAX_BACKOFF_SECONDS", 3600)
    broken = workload(crash="no such table")
    until(runner, [broken], lambda: len(delays(runner)) == 2)
    replica = failure(runner, broken)
    assert (replica.pid, replica.report.state) == (None, "failing")
    assert replica.report.error == "The process exited with status 1: RuntimeError: no such table"
    assert runner.live() == {}
    assert not runner.settled()
    assert running(runner, workload())


def test_a_copy_that_cannot_start_fails_alone(runner):
    workloads = workload(secrets={"a/b": "x"}), workload(2)
    assert "'a/b' is not a file name" in failure(runner, *workloads).report.error
    assert list(runner.live()) == [NodeRef("vendas", 2)]


def test_a_slow_copy_keeps_its_report_for_a_while(runner, monkeypatch):
    [pid] = running(runner, workload())
    os.kill(pid, signal.SIGSTOP)
    try:
        os.waitpid(pid, os.WUNTRACED)
        assert runner.replicas(REF)[0].report.state == "running"
        monkeypatch.setattr(copy, "SILENCE_SECONDS", 0)
        assert "stopped answering" in runner.replicas(REF)[0].report.error
    finally:
        os.kill(pid, signal.SIGCONT)
    assert running(runner, workload()) == [pid]


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_sender_waits_while_no_copy_runs(runner, host):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("This machine has no IPv6")
    address = Address(host, free_port())
    running(runner, workload(listen=address))
    until(runner, [workload(listen=address, copies=0)], runner.settled)
    with socket.create_connection((host, address.port), timeout=60) as sender, sender.makefile("rb") as reply:
        sender.sendall(b"GET /")
        running(runner, workload(listen=address, version=2))
        assert json.loads(reply.readlines()[-1]) == {"version": 2}


def test_an_endpoint_closes_when_it_moves_or_goes(runner):
    old = free_port()
    new = free_port([old])
    for port in (old, new):
        running(runner, workload(listen=Address("127.0.0.1", port)))
    socket.create_server(("127.0.0.1", old)).close()
    until(runner, [], runner.settled)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", new))


def test_a_taken_port_is_named_and_tried_again(runner):
    port = free_port()
    wanted = workload(listen=Address("127.0.0.1", port))
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port}: it is in use" in failure(runner, wanted).report.error
    assert running(runner, wanted)


def test_forget_spares_kept_and_live_nodes(runner):
    running(runner, workload(1), workload(2), workload(3))
    running(runner, workload(1))
    runner.forget([NodeRef("vendas", 2)])
    assert [bool(runner.logs(NodeRef("vendas", node), 10)) for node in (1, 2, 3)] == [True, True, False]


def test_a_killed_runner_leaves_no_copy_and_the_next_removes_its_files(tmp_path, owner, killed_parent, gone):
    script = """
from tests.deploy.test_local_runner import *
runner = LocalRunner(Path(sys.argv[1]), sys.argv[2], command=COMMAND)
ready([*running(runner, workload(secrets={"a": "1"})), hello(runner)])
"""
    pid, seen = killed_parent(script, tmp_path, owner)
    wait_for(lambda: gone(pid))
    left = [Path(seen["secrets"]), Path(seen["cwd"])]
    assert all(path.exists() for path in left)
    runner = LocalRunner(tmp_path, owner)
    assert not any(path.exists() for path in left)
    assert hello(runner) == seen
