"""Tests that a user's SQL reads the workspace's tables and nothing else. No test here reaches a warehouse."""

import pytest

from duto_medallion.base.errors import MedallionError
from duto_medallion.graph.task_graph import TaskGraph, references
from duto_medallion.model.project import Gold, Project
from duto_medallion.sql.dialects import render
from duto_medallion.sql.guard import guard_query


@pytest.mark.parametrize(
    "sql",
    [
        "",
        "1 + 1",
        "select 1; select 2",
        "drop table silver.vendas",
        "set threads = 1",
        "with gone as (delete from silver.vendas returning *) select * from gone",
        "select * into copia from silver.vendas",
        "select * from silver.vendas for update",
        "select * from other_silver.vendas",
        "select * from db.acme_silver.vendas",
        "select * from silver.a where x in (select x from acme_silver_gold.a)",
        "select * from information_schema.tables",
        "select * from vendas",
        "select * from 'vendas.csv'",
        "select * from read_csv('vendas.csv')",
        "select * from silver.a, lateral (select 1)",
        "select * from silver.a using sample 1",
        "select read_text('vendas.csv')",
        "select current_setting('timezone')",
        "select current_user",
        "select other.upper('a')",
        "select 'a'::regclass",
        "select $1",
        "select 1 where 1 in other_silver.vendas",
        "select digits('a')",
        "with recursive r as (select 1 union all select 1 from r) select * from r",
    ],
)
def test_refused(sql):
    with pytest.raises(MedallionError):
        guard_query(sql, "acme")


def test_a_cte_out_of_scope_names_no_real_table():
    query = guard_query(
        "select * /* note */ from (with pg_class as (select 1) select * from pg_class) a, pg_class", "acme"
    )
    assert render(query, "postgres").endswith('AS "a", "_duto_cte_1" AS "pg_class"')
    assert "note" not in render(query, "postgres")


def test_every_table_that_is_read_is_a_reference():
    sql = """with vendas as (select * from ACME_Silver."Vendas") select (select 1 from gold.metas) from vendas
             union select 1 where exists (select 1 from bronze.tb_a);"""
    task = Gold.model_validate({"gold": "a", "sql": sql, "steps": [{"join": {"with": "silver:b", "on": "id"}}]})
    assert sorted(references(task, "acme")) == ["bronze:tb_a", "gold:metas", "silver:b", "silver:vendas"]


def test_a_bad_expression_is_found_before_any_run():
    task = Gold.model_validate({"gold": "a", "steps": [{"filter": "true"}, {"derive": {"a": "summ(b)"}}]})
    with pytest.raises(
        MedallionError, match=r"step 2 \(derive\): the function summ is not available. Did you mean sum"
    ):
        references(task, "acme")


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ({"steps": [{"derive": {"a": "sum(b) over (rows 2 preceding)"}}]}, "needs an ORDER BY"),
        ({"sql": "select sum(b) over (order by c groups 1 preceding) from silver.t"}, "no GROUPS"),
        ({"sql": "select count(distinct b) over (order by c) from silver.t"}, "no DISTINCT"),
        ({"sql": "select (select b from silver.u where u.id = t.id limit 1) from silver.t"}, "no LIMIT"),
        (
            {"sql": "select exists (select 1 from silver.u where u.id = t.id limit 1 offset 1) from silver.t"},
            "no LIMIT",
        ),
    ],
)
def test_what_snowflake_lacks_is_found_before_any_run(task, reason):
    tasks = [{"gold": "a", "from": None if "sql" in task else "silver:t"} | task]
    account = {"type": "snowflake", "account": "a", "username": "u", "private_key": "k", "database": "d"}
    project = {"name": "p", "workspace": "acme", "tasks": tasks}
    assert not any(reason in each.message for each in TaskGraph(Project.model_validate(project)).problems)
    [problem] = TaskGraph(Project.model_validate(project | {"warehouse": account})).problems
    assert reason in problem.message
