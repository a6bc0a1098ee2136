"""Compares the steps' SQL and results with golden files. After a deliberate change, run this with UPDATE_GOLDEN=1."""

import sqlglot

from duto_medallion.gold import build
from duto_medallion.sql.dialects import render
from tests.support.golden import GOLDEN, golden_text

PEDIDOS = """pedido_id,dia,local,status,email,frete
1,2024-01-05,Santos / sp,pg,a@example.com,10.00
2,2024-01-20,São Paulo/SP,pago,b@example.com,10.00
3,2024-02-01,Niterói/rj,aberto,c@example.com,0
4,2024-02-02,Recife,aberto,d@example.com,12.50
5,2024-03-02,Natal/RN,'; --,e@example.com,1.00
"""
ITENS = """pedido_id,categoria,preco,quantidade
1,livros,19.90,2
1,jogos,100.00,1
2,livros,19.90,1
3,Música,0.10,3
"""


def test_sql_and_results_are_frozen(everywhere, monkeypatch):
    compiled, compile_mart = {}, build.compile_mart

    def record(task, graph, context, marks):
        query, shape = compile_mart(task, graph, context, marks)
        sql = render(query, dialect := context.warehouse.dialect)
        for table, staged in context.pending.items():
            sql = sql.replace(render(staged.table, dialect), render(table.qualified("acme"), dialect))
        sql = sql.replace(everywhere.prefix, "acme").replace(everywhere.prefix.upper(), "ACME")
        compiled[task.gold] = sql.replace('), "step', '),\n"step').replace('), "STEP', '),\n"STEP')
        return query, shape

    monkeypatch.setattr(build, "compile_mart", record)
    everywhere.write("pedidos.csv", PEDIDOS)
    everywhere.write("itens.csv", ITENS)
    everywhere.succeed((GOLDEN / "shop.yaml").read_text())

    lines = []
    with everywhere.open() as warehouse:
        for name in sorted(compiled):
            columns = warehouse.catalog.tables[f"gold:{name}"].shape.columns
            rows = warehouse.fetch(sqlglot.parse_one(f"SELECT * FROM {everywhere.prefix}_gold.{name}")).rows
            lines += [f"# {name}", " | ".join(f"{each.name} {each.type}" for each in columns)]
            lines += sorted(" | ".join(map(str, row)) for row in rows)
    sql = "".join(f"-- {name}\n{compiled[name]};\n" for name in sorted(compiled))
    results = "\n".join([*lines, ""])
    assert results == golden_text("shop.txt", results)
    assert sql == golden_text(f"shop.{warehouse.dialect}.sql", sql)
