"""Checks medallion projects on a real server."""

import json
import re
import signal
import socket
import threading
import uuid

import httpx
import psutil
import pytest
import uvicorn

from duto_controlplane.api.leader_proxy import LeaderProxy
from duto_controlplane.store.database import Leader
from tests.support.duto import Duto
from tests.support.http_receiver import receiver  # noqa: F401
from tests.support.projects import CSV, Orders, Project
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def built(duto):
    """A project that has run once."""
    project = Project(duto)
    project.publish()
    (project.files / "vendas.csv").write_text(CSV)
    assert project.ended(project.start())["state"] == "succeeded"
    return project


@pytest.fixture
def standby(duto):
    """A client of a replica that passes requests on to `duto`."""
    proxy = LeaderProxy(None, patience=10)
    proxy.leader = Leader(1, duto.url)
    server = uvicorn.Server(uvicorn.Config(proxy, lifespan="off", log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/api/v1"
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        with httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {duto.token}"}, timeout=60, trust_env=False
        ) as client:
            yield client
        server.should_exit = True
        thread.join()


def client_with_role(duto, role, *workspaces):
    request = {"name": f"t{uuid.uuid4().hex[:8]}", "role": role, "workspaces": list(workspaces) or None}
    headers = {"Authorization": f"Bearer {duto.call('POST', '/tokens', request)['token']}"}
    return httpx.Client(base_url=duto.api.base_url, headers=headers, timeout=100, trust_env=False)


def codes(error):
    return [(each["code"], each["path"]) for each in error["problems"]]


def process_of(duto, run):
    [process] = [each for each in duto.processes() if run in each.info["cmdline"]]
    return process


def alerts(server):
    return [json.loads(seen.body) for seen in server.requests if seen.method == "POST"]


def test_a_project_is_drafted_published_rolled_back_and_deleted_like_a_pipeline(duto, cli, tmp_path):
    project, file = Project(duto), tmp_path / "medallion.yaml"
    hook = duto.secret("http://127.0.0.1:9/hook")
    tasks = project.document()["tasks"]
    tasks[1]["depends_on"].append("bronze:nothing")
    file.write_text(json.dumps(first := project.document(tasks=tasks, on_failure={"secret": hook})))
    cli("medallion", "draft", "save", tmp_path)
    assert "not published" in cli("medallion", "run", project.name, code=1)
    assert "does not exist" in cli("medallion", "publish", tmp_path, "-m", "first")
    assert f"medallion {project.name}" in cli("secret", "delete", hook, code=1)

    stale = {"If-Match": duto.api.get(f"/medallions/{project.name}/draft").headers["etag"]}
    refused = project.publish(expect=422, workspace="elsewhere", on_failure={"secret": "absent"})
    assert codes(refused) == [("missing_secret", "on_failure"), ("workspace_changed", "workspace")]
    assert duto.api.put(f"/medallions/{project.name}/draft", json={}, headers=stale).status_code == 412
    assert duto.api.post(f"/medallions/{project.name}/publish", headers=stale).status_code == 412
    assert "2 problems" in cli("medallion", "validate", project.name, code=1)

    assert project.publish()["version"] == 2
    assert cli("medallion", "rollback", project.name, 1, "--json").version == 3
    assert project.call("GET", "/versions/3")["document"] == first
    assert project.call("GET", "/draft") == project.document()
    notes = [each["note"] for each in cli("medallion", "versions", project.name, "--json").items]
    assert notes == ["Roll back to version 1", "", "first"]
    assert project.name in cli("medallion", "list")

    rival = Project(duto, project.workspace)
    warehouse = {"type": "postgres", "dsn": {"secret": hook}}
    refused = rival.publish(expect=422, tasks=tasks[:1], dashboard=[], warehouse=warehouse)
    assert codes(refused) == [("table_taken", "tasks.0"), ("other_warehouse", "warehouse")]

    cli("medallion", "delete", project.name)
    cli("secret", "delete", hook)
    rival.publish()
    actions = [each["action"] for each in duto.call("GET", "/audit")["items"] if each["target"] == project.name]
    assert set(actions) == {f"medallion.{action}" for action in ("draft.save", "publish", "rollback", "delete")}


def test_results_are_read_through_the_api(duto, cli, built, tmp_path):
    query = {"sql": f"SELECT cpf, valor FROM {built.workspace}_silver.vendas WHERE id = 2"}
    for role, cpf in [("viewer", "•••"), ("editor", "222")]:
        with client_with_role(duto, role) as api:
            assert f'[{{"cpf":"{cpf}","valor":12345678901234.50}}]' in api.post("/medallions/query", json=query).text
    assert "12345678901234.50" in cli("medallion", "query", query["sql"])
    assert [each["rows"] for each in built.call("GET", "/tables")["items"]] == [4, 3, 2]
    assert built.call("GET", "/sources")["items"][0]["synced_at"]
    assert built.call("GET", "/dashboard")["published"]
    assert built.call("GET", "/tables/silver:vendas/profile")["rows"] == 3
    assert [each["row"] for each in cli("medallion", "rejected", built.name, "vendas", "--json").items] == [4]
    assert built.call("GET", "/drift")["items"] == built.call("POST", "/drift/accept")["accepted"] == []

    draft = built.document()
    draft["tasks"][2]["steps"].insert(0, {"filter": "uf = 'SP'"})
    (tmp_path / "medallion.yaml").write_text(json.dumps(draft))
    assert "- uf=RJ receita=0.20" in cli("medallion", "compare", tmp_path)
    assert built.call("POST", "/compare")["same"]
    assert (built.metric("last_run_failed"), built.metric("rejected_rows")) == (0, 1)


def test_a_run_is_confined_and_a_retry_starts_from_the_failed_task(duto, cli):
    project = Project(duto)
    outside = {"bronze": "fora", "source": {"file": "../outside.csv"}}
    project.publish(tasks=[*project.document()["tasks"], outside])
    for path in (project.files / "vendas.csv", project.files.parent / "outside.csv"):
        path.write_text(CSV)
    failed = cli("medallion", "run", project.name, "--json", code=1)
    assert [task["name"] for task in failed.tasks if task["state"] != "succeeded"] == ["bronze:fora"]
    assert (project.metric("last_run_failed"), project.metric("runs_total", 'state="failed",')) == (1, 1)
    [first] = project.runs()
    assert "bronze:fora failed" in cli("medallion", "runs", project.name, first["id"])
    retried = project.ended(project.call("POST", f"/runs/{first['id']}/retry")["id"])
    assert [task["name"] for task in retried["tasks"] if task["reused"] != first["id"]] == ["bronze:fora"]
    assert "Choose from" in project.call("POST", "/runs", {"source": "nothing"}, 404)["detail"]

    project.call("DELETE")
    successor = Project(duto, project.workspace)
    successor.publish()
    assert cli("medallion", "backfill", successor.name, "--json").state == "succeeded"


def test_steps_stream_live_and_a_killed_run_calls_its_webhook(duto, standby, receiver):  # noqa: F811
    project, orders = Project(duto), Orders(receiver)
    project.publish(orders.source, on_failure={"secret": duto.secret(f"{receiver.url}/hunter2")})
    orders.open.set()
    assert project.ended(project.start())["state"] == "succeeded"
    orders.open.clear()
    killed, queued = project.start(), project.start()
    with standby.stream("GET", f"/medallions/{project.name}/runs/{killed}/events") as stream:
        lines = stream.iter_lines()
        assert [next(lines), next(lines)] == ["event: step", "id: 1"]
        assert orders.waiting.wait(60)
        assert [run["state"] for run in project.runs()] == ["succeeded", "running", "queued"]
        project.call("DELETE", expect=409)
        project.call("POST", f"/runs/{queued}/cancel")
        process = process_of(duto, killed)
        assert not re.search(f"hunter2|{duto.token}", f"{process.cmdline()} {process.environ()}")
        process.kill()
        *_, name, data, _ = lines
    assert name == "event: end"
    assert json.loads(data.removeprefix("data: "))["reason"] == "the run's process was killed by SIGKILL"
    assert "cancelled by admin" in project.ended(queued)["reason"]
    wait_for(lambda: all(table["stale"] for table in project.call("GET", "/tables")["items"]), 60)
    assert [(each["run"], each["state"]) for each in alerts(receiver)] == [(killed, "failed")]
    assert "hunter2" not in duto.log.read_text() + json.dumps(alerts(receiver))
    assert project.metric("last_run_failed") == 1


def test_a_scheduled_run_dies_with_the_server_and_the_next_server_retries_it(broker, receiver, tmp_path):  # noqa: F811
    env = {"DUTO_MEDALLION_RETRY_SECONDS": "0.1"}
    with Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers, env=env) as duto:
        project, orders = Project(duto), Orders(receiver)
        project.publish(orders.source, schedule="* * * * * *", retries=1, on_failure=f"{receiver.url}/hook")
        assert orders.waiting.wait(60)
        project.publish(orders.source, on_failure=f"{receiver.url}/hook")
        [run] = project.runs()
        process = process_of(duto, run["id"])
        duto.stop(signal.SIGKILL)
        wait_for(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE, 30)
        orders.open.set()
        duto.start()
        wait_for(lambda: project.runs()[-1]["state"] == "succeeded" and alerts(receiver), 120)
        assert [(each["trigger"], each["state"], each["retry_of"]) for each in project.runs()] == [
            *(("schedule", "failed", None), ("retry", "succeeded", run["id"]))
        ]
        assert [(each["run"], each["will_retry"]) for each in alerts(receiver)] == [(run["id"], True)]


def test_a_file_uses_the_local_servers_secrets_and_kafka(duto, paused, receiver, tmp_path):  # noqa: F811
    project = Project(duto)
    hook = {"secret": duto.secret(f"{receiver.url}/hook")}
    tasks = [
        {"bronze": "a", "source": {"topic": f"{paused.name}-n1-out"}},
        {"bronze": "b", "source": {"file": "absent.csv"}},
    ]
    (tmp_path / "medallion.yaml").write_text(json.dumps(project.document(tasks=tasks, dashboard=[], on_failure=hook)))
    ended = json.loads(duto.cli("medallion", "run", tmp_path, "--json").stdout)
    assert [task["state"] for task in ended["tasks"]] == ["succeeded", "failed"]
    assert len(alerts(receiver)) == project.metric("last_run_failed") == 1


def test_a_limited_token_gets_nothing_from_any_route_beyond_its_workspaces(duto, built, paused):
    secret, [run] = duto.secret("x"), built.runs()
    own = {"name": "mine", "workspace": "mine"}
    bodies = {"/draft": own | {"name": built.name}, "/query": {"sql": f"SELECT * FROM {built.workspace}_gold.por_uf"}}
    with (
        client_with_role(duto, "editor", "mine") as outsider,
        client_with_role(duto, "viewer", "mine", built.workspace) as member,
    ):
        for path, methods in duto.call("GET", "/openapi.json")["paths"].items():
            kind = path.removeprefix("/api/v1").split("/")[1]
            name = {"medallions": built.name, "secrets": secret}.get(kind, paused.name)
            url = duto.url + path.format(name=name, n=1, id=run["id"], letter=0, table="vendas", key="guess")
            body = {"value": "y"} if kind == "secrets" else bodies.get(path[path.rindex("/") :])
            for method in methods:
                answer = outsider.request(method, url, json=body)
                if path in ("/api/v1/medallions", "/api/v1/secrets"):
                    assert answer.json()["items"] == []
                elif kind == "sign-in":
                    assert answer.status_code == (201 if path.endswith("/codes") else 422)
                elif kind == "shared":
                    assert answer.status_code == 404
                elif kind == "medallions":
                    assert answer.status_code == (409 if method == "put" else 404), (method, path)
                    reads = method == "get" or path.endswith(("/validate", "/query"))
                    assert member.request(method, url, json=body).status_code == (200 if reads else 403), path
                else:
                    assert answer.status_code == (200 if kind in ("healthz", "me", "medallion-schema") else 403), path
        assert [each["name"] for each in member.get("/medallions").json()["items"]] == [built.name]
    assert "cannot be limited" in duto.cli("token", "create", "a", "--role", "admin", "--workspace", "mine").stderr


def test_a_limited_token_names_only_its_own_secrets_and_topics(duto, built, paused):
    project, foreign, topic = Project(duto), duto.secret("http://127.0.0.1:9"), {"topic": f"{paused.name}-n1-out"}
    path, own = f"/medallions/{project.name}", f"{project.workspace}.hook"
    with client_with_role(duto, "editor", project.workspace) as api:

        def refused(answer):
            assert answer.status_code == 403
            return [path for _, path in codes(answer.json())]

        borrowing = project.document(topic, on_failure={"secret": foreign})
        assert refused(api.put(f"{path}/draft", json=borrowing)) == ["on_failure", "tasks.0.source.topic"]
        assert refused(api.put(f"{path}/draft", json={"workspace": built.workspace})) == ["workspace"]
        ambient = project.document({"gcs": {"bucket": "b", "path": "a"}})
        assert refused(api.put(f"{path}/draft", json=ambient)) == ["tasks.0.source.gcs.credentials"]
        ambient = project.document({"s3": {"bucket": "acme", "path": "a"}})
        assert refused(api.put(f"{path}/draft", json=ambient)) == ["tasks.0.source.s3.username"]

        project.publish(topic, on_failure={"secret": foreign})
        for route in ("validate", "publish", "versions/1/publish", "compare"):
            assert refused(api.post(f"{path}/{route}")) == ["on_failure"]
        assert api.put(f"/secrets/{own}", json={"value": "http://127.0.0.1:9"}).status_code == 204
        assert api.put(f"{path}/draft", json=project.document(topic, on_failure={"secret": own})).status_code == 200
        assert api.post(f"{path}/publish").status_code == 201
        assert [each["name"] for each in api.get("/secrets").json()["items"]] == [own]

        Project(duto).publish(on_failure={"secret": own})
        assert api.put(f"/secrets/{own}", json={"value": "elsewhere"}).status_code == 403
