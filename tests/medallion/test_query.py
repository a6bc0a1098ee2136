"""Tests a user's SELECT."""

import json

import pytest

from duto_medallion.base.errors import MedallionError
from duto_medallion.run.query import query
from duto_medallion.warehouses.deadline import TimedOut

TASKS = """
- {bronze: a, source: {file: a.csv}, pii: [cpf], hidden: [salario]}
- {silver: a, from: "bronze:a", columns: {id: integer, cpf: text, salario: text, preco: decimal}}
"""


def load(medallion, rows=5):
    lines = (f"{n},cpf-{n},pay-{n},90071992547409.90\n" for n in range(rows))
    medallion.write("a.csv", "id,cpf,salario,preco\n" + "".join(lines))
    medallion.succeed(TASKS)
    return medallion.open()


def test_limits_and_masks(everywhere):
    with load(everywhere) as warehouse:

        def ids(sql, **options):
            result = query(warehouse, sql, **{"masked": True} | options)
            return [row["id"] for row in result.items], result.truncated

        newest = f"select id from {everywhere.prefix}_silver.a order by id desc"
        assert ids(newest, limit=2) == ids(f"{newest} limit 3;", limit=2) == ([4, 3], True)
        assert ids(f"{newest} limit 2", limit=2) == ids(f"{newest} limit 1 + 1") == ([4, 3], False)
        assert ids("select id from silver.a union select 9 order by 1 desc", limit=2) == ([9, 4], True)

        for sql in (
            "select id from silver.a where cpf = 'cpf-1'",
            "with a as (select * from silver.a) select id from a where cpf like '%1'",
            "select x.id from (silver.a x join bronze.a y on x.cpf = 'cpf-1' and y.cpf = 'cpf-2')",
            "select 1 as id where exists (select 1 from silver.a where silver.a.cpf = 'cpf-1')",
        ):
            assert (ids(sql), ids(sql, masked=False)) == (([], False), ([1], False))
        with pytest.raises(MedallionError):
            ids("select id from silver.a where salario = 'pay-1'")
        result = query(warehouse, "select *, id from silver.a where id = 1", masked=True)
        row = {"id": 1, "cpf": "•••", "preco": "90071992547409.90", "id_2": 1}
        assert (json.loads(result.model_dump_json())["items"], result.masked) == ([row], ["cpf"])


def test_what_is_refused(medallion):
    with load(medallion) as warehouse:
        for sql, cause in {
            "delete from silver.a": "SELECT",
            "select * from other_silver.a": "not a table of this workspace",
            "select * from gold.absent": "gold.absent does not exist",
            f"select {' + '.join(['id'] * 5000)} from silver.a": "deep|depth",
        }.items():
            with pytest.raises(MedallionError, match=cause):
                query(warehouse, sql, masked=True)
        with pytest.raises(MedallionError) as error:
            query(warehouse, "select salari from silver.a", masked=True)
        assert "salario" not in str(error.value)
        assert "pay-" not in query(warehouse, "select a from silver.a", masked=True).model_dump_json()


@pytest.mark.parametrize("warehouse_setting", ["duckdb", "postgres"], indirect=True)
def test_a_long_query_is_stopped(everywhere):
    tables = ", ".join(f"silver.a {alias}" for alias in "uvwxyz")
    with load(everywhere, 200) as warehouse:
        with pytest.raises(TimedOut, match=r"stopped after 0\.2 s"):
            query(
                warehouse,
                f"select sum(u.id + v.id + w.id + x.id + y.id + z.id) from {tables}",
                masked=False,
                seconds=0.2,
            )
        assert query(warehouse, "select count(*) as n from silver.a", masked=False).items == [{"n": 200}]


def test_date_part(everywhere):
    with load(everywhere, 1) as warehouse:
        sql = "select date_part('month', date '2024-03-31') as mes from silver.a"
        assert query(warehouse, sql, masked=False).items == [{"mes": 3}]
        with pytest.raises(MedallionError, match="units of time"):
            query(warehouse, sql.replace("month", "mês"), masked=False)
        with pytest.raises(MedallionError, match="ORDER BY takes columns"):
            query(warehouse, f"{sql} order by all", masked=False)
