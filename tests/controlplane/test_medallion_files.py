"""Checks `duto medallion` on a file, with no server."""

import json
import signal
import subprocess
import sys

import pytest

from duto_controlplane.medallions import alerts, hints
from tests.support.duto import COMMAND
from tests.support.http_receiver import receiver  # noqa: F401
from tests.support.projects import CSV, Orders, document
from tests.support.waiting import wait_for


@pytest.fixture
def write_project(run, monkeypatch, tmp_path):
    """Returns a function that writes the project's file and returns its folder."""
    monkeypatch.delenv("DUTO_URL")
    monkeypatch.setattr(alerts, "_DELAYS", (0, 0, 0))
    (folder := tmp_path / "project").mkdir()
    (folder / "vendas.csv").write_text(CSV)

    def write(source=None, **more):
        (folder / "medallion.yaml").write_text(json.dumps(document("vendas", "acme", source) | more))
        return folder

    return write


def test_a_file_runs_and_its_results_are_read(run, write_project):
    folder = write_project()
    assert "nothing has run" in run("medallion", "query", "SELECT 1", code=1)
    assert vars(run("medallion", "run", folder, "--json")) == {
        "state": "succeeded",
        "tasks": [
            {"name": "bronze:tb_vendas", "state": "succeeded", "reason": None, "rows": 4, "rejected_rows": None},
            {"name": "silver:vendas", "state": "succeeded", "reason": None, "rows": 3, "rejected_rows": 1},
            {"name": "gold:por_uf", "state": "succeeded", "reason": None, "rows": 2, "rejected_rows": None},
        ],
        "warnings": [],
    }
    command = [COMMAND, "medallion", "query", "SELECT * FROM acme_gold.por_uf ORDER BY uf", "--json"]
    assert json.loads(subprocess.check_output(command), parse_float=lambda digits: f"number {digits}") == {
        "items": [{"uf": "RJ", "receita": "number 0.20"}, {"uf": "SP", "receita": "number 12345678901244.60"}]
    }
    assert run("medallion", "query", "SELECT id FROM acme_silver.vendas", "-n", 1, "--json").truncated
    assert "Choose from: acme" in run("medallion", "query", "SELECT * FROM other_gold.por_uf", code=1)
    assert "one workspace" in run("medallion", "query", "SELECT * FROM acme_gold.a, other_gold.b", code=1)

    assert "acme_gold.por_uf" in run("medallion", "tables", folder)
    assert run("medallion", "sources", folder, "--json").items[0]["synced_at"]
    assert "12345678901244.60" in run("medallion", "dashboard", folder)
    rejected, profile = (run("medallion", command, folder, "vendas") for command in ("rejected", "profile"))
    assert ("valor=much" in rejected, "444" in rejected, "•••" in profile, "111" in profile) == (True, False) * 2
    assert "There are: bronze:tb_vendas" in run("medallion", "profile", folder, "nothing", code=1)

    (folder / "vendas.csv").write_text("id,uf,valor,cpf\n1,SP,1.5,111\n")
    assert len(run("medallion", "ingest", folder, "vendas.csv", "--json").tasks) == 1
    assert "nota removed" in run("medallion", "drift", folder)
    assert "bronze:tb_vendas" in run("medallion", "accept", folder)
    assert run("medallion", "drift", folder, "--json").items == []
    assert "Choose from: tb_vendas" in run("medallion", "ingest", folder, "nothing", code=1)
    assert "only a failed one" in run("medallion", "retry", folder, code=1)


def test_a_failed_run_calls_its_webhook_a_few_times_and_can_be_retried(run, write_project, receiver, monkeypatch):  # noqa: F811
    folder = write_project({"file": "late.csv"}, on_failure={"secret": "on-call"})
    assert "DUTO_SECRET_ON_CALL" in run("medallion", "run", folder, code=1)
    monkeypatch.setenv("DUTO_SECRET_ON_CALL", f"{receiver.url}/hunter2")
    receiver.answer = lambda seen: 503
    failed = run("medallion", "run", folder, "--json", code=1)
    assert [task["state"] for task in failed.tasks] == ["failed", "blocked", "blocked"]
    assert failed.warnings[-1] == "the on_failure webhook was not notified: it answered 503"
    assert [seen.path for seen in receiver.requests] == ["/hunter2"] * 3
    assert "late.csv" in json.loads(receiver.requests[0].body)["reason"]
    assert b"hunter2" not in receiver.requests[0].body

    (folder / "late.csv").write_text(CSV)
    assert run("medallion", "retry", folder, "--json").state == "succeeded"
    assert len(receiver.requests) == 3


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_calls_its_webhook(write_project, receiver, how):  # noqa: F811
    orders = Orders(receiver)
    folder = write_project(orders.source, on_failure=f"{receiver.url}/hook")
    with subprocess.Popen([COMMAND, "medallion", "run", folder, "--json"], stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline() == b"ingest\n"
            assert orders.waiting.wait(60)
        finally:
            process.send_signal(how)
        assert process.wait(60) != 0
    [alert] = wait_for(lambda: [seen for seen in receiver.requests if seen.path == "/hook"], 60)
    assert [task["state"] for task in json.loads(alert.body)["tasks"]] == ["failed", "blocked", "blocked"]


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [("INGEST", "false", "switched off"), ("MAX_BYTES", "10", "max_bytes"), ("MAX_BYTES", "lots", "_MAX_BYTES")],
)
def test_the_operators_guards_hold(run, write_project, monkeypatch, variable, value, words):
    monkeypatch.setenv(f"DUTO_MEDALLION_{variable}", value)
    assert words in run("medallion", "run", write_project(guards={"max_bytes": "1GB"}), code=1)


def test_validation_gives_every_problem_at_once(run, write_project):
    def validate(code=1, **more):
        result = run("medallion", "validate", write_project(**more), "--json", code=code)
        return [(each["code"], each["path"]) for each in result.problems + result.warnings], result.problems

    tasks = document("", "")["tasks"]
    wrong = [tasks[0] | {"source": {"file": "a", "delimeter": ";"}}, tasks[1] | {"colums": {}}, {"platinum": "x"}]
    paths, problems = validate(tasks=wrong, schedule="often", warehouse={"type": "postgres"})
    assert sorted(path for _, path in paths) == [
        *("schedule", "tasks.0.source.delimeter", "tasks.1.colums", "tasks.2", "warehouse.dsn")
    ]
    assert {"Did you mean delimiter?", "Did you mean columns?"} < {each["hint"] for each in problems}

    tasks[2]["depends_on"].append("bronze:nothing")
    missing = ("missing_dependency", "tasks.2.depends_on.1")
    assert validate(0, tasks=tasks, on_failure="http://127.0.0.1/a")[0] == [("plain_credential", "on_failure"), missing]
    assert validate(tasks=[*tasks, tasks[0]], retries=-1)[0] == [
        *(("invalid_setting", "retries"), ("duplicate_task", "tasks.3"), missing)
    ]
    assert validate(dashboard=[{"title": "a", "mart": "b"}], description={"secret": "a"})[0] == [
        *(("invalid_setting", "description"), ("unknown_mart", "dashboard.0.mart"))
    ]


def test_other_commands_start_without_the_engine():
    check = "import sys, duto_controlplane.cli; print({'duckdb', 'sqlglot', 'duto_medallion'} & set(sys.modules))"
    assert (
        subprocess.check_output(
            [sys.executable, "-c", check],
        )
        == b"set()\n"
    )


def test_a_wrong_project_is_refused_in_json_with_valid_examples(run, write_project):
    steps = [{"substituir": {"coluna": "uf"}}, {"join": {"with": "silver:a", "on": "id = a_id"}}, {"filter": {"a": 1}}]
    tasks = [
        {"bronze": "a", "source": {"file": "a.csv", "load": "full"}, "encoding": "latin-1"},
        {"gold": "g", "from": "bronze:a", "steps": steps},
    ]
    folder = write_project(tasks=tasks, on_failure={"url": "http://127.0.0.1/"})
    done = subprocess.run([COMMAND, "medallion", "run", folder, "--json"], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (1, b"")
    hint_at = {each["path"]: each["hint"] for each in json.loads(done.stdout)["problems"]}
    assert "beside `source`" in hint_at["tasks.0.source.load"]
    assert "within a Bronze's `source`" in hint_at["tasks.0.encoding"]
    assert hint_at["tasks.1.steps.0.replace.coluna"].startswith("Did you mean column? Write it like replace: {column")
    assert "on: {cliente_id: id}" in hint_at["tasks.1.steps.1.join.on"]
    assert hint_at["tasks.1.steps.2.filter"].startswith("Write it like filter: status")
    assert hint_at["on_failure"].startswith("Write it like on_failure: https")


def test_each_example_that_a_hint_shows_is_valid(run, write_project):
    def items(shown):
        return "".join(f"    - {name}: {example}\n" for name, example in shown.items())

    sources = "".join(
        f"- {{bronze: {name}, source: {{{name}: {example}}}}}\n" for name, example in hints.SOURCES.items()
    )
    (file := write_project() / "medallion.yaml").write_text(
        f"name: a\nworkspace: a\ntasks:\n{sources}"
        f"- silver: clientes\n  from: bronze:file\n  rules:\n{items(hints.RULES)}"
        f"- gold: g\n  from: bronze:file\n  steps:\n{items(hints.STEPS)}"
    )
    assert run("medallion", "validate", file, "--json").problems == []


def test_an_example_replaces_a_generic_hint_and_is_left_out_where_it_would_mislead(run, write_project):
    bronze = {"bronze": "a", "source": {"file": "a.csv"}}
    silver = {"silver": "s", "from": "bronze:a", "rules": [{"unique": "id"}, {}]}
    gold = {"gold": "g", "from": "bronze:a", "steps": [{"top": {"n": 0, "by": "a"}}, {"rename": 1}]}
    problems = run("medallion", "validate", write_project(tasks=[bronze, silver, gold]), "--json", code=1).problems
    hint_at = {each["path"]: each["hint"] for each in problems}
    assert "Write it like" not in hint_at["tasks.1.rules.0"]
    assert hint_at["tasks.1.rules.1"] == "Write it like check: preco > 0"
    assert hint_at["tasks.2.steps.0.top.n"].endswith("Write it like top: {n: 3, by: receita}")
    assert "{name: value}" not in hint_at["tasks.2.steps.1.rename"]
