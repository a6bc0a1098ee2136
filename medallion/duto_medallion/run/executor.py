"""Building a run's tables, layer by layer, past the gate."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.catalog import Catalog, Entry
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Layer, Relation, Table
from duto_medallion.bronze.ingestion import Ingestion
from duto_medallion.gold.build import build_mart
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Bronze, Gold, Guards, Silver
from duto_medallion.profiles.drift import next_baseline, observe
from duto_medallion.profiles.marks import remember_marks
from duto_medallion.silver.build import refine
from duto_medallion.state.context import Context, Loaded
from duto_medallion.state.history import mark_stale
from duto_medallion.state.journal import Journal
from duto_medallion.warehouses.base import Change


class RunExecutor:
    """Of the tasks that are `pending` in the journal."""

    def __init__(self, context: Context, gate: TaskGraph, journal: Journal, guards: Guards) -> None:
        self._context = context
        self._warehouse = context.warehouse
        self._gate = gate
        self._journal = journal
        self._guards = guards
        self._tasks = {task.table: task for task in gate.project.tasks}
        self._found = {name: entry.run for name, entry in context.warehouse.catalog.tables.items()}

    def run(self) -> None:
        with ExitStack() as connections:
            with self._journal.step("ingest", bronzes := self._due("bronze")):
                ingestions = self._validate(bronzes, connections)
                for table, ingestion in ingestions.items():
                    with self._journal.attempt(table, "landing"):
                        ingestion.land()
            with self._journal.step("bronze", bronzes):
                for table, ingestion in ingestions.items():
                    self._bronze(table, ingestion)
        with self._journal.step("silver", silvers := self._due("silver")):
            for table in silvers:
                if isinstance(task := self._tasks[table], Silver) and self._passes(table):
                    with self._journal.attempt(table):
                        self._silver(task)
        with self._journal.step("gold", golds := self._due("gold")):
            for table in golds:
                if isinstance(task := self._tasks[table], Gold) and self._passes(table):
                    with self._journal.attempt(table):
                        self._context.pending[table] = build_mart(task, self._gate, self._context)
            self._publish_marts()

    def _due(self, layer: Layer) -> list[Table]:
        return [
            table for table, task in self._journal.tasks.items() if table.layer == layer and task.state == "pending"
        ]

    def _validate(self, tables: list[Table], connections: ExitStack) -> dict[Table, Ingestion]:
        """Every source is checked and measured before any is read."""
        ingestions, size = {}, 0
        for table in tables:
            if not self._guards.ingest:
                self._journal.end(table, "blocked", tr("ingestion is switched off"))
            elif isinstance(task := self._tasks[table], Bronze) and self._passes(table):
                with self._journal.attempt(table, "validate"):
                    ingestion = connections.enter_context(Ingestion(task, self._context))
                    size += ingestion.validate()
                    ingestions[table] = ingestion
        self._journal.run.estimated_bytes = size = size + self._bytes_kept(ingestions)
        if (cap := self._guards.max_bytes) and size > cap:
            for table in ingestions:
                self._journal.tasks[table].state = "pending"
            raise MedallionError(
                tr(
                    "the run was refused: it would read about {size:,} bytes, and max_bytes is {cap:,}. Raise "
                    "the cap, or load less",
                    size=size,
                    cap=cap,
                )
            )
        return ingestions

    def _bytes_kept(self, ingestions: Mapping[Table, Ingestion]) -> int:
        """Of the tables that the run reads, and does not replace."""
        due = [*self._due("silver"), *self._due("gold")]
        replaced = {*due, *(table for table, ingestion in ingestions.items() if not ingestion.incremental)}
        read = {each for table in due for each in self._gate.reads[table]} - replaced
        return sum(self._warehouse.size(table) for table in read if str(table) in self._warehouse.catalog.tables)

    def _passes(self, table: Table) -> bool:
        """A mart that is staged counts as built."""
        states = self._journal.states() | dict.fromkeys(self._context.pending, "succeeded")
        tables = self._warehouse.catalog.tables
        outside = {each: tables.get(str(each)) for each in self._gate.reads[table] if each not in self._tasks}
        stale = (
            tr("{each} is stale: {reason}", each=each, reason=entry.stale.reason)
            for each, entry in outside.items()
            if entry and entry.stale
        )
        if reason := self._gate.blocker(table, states) or next(stale, None):
            self._journal.end(table, "blocked", reason)
        elif (entry := tables.get(str(table))) and entry.project not in (self._gate.project.name, ""):
            self._journal.end(
                table, "failed", tr("the project {project} builds this table. Rename the task", project=entry.project)
            )
        return self._journal.tasks[table].state == "pending"

    def _bronze(self, table: Table, ingestion: Ingestion) -> None:
        record = self._journal.tasks[table]
        if record.state == "running":
            with self._journal.attempt(table, "bronze"):
                loaded = ingestion.load()
        if record.state == "running":
            with self._journal.attempt(table, "register"):
                self._register(table, loaded)

    def _register(self, table: Table, loaded: Loaded) -> None:
        """The rows, the source's place and the catalog commit together, so nothing is ever loaded twice."""
        new, keep = loaded.change
        before = self._warehouse.catalog.tables.get(str(table))
        kept = 0
        if before and keep is not None:
            kept = (
                before.rows if keep == exp.true() else self._warehouse.count(self._context.relation(table).table, keep)
            )
        observed = observe(self._warehouse, new, loaded.present, before.observed if before else None)
        entry = self._entry(table, new, synced_at=self._context.started, memory=loaded.memory, observed=observed)
        entry.rows += kept
        self._commit({table: loaded.change}, {table: entry})
        self._journal.tasks[table].new_rows = new.rows
        self._succeed(table, entry.rows)

    def _silver(self, task: Silver) -> None:
        table, record = task.table, self._journal.tasks[task.table]
        kept, rejected, failure = refine(task, self._gate, self._context)
        record.rows, record.rejected_rows, record.input_rows = kept.rows, rejected.rows, kept.rows + rejected.rows
        built = {table.rejected: rejected} | ({} if failure else {table: kept})
        entries = {each: self._entry(each, relation, rejected_rows=rejected.rows) for each, relation in built.items()}
        self._commit({each: Change(relation) for each, relation in built.items()}, entries)
        if failure:
            raise MedallionError(failure)
        self._succeed(table, kept.rows)

    def _publish_marts(self) -> None:
        marts = dict(self._context.pending)
        self._context.pending.clear()
        try:
            if marts:
                entries = {table: self._entry(table, mart) for table, mart in marts.items()}
                self._commit({table: Change(mart) for table, mart in marts.items()}, entries)
        except MedallionError as error:
            for table in marts:
                self._journal.end(table, "failed", f"the marts could not be committed: {self._journal.explain(error)}")
            return
        for table, mart in marts.items():
            self._succeed(table, mart.rows)

    def _succeed(self, table: Table, rows: int) -> None:
        self._journal.tasks[table].rows = rows
        self._journal.end(table, "succeeded")

    def _entry(self, table: Table, built: Relation, **more: Any) -> Entry:
        return Entry(
            project=self._gate.project.name,
            shape=built.shape,
            rows=built.rows,
            run=self._journal.run.id,
            built_at=datetime.now(UTC),
            reads=list(map(str, self._gate.reads.get(table, ()))),
            **more,
        )

    def _commit(self, changes: Mapping[Table, Change], entries: Mapping[Table, Entry]) -> None:
        def edit(catalog: Catalog) -> None:
            for table, entry in entries.items():
                before = catalog.tables.get(str(table))
                if (before and before.run) != self._found.get(str(table)):
                    raise MedallionError(
                        tr("a run on another machine has built {table} meanwhile. Run again", table=table)
                    )
                baseline = next_baseline(before.baseline if before else None, entry.observed)
                catalog.tables[str(table)] = msgspec.structs.replace(entry, baseline=baseline)
            remember_marks(catalog, self._gate)
            mark_stale(catalog, self._journal.run)

        self._warehouse.commit(changes, edit)
