"""Lists a project's runs on a server: those that have a record, and those that are still queued."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from duto_controlplane.errors import NotFound
from duto_controlplane.medallions.aborted_runs import unstarted_run
from duto_controlplane.store.medallions import Job, Medallion, Medallions
from duto_i18n import tr
from duto_medallion.model.project import prefix_of
from duto_medallion.state.runs import Run, RunStore
from duto_medallion.warehouses.workspace import Workspace


class RunStatus(Run):
    """A run of a project. While it is `queued`, `started_at` is the time when it is due."""

    state: Literal["queued", "running", "succeeded", "failed"]  # type: ignore[assignment]


def runs_of(root: Path, workspace: str, project: str) -> RunStore:
    return RunStore(Workspace(root, prefix_of(workspace)), project)


def unstarted_run_of(job: Job) -> Run:
    fields = {"version": job.version, "trigger": job.trigger, "retry_of": job.retry_of}
    return unstarted_run(job.id, job.project, job.workspace, **fields)


def queued_status(job: Job) -> RunStatus:
    due = datetime.fromtimestamp(job.due, UTC)
    return RunStatus(**dict(unstarted_run_of(job)) | {"state": "queued", "started_at": due})


class RunRecords:
    """Reads one project's runs. An unpublished project has none, since it has no right to its workspace yet."""

    def __init__(self, root: Path, projects: Medallions, project: Medallion) -> None:
        self._projects, self._name = projects, project.name
        self._runs = runs_of(root, project.published.workspace, project.name) if project.published else None

    def get(self, id: str) -> RunStatus:
        if (run := self._find(id, self._jobs())) is None:
            raise NotFound(tr("{name} has no such run. See them with: duto medallion runs {name}", name=self._name))
        return run

    def newest(self, before: str | None = None) -> Iterator[RunStatus]:
        """Yields the runs, newest first. With `before`, it yields only those older than the run with that id."""
        jobs = self._jobs()
        ids = sorted({*jobs, *(self._runs.ids() if self._runs else ())}, reverse=True)
        return filter(None, (self._find(id, jobs) for id in ids if before is None or id < before))

    def _jobs(self) -> dict[str, Job]:
        """Returns the jobs by id. Call it before reading records, since a job is deleted once it has a record."""
        return {job.id: job for job in self._projects.jobs(self._name)}

    def _find(self, id: str, jobs: dict[str, Job]) -> RunStatus | None:
        run = self._runs.find(id) if self._runs else None
        if run is None:
            return queued_status(jobs[id]) if id in jobs else None
        process_died = run.state == "failed" and run.finished_at is None
        if process_died and id in jobs:  # The dispatcher is about to record why it died.
            return RunStatus(**dict(run) | {"state": "running", "reason": None})
        return RunStatus(**dict(run))
