"""Tests PII and hidden columns wherever a table is shown, and the lookup of rejected rows."""

import pytest

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Table
from duto_medallion.dashboard.snapshot import read_dashboard
from duto_medallion.profiles.listing import list_tables
from duto_medallion.profiles.rejected import rejected_rows
from duto_medallion.profiles.sampling import profile_table
from duto_medallion.run.query import query

PEOPLE = "id,CPF,Salário,uf\n1,cpf-111,pay-1,SP\nx,cpf-222,pay-2,RJ\n3,cpf-333,pay-3,MG,cpf-999\n1,cpf-444,pay-4,BA\n"
BRONZE = {"bronze": "a", "source": {"file": "a.csv"}}
SILVER = {"silver": "a", "from": "bronze:a"}
COPY = {"gold": "copy", "sql": "select * from bronze.a"}
TILES = [{"title": "All", "mart": "copy"}]


def everything_shown(medallion):
    with medallion.open() as warehouse:
        shown = [*list_tables(warehouse.catalog, medallion.prefix, "test"), read_dashboard(warehouse.catalog, "test")]
        for table in map(Table.parse, warehouse.catalog.tables):
            shown.append(profile_table(warehouse, table))
            shown.append(query(warehouse, f"select * from {table.layer}.{table.name}", masked=True))
            if str(table.rejected) in warehouse.catalog.tables:
                shown.append(rejected_rows(warehouse, table))
    return " ".join(each.model_dump_json() for each in shown)


def assert_masked(medallion):
    shown = everything_shown(medallion)
    assert [secret for secret in ("cpf-", "pay-", "salario", "Salário") if secret in shown] == []
    assert '"MG"' in shown
    assert "•••" in shown


@pytest.mark.parametrize(
    "silver",
    [
        {"columns": {"id": "integer", "cpf": "text", "salario": "text"}, "pii": "CPF", "hidden": "Salário"},
        {
            "columns": {"id": "integer", "doc": {"from": "CPF"}, "pago": {"from": "salario"}},
            "pii": "doc",
            "hidden": "pago",
        },
        {"steps": [{"derive": {"d": "upper(cpf)"}}, {"rename": {"d": "doc"}}], "pii": "doc", "hidden": "salario"},
        {"from": None, "sql": "select id, cpf as doc, salario as pago from bronze.a", "pii": "doc", "hidden": "pago"},
        {"columns": {"absent": "integer"}, "pii": "cpf", "hidden": "salario"},
    ],
    ids=["same name", "from", "steps", "sql", "never built"],
)
def test_a_mark_in_a_silver_covers_its_bronze_and_what_else_reads_that(medallion, silver):
    medallion.write("a.csv", PEOPLE)
    run = medallion.run([BRONZE, SILVER | silver, COPY], dashboard=TILES)
    assert (run.state == "failed") == ("absent" in silver.get("columns", ())), run.reason
    assert_masked(medallion)


def test_a_new_mark_covers_tables_and_a_dashboard_that_were_built_before_it(medallion):
    medallion.write("a.csv", PEOPLE)
    silver = SILVER | {"columns": {"doc": {"from": "cpf"}, "salario": "text"}}
    silver["rules"] = [{"matches": {"salario": ".*[123]"}}]
    medallion.succeed([BRONZE, silver, COPY], dashboard=TILES)
    assert "cpf-111" in everything_shown(medallion)
    medallion.succeed([BRONZE | {"pii": "cpf", "hidden": "salario"}, silver, COPY], {"only": "a"})
    assert_masked(medallion)


def test_drift_does_not_name_a_hidden_column(medallion):
    for content in (PEOPLE, "id,CPF,uf\nx,5,MG\n"):
        medallion.write("a.csv", content)
        medallion.succeed([BRONZE | {"pii": "cpf", "hidden": "Salário"}])
    assert_masked(medallion)
    with medallion.open() as warehouse:
        [table] = list_tables(warehouse.catalog, medallion.prefix, "test")
    changes = [(each.column, each.change, each.after) for each in table.drift.changes]
    assert changes == [("cpf", "retyped", None), (None, "removed", None)]


def test_rejected_rows_by_page_reason_and_row(everywhere):
    everywhere.write("a.csv", "id,cpf\n1,a\nx,b\n2,c\n1,d\ny,e\n")
    everywhere.succeed([BRONZE | {"pii": "cpf"}, SILVER | {"columns": {"id": "integer", "cpf": "text"}, "key": "id"}])
    silver = Table("silver", "a")
    with everywhere.open() as warehouse:

        def rows(**which):
            found = rejected_rows(warehouse, silver, **which)
            return found.total, [(each.row, each.values["id"], each.values["cpf"]) for each in found.items]

        assert rows() == (3, [(1, "1", "•••"), (2, "x", "•••"), (5, "y", "•••")])
        assert rows(offset=1, limit=1) == (3, [(2, "x", "•••")])
        assert rows(reason="DUPLICATE") == rows(row=1) == (1, [(1, "1", "•••")])
        assert rows(reason="%' or '1'='1") == rows(row=3) == (0, [])
        assert sum(each.rows for each in rejected_rows(warehouse, silver).reasons) == 3
        with pytest.raises(MedallionError, match="Name a Silver"):
            rejected_rows(warehouse, Table("bronze", "a"))
        with pytest.raises(MedallionError, match="1 to 1000"):
            rejected_rows(warehouse, silver, limit=1001)
