"""Tests that validation refuses a name in braces that nothing would fill in, wherever it would be sent as it is."""

import pytest

from duto_controlplane.builds import validate_offline
from duto_controlplane.medallions.validation import validate_document
from duto_runtime.sdk.nodetype import installed_types
from tests.support.projects import document

URL = "https://api.example.com/orders"
SECRET = {"secret": "a"}
SIGNED_IN = {"host": "files.example.com", "username": "duto", "password": SECRET}
VALID_CONFIGS = {
    "input.cron": {"schedule": "@hourly"},
    "input.http": {},
    "output.http": {"url": URL},
    "output.gcs": {"bucket": "exports"},
    "output.sftp": SIGNED_IN | {"host_key": SECRET},
    "output.smb": SIGNED_IN | {"share": "dados"},
    "output.kafka": {"topic": "orders", "format": "avro", "schema_registry": {"url": URL}},
    "output.elasticsearch": {"url": URL, "index": "orders"},
    "output.snowflake": {"account": "a-b", "username": "u", "private_key": SECRET, "database": "d", "table": "t"},
}


def problems(type, config):
    tested = {"type": type, "config": VALID_CONFIGS[type] | config}
    other = {"type": "output.http", "config": {"url": URL}} if type.startswith("input") else {"type": "input.http"}
    first, second = (tested, other) if type.startswith("input") else (other, tested)
    result = validate_offline({"name": "p", "nodes": [{"id": 1} | first, {"id": 2, "from": ["n1"]} | second]})
    return [(problem.path, problem.message) for problem in result]


def post(body):
    return {"request": {"url": URL, "method": "POST", "body": body}}


@pytest.mark.parametrize(
    ("type", "config", "path", "field"),
    [
        ("input.cron", {"request": {"url": URL + "?from={last_tick}&to={tick}"}}, "request.url", "{last_tick}"),
        ("input.cron", {"request": {"url": URL + "/{tick:%Y-%m-%d}"}}, "request.url", "{tick:%Y-%m-%d}"),
        ("input.cron", {"request": {"url": URL + "/{tick - 1d}"}}, "request.url", "{tick - 1d}"),
        ("input.cron", {"request": {"url": URL + "/{{ ds }}"}}, "request.url", "{{ ds }}"),
        ("input.cron", {"request": {"url": URL, "headers": {"X-At": "{tick}"}}}, "request.headers", "{tick}"),
        ("input.cron", post({"range": [{"from": "{last_tick}"}]}), "request.body", "{last_tick}"),
        ("input.cron", post('{"from": "{Tick}"}'), "request.body", "{Tick}"),
        ("input.cron", {"payload": {"day": "{date}"}}, "payload", "{date}"),
        ("input.cron", {"key": "{período}"}, "key", "{período}"),
        ("input.http", {"path": "/orders/{id}"}, "path", "{id}"),
        ("output.http", {"url": URL + "/{key}/{id}"}, "url", "{id}"),
        ("output.http", {"headers": {"X-At": "{now}"}}, "headers.X-At", "{now}"),
        ("output.gcs", {"folder": "exports/{date}"}, "folder", "{date}"),
        ("output.sftp", {"folder": "exports/{date}"}, "folder", "{date}"),
        ("output.smb", {"folder": "exports/{date}"}, "folder", "{date}"),
        ("output.kafka", {"subject": "{topic}-value"}, "subject", "{topic}"),
        ("output.elasticsearch", {"url": URL + "/{table}"}, "url", "{table}"),
        ("output.snowflake", {"schema": "{schema}"}, "schema", "{schema}"),
    ],
)
def test_an_unknown_field_is_refused_by_name(type, config, path, field):
    ((at, message),) = problems(type, config)
    assert (at, field in message) == (f"config.{path}", True)


@pytest.mark.parametrize(
    "config",
    [
        {"request": {"url": URL + '/{tick}?where={"uf":"SP"}&fields=%7Bid%7D'}},
        {"request": {"url": SECRET, "headers": {"X-Key": SECRET, "X-Id": "{ABCDEF12-3456-7890-ABCD-EF1234567890}"}}},
        post({"query": "{ orders(where: {id: 1}) { id } }", "variables": {"until": "{tick}", "none": {}}}),
        {"payload": "a{2,3} {} {tick}", "key": "{tick}"},
    ],
)
def test_braces_that_are_no_field_pass(config):
    assert problems("input.cron", config) == []


@pytest.mark.parametrize(
    "api",
    [{"url": URL + "?from={cursor}"}, {"params": {"from": "{cursor}"}}, {"headers": {"X-From": "{cursor}"}}],
    ids=lambda api: next(iter(api)),
)
def test_a_medallion_source_is_refused_likewise_unless_it_is_published_already(api):
    project = document("marts", "loja", {"api": {"url": URL} | api})
    assert ["{cursor}" in problem.message for problem in validate_document(project).problems] == [True]
    assert validate_document(project, published=True).problems == []


def test_a_node_that_is_published_already_still_starts():
    config = installed_types()["input.cron"].config(schedule="@hourly", request={"url": URL + "?from={last_tick}"})
    assert config.request.url.endswith("{last_tick}")
