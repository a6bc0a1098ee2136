"""Checks the example projects' figures against plain Python and against published figures."""

import csv
import shutil
from collections import defaultdict
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

import duckdb
import pytest
import yaml

from bench import medallion as bench
from bench.clock import Failed
from duto_controlplane.cli.demo.orders import orders
from duto_medallion.dashboard.snapshot import read_dashboard
from duto_medallion.graph.dashboard_check import check_tiles
from duto_medallion.model.project import Project

EXAMPLES = Path(__file__).parents[2] / "examples" / "medallion"


def run_example(medallion, name, files, **source):
    document = yaml.safe_load((EXAMPLES / name / "medallion.yaml").read_text())
    assert check_tiles(Project.model_validate(document)) == []
    for file in files:
        shutil.copy(file, medallion.files)
    document["tasks"][0]["source"] |= source
    run = medallion.run(document["tasks"], dashboard=document["dashboard"])
    assert (run.reason, run.warnings, run.published) == (None, [], True)
    with medallion.open() as warehouse:
        assert all(tile.rows for tile in read_dashboard(warehouse.catalog, "test").tiles)
    return run


def valid_orders(rows):
    latest = {}
    for row in rows:
        try:
            id, day = int(row["pedido_id"]), date.fromisoformat(row["data_pedido"])
            price, quantity, uf = Decimal(row["preco_unitario"]), int(row["quantidade"]), row["uf"].strip().upper()
        except (ValueError, ArithmeticError):
            continue
        if price > 0 and quantity > 0 and len(uf) == 2:
            latest[id] = row | {"dia": day, "mes": day.replace(day=1), "uf": uf, "valor": price * quantity}
    return list(latest.values())


def test_vendas(everywhere):
    file = EXAMPLES / "vendas" / "vendas.csv"
    run = run_example(everywhere, "vendas", [file])
    rows = list(csv.DictReader(file.read_text().splitlines()))
    valid = valid_orders(rows)
    assert (run.tasks[1].rows, run.tasks[1].rejected_rows) == (len(valid), len(rows) - len(valid))
    sold = [order for order in valid if order["status"] != "cancelado"]
    assert len(sold) < len(valid) < len(rows)
    revenue = sum(order["valor"] for order in sold)
    assert run.kpis == {
        "receita": revenue,
        "pedidos": len(sold),
        "ticket_medio": (revenue / len(sold)).quantize(Decimal("0.01"), ROUND_HALF_UP),
        "estados": len({order["uf"] for order in sold}),
        "inicio": min(order["dia"] for order in sold),
        "fim": max(order["dia"] for order in sold),
    }
    for mart, by in {"mensal": "mes", "uf": "uf", "categoria": "categoria"}.items():
        groups = defaultdict(list)
        for order in sold:
            groups[order[by]].append(order["valor"])
        found = everywhere.rows(f"select {by}, receita, pedidos from gold.gold_receita_{mart}")
        assert sorted(found) == sorted((key, sum(values), len(values)) for key, values in groups.items())
    shares = {key: (sum(values) / revenue).quantize(Decimal("0.0001"), ROUND_HALF_UP) for key, values in groups.items()}
    assert dict(everywhere.rows("select categoria, participacao from gold.gold_receita_categoria")) == shares


def test_vendas_takes_the_demos_orders(medallion):
    generated = orders(1100)
    medallion.write("orders.ndjson", b"\n".join(order.line for order in generated))
    run = run_example(medallion, "vendas", [], file="orders.ndjson")
    assert (run.kpis["receita"], run.kpis["pedidos"]) == (sum(order.total for order in generated), 1098)


def test_jaffle_shop(everywhere, shared_data):
    run = run_example(everywhere, "jaffle_shop", (shared_data / "jaffle_shop").glob("*.csv"))
    assert run.kpis == {"revenue": Decimal("1672.00"), "orders": 99, "customers": 100, "customers_without_orders": 38}
    by_method = dict(everywhere.rows("select payment_method, revenue from gold.revenue_by_method"))
    assert by_method == {"credit_card": 871, "bank_transfer": 411, "gift_card": 205, "coupon": 185}
    assert everywhere.rows("select orders, lifetime_value from gold.customers where customer_id = 1") == [(2, 33)]


def test_the_benchmarks_two_sides_agree_and_its_check_can_fail(tmp_path):
    bench.write_orders(tmp_path / "vendas.csv", 5000)
    pair = bench.run_pair(tmp_path)
    assert pair.duto.peak_bytes
    assert pair.direct.cpu_seconds
    bench.check(tmp_path)
    for name, change in {"gold_kpis": "receita + 0.01 as receita", "vendas": "lower(uf) as uf"}.items():
        file = tmp_path / "direct" / f"{name}.parquet"
        duckdb.read_parquet(str(file)).select(f"* replace ({change})").write_parquet(str(tmp_path / "changed"))
        (tmp_path / "changed").replace(file)
        with pytest.raises(Failed, match=name):
            bench.check(tmp_path)
