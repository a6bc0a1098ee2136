"""The vendas example from a large CSV file to Gold, beside the same work as direct DuckDB SQL."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import duckdb
import psutil
from sqlglot import exp

from bench.clock import Failed
from bench.report import met_text
from bench.usage import own_usage
from duto_medallion.base.tables import Table
from duto_medallion.sql.dialects import render
from duto_medallion.warehouses.base import select_all
from duto_medallion.warehouses.workspace import Workspace

ROWS = 5_000_000
MOST_RATIO = 1.5
MOST_BYTES = 2_000_000_000
MOST_GROWTH = 1.25
"""Of the time for each row, from a tenth of the rows to all of them."""

_PROJECT = Path(__file__).parents[1] / "examples/medallion/vendas/medallion.yaml"
_BASELINE = Path(__file__).parent / "bare/duckdb_marts.py"
_MARTS = ("gold_receita_mensal", "gold_receita_uf", "gold_receita_categoria", "gold_kpis")
_POLL_SECONDS = 0.01

_ORDERS = """
COPY (
    SELECT CASE WHEN dirt < 10 THEN 1 + hash(n, 1) % n ELSE n END AS pedido_id,
        CASE WHEN dirt = 10 THEN '2026-02-30'
            ELSE (DATE '2026-01-01' + (hash(n, 2) % 365)::INT)::TEXT END AS data_pedido,
        1 + hash(n, 3) % 200000 AS cliente_id,
        CASE WHEN dirt = 11 THEN NULL WHEN dirt > 950 THEN ' ' || lower(state) ELSE state END AS uf,
        ['Eletrônicos', 'Casa', 'Livros', 'Moda', 'Mercado'][1 + product % 5] AS categoria,
        'Produto ' || product AS produto,
        CASE WHEN dirt = 12 THEN 'a combinar'
            ELSE ((100 + hash(n, 4) % 150000)::INT * 0.01)::TEXT END AS preco_unitario,
        CASE WHEN dirt = 13 THEN 0 ELSE 1 + hash(n, 5) % 4 END AS quantidade,
        ['pix', 'cartao', 'boleto'][1 + (hash(n, 6) % 3)::INT] AS forma_pagamento,
        ['pago', 'pago', 'enviado', 'entregue', 'entregue', 'cancelado'][1 + (hash(n, 7) % 6)::INT] AS status
    FROM (
        SELECT n, hash(n, 8) % 1000 AS dirt, (hash(n, 9) % 2000)::INT AS product,
            ['SP', 'RJ', 'MG', 'RS', 'PR', 'BA', 'SC', 'PE', 'CE', 'DF', 'AM'][1 + (hash(n, 10) % 11)::INT] AS state
        FROM range(1, $rows + 1) AS numbers(n)
    )
) TO $file (HEADER)
"""
"""One row in a hundred repeats an earlier order's id, and four in a thousand break a type or a rule."""


class Spent(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


class Pair(NamedTuple):
    duto: Spent
    direct: Spent


def run(rows: int, runs: int) -> bool:
    cores = len(os.sched_getaffinity(0))
    print(f"{rows:,} CSV rows to Gold, on {cores} cores with DuckDB {duckdb.__version__}", flush=True)
    with tempfile.TemporaryDirectory(prefix="duto-bench-") as folder:
        tenth = _measure(Path(folder, "tenth"), few := max(100, rows // 10), runs, warm_up=True)
        whole = _measure(Path(folder, "whole"), rows, runs, warm_up=False)
    ours, theirs = (median(spent.seconds for spent in side) for side in zip(*whole, strict=True))
    growth = (ours / rows) / (median(pair.duto.seconds for pair in tenth) / few)
    peak = max(pair.duto.peak_bytes for pair in whole)
    checks = [
        ("time", f"{ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f} times", ours / theirs, MOST_RATIO, ""),
        ("memory", f"{peak / 1e9:.2f} GB", peak / 1e9, MOST_BYTES / 1e9, " GB"),
        ("linearity", f"a row takes {growth:.2f} times as long as in a tenth of them", growth, MOST_GROWTH, ""),
    ]
    for name, text, figure, most, unit in checks:
        print(f"  {name:<20}{text}, target {most:g}{unit}: {met_text(figure <= most)}")
    return all(figure <= most for _, _, figure, most, _ in checks)


def write_orders(file: Path, rows: int) -> None:
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(_ORDERS, {"rows": rows, "file": str(file)})


def run_pair(folder: Path, *, direct_first: bool = False) -> Pair:
    """Times both contenders on the folder's vendas.csv. Each begins with nothing stored, and its startup counts."""
    home, direct = folder / "home", folder / "direct"
    for output in (home, direct):
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
    project = shutil.copy(_PROJECT, folder)
    commands = {
        "duto": [str(Path(sys.executable).with_name("duto")), "medallion", "run", str(project), "--json"],
        "direct": [sys.executable, str(_BASELINE), str(folder / "vendas.csv"), str(direct)],
    }
    # The user's own DUTO_* settings could name a server or a store that is in use.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DUTO_")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed Duto is compiled, as its libraries are.
    order = sorted(commands, reverse=not direct_first)
    return Pair(**{name: _time(name, commands[name], environment | {"DUTO_HOME": str(home)}) for name in order})


def check(folder: Path) -> None:
    """Raises `Failed` unless both sides stored the same: every mart's rows, and a checksum of each larger table."""
    root = next(folder.glob("home/**/datasets")).parent
    with Workspace(root, "acme").open(str) as warehouse, duckdb.connect() as direct:
        silver = Table("silver", "vendas")
        for table in (Table("bronze", "tb_vendas"), silver, silver.rejected, *(Table("gold", each) for each in _MARTS)):
            file = str(folder / "direct" / f"{table.name}.parquet")
            direct.read_parquet(file).create_view("theirs")
            names = [
                name for name in direct.table("theirs").columns if name not in ("_ingest_at", "_source", "_reason")
            ]
            ours, theirs = (
                _summary(each, names, table) for each in (warehouse.relation(table).table, exp.table_("theirs"))
            )
            if warehouse.fetch(ours).rows != direct.execute(render(theirs, "duckdb")).fetchall():
                raise Failed(f"{table} is not what direct SQL stored")


def _summary(stored: exp.Table, names: list[str], table: Table) -> exp.Select:
    if table.layer == "gold":
        return select_all(stored, names).order_by(names[0])
    digest = exp.func("hash", *(exp.cast(exp.column(name), "text") for name in names))
    return exp.select("count(*)", exp.Sum(this=digest)).from_(stored.copy())


def _measure(folder: Path, rows: int, runs: int, *, warm_up: bool) -> list[Pair]:
    folder.mkdir()
    write_orders(folder / "vendas.csv", rows)
    if warm_up:
        run_pair(folder)
    pairs = []
    for number in range(runs):
        pairs.append(pair := run_pair(folder, direct_first=number % 2 == 1))
        check(folder)
        print(f"  {rows:>11,} rows  Duto {_text(pair.duto)}; direct {_text(pair.direct)}", flush=True)
    return pairs


def _time(name: str, command: list[str], environment: dict[str, str]) -> Spent:
    """Times a command.

    The peak is read while the process lives, since the kernel's final account includes its parent's.
    """
    before, began, peak = os.times(), time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            while process.poll() is None:
                with suppress(ValueError, OSError, psutil.Error):  # It has just ended.
                    peak = own_usage([process.pid]).peak_bytes
                time.sleep(_POLL_SECONDS)
        seconds, after = time.perf_counter() - began, os.times()
        if process.returncode:
            log.seek(0)
            raise Failed(
                f"{name} exited with status {process.returncode}: {log.read().decode(errors='replace')[-2000:]}"
            )
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Spent(seconds, cpu, peak)


def _text(spent: Spent) -> str:
    return f"{spent.seconds:.2f} s, {spent.cpu_seconds:.2f} CPU s, {spent.peak_bytes / 1e6:,.0f} MB"
