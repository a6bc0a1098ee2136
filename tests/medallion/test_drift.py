"""Tests drift, and the listing that shows it."""

import pytest
import sqlglot

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Shape, Table
from duto_medallion.dashboard.snapshot import read_dashboard
from duto_medallion.profiles.drift import accept_baseline, observe_types
from duto_medallion.profiles.listing import list_tables

BRONZE = "[{bronze: a, source: {file: a.csv}}]"
TASKS = """
- {bronze: a, source: {file: a.csv}}
- {bronze: b, source: {file: b.csv}}
- {silver: a, from: "bronze:a", columns: {id: integer}}
- {gold: near, sql: "select count(*) as n from silver.a"}
- {gold: far, sql: select n from gold.near}
- {gold: apart, sql: select id from bronze.b}
"""


def listed(medallion):
    with medallion.open() as warehouse:
        return {table.name: table for table in list_tables(warehouse.catalog, medallion.prefix, "test")}


def drift_after(medallion, *files):
    for content in files:
        medallion.write("a.csv", content)
        medallion.succeed(BRONZE)
    drift = listed(medallion)["bronze:a"].drift
    return drift.severity, [(each.column, each.change) for each in drift.changes]


@pytest.mark.parametrize(
    ("later", "severity", "changes"),
    [
        (["id,preco,obs,uf\n1,2.5,,SP\n"], "info", [("uf", "added")]),
        (["id,obs,uf\n1,,SP\n"], "atencao", [("preco", "removed"), ("uf", "added")]),
        (["id,preco,obs\nA-1,2.5,\n"], "atencao", [("id", "retyped")]),
        (["id,preco,obs\n1,3,\n2,4,\nx,5,\n"], "ok", []),
        (["id,preco,obs\n1,,texto\n"], "ok", []),
        (["outra,coisa\n"], "ok", []),
        (["id,preco,obs\n1,2.5,7\n", "id,preco,obs\n1,2.5,sete\n"], "atencao", [("obs", "retyped")]),
        (["id,preco,obs\n1,caro,\n", "id,preco,obs\n1,3,\n"], "ok", []),
    ],
)
def test_what_is_drift(medallion, later, severity, changes):
    assert drift_after(medallion, "id,preco,obs\n1,2.5,\n", *later) == (severity, changes)


def test_a_change_at_the_end_of_a_growing_file_is_seen(medallion):
    first = "id,n\n" + "".join(f"{n},{n}\n" for n in range(1000))
    assert drift_after(medallion, first, first + "x,1\n" * 300) == ("atencao", [("id", "retyped")])


def test_a_load_of_only_deletes_is_no_drift(medallion):
    shape = Shape((Column("id", original="id"), Column("_op"), Column("_row", "integer")))
    before = {"id": "integer", "preco": "decimal"}
    with medallion.workspace.connect(None) as warehouse:
        for op, observed in {"delete": before, "": {"id": "text"}}.items():
            load = sqlglot.parse_one(
                f"select 'x' as id, '{op}' as _op, n as _row from range(600) t(n)", dialect="duckdb"
            )
            assert observe_types(warehouse, warehouse.stage(load, shape), ["id", "_op"], before) == observed


def test_marts_are_quebra_until_the_baseline_is_accepted(everywhere):
    tiles = [{"title": "N", "mart": "far", "kind": "kpi"}]
    everywhere.write("b.csv", "id\n1\n")
    for content in ("id,Preço Médio\n" + "1,2\n" * 600, "id\n1\n"):
        everywhere.write("a.csv", content)
        run = everywhere.run(TASKS, dashboard=tiles)
    assert run.state == "succeeded"
    assert [warning.split(": ")[0] for warning in run.warnings] == ["bronze:a has drifted"]
    tables = listed(everywhere)
    assert {name: table.drift.severity for name, table in tables.items()} == {
        "bronze:a": "atencao",
        "bronze:b": "ok",
        "silver:a": "ok",
        "gold:apart": "ok",
        "gold:far": "quebra",
        "gold:near": "quebra",
    }
    assert tables["gold:far"].drift.causes == ["bronze:a"]
    assert {each.name: each.original for each in tables["bronze:a"].columns}["preco_medio"] == "Preço Médio"
    assert tables["bronze:a"].synced_at
    assert tables["silver:a"].rejected_rows == 0
    with everywhere.open() as warehouse:
        assert read_dashboard(warehouse.catalog, "test").tiles[0].drift.severity == "quebra"
        with pytest.raises(MedallionError, match="bronze:a"):
            accept_baseline(warehouse, "test", Table("gold", "far"))
        assert accept_baseline(warehouse, "another") == []
        assert accept_baseline(warehouse, "test") == ["bronze:a"]
        assert read_dashboard(warehouse.catalog, "test").tiles[0].drift.severity == "ok"
    assert {table.drift.severity for table in listed(everywhere).values()} == {"ok"}
    assert everywhere.run(TASKS, dashboard=tiles).warnings == []
