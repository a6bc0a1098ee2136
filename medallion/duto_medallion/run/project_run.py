"""Runs a project, from its document to its record. Manual and scheduled runs both begin here."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from pydantic import ValidationError

from duto_i18n import join, tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Table
from duto_medallion.dashboard.publish import publish_dashboard
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Project
from duto_medallion.profiles.drift import needs_attention
from duto_medallion.run.executor import RunExecutor
from duto_medallion.state import history
from duto_medallion.state.context import Context, Host
from duto_medallion.state.journal import Journal
from duto_medallion.state.runs import Event, Run, RunStore, TaskRun, new_run_id
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.workspace import SecretLookup, Workspace
from duto_runtime.secrets.redaction import Redactor, replace_secrets


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Holds the options of one run."""

    id: str = field(default_factory=new_run_id)
    version: int | None = None
    trigger: str = "manual"
    retry_of: str | None = None
    """The id of a failed run, whose tasks that succeeded are not run again."""
    only: str | None = None
    """A `bronze:` reference. Only that source is ingested, and nothing else runs."""
    backfill: str | None = None
    """The cursor value from which incremental sources are loaded again. An empty text means from their beginning."""


def parse_project(document: dict[str, Any], secrets: SecretLookup, redact: Redactor) -> Project:
    """Parses a document with its secrets filled in, and adds each secret to the redactor."""

    def read(name: str, _path: object) -> str:
        redact.add([value := secrets(name)])
        return value

    try:
        project = Project.model_validate(replace_secrets(document, read))
    except ValidationError as error:
        causes = (join(": ", [".".join(map(str, each["loc"])), each["msg"]]) for each in error.errors())
        raise MedallionError(redact(join("; ", causes))) from None
    redact.add_plain_text(document, project)
    for task in project.tasks:
        redact.add_plain_text(None, task)
    return project


def run_project(
    document: dict[str, Any],
    host: Host,
    request: RunOptions | None = None,
    listen: Callable[[Event], None] = lambda _: None,
) -> Run:
    """Runs a project after the workspace's other runs end. It raises `MedallionError` only if no run can begin."""
    request, redact = request or RunOptions(), Redactor()
    project = parse_project(document, host.secrets, redact)
    graph = TaskGraph(project)
    if graph.problems:
        raise MedallionError(join("; ", (problem.message for problem in graph.problems)))
    workspace = Workspace(host.root, project.prefix)
    runs = RunStore(workspace, project.name)
    run = _new_run(document, graph, request)
    journal = Journal(run, runs, redact, listen)
    earlier = _run_to_retry(runs, request)
    with runs.alive(run.id):
        journal.save()
        started = time.monotonic()
        try:
            with workspace.lock(), workspace.connect(project.warehouse, locked=True) as warehouse:
                workspace.save_warehouse_setting(document.get("warehouse"))
                with _open_context(host, project, workspace, warehouse, journal, request) as context:
                    _reuse_succeeded_tasks(earlier, graph, journal, warehouse.catalog)
                    _build_and_publish(context, graph, journal, publishes=request.only is None)
                _warn_of_drift(warehouse.catalog, journal)
                _finish(run, started)
                _record_in_warehouse(warehouse, runs, journal)
        except (MedallionError, OSError) as error:
            run.fail_unfinished(journal.explain(error))
            _finish(run, started)
        journal.save()
    return run


def _new_run(document: dict[str, Any], graph: TaskGraph, request: RunOptions) -> Run:
    tables = graph.order
    if request.only is not None:
        tables = [graph.table(f"bronze:{request.only.removeprefix('bronze:')}")]
        if tables[0] not in graph.order:
            names = ", ".join(table.name for table in graph.order if table.layer == "bronze")
            raise MedallionError(
                tr("the project has no source {source}. Choose from: {choices}", source=request.only, choices=names)
            )
    return Run(
        id=request.id,
        project=graph.project.name,
        workspace=graph.project.workspace,
        version=request.version,
        digest=hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:20],
        trigger=request.trigger,
        retry_of=request.retry_of,
        started_at=datetime.now(UTC),
        tasks=[TaskRun(name=str(table), depends_on=list(map(str, graph.dependencies[table]))) for table in tables],
        warnings=[] if request.only else [warning.message for warning in graph.warnings],
    )


def _run_to_retry(runs: RunStore, request: RunOptions) -> Run | None:
    if request.retry_of is None:
        return None
    if (earlier := runs.find(request.retry_of)) is None:
        raise MedallionError(tr("the project has no run {run}", run=request.retry_of))
    if earlier.state != "failed":
        raise MedallionError(
            tr("run {run} is {state}, and only a failed one can be retried", run=earlier.id, state=earlier.state)
        )
    return earlier


def _reuse_succeeded_tasks(earlier: Run | None, graph: TaskGraph, journal: Journal, catalog: Catalog) -> None:
    """Skips each task whose table is still the one that the earlier run built, if its upstream tasks are too."""
    if earlier is None:
        return
    if earlier.digest != journal.run.digest:
        journal.warn(tr("the project has changed since run {run}, so every task is run again", run=earlier.id))
        return
    for before in earlier.tasks:
        table, built_by = Table.parse(before.name), before.reused or earlier.id
        entry = catalog.tables.get(before.name)
        succeeded_before = table in journal.tasks and before.state == "succeeded"
        table_is_unchanged = entry is not None and entry.run == built_by
        if succeeded_before and table_is_unchanged and graph.blocked_reason(table, journal.states()) is None:
            task = journal.tasks[table]
            task.state, task.reused = "succeeded", built_by
            task.rows, task.rejected_rows, task.input_rows = before.rows, before.rejected_rows, before.input_rows


@contextmanager
def _open_context(
    host: Host, project: Project, workspace: Workspace, warehouse: Warehouse, journal: Journal, request: RunOptions
) -> Iterator[Context]:
    scratch = workspace.datasets / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield Context(
            host=host,
            project=project,
            workspace=workspace,
            warehouse=warehouse,
            started=datetime.now(UTC),
            scratch=scratch,
            warn=journal.warn,
            backfill=request.backfill,
        )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _build_and_publish(context: Context, graph: TaskGraph, journal: Journal, *, publishes: bool) -> None:
    run, guards = journal.run, context.project.guards & context.host.guards
    try:
        RunExecutor(context, graph, journal, guards).run()
    except MedallionError as error:
        run.fail_unfinished(journal.explain(error))
        return
    if not publishes or not guards.refresh_dashboard:
        journal.add_event("skipped", "publish", message=tr("dashboard refresh is switched off") if publishes else None)
        return
    journal.add_event("running", "publish")
    try:
        context.warehouse.commit({}, lambda catalog: history.mark_stale(catalog, run))
        run.kpis = publish_dashboard(context, run.id)
    except Exception as error:
        run.fail_unfinished(tr("the dashboard could not be published: {error}", error=journal.explain(error)))
        journal.add_event("failed", "publish", message=run.reason)
    else:
        run.published = True
        journal.add_event("succeeded", "publish")


def _warn_of_drift(catalog: Catalog, journal: Journal) -> None:
    """Warns of each Bronze that has drifted. The warning names no column, since one may be hidden."""
    for name in (str(table) for table in journal.tasks if table.layer == "bronze"):
        if name in catalog.tables and needs_attention(catalog, name):
            journal.warn(
                tr(
                    "{table} has drifted: a column is gone or retyped. Check its marts, then accept the drift",
                    table=name,
                )
            )


def _finish(run: Run, started: float) -> None:
    stopped = sorted((task for task in run.tasks if task.state != "succeeded"), key=lambda task: task.state != "failed")
    if stopped and run.reason is None:
        task = stopped[0]
        if task.state == "failed":
            run.reason = tr("{task} failed: {reason}", task=task.name, reason=task.reason)
        else:
            run.reason = tr("{task} is blocked: {reason}", task=task.name, reason=task.reason)
    run.state = "failed" if run.reason else "succeeded"
    run.finished_at, run.seconds = datetime.now(UTC), round(time.monotonic() - started, 3)


def _record_in_warehouse(warehouse: Warehouse, runs: RunStore, journal: Journal) -> None:
    """Adds the run to `pipeline_runs`, with the earlier runs that died or could not reach the warehouse."""
    missed = takewhile(lambda run: not run.recorded, (run for run in runs.newest() if run.id != journal.run.id))
    ended = [*[run for run in missed if run.state != "running"][::-1], journal.run]
    history.record_runs(warehouse, ended)
    for run in ended:
        run.recorded = True
        runs.save(run)
