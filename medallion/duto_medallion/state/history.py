"""Writes a finished run to the warehouse: its row in `pipeline_runs`, and its stale marks."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlglot import exp

from duto_i18n import plain
from duto_medallion.base.catalog import Catalog, CatalogEntry, Stale
from duto_medallion.base.tables import RUNS_TABLE, Column, Shape
from duto_medallion.state.runs import Run
from duto_medallion.warehouses.base import Change, Warehouse

_SHAPE = Shape(
    (
        *map(Column, ("run_id", "project")),
        Column("version", "integer"),
        *map(Column, ("trigger", "state", "reason")),
        Column("started_at", "timestamp"),
        Column("duration_seconds", "float"),
        *(Column(name, "integer") for name in ("bronze_rows", "silver_rows", "rejected_rows")),
        *map(Column, ("marts", "kpis")),
        Column("published", "boolean"),
    ),
    grain=("run_id",),
)
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=plain).encode


def mark_stale(catalog: Catalog, run: Run) -> None:
    """Marks each table whose task did not succeed as stale, unless it has been built since the run began."""
    for task in run.tasks:
        entry = catalog.tables.get(task.name)
        if task.state not in ("failed", "blocked") or entry is None:
            continue
        is_own_table = entry.project == run.project
        was_built_earlier = entry.run < run.id  # Run ids sort by time.
        if is_own_table and was_built_earlier:
            entry.stale = Stale(entry.stale.since if entry.stale else run.started_at, task.reason or task.state)


def record_runs(warehouse: Warehouse, runs: Sequence[Run]) -> None:
    """Commits a row and the stale marks of each run, given oldest first. Recording a run again replaces its row."""
    rows = exp.union(*map(_select_run, runs), distinct=False) if len(runs) > 1 else _select_run(runs[0])
    new = warehouse.stage(rows, _SHAPE)
    keep: exp.Expr = exp.not_(exp.column("run_id").isin(*(run.id for run in runs)))
    before = warehouse.relation(RUNS_TABLE) if str(RUNS_TABLE) in warehouse.catalog.tables else None
    kept = warehouse.count(before.table, keep) if before else 0

    def edit(catalog: Catalog) -> None:
        now = datetime.now(UTC)
        catalog.tables[str(RUNS_TABLE)] = CatalogEntry(
            project="", shape=_SHAPE, rows=kept + new.rows, run=runs[-1].id, built_at=now
        )
        for run in runs:
            mark_stale(catalog, run)

    only_appends = before is not None and kept == before.rows
    warehouse.commit({RUNS_TABLE: Change(new, exp.true() if only_appends else keep)}, edit)


def _select_run(run: Run) -> exp.Select:
    def total(layer: str, count: str) -> int:
        return sum(getattr(task, count) or 0 for task in run.tasks if task.name.startswith(layer))

    golds = (task for task in run.tasks if task.name.startswith("gold:"))
    marts = {task.name.removeprefix("gold:"): {"state": task.state, "rows": task.rows} for task in golds}
    values: list[Any] = [
        *(run.id, run.project, run.version, run.trigger, run.state, run.reason and run.reason.replace("\0", "")),
        *(f"{run.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}", run.seconds),
        *(total("bronze", "rows"), total("silver", "rows"), total("silver", "rejected_rows")),
        *(_encode(marts).decode(), _encode(run.kpis).decode(), run.published),
    ]
    pairs = zip(values, _SHAPE.columns, strict=True)
    return exp.select(*(exp.cast(exp.convert(value), column.sql_type()).as_(column.name) for value, column in pairs))
