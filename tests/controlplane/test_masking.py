"""No credential that is typed into a document reaches a viewer."""

import json
import re
import uuid
from pathlib import Path

import pytest

from duto_controlplane.auth.masking import masked_pipeline, masked_project, restore_masked_values
from duto_controlplane.cli.reference import example_node
from duto_controlplane.documents.parsing import parse_document
from duto_controlplane.errors import Invalid
from duto_controlplane.medallions.validation import validate_document
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_deploy.host.ports import free_port
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.credentials import HIDDEN
from tests.support.duto import http_input

ROOT = Path(__file__).parents[2]
DSN = "postgresql://ana:hunter2@db.example/vendas"


def pipeline_with_node(type, config, **node_keys):
    return {"name": "p", "nodes": [{"id": 1, "type": type, "config": config, **node_keys}]}


def project_with_source(source):
    return {"name": "p", "workspace": "acme", "tasks": [{"bronze": "tb", "source": source}]}


PIPELINES = [
    pipeline_with_node("output.postgres", {"dsn": DSN, "table": "t"}),
    pipeline_with_node("output.postgres", {"dsn": "hunter2"}),
    pipeline_with_node("output.postgres", {"dsn": {"host": "db", "pw": "hunter2"}}),
    pipeline_with_node("output.postgres", {"dsn": {"secret": DSN}}),
    pipeline_with_node("output.postgres", {"dsn": {"secret": "a", "value": "hunter2"}}),
    pipeline_with_node("output.postgres", {"pasword": "hunter2"}),
    pipeline_with_node("output.postgres", {"table": DSN}),
    pipeline_with_node("output.postgres", {DSN: None}),
    pipeline_with_node("output.postgres", {}, senha="hunter2"),
    pipeline_with_node("output.postgres", {}, label=DSN),
    pipeline_with_node("output.postgres", "hunter2"),
    pipeline_with_node("output.postgres", ["hunter2"]),
    pipeline_with_node("output.uninstalled", {"licence": ["hunter2"]}),
    pipeline_with_node(None, {"licence": "hunter2"}),
    pipeline_with_node("output.http", {"url": "https://erp.example/v1?api_key=hunter2&id={id}"}),
    pipeline_with_node("output.http", {"url": "https://chat.example/services/T01/hunter2AAAAbbbbCCCCdddd"}),
    pipeline_with_node("output.http", {"url": "https://ana:hunter2@erp.example"}),
    pipeline_with_node("output.http", {"headers": {"X-RapidAPI-Key": "hunter2"}}),
    pipeline_with_node("output.http", {"auth": "hunter2"}),
    pipeline_with_node("output.http", {"auth": {"type": "basic", "password": "hunter2"}}),
    pipeline_with_node("input.http", {"auth": {"type": "github", "secret": "hunter2"}}),
    pipeline_with_node(
        "input.cron", {"request": {"url": "https://erp.example", "body": {"login": {"senha": "hunter2"}}}}
    ),
    pipeline_with_node("input.cron", {"request": {"url": "https://erp.example", "body": '{"senha": "hunter2"}'}}),
    pipeline_with_node("transform.python", {"env": {"DB": DSN, "API_TOKEN": "hunter2", "X": "hunter2hunter2hunter2"}}),
    pipeline_with_node("transform.python", {"source": f'connect("{DSN}")\nPASSWORD = "hunter2"'}),
    pipeline_with_node("transform.go", {"source": 'apiKey := "hunter2"'}),
    pipeline_with_node(
        "transform.python", {"source": "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----"}
    ),
    {"name": "p", "description": "Uses host=db password=hunter2", "password": "hunter2"},
    {"name": "p", "nodes": {"n1": {"config": {"pw": "hunter2"}}}},
    {"name": "p", "nodes": ["hunter2", [{"pw": "hunter2"}]]},
    {"name": "p", "nodes": "hunter2"},
    {"name": "p", "description": "usuário: ana, senha: hunter2"},
    pipeline_with_node("transform.python", {"source": 'get(url, headers={"Authorization": "hunter2"})'}),
]
PROJECTS = [
    {"name": "p", "warehouse": {"type": "postgres", "dsn": DSN}},
    {"name": "p", "warehouse": {"type": "snowflake", "private_key": "hunter2"}},
    {"name": "p", "warehouse": DSN},
    {"name": "p", "on_failure": "https://chat.example/hunter2"},
    project_with_source({"sftp": {"host": "h", "password": "hunter2"}}),
    project_with_source({"sftp": {"host": "h", "pasword": "hunter2"}}),
    project_with_source({"api": {"url": "https://erp.example", "params": {"token": "hunter2"}}}),
    project_with_source({"api": "https://erp.example?key=hunter2"}),
]


@pytest.mark.parametrize(
    ("mask", "document"),
    [(masked_pipeline, each) for each in PIPELINES] + [(masked_project, each) for each in PROJECTS],
)
def test_a_credential_is_hidden_wherever_it_is_typed(mask, document):
    assert "hunter2" not in str(mask(document))


def test_only_the_credential_is_hidden():
    config = {"url": "https://erp.example:8443/v1/{id}?token=abc&page=2", "headers": {"Accept": "text/csv"}}
    config |= {"auth": {"type": "basic", "username": "ana", "password": 123456}}
    assert masked_pipeline(pipeline_with_node("output.http", config))["nodes"][0]["config"] == config | {
        "url": f"https://erp.example:8443/v1/{{id}}?token={HIDDEN}&page=2",
        "auth": {"type": "basic", "username": "ana", "password": HIDDEN},
    }


def test_documents_without_credentials_are_shown_whole():
    templates = ROOT.glob("controlplane/console/src/pages/pipelines/templates/*.yaml")
    for path in [*ROOT.glob("examples/**/pipeline.yaml"), *ROOT.glob("examples/**/medallion.yaml"), *templates]:
        document = parse_document(re.sub(rb"\{ ?file: \S+\.(go|py) ?}", b"code", path.read_bytes()), is_json=False)
        assert (masked_project if path.stem == "medallion" else masked_pipeline)(document) == document, path
    for name, node_type in installed_types().items():
        document = {"name": "p", "nodes": [example_node(name, node_type)]}
        assert masked_pipeline(document) == document


def test_no_problem_quotes_a_credential_whichever_setting_it_was_typed_into():
    types = installed_types()
    documents = [
        pipeline_with_node(name, example_node(name, node_type).get("config", {}) | {setting: value})
        for name, node_type in types.items()
        for setting in node_type.config.model_json_schema()["properties"]
        for value in (DSN, [DSN], {"url": DSN}, {DSN: DSN})
    ]
    problems = [each for document in documents + PIPELINES for each in parse_pipeline(document, types).problems]
    problems += [each for document in PROJECTS for each in validate_document(document).problems]
    assert len(problems) > 500
    assert [str(each) for each in problems if "hunter2" in str(each)] == []


def test_a_viewer_s_export_gets_its_values_back_or_is_refused():
    stored = {"nodes": [{"id": id, "type": "output.postgres", "config": {"dsn": f"password={id}"}} for id in (1, 2)]}
    shown = masked_pipeline(stored)
    first, second = shown["nodes"]
    restored = restore_masked_values({"nodes": [second | {"label": "new"}, first]}, stored, shown)
    assert restored == {"nodes": [stored["nodes"][1] | {"label": "new"}, stored["nodes"][0]]}
    with pytest.raises(Invalid) as refused:
        restore_masked_values({"nodes": [first, second | {"id": 3}]}, stored, shown)
    assert [(each.code, each.path) for each in refused.value.details["problems"]] == [
        ("hidden_value", "nodes.1.config.dsn")
    ]


def test_no_route_gives_a_viewer_a_credential_and_an_editor_keeps_it(duto, pipeline):
    name, dsn = pipeline.name, f"postgresql://ana:hunter2@127.0.0.1:{free_port()}/x"
    code = "import os\n\ndef process(message):\n    raise ValueError(os.environ['API_TOKEN'])\n"
    function = {"id": 2, "type": "transform.python", "from": ["n1"]}
    function["config"] = {"source": code, "env": {"API_TOKEN": "hunter2"}}
    output = {"id": 3, "type": "output.postgres", "from": ["n2"], "config": {"dsn": dsn, "table": "t"}, "label": dsn}
    pipeline.publish(http_input(), function, output, note=f"Now to {dsn}")
    pipeline.send({"id": 1})
    pipeline.wait(lambda nodes: nodes[2]["dead_letters"] and nodes[3]["error"], "a dead letter and an error")
    project = project_with_source({"file": "a.csv"}) | {
        "name": name,
        "workspace": name,
        "on_failure": "http://127.0.0.1/hunter2",
    }
    duto.call("PUT", f"/medallions/{name}/draft", project)
    duto.call("POST", f"/medallions/{name}/publish")

    made = duto.call("POST", "/tokens", {"name": f"v{uuid.uuid4().hex[:8]}", "role": "viewer"})
    viewer, answered = {"Authorization": f"Bearer {made['token']}"}, set()
    for path, operations in duto.call("GET", "/openapi.json")["paths"].items():
        for method in operations:
            for node in (2, 3) if "{id}" in path else (2,):
                url = re.sub(r"\{\w+\}", "1", path.replace("{name}", name).replace("{id}", str(node)))
                answer = duto.api.request(method, duto.url + url, headers=viewer)
                assert "hunter2" not in answer.text, (method, url)
                answered |= {url.rpartition(name)[2]} if answer.is_success else set()
    assert answered >= {"/draft", "/versions/1", "/plan", "/validate", "/nodes/2/logs", "/nodes/2/dead-letters"}
    assert "hunter2" not in json.dumps(duto.call("GET", "/audit"))

    for url in (f"/pipelines/{name}/draft", f"/medallions/{name}/draft"):
        whole, export = duto.api.get(url), duto.api.get(url, headers=viewer)
        assert ("hunter2" in whole.text, HIDDEN in export.text) == (True, True)
        assert whole.headers["etag"] != export.headers["etag"]
        assert duto.call("PUT", url, whole.json()) == duto.call("PUT", url, export.json()) == whole.json()
    copy = export.json() | {"name": f"{name}x"}
    assert duto.call("PUT", f"/medallions/{name}x/draft", copy, 422)["problems"][0]["code"] == "hidden_value"
    duto.call("DELETE", f"/medallions/{name}")
