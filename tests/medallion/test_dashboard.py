"""Tests how a run publishes its dashboard."""

import json
from decimal import Decimal

import pytest
import yaml
from pydantic import ValidationError

from duto_medallion.dashboard.publish import MAX_BYTES
from duto_medallion.dashboard.snapshot import read_dashboard
from duto_medallion.graph.dashboard_check import check_tiles
from duto_medallion.model.project import Project
from duto_medallion.model.tiles import Tile

TASKS = """
- {bronze: a, source: {file: a.csv}, hidden: [custo]}
- {silver: a, from: "bronze:a", columns: {id: integer, uf: text, valor: decimal, custo: integer}, key: [id]}
- {gold: linhas, from: "silver:a"}
- {gold: total, from: "silver:a", steps: [{group_by: {measures: {receita: sum(valor), pedidos: count(*)}}}]}
"""


def published(medallion):
    with medallion.open() as warehouse:
        return json.loads(read_dashboard(warehouse.catalog, "test").model_dump_json())


def test_tiles_are_checked_against_the_tasks(medallion):
    tasks = [*yaml.safe_load(TASKS), {"gold": "g", "from": "silver:a", "hidden": ["Valor"]}]
    tiles = [{"title": "T", "mart": mart, "y": "valor"} for mart in ("gold:Total", "totais", "a", "g", "pipeline_runs")]
    problems = check_tiles(Project.model_validate(medallion.document(tasks, dashboard=tiles)))
    assert [problem.path for problem in problems] == ["dashboard.1.mart", "dashboard.2.mart", "dashboard.3.y"]
    assert problems[0].hint == "Did you mean total?"
    with pytest.raises(ValidationError, match="needs both"):
        Tile(title="T", mart="total", kind="bar", x="uf")


def test_a_run_publishes_and_a_failed_one_marks_the_last_figures_stale(everywhere):
    tiles = [
        {"title": "KPIs", "mart": "total", "kind": "kpi"},
        {"title": "Bar", "mart": "linhas", "kind": "bar", "x": "uf", "y": "valor"},
    ]
    run = everywhere.run(TASKS, dashboard=tiles)
    assert (run.state, run.published) == ("failed", True)
    assert [(tile["rows"], tile["reason"]) for tile in published(everywhere)["tiles"]] == [
        ([], f"gold:{mart} has never been built") for mart in ("total", "linhas")
    ]

    file = everywhere.write("a.csv", "id,uf,valor,custo\n1,SP,0.10,1\n2,RJ,90071992547409.90,1\n3,MG,,1\n")
    run = everywhere.run(TASKS, dashboard=tiles)
    good = published(everywhere)
    assert run.kpis == {"receita": Decimal("90071992547410.00"), "pedidos": 3}
    assert (good["published"], good["run"], good["kpis"]["receita"]) == (True, run.id, "90071992547410.00")
    assert [tuple(row.values()) for row in good["tiles"][1]["rows"]] == [
        ("RJ", "90071992547409.90"),
        ("SP", "0.10"),
        ("MG", None),
    ]

    file.unlink()
    run = everywhere.run(TASKS, dashboard=tiles)
    assert run.kpis == {}
    for stale, fresh in zip(published(everywhere)["tiles"], good["tiles"], strict=True):
        assert (stale["rows"], fresh["stale"]) == (fresh["rows"], None)
        assert "silver:a" in stale["stale"]["reason"]


def test_a_tile_that_cannot_be_drawn_says_why(medallion):
    medallion.write("a.csv", "id,uf,valor,custo\n1,SP,1,1\n2,RJ,1,1\n")
    causes = [("kpi", "valor", "mart of one row"), ("bar", "uf", "needs a number"), ("line", "custo", "not a column")]
    tiles = [{"title": kind, "mart": "linhas", "kind": kind, "x": "id", "y": y} for kind, y, _ in causes]
    run = medallion.run(TASKS, dashboard=tiles)
    dashboard = published(medallion)
    for tile, (_, _, cause) in zip(dashboard["tiles"], causes, strict=True):
        assert tile["rows"] == []
        assert cause in tile["reason"]
        assert cause in " ".join(run.warnings)
    assert run.state == "succeeded"
    assert "custo" not in json.dumps([dashboard, run.warnings])


def test_a_snapshot_is_bounded_and_keeps_what_matters_most(medallion):
    medallion.write("a.csv", "id,uf,valor,custo\n" + "".join(f"{n},{'ã' * 300},{n},1\n" for n in range(1500)))
    axes = {"title": "T", "mart": "linhas", "x": "id", "y": "valor"}
    medallion.succeed(TASKS, dashboard=[axes | {"kind": kind} for kind in ["line", "bar", *["table"] * 18]])
    line, bar, *tables = tiles = published(medallion)["tiles"]
    assert [row["id"] for row in line["rows"]] == list(range(500, 1500))
    assert [row["id"] for row in bar["rows"]] == list(range(1499, 1399, -1))
    assert 0 < len(tables[0]["rows"]) < 200
    assert len(tables[0]["rows"][0]["uf"]) == 200
    assert {(tile["truncated"], tile["total_rows"]) for tile in tiles} == {(True, 1500)}
    assert len(json.dumps([tile["rows"] for tile in tiles], ensure_ascii=False).encode()) < MAX_BYTES
