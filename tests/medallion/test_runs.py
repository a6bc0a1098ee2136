"""Tests whole runs: the dependency gate, stale marts, retries, guards and kills."""

import json
import signal
import subprocess
import sys
from decimal import Decimal

import pytest

from duto_medallion.model.project import Guards
from duto_medallion.state.runs import RunStore

TASKS = """
- {bronze: tb_vendas, source: {file: vendas.csv}}
- {bronze: tb_lojas, source: {file: lojas.csv}}
- {silver: vendas, depends_on: [bronze:tb_vendas], columns: {id: integer, valor: decimal}, key: [id]}
- {silver: lojas, depends_on: [bronze:lojas.csv]}
- {gold: receita, depends_on: [silver:vendas], steps: [{group_by: {measures: {total: sum(valor)}}}]}
- {gold: dobro, sql: SELECT total * 2 AS total FROM gold.receita}
- {gold: contagem, depends_on: [silver:lojas], steps: [{group_by: {measures: {total: count(*)}}}]}
"""
DASHBOARD = [{"title": "Receita", "mart": "receita", "kind": "kpi", "y": "total"}]
KILLED = """
import json, os, signal, sys
from pathlib import Path
from duto_medallion.state.context import Host
from duto_medallion.run.project_run import run_project

document, secrets, root, files, at = json.load(sys.stdin)

def listen(event):
    if [event.step, event.task, event.source_step, event.state] == at:
        os.kill(os.getpid(), signal.SIGKILL)

run_project(document, Host(root=Path(root), files=Path(files), secrets=secrets.get), listen=listen)
"""


def fill(medallion, value, shops=1):
    medallion.write("vendas.csv", f"id,valor\n1,{value}\n2,x\n")
    medallion.write("lojas.csv", "nome\n" + "".join(f"loja {n}\n" for n in range(shops)))


def marts(medallion):
    return [medallion.rows(f"SELECT total FROM gold.{name}")[0][0] for name in ("receita", "dobro", "contagem")]


def states(run):
    return {task.name: task.state for task in run.tasks}


def test_a_failed_source_blocks_its_branch_which_keeps_its_last_data_until_a_retry(everywhere):
    fill(everywhere, "10.50")
    events = []
    first = everywhere.run(TASKS, listen=events.append, dashboard=DASHBOARD)
    assert (first.state, first.published, list(first.kpis.values())) == ("succeeded", True, [Decimal("10.50")])
    steps = [event.step for event in events if event.task is None and event.state == "succeeded"]
    assert steps == ["ingest", "bronze", "silver", "gold", "publish"]
    source_steps = [
        event.source_step for event in events if event.task == "bronze:tb_vendas" and event.state == "running"
    ]
    assert source_steps == ["validate", "landing", "bronze", "register"]

    fill(everywhere, "99", shops=2)
    (everywhere.files / "vendas.csv").unlink()
    failed = everywhere.run(TASKS, dashboard=DASHBOARD)
    assert failed.state == "failed"
    assert {name: state for name, state in states(failed).items() if state != "succeeded"} == {
        "bronze:tb_vendas": "failed",
        "silver:vendas": "blocked",
        "gold:receita": "blocked",
        "gold:dobro": "blocked",
    }
    assert marts(everywhere) == [Decimal("10.50"), 21, 2]
    stale = everywhere.entry("gold:receita").stale
    assert (stale.since, stale.reason) == (failed.started_at, "silver:vendas was blocked in this run")
    assert everywhere.entry("gold:contagem").stale is None

    fill(everywhere, "7", shops=3)
    retried = everywhere.run(TASKS, {"retry_of": failed.id}, dashboard=DASHBOARD)
    assert retried.state == "succeeded"
    assert {task.name for task in retried.tasks if task.reused} == {"bronze:tb_lojas", "silver:lojas", "gold:contagem"}
    assert marts(everywhere) == [7, 14, 2]
    assert everywhere.entry("gold:receita").stale is None
    recorded = "SELECT state, bronze_rows, silver_rows, rejected_rows, kpis FROM gold.pipeline_runs ORDER BY run_id"
    assert [row[:4] for row in everywhere.rows(recorded)] == [
        ("succeeded", 3, 2, 1),
        ("failed", 2, 2, 0),
        ("succeeded", 4, 3, 1),
    ]
    assert "10.50" in everywhere.rows(recorded)[0][4]


@pytest.mark.parametrize("warehouse_setting", ["duckdb", "postgres"], indirect=True)
def test_a_run_killed_at_any_step_leaves_the_last_good_marts(everywhere):
    fill(everywhere, "1")
    everywhere.succeed(TASKS)
    fill(everywhere, "2", shops=2)
    kills = [
        ["ingest", "bronze:tb_lojas", "landing", "running"],
        ["bronze", "bronze:tb_lojas", "register", "running"],
        ["silver", "silver:vendas", None, "succeeded"],
        ["gold", "gold:dobro", None, "running"],
        ["publish", None, None, "running"],
    ]
    for at in kills:
        given = [everywhere.document(TASKS), everywhere.secrets, str(everywhere.root), str(everywhere.files), at]
        killed = subprocess.run([sys.executable, "-c", KILLED], input=json.dumps(given), text=True, check=False)
        assert killed.returncode == -signal.SIGKILL
        assert marts(everywhere) == ([2, 4, 2] if at[0] == "publish" else [1, 2, 1])
        last = next(RunStore(everywhere.workspace, "test").newest())
        assert (last.state, last.reason) == ("failed", "the run's process ended before it had finished")
    assert everywhere.run(TASKS, {"retry_of": last.id}).published
    recorded = everywhere.rows("SELECT state FROM gold.pipeline_runs ORDER BY run_id")
    assert recorded == [("succeeded",), *[("failed",)] * len(kills), ("succeeded",)]


def test_a_silver_that_rejects_too_much_fails_keeps_its_table_and_shows_its_rejected_rows(medallion):
    fill(medallion, "1")
    medallion.succeed(TASKS)
    fill(medallion, "y")
    silver = next(task for task in medallion.run(TASKS).tasks if task.name == "silver:vendas")
    assert (silver.state, silver.input_rows, silver.rows, silver.rejected_rows) == ("failed", 2, 0, 2)
    assert medallion.rows("SELECT id FROM silver.vendas") == [(1,)]
    assert medallion.rows("SELECT valor FROM silver._rejected_vendas ORDER BY _row") == [("y",), ("x",)]


def test_the_switches_and_the_cap_hold_whether_the_project_or_the_operator_sets_them(medallion):
    fill(medallion, "1")
    assert medallion.run(TASKS, dashboard=DASHBOARD).published
    with medallion.open() as warehouse:
        dashboard = warehouse.catalog.dashboards["test"]
    fill(medallion, "2")
    still = medallion.run(TASKS, dashboard=DASHBOARD, guards={"refresh_dashboard": False})
    assert (still.state, still.published, marts(medallion)[0]) == ("succeeded", False, 2)
    with medallion.open() as warehouse:
        assert warehouse.catalog.dashboards["test"] == dashboard

    fill(medallion, "3")
    medallion.host["guards"] = Guards(max_bytes=20)
    refused = medallion.run(TASKS, guards={"max_bytes": "1GB"})
    assert "would read about 29 bytes, and max_bytes is 20" in refused.reason
    medallion.host["guards"] = Guards(ingest=False)
    off = medallion.run(TASKS)
    assert "ingestion is switched off" in off.reason
    assert {*states(refused).values(), *states(off).values()} == {"blocked"}
    assert marts(medallion)[0] == 2


def test_one_source_is_ingested_alone(medallion):
    fill(medallion, "1")
    run = medallion.run(TASKS, {"only": "vendas.csv"})
    assert (run.state, states(run), run.published) == ("succeeded", {"bronze:tb_vendas": "succeeded"}, False)


def test_projects_of_a_workspace_read_each_other_s_fresh_tables_and_overwrite_none(medallion):
    fill(medallion, "1")
    medallion.succeed(TASKS)
    reader = "[{gold: copia, from: gold:receita}]"
    assert medallion.succeed(reader, name="other")["gold:copia"].rows == 1
    assert "the project test builds this table" in medallion.failure(
        "[{gold: dobro, from: gold:receita}]", name="other"
    )
    (medallion.files / "vendas.csv").unlink()
    medallion.run(TASKS)
    assert "gold:copia is blocked: gold:receita is stale" in medallion.failure(reader, name="other")


def test_a_warehouse_that_cannot_be_reached_fails_the_run_without_its_password(medallion):
    fill(medallion, "1")
    medallion.secrets["dsn"] = f"postgresql://duto:hunter22@/none?host={medallion.files}"
    run = medallion.run(TASKS, warehouse={"type": "postgres", "dsn": {"secret": "dsn"}})
    assert run.state == "failed"
    assert "cannot connect to PostgreSQL" in run.reason
    assert not any(b"hunter22" in path.read_bytes() for path in medallion.root.rglob("*") if path.is_file())
