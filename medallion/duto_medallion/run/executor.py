"""Builds a run's tables layer by layer, and commits them."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.catalog import Catalog, CatalogEntry
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Layer, Relation, Table
from duto_medallion.bronze.ingestion import Ingestion
from duto_medallion.gold.build import build_mart
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Bronze, Gold, Guards, Silver
from duto_medallion.profiles.drift import next_baseline, observe_types
from duto_medallion.profiles.marks import store_marks
from duto_medallion.silver.build import build_silver
from duto_medallion.state.context import Context, StagedBronze
from duto_medallion.state.history import mark_stale
from duto_medallion.state.journal import Journal
from duto_medallion.warehouses.base import Change


class RunExecutor:
    """Runs the tasks that are `pending` in the journal.

    Each Bronze and Silver commits alone, and the marts together.
    """

    def __init__(self, context: Context, graph: TaskGraph, journal: Journal, guards: Guards) -> None:
        self._context = context
        self._warehouse = context.warehouse
        self._graph = graph
        self._journal = journal
        self._guards = guards
        self._tasks = {task.table: task for task in graph.project.tasks}
        self._runs_at_start = {name: entry.run for name, entry in context.warehouse.catalog.tables.items()}

    def run(self) -> None:
        with ExitStack() as connections:
            with self._journal.step("ingest", bronzes := self._pending("bronze")):
                ingestions = self._validate(bronzes, connections)
                for table, ingestion in ingestions.items():
                    with self._journal.attempt(table, "landing"):
                        ingestion.land()
            with self._journal.step("bronze", bronzes):
                for table, ingestion in ingestions.items():
                    self._load_bronze(table, ingestion)
        with self._journal.step("silver", silvers := self._pending("silver")):
            for table in silvers:
                if isinstance(task := self._tasks[table], Silver) and self._may_run(table):
                    with self._journal.attempt(table):
                        self._build_silver(task)
        with self._journal.step("gold", golds := self._pending("gold")):
            for table in golds:
                if isinstance(task := self._tasks[table], Gold) and self._may_run(table):
                    with self._journal.attempt(table):
                        self._context.pending[table] = build_mart(task, self._graph, self._context)
            self._commit_marts()

    def _pending(self, layer: Layer) -> list[Table]:
        return [
            table for table, task in self._journal.tasks.items() if table.layer == layer and task.state == "pending"
        ]

    def _validate(self, tables: list[Table], connections: ExitStack) -> dict[Table, Ingestion]:
        """Checks and measures every source before any is read."""
        ingestions, size = {}, 0
        for table in tables:
            if not self._guards.ingest:
                self._journal.end(table, "blocked", tr("ingestion is switched off"))
            elif isinstance(task := self._tasks[table], Bronze) and self._may_run(table):
                with self._journal.attempt(table, "validate"):
                    ingestion = connections.enter_context(Ingestion(task, self._context))
                    size += ingestion.validate()
                    ingestions[table] = ingestion
        self._journal.run.estimated_bytes = size = size + self._stored_bytes_to_read(ingestions)
        if (limit := self._guards.max_bytes) and size > limit:
            for table in ingestions:
                self._journal.tasks[table].state = "pending"
            raise MedallionError(
                tr(
                    "the run was refused: it would read about {size:,} bytes, and max_bytes is {limit:,}. Raise "
                    "the cap, or load less",
                    size=size,
                    limit=limit,
                )
            )
        return ingestions

    def _stored_bytes_to_read(self, ingestions: Mapping[Table, Ingestion]) -> int:
        """Measures the stored tables that the run reads and does not replace."""
        pending = [*self._pending("silver"), *self._pending("gold")]
        replaced = {*pending, *(table for table, ingestion in ingestions.items() if not ingestion.incremental)}
        read = {each for table in pending for each in self._graph.reads[table]} - replaced
        return sum(self._warehouse.size(table) for table in read if str(table) in self._warehouse.catalog.tables)

    def _may_run(self, table: Table) -> bool:
        """Applies the dependency gate, and ends the task if it may not run. A staged mart counts as built."""
        states = self._journal.states() | dict.fromkeys(self._context.pending, "succeeded")
        entry = self._warehouse.catalog.tables.get(str(table))
        if reason := self._graph.blocked_reason(table, states) or self._stale_input_reason(table):
            self._journal.end(table, "blocked", reason)
        elif entry and entry.project not in (self._graph.project.name, ""):
            reason = tr("the project {project} builds this table. Rename the task", project=entry.project)
            self._journal.end(table, "failed", reason)
        return self._journal.tasks[table].state == "pending"

    def _stale_input_reason(self, table: Table) -> str | None:
        """Says why a task is blocked if it reads a stale table of another project."""
        for upstream in self._graph.reads[table]:
            entry = self._warehouse.catalog.tables.get(str(upstream))
            if upstream not in self._tasks and entry and entry.stale:
                return tr("{table} is stale: {reason}", table=upstream, reason=entry.stale.reason)
        return None

    def _load_bronze(self, table: Table, ingestion: Ingestion) -> None:
        record = self._journal.tasks[table]
        if record.state == "running":
            with self._journal.attempt(table, "bronze"):
                loaded = ingestion.load()
        if record.state == "running":
            with self._journal.attempt(table, "register"):
                self._commit_bronze(table, loaded)

    def _commit_bronze(self, table: Table, loaded: StagedBronze) -> None:
        """Commits the rows, the source's checkpoint and the catalog together, so that nothing is ever loaded twice."""
        new, keep = loaded.change
        before = self._warehouse.catalog.tables.get(str(table))
        kept = 0
        if before and keep is not None:
            kept = (
                before.rows if keep == exp.true() else self._warehouse.count(self._context.relation(table).table, keep)
            )
        observed = observe_types(self._warehouse, new, loaded.present, before.observed if before else None)
        entry = self._entry(
            table, new, synced_at=self._context.started, checkpoint=loaded.checkpoint, observed=observed
        )
        entry.rows += kept
        self._commit({table: loaded.change}, {table: entry})
        self._journal.tasks[table].new_rows = new.rows
        self._succeed(table, entry.rows)

    def _build_silver(self, task: Silver) -> None:
        table, record = task.table, self._journal.tasks[task.table]
        kept, rejected, failure = build_silver(task, self._graph, self._context)
        record.rows, record.rejected_rows, record.input_rows = kept.rows, rejected.rows, kept.rows + rejected.rows
        # A Silver that fails keeps its last data, but its rejected rows are committed so that users can see why.
        built = {table.rejected: rejected} | ({} if failure else {table: kept})
        entries = {each: self._entry(each, relation, rejected_rows=rejected.rows) for each, relation in built.items()}
        self._commit({each: Change(relation) for each, relation in built.items()}, entries)
        if failure:
            raise MedallionError(failure)
        self._succeed(table, kept.rows)

    def _commit_marts(self) -> None:
        marts = dict(self._context.pending)
        self._context.pending.clear()
        try:
            if marts:
                entries = {table: self._entry(table, mart) for table, mart in marts.items()}
                self._commit({table: Change(mart) for table, mart in marts.items()}, entries)
        except MedallionError as error:
            for table in marts:
                reason = tr("the marts could not be committed: {error}", error=self._journal.explain(error))
                self._journal.end(table, "failed", reason)
            return
        for table, mart in marts.items():
            self._succeed(table, mart.rows)

    def _succeed(self, table: Table, rows: int) -> None:
        self._journal.tasks[table].rows = rows
        self._journal.end(table, "succeeded")

    def _entry(self, table: Table, built: Relation, **fields: Any) -> CatalogEntry:
        return CatalogEntry(
            project=self._graph.project.name,
            shape=built.shape,
            rows=built.rows,
            run=self._journal.run.id,
            built_at=datetime.now(UTC),
            reads=list(map(str, self._graph.reads.get(table, ()))),
            **fields,
        )

    def _commit(self, changes: Mapping[Table, Change], entries: Mapping[Table, CatalogEntry]) -> None:
        def edit(catalog: Catalog) -> None:
            for table, entry in entries.items():
                before = catalog.tables.get(str(table))
                # The workspace's lock is a local file, so it does not keep out a run on another machine.
                latest_run = before.run if before else None
                if latest_run != self._runs_at_start.get(str(table)):
                    raise MedallionError(
                        tr("a run on another machine has built {table} meanwhile. Run again", table=table)
                    )
                baseline = next_baseline(before.baseline if before else None, entry.observed)
                catalog.tables[str(table)] = msgspec.structs.replace(entry, baseline=baseline)
            store_marks(catalog, self._graph)
            mark_stale(catalog, self._journal.run)

        self._warehouse.commit(changes, edit)
