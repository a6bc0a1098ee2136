"""Checks the commands for pipelines, secrets and tokens. `test_cli_help` checks their help."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from duto_controlplane.documents.parsing import parse_document, to_yaml
from tests.support.duto import PASS_THROUGH, go, http_input, postgres

EXAMPLE = Path(__file__).parents[2] / "examples" / "vendas"


def write(folder, name, *nodes):
    path = folder / "pipeline.yaml"
    path.write_text(to_yaml({"name": name, "nodes": list(nodes)}))
    return path


def test_a_client_command_loads_nothing_of_the_server():
    probe = "import sys, duto_controlplane.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert not {"fastapi", "sqlalchemy", "alembic", "confluent_kafka", "psycopg", "rattler"}.intersection(loaded)


def test_an_error_that_nobody_reads_has_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [Path(sys.executable).with_name("duto"), "validate", tmp_path / "absent.yaml", "--json"]
    with os.fdopen(writing, "wb") as pipe:
        ended = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (1, "")


def test_validating_a_file_needs_no_server(run):
    assert run("validate", EXAMPLE) == "vendas is valid.\n"
    assert run("validate", EXAMPLE / "pipeline.yaml", "--json").problems == []


def test_a_compile_error_has_the_users_line(run, tmp_path):
    (tmp_path / "f.go").write_text(PASS_THROUGH.replace("{m}", "{typo}"))
    file = write(tmp_path, "p", http_input(), go(2, ["n1"], {"file": "f.go"}))
    assert [(p["code"], p["line"]) for p in run("validate", file, "--json", code=1).problems] == [
        ("no_output", None),
        ("compile_error", 6),
    ]
    assert "n2 config.source: line 6: undefined: typo" in run("validate", file, code=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["status"], "Start it with `duto up`"),
        (["validate", "absent.yaml"], "absent.yaml cannot be read"),
        (["status", "examples/vendas"], "cannot be a name"),
        (["delete", ""], "cannot be a name"),
        (["secret", "set", "a"], "no value came"),
        (["secret", "set", "a", "hunter2"], "can be read by others"),
    ],
)
def test_a_mistake_is_one_line_with_its_fix(run, arguments, words):
    [line] = run(*arguments, code=1).splitlines()
    assert words in line
    assert "hunter2" not in line


def test_a_file_needs_a_proper_name(run, tmp_path):
    assert "name: vendas" in run("publish", write(tmp_path, None), code=1)
    assert "lower-case letters" in run("publish", write(tmp_path, "Vendas/2024"), code=1)


def test_the_homes_token_goes_only_to_the_homes_server(run, duto, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / "token").write_text(duto.token)
    monkeypatch.setenv("DUTO_URL", duto.url)
    assert run("status", "--json", code=1).code == "unauthenticated"
    monkeypatch.delenv("DUTO_URL")
    (home / "url").write_text(duto.url)
    assert "admin" in run("token", "list")


def test_secrets_tokens_and_audit(cli, pipeline):
    name = pipeline.name
    cli("secret", "set", name, stdin=b"\xef\xbb\xbfhunter2\r\n")
    assert name in cli("secret", "list")
    assert name in [item["name"] for item in cli("secret", "list", "--json").items]
    cli("secret", "delete", name)
    assert "duto secret list" in cli("secret", "delete", name, code=1)
    assert cli("token", "create", name).startswith("duto_")
    assert cli("token", "create", f"{name}.ci", "--role", "editor", "--json").role == "editor"
    assert {item["name"]: item["role"] for item in cli("token", "list", "--json").items}[name] == "viewer"
    cli("token", "revoke", name)
    assert [entry["action"] for entry in cli("audit", "-n", 2, "--json").items] == ["token.revoke", "token.create"]
    assert "secret.set" in cli("audit")


def test_a_pipeline_from_file_to_deletion(cli, pipeline, nowhere, tmp_path):
    name, source = pipeline.name, http_input() | {"topic": {"partitions": 1}}
    assert "duto secret set absent" in cli("plan", write(tmp_path, name, source, postgres(3, ["n1"], "absent")), code=1)
    file = write(tmp_path, name, source, postgres(3, ["n1"], nowhere))
    assert "start    n3 output.postgres" in cli("plan", file)
    assert cli("status", name, "--json", code=1).code == "not_found"
    cli("draft", "save", file)
    assert parse_document(cli("draft", "show", name).encode(), is_json=False) == vars(
        cli("draft", "show", name, "--json")
    )
    assert cli("validate", name) == f"{name} is valid.\n"
    assert cli("publish", name, "--plan-id", "old", "--json", code=1).code == "stale_plan"
    assert "n1 listens at http://127.0.0.1:" in cli("publish", file, "-m", "[bold]first\x1b[2J")
    cli("pause", name, "n3")
    pipeline.wait_running()
    pipeline.send({"id": 1}, {"id": 2, "text": "[red]"})
    assert cli("pause", name) == f"Paused {name}.\n"

    assert [node["state"] for node in cli("status", name, "--json").nodes] == ["paused", "paused"]
    assert f"{name}-n3-v1" in cli("status", name)
    assert "2 paused" in cli("status")
    assert cli("topics", name, "--json").items[0]["groups"][0]["lag"] == 2
    assert cli("topics", name).split()[-7:] == [f"{name}-n1-out", name, "n1", "1", "2", f"{name}-n3-v1", "2"]
    assert cli("tail", f"{name}-n1-out", "-n", 1).endswith('2  {"id": 2, "text": "[red]"}\n')
    assert [m["key"] for m in cli("tail", f"{name}-n1-out", "--from-beginning", "--json").items] == ["1", "2"]
    assert {record["node"] for record in cli("logs", name, 1, "--json").items} == {1}
    assert "  n1/0  " in cli("logs", name)
    assert (cli("dead-letters", name), cli("dead-letters", name, "--json").items) == ("No dead letters.\n", [])

    assert cli("replay", name, 3, code=1).endswith("add --allow-data-loss\n")
    assert [loss["code"] for loss in cli("replay", name, 3, "--json", code=1).data_loss] == ["repeats"]
    assert "n3 reads 2 messages from the beginning" in cli("replay", name, "n3", "--allow-data-loss")
    assert cli("plan", name, "--version", 1, "--json").replays == []
    assert cli("rollback", name, 1, "--json").version == 3
    assert [each["version"] for each in cli("versions", name, "--json").items] == [3, 2, 1]
    assert "[bold]first\\x1b[2J" in cli("versions", name)
    assert cli("versions", name, 1) == file.read_text()
    assert cli("resume", name, 1) == f"Resumed n1 of {name}.\n"

    assert "2 unread messages" in cli("delete", name, code=1)
    cli("delete", name, "--allow-data-loss")
    assert "data_loss" in cli("audit", "-n", 1, "--json").items[0]["detail"]
    assert cli("topics", name) == "No topics.\n"
