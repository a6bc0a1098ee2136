"""Tests the comparison of a draft with the published version."""

from decimal import Decimal

import pytest

from duto_medallion.base.errors import MedallionError
from duto_medallion.run.comparison import compare
from duto_medallion.state.context import Host
from duto_medallion.warehouses.deadline import TimedOut

ORDERS = "id,uf,valor,cpf,custo\n1,SP,10.00,cpf-1,7\n2,sp,5.50,cpf-2,7\n3,RJ,-1.00,cpf-3,7\n4,,2.00,cpf-4,7\n"
BRONZE = {"bronze": "a", "source": {"file": "a.csv"}}
COLUMNS = {"id": "integer", "uf": "text", "valor": "decimal", "cpf": "text", "custo": "integer"}
SILVER = {"silver": "a", "from": "bronze:a", "columns": COLUMNS, "key": "id", "pii": "cpf", "hidden": "custo"}
MARTS = [
    {
        "gold": "por_uf",
        "from": "silver:a",
        "steps": [{"group_by": {"by": ["uf"], "measures": {"total": "sum(valor)"}}}],
    },
    {"gold": "total", "from": "silver:a", "steps": [{"group_by": {"measures": {"total": "sum(valor)"}}}]},
    {"gold": "sem_chave", "sql": "select uf from silver.a"},
]
PUBLISHED = [BRONZE, SILVER, *MARTS]


def compare_with_published(medallion, draft, **options):
    host = Host(root=medallion.root, files=medallion.files, secrets=medallion.secret)
    return compare(medallion.document(draft), medallion.document(PUBLISHED), host, **options)


def publish(medallion):
    file = medallion.write("a.csv", ORDERS)
    medallion.succeed(PUBLISHED)
    file.unlink()


def counts(table):
    return table.differences.added_rows, table.differences.removed_rows, table.differences.changed_rows


def test_the_differing_rows_are_shown_and_nothing_is_changed(everywhere):
    publish(everywhere)
    stored = everywhere.entry("silver:a"), sorted(everywhere.root.rglob("*"))
    silver = SILVER | {"rules": [{"check": "valor > 0"}], "steps": [{"text": {"column": "uf", "apply": "upper"}}]}
    with everywhere.workspace.lock():
        result = compare_with_published(everywhere, [BRONZE, silver, *MARTS])
    tables = {table.name: table for table in result.tables}
    assert not result.same
    assert {name: counts(table) for name, table in tables.items()} == {
        "silver:a": (0, 1, 1),
        "gold:por_uf": (0, 2, 1),
        "gold:total": (0, 0, 1),
        "gold:sem_chave": (1, 2, 0),
    }
    rows = tables["silver:a"]
    assert (rows.published.rejected_rows, rows.draft.rejected_rows, rows.differences.changed_columns) == (
        0,
        1,
        {"uf": 1},
    )
    changed, removed = rows.differences.sample
    assert (changed.published["uf"], changed.columns, removed.change, removed.draft) == ("sp", ["uf"], "removed", None)
    assert changed.draft == {"id": 2, "uf": "SP", "valor": Decimal("5.50"), "cpf": "•••"}
    assert tables["gold:total"].differences.sample[0].draft == {"total": Decimal("17.50")}
    assert (everywhere.entry("silver:a"), sorted(everywhere.root.rglob("*"))) == stored


def test_columns_tasks_and_failures(medallion):
    publish(medallion)
    assert compare_with_published(medallion, PUBLISHED).same
    columns = COLUMNS | {"valor": "decimal(12,4)", "id": "text", "estado": {"from": "uf"}}
    broken = [{"gold": "total", "sql": "select absent from silver.a"}, {"gold": "after", "from": "gold:total"}]
    draft = [BRONZE, SILVER | {"columns": columns}, MARTS[0], *broken, {"gold": "new", "from": "silver:a"}]
    tables = {table.name: table for table in compare_with_published(medallion, draft).tables}
    assert {name: table.state for name, table in tables.items()} == {
        "silver:a": "different",
        "gold:por_uf": "same",
        "gold:total": "failed",
        "gold:after": "failed",
        "gold:new": "added",
        "gold:sem_chave": "removed",
    }
    assert [(each.name, each.published, each.draft) for each in tables["silver:a"].differences.columns] == [
        ("id", "integer", "text"),
        ("estado", None, "text"),
    ]
    assert counts(tables["silver:a"]) == (0, 0, 0)
    assert "absent" in tables["gold:total"].draft.reason
    assert tables["gold:after"].draft.state == "blocked"


def test_a_draft_that_drops_a_mark_unmasks_nothing(medallion):
    publish(medallion)
    steps = [{"derive": {"custo": "custo + 1", "uf": "cpf"}}]
    result = compare_with_published(
        medallion, [BRONZE, SILVER | {"pii": [], "hidden": [], "steps": steps}, *MARTS], rows=3
    )
    differences = result.tables[0].differences
    assert (differences.changed_rows, len(differences.sample), differences.truncated) == (4, 3, True)
    assert [secret for secret in ("cpf-", "custo") if secret in result.model_dump_json()] == []


def test_a_comparison_needs_bronze_and_has_a_time_limit(medallion):
    with pytest.raises(MedallionError, match="nothing has run"):
        compare_with_published(medallion, PUBLISHED)
    publish(medallion)
    tables = " cross join ".join(f"bronze.a t{number}" for number in range(20))
    total = " + ".join(f"t{number}._row" for number in range(20))
    with pytest.raises(TimedOut):
        compare_with_published(
            medallion, [BRONZE, {"gold": "slow", "sql": f"select max({total}) as n from {tables}"}], seconds=0.3
        )
