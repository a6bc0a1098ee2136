"""Two control planes on one PostgreSQL."""

import signal
from contextlib import closing

import httpx
import pytest

from duto_controlplane.documents.parsing import MAX_BYTES
from duto_controlplane.store.database import NotLeader, Store
from tests.support.duto import Duto, http_input, postgres, query, row_count
from tests.support.waiting import wait_for

END_LEASE = """SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def role(duto):
    return httpx.get(f"{duto.url}/livez", trust_env=False, timeout=60).json()["role"]


@pytest.mark.soak
def test_one_replica_reconciles_and_the_other_takes_over_when_it_freezes(tmp_path, broker, postgres_server, database):
    env = {"DUTO_DATABASE": database, "DUTO_MASTER_KEY": "k" * 40, "DUTO_KAFKA": broker.bootstrap_servers}
    first = Duto(tmp_path / "first", env=env | {"DUTO_LEASE_SECONDS": "6"})
    second = Duto(tmp_path / "second", env=env | {"DUTO_TOKEN": first.token})
    second.api.headers = first.api.headers
    for each in (first, second):
        each.flags += ["--advertise-url", each.url]

    with first, second:
        assert (role(first), role(second)) == ("leader", "standby")
        pipeline = second.pipeline()
        pipeline.publish(http_input(), postgres(2, ["n1"], second.secret(database)))
        pipeline.send({"id": 1})
        pipeline.wait_caught_up()
        assert (len(first.processes()), len(second.processes())) == (2, 0)

        # The standby passes on refusals, headers and escaped paths as they are.
        draft = f"/pipelines/{pipeline.name}/draft"
        assert second.api.get(draft).headers["etag"] == first.api.get(draft).headers["etag"]
        assert second.api.get(draft, headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert second.api.get("/pipelines/a%3Fb%2E").json() == first.api.get("/pipelines/a%3Fb%2E").json()
        assert second.api.put(draft, content=b" " * (MAX_BYTES + 1)).status_code == 413

        # No replica logs a link, and one that the standby gives works there.
        assert "#code=" not in first.log.read_text()
        link = second.cli("console").stdout
        code = link.partition(f"{second.url}/sign-in#code=")[2].split()[0]
        assert httpx.post(f"{second.url}/api/v1/sign-in", json={"code": code}, trust_env=False).json() == {
            "token": first.token
        }

        # A replica that could not lead is refused while there is still a leader.
        stray = {"DUTO_HOME": str(tmp_path / "third"), "DUTO_MASTER_KEY": "x" * 40}
        refused = second.cli("up", "--port", 0, *second.flags, env=stray)
        assert (refused.returncode, "another master key" in refused.stderr) == (1, True)

        first.process.send_signal(signal.SIGSTOP)
        try:
            assert pipeline.call("GET")["version"] == 1
            assert role(second) == "leader"
        finally:
            first.process.send_signal(signal.SIGCONT)
        assert first.process.wait(120) == 1
        assert "has taken over the store" in first.log.read_text()
        pipeline.wait_running()
        pipeline.send({"id": 2})
        pipeline.wait_caught_up()
        assert (row_count(database), len(first.processes()), len(second.processes())) == (2, 0, 2)

        postgres_server.stop()
        pipeline.call("GET", expect=503)
        assert role(second) == "leader"
        postgres_server.start()
        wait_for(lambda: second.api.put("/secrets/later", json={"value": "it leads again"}).is_success)
        pipeline.delete()


def test_a_leader_that_lost_its_lock_takes_it_again_unless_another_has_led_since(database):
    with (
        closing(Store(database, replica=True, lease_seconds=600)) as slow,
        closing(Store(database, replica=True)) as quick,
    ):
        assert (slow.try_lead(), quick.try_lead()) == (True, False)
        slow.announce("http://slow")
        assert quick.leader().url == "http://slow"

        # It has not noticed yet, and still cannot write.
        query(database, END_LEASE)
        wait_for(quick.try_lead)
        assert (slow.replaced, quick.leader()) == (False, None)
        with pytest.raises(NotLeader, match="nothing was written"):
            slow.announce("http://slow")

        held = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
        before = query(database, held)
        query(database, END_LEASE)
        wait_for(lambda: query(database, held) not in ([], before))
        wait_for(quick._lease.is_valid)
        quick.announce("http://quick")
        assert not quick.replaced


def test_a_replica_needs_what_replicas_share(tmp_path):
    refused = Duto(tmp_path / "home").cli("up", "--port", 0, "--advertise-url", "http://127.0.0.1:1")
    assert (refused.returncode, "DUTO_DATABASE, DUTO_KAFKA, DUTO_MASTER_KEY" in refused.stderr) == (1, True)
