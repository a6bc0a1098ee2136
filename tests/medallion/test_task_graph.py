"""Tests how references are resolved, how tasks are ordered, and which are blocked."""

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


def graph_of(tasks=""):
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
    resolution = graph_of().resolve(reference)
    assert (resolution.outcome, [table.name for table in resolution.tables]) == (answer, names)


def test_ambiguous_and_missing_references_warn_and_only_the_ambiguous_can_block():
    graph = graph_of("- {silver: v, depends_on: [bronze:clientes, bronze:nada], from: bronze:tb_vendas}")
    assert graph.problems == []
    assert [warning.code for warning in graph.warnings] == ["ambiguous_dependency", "missing_dependency"]
    states, silver = dict.fromkeys(graph.order, "succeeded"), Table("silver", "v")
    assert graph.blocked_reason(silver, states | {Table("bronze", "tabela"): "failed"}) is None
    assert (
        graph.blocked_reason(silver, states | {Table("bronze", "clientes_b"): "failed"})
        == "bronze:clientes_b failed in this run"
    )


def test_a_table_that_a_task_reads_is_an_upstream_task_even_if_undeclared():
    graph = graph_of("""
- {gold: top, sql: "WITH r AS (SELECT * FROM gold.total) SELECT * FROM r WHERE EXISTS (SELECT 1 FROM acme_silver.c)"}
- {gold: total, depends_on: silver:v}
- {silver: v, depends_on: [bronze: tb_vendas]}
- {silver: c, from: bronze:clientes.csv}
""")
    assert {str(each) for each in graph.dependencies[Table("gold", "top")]} == {"gold:total", "silver:c"}
    assert graph.dependencies[Table("silver", "c")] == [Table("bronze", "clientes_a")]
    assert [table.layer for table in graph.order] == ["bronze"] * 5 + ["silver"] * 2 + ["gold"] * 2
    assert graph.order[-1].name == "top"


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
    (problem,) = graph_of(tasks).problems
    assert problem.code == code
    assert words in problem.message


def test_an_unresolved_dependency_is_never_the_input_and_never_refuses_the_project(medallion):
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
    task_runs = {task.name: task for task in medallion.run(tasks).tasks}
    assert medallion.rows("SELECT id FROM silver.resolved") == [("1",)]
    for name in ("silver:ambiguous", "silver:missing", "gold:typo"):
        assert (task_runs[name].state, "Give it `from`" in task_runs[name].reason) == ("failed", True)
    medallion.write("clientes.json", "")
    states = {task.name: task.state for task in medallion.run(tasks).tasks}
    assert (states["silver:ambiguous"], states["silver:missing"]) == ("blocked", "failed")
