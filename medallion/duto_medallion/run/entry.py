"""A run of a project, from its document to its record. Manual and scheduled runs both begin here."""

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

from duto_i18n import tr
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
from duto_medallion.state.runs import Event, Run, Runs, TaskRun, new_run_id
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.workspace import Secrets, Workspace
from duto_runtime.secrets.redaction import Redactor, replace_secrets


@dataclass(frozen=True, kw_only=True)
class Request:
    id: str = field(default_factory=new_run_id)
    version: int | None = None
    trigger: str = "manual"
    retry_of: str | None = None
    """A run whose tasks that succeeded are not run again."""
    only: str | None = None
    """A `bronze:` reference. That source is ingested, and nothing else runs."""
    backfill: str | None = None
    """See `Context.backfill`."""


def resolve(document: dict[str, Any], secrets: Secrets, redact: Redactor) -> Project:
    """With its secrets filled in, and the redactor told of each."""

    def read(name: str, _path: object) -> str:
        redact.add([value := secrets(name)])
        return value

    try:
        project = Project.model_validate(replace_secrets(document, read))
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise MedallionError(redact("; ".join(causes))) from None
    redact.add_written(document, project)
    for task in project.tasks:
        redact.add_written(None, task)
    return project


def run_project(
    document: dict[str, Any],
    host: Host,
    request: Request | None = None,
    listen: Callable[[Event], None] = lambda _: None,
) -> Run:
    """Waits for the workspace's other runs. Raises `MedallionError` only if no run can begin."""
    request, redact = request or Request(), Redactor()
    gate = TaskGraph(project := resolve(document, host.secrets, redact))
    if gate.problems:
        raise MedallionError("; ".join(problem.message for problem in gate.problems))
    workspace = Workspace(host.root, project.prefix)
    runs = Runs(workspace, project.name)
    journal = Journal(run := _new_run(document, gate, request), runs, redact, listen)
    earlier = _retried(runs, request)
    with runs.alive(run.id):
        journal.save()
        began = time.monotonic()
        try:
            with workspace.lock(), workspace.connect(project.warehouse, locked=True) as warehouse:
                workspace.remember(document.get("warehouse"))
                with _context(host, project, workspace, warehouse, journal, request) as context:
                    _reuse(earlier, gate, journal, warehouse.catalog)
                    _work(context, gate, journal, publishes=request.only is None)
                _warn_of_drift(warehouse.catalog, journal)
                _finish(run, began)
                _record(warehouse, runs, journal)
        except (MedallionError, OSError) as error:
            run.fail_unfinished(journal.explain(error))
            _finish(run, began)
        journal.save()
    return run


def _new_run(document: dict[str, Any], gate: TaskGraph, request: Request) -> Run:
    tables = gate.order
    if request.only is not None:
        tables = [gate.table(f"bronze:{request.only.removeprefix('bronze:')}")]
        if tables[0] not in gate.order:
            known = ", ".join(table.name for table in gate.order if table.layer == "bronze")
            raise MedallionError(
                tr("the project has no source {only}. Choose from: {known}", only=request.only, known=known)
            )
    return Run(
        id=request.id,
        project=gate.project.name,
        workspace=gate.project.workspace,
        version=request.version,
        digest=hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:20],
        trigger=request.trigger,
        retry_of=request.retry_of,
        started_at=datetime.now(UTC),
        tasks=[TaskRun(name=str(table), depends_on=list(map(str, gate.sources[table]))) for table in tables],
        warnings=[] if request.only else [warning.message for warning in gate.warnings],
    )


def _retried(runs: Runs, request: Request) -> Run | None:
    if request.retry_of is None:
        return None
    if (earlier := runs.find(request.retry_of)) is None:
        raise MedallionError(tr("the project has no run {retry_of}", retry_of=request.retry_of))
    if earlier.state != "failed":
        raise MedallionError(
            tr(
                "run {earlier_id} is {state}, and only a failed one can be retried",
                earlier_id=earlier.id,
                state=earlier.state,
            )
        )
    return earlier


def _reuse(earlier: Run | None, gate: TaskGraph, journal: Journal, catalog: Catalog) -> None:
    """A task is not run again if its table is still what that run built, and the same holds for all before it."""
    if earlier is None:
        return
    if earlier.digest != journal.run.digest:
        journal.warn(
            tr("the project has changed since run {earlier_id}, so every task is run again", earlier_id=earlier.id)
        )
        return
    for before in earlier.tasks:
        table, built_by = Table.parse(before.name), before.reused or earlier.id
        entry = catalog.tables.get(before.name)
        current = table in journal.tasks and before.state == "succeeded" and entry and entry.run == built_by
        if current and gate.blocker(table, journal.states()) is None:
            task = journal.tasks[table]
            task.state, task.reused = "succeeded", built_by
            task.rows, task.rejected_rows, task.input_rows = before.rows, before.rejected_rows, before.input_rows


@contextmanager
def _context(
    host: Host, project: Project, workspace: Workspace, warehouse: Warehouse, journal: Journal, request: Request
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


def _work(context: Context, gate: TaskGraph, journal: Journal, *, publishes: bool) -> None:
    run, guards = journal.run, context.project.guards & context.host.guards
    try:
        RunExecutor(context, gate, journal, guards).run()
    except MedallionError as error:
        run.fail_unfinished(journal.explain(error))
        return
    if not publishes or not guards.refresh_dashboard:
        journal.note("skipped", "publish", message=tr("dashboard refresh is switched off") if publishes else None)
        return
    journal.note("running", "publish")
    try:
        context.warehouse.commit({}, lambda catalog: history.mark_stale(catalog, run))
        run.kpis = publish_dashboard(context, run.id)
    except Exception as error:
        run.fail_unfinished(f"the dashboard could not be published: {journal.explain(error)}")
        journal.note("failed", "publish", message=run.reason)
    else:
        run.published = True
        journal.note("succeeded", "publish")


def _warn_of_drift(catalog: Catalog, journal: Journal) -> None:
    """It names no column, since one may be hidden."""
    for name in (str(table) for table in journal.tasks if table.layer == "bronze"):
        if name in catalog.tables and needs_attention(catalog, name):
            journal.warn(
                tr("{name} has drifted: a column is gone or retyped. Check its marts, then accept the drift", name=name)
            )


def _finish(run: Run, began: float) -> None:
    stopped = sorted((task for task in run.tasks if task.state != "succeeded"), key=lambda task: task.state != "failed")
    if stopped and run.reason is None:
        run.reason = (
            f"{stopped[0].name} {'failed' if stopped[0].state == 'failed' else 'is blocked'}: {stopped[0].reason}"
        )
    run.state = "failed" if run.reason else "succeeded"
    run.finished_at, run.seconds = datetime.now(UTC), round(time.monotonic() - began, 3)


def _record(warehouse: Warehouse, runs: Runs, journal: Journal) -> None:
    """With the earlier runs that died, or could not reach the warehouse."""
    missed = takewhile(lambda run: not run.recorded, (run for run in runs.newest() if run.id != journal.run.id))
    ended = [*[run for run in missed if run.state != "running"][::-1], journal.run]
    history.record(warehouse, ended)
    for run in ended:
        run.recorded = True
        runs.save(run)
