"""Compares a draft's Silver and Gold tables with the published version's.

Both are only staged, and no run is awaited.
"""

import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from duto_i18n import join, tr
from duto_i18n.fields import Translatable
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Table
from duto_medallion.gold.build import build_mart
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Bronze, Gold, Silver
from duto_medallion.profiles.marks import declared_marks
from duto_medallion.profiles.masking import Masks
from duto_medallion.run.differences import Differences, differences
from duto_medallion.run.project_run import parse_project
from duto_medallion.silver.build import build_silver
from duto_medallion.state.context import Context, Host
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.deadline import deadline
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import Redactor

MAX_COMPARISON_ROWS = 200


class Outcome(BaseModel):
    """Reports how one version's task ended."""

    state: Literal["succeeded", "failed", "blocked"]
    reason: Translatable | None = None
    rows: int | None = None
    rejected_rows: int | None = None


class TableComparison(BaseModel):
    name: str
    state: Literal["same", "different", "added", "removed", "failed"]
    """The state is `failed` when a version that has the task could not build it."""
    published: Outcome | None
    draft: Outcome | None
    differences: Differences | None = None


class Comparison(BaseModel):
    """Reports how a draft's tables differ from the published version's."""

    same: bool
    tables: list[TableComparison]
    warnings: list[Translatable] = []


def compare(
    draft: dict[str, Any], published: dict[str, Any] | None, host: Host, *, rows: int = 20, seconds: float = 300
) -> Comparison:
    """Builds both documents on the stored Bronze tables, and shows up to `rows` differing rows of each table."""
    if not 0 <= rows <= MAX_COMPARISON_ROWS:
        raise MedallionError(tr("a comparison shows 0 to {limit} rows of each table", limit=MAX_COMPARISON_ROWS))
    redact = Redactor()
    graphs = [
        TaskGraph(parse_project(document, host.secrets, redact))
        for document in (draft, published)
        if document is not None
    ]
    if problems := [problem.message for graph in graphs for problem in graph.problems]:
        raise MedallionError(join("; ", problems))
    if len({graph.project.prefix for graph in graphs}) > 1:
        raise MedallionError(
            tr("the draft is in another workspace than the published version, so they share no Bronze")
        )
    workspace, warnings = Workspace(host.root, graphs[0].project.prefix), _source_change_warnings(graphs)
    with ExitStack() as resources:
        warehouse = resources.enter_context(workspace.open(host.secrets))
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="spill-", dir=workspace.datasets)))
        context = Context(
            host=host,
            project=graphs[0].project,
            workspace=workspace,
            warehouse=warehouse,
            started=datetime.now(UTC),
            scratch=scratch,
            warn=warnings.append,
        )
        sides = [_Side(graph, replace(context, project=graph.project, pending={}), redact) for graph in graphs]
        for side in sides:
            resources.callback(side.discard)
        masks = _masks(warehouse, graphs)
        with deadline(warehouse, seconds, tr("the comparison")) as expired:
            for side in sides:
                side.build(masks, expired)
            names = dict.fromkeys(table for side in sides for table in side.outcomes)
            tables = [_compare_table(table, masks, rows, *sides) for table in names]
    same = all(table.state == "same" for table in tables)
    return Comparison(same=same, tables=tables, warnings=list(dict.fromkeys(map(redact, warnings))))


@dataclass
class _Side:
    """Stages the tables of one version."""

    graph: TaskGraph
    context: Context
    redact: Redactor
    outcomes: dict[Table, Outcome] = field(default_factory=dict)
    _staged: list[Relation] = field(default_factory=list)

    def build(self, masks: Masks, expired: threading.Event) -> None:
        states: dict[Table, str] = {}
        for table in self.graph.order:
            if isinstance(task := self.graph.project.task(table), Silver | Gold):
                self.outcomes[table] = self._attempt(task, states, expired)
                states[table] = self.outcomes[table].state
                continue
            states[table] = "succeeded"
            if str(table) in self.context.warehouse.catalog.tables:
                self.context.pending[table] = replace(self.context.relation(table), shape=masks.shape(table))

    def discard(self) -> None:
        for relation in self._staged:
            with suppress(MedallionError):
                self.context.warehouse.discard(relation)

    def _attempt(self, task: Silver | Gold, states: dict[Table, str], expired: threading.Event) -> Outcome:
        if reason := self.graph.blocked_reason(task.table, states):
            return Outcome(state="blocked", reason=reason)
        try:
            return self._stage(task)
        except MedallionError as error:
            if expired.is_set():
                raise
            return Outcome(state="failed", reason=self.redact(str(error)))

    def _stage(self, task: Silver | Gold) -> Outcome:
        rejected = failure = None
        if isinstance(task, Silver):
            built, rejected, failure = build_silver(task, self.graph, self.context)
            self._staged.append(rejected)
        else:
            built = build_mart(task, self.graph, self.context)
        self._staged.append(built)
        self.context.pending[task.table] = built
        state: Literal["failed", "succeeded"] = "failed" if failure else "succeeded"
        return Outcome(state=state, reason=failure, rows=built.rows, rejected_rows=rejected.rows if rejected else None)


def _masks(warehouse: Warehouse, graphs: list[TaskGraph]) -> Masks:
    """Masks in both versions whatever either one marks, so that a draft cannot unmask a column."""
    catalog = Catalog(tables=warehouse.catalog.tables, marks=dict(warehouse.catalog.marks))
    for number, graph in enumerate(graphs):
        catalog.marks[f"/{number}"] = declared_marks(graph)
    return Masks(catalog)


def _source_change_warnings(graphs: list[TaskGraph]) -> list[str]:
    """Warns of each changed source, since a comparison ingests nothing."""
    draft, published = graphs[0].project, graphs[-1].project
    return [
        tr("the source of {table} has changed, and both sides read the rows that were last ingested", table=task.table)
        for task in draft.tasks
        if isinstance(task, Bronze) and isinstance(before := published.task(task.table), Bronze)
        if task.source != before.source
    ]


def _compare_table(
    table: Table, masks: Masks, rows: int, draft: _Side, published: _Side | None = None
) -> TableComparison:
    new, old = draft.outcomes.get(table), published.outcomes.get(table) if published else None
    result = TableComparison(name=str(table), state="failed", published=old, draft=new)
    if any(outcome and outcome.state != "succeeded" for outcome in (new, old)):
        return result
    if published is None or old is None or new is None:
        result.state = "added" if new else "removed"
        return result
    relations = (side.context.pending[table] for side in (published, draft))
    before, after = (replace(each, shape=masks.shape(table, each.shape)) for each in relations)
    result.differences = differences(draft.context.warehouse, before, after, rows)
    result.state = "different" if result.differences.any() or new != old else "same"
    return result
