"""Checks the API's errors, drafts, versions and paging on a real server. `test_access` checks who may call it."""

import re
import uuid

import pytest

from duto_controlplane.documents.parsing import MAX_BYTES
from tests.support.duto import http_input

JSON = {"Content-Type": "application/json"}


def problem(response, status, code=None):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.request.url,
        response.text,
    )
    details = response.json()
    assert (details["status"], details["code"]) == (status, code or details["code"])
    assert details["title"]
    assert details["detail"]
    assert "hunter2" not in response.text
    return details


def routes(duto):
    paths = duto.call("GET", "/openapi.json")["paths"]
    return [
        (method.upper(), path.removeprefix("/api/v1"))
        for path in paths
        if path.startswith("/api/v1") and not path.startswith(("/api/v1/sign-in", "/api/v1/shared"))  # tested elsewhere
        for method in paths[path]
    ]


def test_a_monitor_has_no_workspaces_and_the_command_line_makes_one(duto, cli):
    refused = duto.call("POST", "/tokens", {"name": "m", "role": "monitor", "workspaces": ["acme"]}, 422)
    assert "Choose viewer" in refused["problems"][0]["message"]
    made = cli("token", "create", f"prometheus-{uuid.uuid4().hex[:8]}", "--role", "monitor", "--json")
    assert duto.api.get("/me", headers={"Authorization": f"Bearer {made.token}"}).json()["role"] == "monitor"


def test_every_route_refuses_an_unknown_query_parameter_by_name_and_does_nothing(duto, paused):
    for path, operations in duto.call("GET", "/openapi.json")["paths"].items():
        url = duto.url + re.sub(r"\{\w+\}", "3", path.replace("{name}", paused.name))
        for method in operations:
            refused = problem(duto.api.request(method, url, params={"colour": 1}), 422)
            assert [each["path"] for each in refused["problems"]] == ["query.colour"], (method, path)
    assert paused.call("GET")["paused"]
    [unknown] = paused.call("GET", "/nodes/3/dead-letters", expect=422, key=1, limit=5)["problems"]
    assert (unknown["path"], unknown["message"]) == ("query.key", 'this route has no parameter "key"')
    assert "state" in unknown["hint"]
    assert (
        paused.call("DELETE", expect=422, allow_dataloss=True)["problems"][0]["hint"] == "Did you mean allow_data_loss?"
    )
    assert paused.call("GET", "/events", expect=422, node=[1, 3])["problems"][0]["hint"] == "Give it once"


def test_no_malformed_request_causes_a_server_error_or_is_echoed(duto, paused):
    bodies = [b"hunter2", b'["hunter2"]', b'{"value": ["hunter2"]}', b"\xff", b"[" * 100_000, b"a: !!bool hunter2"]
    bodies += [
        b'{"\\ud800": 1}',
        b'{"note": "\\ud800", "value": "\\ud800"}',
        b'{"note": "\\u0000", "value": "\\u0000"}',
    ]
    bodiless = ("pause", "resume", "validate", "retry", "cancel", "share")
    for method, path in routes(duto):
        url = path.format(name=paused.name, id=3, n=1, letter="0", table="t")
        if method in ("PUT", "POST", "PATCH") and not path.endswith(bodiless):
            takes_any_mapping = path.endswith(("draft", "convert"))
            for body in bodies[: 7 if takes_any_mapping else None]:
                for headers in (JSON, {}):
                    response = duto.api.request(method, url, content=body, headers=headers)
                    if takes_any_mapping and response.is_success:
                        assert body == bodies[2]  # An incomplete draft.
                    else:
                        problem(response, 400 if response.status_code == 400 else 422)
        if "{" in path:
            for name, number in [("%00", 1), ("%ff", 1), ("x" * 300, 1), ("absent", 10**30), ("absent", "n")]:
                response = duto.api.request(
                    method, path.format(name=name, id=number, n=number, letter=name, table=name), json={}
                )
                assert response.status_code < 500, (method, path, name)
        if method == "GET":
            url = url.replace(f"/topics/{paused.name}", f"/topics/{paused.name}-n1-out")
            for cursor in ("x", "\x00", "9" * 18, "9" * 30, "1-2-3", "-1"):
                assert duto.api.get(url, params={"cursor": cursor}).status_code < 500, (path, cursor)
    assert duto.api.get(f"/pipelines/{paused.name}", headers={"Host": "["}).status_code < 500
    assert "openapi.json" in problem(duto.api.get("/nothing"), 404)["detail"]
    problem(duto.api.patch("/topics"), 405)
    problem(duto.api.get("/topics?limit=0"), 422)
    problem(duto.api.get("/audit?cursor=x"), 400, "bad_cursor")


def test_a_body_without_its_content_type_is_explained(duto):
    response = duto.api.put("/secrets/a", data={"value": "hunter2"})
    assert "Content-Type: application/json" in problem(response, 422)["problems"][0]["hint"]


@pytest.mark.parametrize("content", [b" " * (MAX_BYTES + 1), [b" " * 65536] * 17], ids=["whole", "chunked"])
def test_a_large_body_is_refused(duto, content):
    problem(duto.api.put("/pipelines/large/draft", content=content), 413, "too_large")


def test_a_draft_may_be_incomplete_and_is_guarded_by_its_etag(duto, pipeline):
    url = f"/pipelines/{pipeline.name}/draft"
    problem(duto.api.put(url, json={}, headers={"If-Match": "*"}), 412)
    first = duto.api.put(url, content=f"nodes: [{{id: 1}}]\nbig: {10**30}", headers={"If-None-Match": "*"})
    assert pipeline.call("GET", "/draft") == {"name": pipeline.name, "nodes": [{"id": 1}], "big": 10**30}
    guard = {"If-Match": duto.api.get(url).headers["etag"]}
    assert guard["If-Match"] == first.headers["etag"]
    assert duto.api.put(url, json={"nodes": []}, headers=guard).status_code == 200
    for headers in (guard, {"If-None-Match": "*"}):
        problem(duto.api.put(url, json={"description": "lost"}, headers=headers), 412, "draft_changed")
    problem(duto.api.put(url, json={"name": "renamed"}), 422)
    problem(duto.api.put("/pipelines/a-n1/draft", json={}), 422)
    assert pipeline.call("GET", "/draft") == {"name": pipeline.name, "nodes": []}

    problems = pipeline.call("POST", "/validate")["problems"]
    assert [each["code"] for each in problems] == ["no_input", "no_output"]
    assert problems[0].keys() >= {"code", "node", "path", "message", "hint"}
    assert pipeline.publish(expect=422)["problems"] == pipeline.call("GET", "/plan", expect=422)["problems"] == problems
    assert (pipeline.call("GET")["state"], pipeline.call("GET", "/versions")["items"]) == ("draft", [])
    pipeline.call("POST", "/pause", expect=409)


def test_a_draft_changes_only_topics_that_were_never_published(paused):
    for partitions in (2, 3):
        paused.save(http_input() | {"topic": {"partitions": 4}}, http_input(5) | {"topic": {"partitions": partitions}})
        assert {name: t["partitions"] for name, t in paused.topics().items()} == {"n1-out": 1, "n5-out": partitions}
    paused.save()
    assert (list(paused.topics()), list(paused.nodes())) == (["n1-out"], [1, 3])
    assert any(name.startswith("_duto") for name in paused.topics(internal=True))


def test_versions_replay_and_rollback(duto, paused, nowhere):
    first = paused.call("GET", "/versions/1")["document"]
    source, output = first["nodes"]
    stale = paused.call("GET", "/plan")["plan_id"]
    paused.save(source, output | {"label": "second", "group_suffix": "v1"})
    refused = paused.publish(expect=409, plan_id=stale)
    assert refused["code"] == "stale_plan"
    assert paused.publish(plan_id=refused["plan"]["plan_id"])["version"] == 2

    paused.save(source, output | {"label": "unpublished"})
    paused.call("POST", "/nodes/1/replay", expect=409)
    paused.call("POST", "/nodes/9/replay", expect=404)
    assert paused.call("POST", "/nodes/3/replay", expect=201)["version"] == 3
    draft = paused.call("GET", "/draft")
    assert draft["nodes"][1] == output | {"label": "unpublished", "group_suffix": "v2"}
    assert paused.nodes()[3]["label"] == "second"

    for number in (2, 1):
        assert paused.call("POST", f"/versions/{number}/publish", expect=201)["plan"]["replays"] == []
        assert (paused.nodes()[3]["group"], paused.nodes()[3]["generation"]) == (f"{paused.name}-n3-v2", 3)
    assert (paused.call("GET", "/draft"), paused.call("GET", "/versions/1")["document"]) == (draft, first)
    paused.call("POST", "/versions/9/publish", expect=404)

    page = paused.call("GET", "/versions", limit=3)
    rest = paused.call("GET", "/versions", limit=3, cursor=page["next"])
    assert [each["version"] for each in page["items"] + rest["items"]] == [5, 4, 3, 2, 1]
    assert (rest["next"], rest["items"][-1]["note"], rest["items"][-1]["author"]) == (None, "first", "admin")
    actions = [e["action"] for e in duto.call("GET", "/audit")["items"] if e["target"] == paused.name]
    assert actions[:3] == ["pipeline.rollback", "pipeline.rollback", "pipeline.replay"]

    problem(duto.api.delete(f"/secrets/{nowhere}"), 409, "secret_in_use")
    for path in ("/secrets", "/audit", f"/pipelines/{paused.name}", f"/pipelines/{paused.name}/plan"):
        assert "hunter2" not in duto.api.get(path).text
    paused.call("DELETE", expect=204)
    assert paused.topics(internal=True) == {}
    duto.call("DELETE", f"/secrets/{nowhere}", expect=204)


def test_a_list_is_paged_without_gap_or_repeat(duto):
    made = {duto.secret("x") for _ in range(5)}
    page = duto.call("GET", "/secrets", limit=2)
    names = [item["name"] for item in page["items"]]
    while page["next"]:
        page = duto.call("GET", "/secrets", limit=2, cursor=page["next"])
        assert 0 < len(page["items"]) <= 2
        names += [item["name"] for item in page["items"]]
    assert names == sorted(made.union(names))


def test_node_types_and_the_platform_are_described(duto, broker):
    schemas = {item["type"]: item["schema"] for item in duto.call("GET", "/node-types")["items"]}
    assert schemas["output.postgres"]["properties"]["dsn"]["x-secret"]
    assert duto.call("GET", "/platform")["kafka"] == {"bootstrap_servers": broker.bootstrap_servers}


def test_no_two_types_of_the_description_share_a_name(duto):
    """They would be named by their modules, and so would the types of a generated client."""
    assert [
        name for name in duto.call("GET", "/openapi.json")["components"]["schemas"] if name.startswith("duto_")
    ] == []
