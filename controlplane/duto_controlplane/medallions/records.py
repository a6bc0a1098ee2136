"""A project's runs on a server: those on record, and those that wait."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from duto_controlplane.errors import NotFound
from duto_controlplane.medallions.aborted_runs import never_began
from duto_controlplane.store.medallions import Job, Medallion, Medallions
from duto_i18n import tr
from duto_medallion.model.project import prefix_of
from duto_medallion.state.runs import Run, Runs
from duto_medallion.warehouses.workspace import Workspace


class RunStatus(Run):
    """While it is `queued`, `started_at` is when it is due."""

    state: Literal["queued", "running", "succeeded", "failed"]  # type: ignore[assignment]


def runs_of(root: Path, workspace: str, project: str) -> Runs:
    return Runs(Workspace(root, prefix_of(workspace)), project)


def unbegun(job: Job) -> Run:
    about = {"version": job.version, "trigger": job.trigger, "retry_of": job.retry_of}
    return never_began(job.id, job.project, job.workspace, **about)


def waiting(job: Job) -> RunStatus:
    due = datetime.fromtimestamp(job.due, UTC)
    return RunStatus(**dict(unbegun(job)) | {"state": "queued", "started_at": due})


class Records:
    """A project that was never published has none: its workspace is not yet its own."""

    def __init__(self, root: Path, projects: Medallions, project: Medallion) -> None:
        self._projects, self._name = projects, project.name
        self._runs = runs_of(root, project.published.workspace, project.name) if project.published else None

    def get(self, id: str) -> RunStatus:
        if (found := self._find(id, self._jobs())) is None:
            raise NotFound(tr("{name} has no such run. See them with: duto medallion runs {name}", name=self._name))
        return found

    def newest(self, before: str | None = None) -> Iterator[RunStatus]:
        jobs = self._jobs()
        ids = sorted({*jobs, *(self._runs.ids() if self._runs else ())}, reverse=True)
        return filter(None, (self._find(id, jobs) for id in ids if before is None or id < before))

    def _jobs(self) -> dict[str, Job]:
        """Read before the records, because a job goes only once it has one."""
        return {job.id: job for job in self._projects.jobs(self._name)}

    def _find(self, id: str, jobs: dict[str, Job]) -> RunStatus | None:
        if (run := self._runs.find(id) if self._runs else None) is None:
            return waiting(jobs[id]) if id in jobs else None
        if id in jobs and run.state == "failed" and run.finished_at is None:  # The server is about to say why it died.
            return RunStatus(**dict(run) | {"state": "running", "reason": None})
        return RunStatus(**dict(run))
