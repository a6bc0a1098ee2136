"""Resolving references, and ordering tasks."""

import pytest
import yaml

from duto_medallion.base.tables import Table
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Project

BRONZES = """
- {bronze: tb_vendas, source: {file: dados/Vendas 2026.csv}}
- {bronze: Preços, source: {file: tabela.csv}}
- {bronze: tabela, source: {file: outra.csv}}
- {bronze: clientes_a, source: {file: clientes.csv}}
- {bronze: clientes_b, source: {file: clientes.json}}
"""


def gate(tasks=""):
    return TaskGraph(
        Project.model_validate({"name": "p", "workspace": "acme", "tasks": yaml.safe_load(BRONZES + tasks)})
    )


@pytest.mark.parametrize(
    ("reference", "answer", "names"),
    [
        ("bronze:tb_vendas", "identity", ["tb_vendas"]),
        ("bronze:PRECOS", "identity", ["precos"]),
        ("bronze:preços", "identity", ["precos"]),
        ("bronze:Vendas 2026.csv", "alias", ["tb_vendas"]),
        ("bronze:vendas 2026", "alias", ["tb_vendas"]),
        ("bronze:tabela", "identity", ["tabela"]),
        ("bronze:tabela.csv", "alias", ["precos"]),
        ("bronze:clientes", "ambiguous", ["clientes_a", "clientes_b"]),
        ("bronze:clientes.json", "alias", ["clientes_b"]),
        ("bronze:nada", "missing", []),
        ("silver:clientes", "missing", []),
    ],
)
def test_a_reference_resolves_by_identity_then_by_alias(reference, answer, names):
    found = gate().resolve(reference)
    assert (found.answer, [table.name for table in found.tables]) == (answer, names)


def test_ambiguous_and_missing_references_warn_and_only_the_ambiguous_can_block():
    made = gate("- {silver: v, depends_on: [bronze:clientes, bronze:nada], from: bronze:tb_vendas}")
    assert made.problems == []
    assert [warning.code for warning in made.warnings] == ["ambiguous_dependency", "missing_dependency"]
    states, silver = dict.fromkeys(made.order, "succeeded"), Table("silver", "v")
    assert made.blocker(silver, states | {Table("bronze", "tabela"): "failed"}) is None
    assert (
        made.blocker(silver, states | {Table("bronze", "clientes_b"): "failed"})
        == "bronze:clientes_b failed in this run"
    )


def test_what_a_task_reads_gates_it_undeclared_and_comes_before_it():
    made = gate("""
- {gold: top, sql: "WITH r AS (SELECT * FROM gold.total) SELECT * FROM r WHERE EXISTS (SELECT 1 FROM acme_silver.c)"}
- {gold: total, depends_on: silver:v}
- {silver: v, depends_on: [bronze: tb_vendas]}
- {silver: c, from: bronze:clientes.csv}
""")
    assert {str(each) for each in made.sources[Table("gold", "top")]} == {"gold:total", "silver:c"}
    assert made.sources[Table("silver", "c")] == [Table("bronze", "clientes_a")]
    assert [table.layer for table in made.order] == ["bronze"] * 5 + ["silver"] * 2 + ["gold"] * 2
    assert made.order[-1].name == "top"


@pytest.mark.parametrize(
    ("tasks", "code", "words"),
    [
        ("- {gold: a, depends_on: [gold:b]}\n- {gold: b, depends_on: [gold:a]}", "cycle", "gold:a → gold:b"),
        ("- {gold: a, from: gold:a}", "cycle", "gold:a → gold:a"),
        ("- {bronze: precos, source: {file: x.csv}}", "duplicate_task", "bronze:precos"),
        ("- {silver: a, depends_on: [bronze:tabela, bronze:precos]}", "invalid_input", "Give it `from`"),
        ("- {silver: a, from: bronze:clientes}", "invalid_input", "bronze:clientes_a or bronze:clientes_b"),
        ("- {silver: a, from: gold:b}\n- {gold: b, from: bronze:tabela}", "layer_order", "gold:b"),
    ],
)
def test_a_graph_that_cannot_run_is_a_problem(tasks, code, words):
    (problem,) = gate(tasks).problems
    assert problem.code == code
    assert words in problem.message


def test_a_doubtful_dependency_is_never_the_input_and_never_refuses_the_project(medallion):
    medallion.write("clientes.csv", "id\n1\n")
    medallion.write("clientes.json", '[{"id": 2}]')
    tasks = """
    - {bronze: a, source: {file: clientes.csv}}
    - {bronze: b, source: {file: clientes.json}}
    - {silver: ambiguous, depends_on: [bronze:clientes]}
    - {silver: missing, depends_on: [bronze:nada]}
    - {silver: resolved, depends_on: [bronze:clientes, bronze:a]}
    - {gold: typo, depends_on: [silver:nada, silver:resolved], steps: [{join: {with: silver:resolved, "on": id}}]}
    """
    found = {task.name: task for task in medallion.run(tasks).tasks}
    assert medallion.rows("SELECT id FROM silver.resolved") == [("1",)]
    for name in ("silver:ambiguous", "silver:missing", "gold:typo"):
        assert (found[name].state, "Give it `from`" in found[name].reason) == ("failed", True)
    medallion.write("clientes.json", "")
    states = {task.name: task.state for task in medallion.run(tasks).tasks}
    assert (states["silver:ambiguous"], states["silver:missing"]) == ("blocked", "failed")
