"""Compares a Silver's SQL and results with golden files. After a deliberate change, run this with UPDATE_GOLDEN=1."""

import re

from duto_medallion.run import executor
from duto_medallion.sql.dialects import render
from tests.support.golden import golden_text

TASKS = """
- {bronze: b, source: {file: in.csv}}
- silver: s
  from: bronze:b
  locale: pt-BR
  columns: {id: integer, dia: date, preco: {type: decimal, from: Preço}, pago: boolean, em: timestamp}
  steps: [{filter: uf <> 'XX'}]
  rules: [{check: preco > 0}]
  key: id
"""
CONTENT = """id;dia;Preço;pago;em;uf
1;05/01/2024;R$ 1,00;não;;SP
1;05/01/2024;R$ 1.672;sim;2024-01-05T22:00:00-03:00; SP
2;2024-02-29;0,5;;01/03/2024 08:00;RJ
3;29/02/2023;1;;;RJ
4;;19.90;;;RJ
5;;-R$ 5,00;;;RJ
6;;1;;;XX
"""


def test_a_silvers_sql_and_results_are_frozen(everywhere, monkeypatch):
    statements, build_silver = [], executor.build_silver

    def recording(task, graph, context):
        def stage(query, shape, stage=context.warehouse.stage):
            statements.append(render(query, context.warehouse.dialect))
            return stage(query, shape)

        with monkeypatch.context() as patch:
            patch.setattr(context.warehouse, "stage", stage)
            return build_silver(task, graph, context)

    monkeypatch.setattr(executor, "build_silver", recording)
    everywhere.write("in.csv", CONTENT)
    everywhere.succeed(TASKS)

    rows = everywhere.rows("SELECT * FROM silver.s ORDER BY id")
    rows += everywhere.rows("SELECT _row, id, dia, preco, _reason FROM silver._rejected_s ORDER BY _row")
    results = "".join(" | ".join(map(str, row)) + "\n" for row in rows)
    assert results == golden_text("silver.txt", results)

    sql = re.sub(f"(?i){everywhere.prefix}", "acme", "".join(f"{each};\n\n" for each in statements))
    sql = re.sub("(?i)[0-9a-f]{32}", "n", sql).encode("unicode_escape").decode().replace(r";\n\n", ";\n")
    sql = re.sub(r'(?i) (?=WHEN |FROM |"step_[0-9]+" AS )', "\n", sql)
    with everywhere.open() as warehouse:
        assert sql == golden_text(f"silver.{warehouse.dialect}.sql", sql)
