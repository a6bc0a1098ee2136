"""Checks a caller's request for a run, and turns it into the engine's request."""

from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.errors import Conflict, NotFound
from duto_i18n import tr
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Project
from duto_medallion.run.project_run import RunOptions
from duto_medallion.state.runs import Run, RunStore

_WITHOUT_NUL = r"^[^\x00]*$"


class RunRequest(BaseModel):
    """What a run should do. With no field set, it is a full run."""

    model_config = ConfigDict(extra="forbid")

    source: str | None = Field(  # verbatim
        None, max_length=300, pattern=_WITHOUT_NUL, description="Ingests only this Bronze table."
    )
    backfill: str | None = Field(  # verbatim
        None,
        max_length=300,
        pattern=_WITHOUT_NUL,
        description="Loads incremental sources again from this value of their cursor, or if empty from the beginning.",
    )
    retry_of: str | None = Field(  # verbatim
        None, max_length=100, description="Retries this failed run, or `last`. The tasks that succeeded are not rerun."
    )

    def resolve(self, project: Project, runs: RunStore) -> RunOptions:
        """Looks up the run and the source that the request names, so that a wrong one is never queued."""
        retried = None if self.retry_of is None else _find_failed_run(project, runs, self.retry_of)
        source = self.source
        # The retry of one source's ingestion ingests only that source again.
        if retried and retried.trigger == "ingest" and retried.tasks:
            source = source or retried.tasks[0].name
        only = None if source is None else _find_bronze(project, source)
        if only:
            trigger = "ingest"
        elif retried:
            trigger = "retry"
        else:
            trigger = "manual" if self.backfill is None else "backfill"
        return RunOptions(trigger=trigger, retry_of=retried.id if retried else None, only=only, backfill=self.backfill)


def _find_failed_run(project: Project, runs: RunStore, id: str) -> Run:
    ended = (run for run in runs.newest() if run.state != "running")
    run = next(ended, None) if id == "last" else runs.find(id)
    if run is None:
        raise NotFound(tr("{project} has no such run to retry. Run it instead", project=project.name))
    if run.state == "running":
        raise Conflict(tr("run {run} is running, and only a failed one can be retried", run=run.id))
    if run.state != "failed":
        raise Conflict(tr("run {run} succeeded, and only a failed one can be retried", run=run.id))
    return run


def _find_bronze(project: Project, source: str) -> str:
    _, tables = TaskGraph(project).resolve(f"bronze:{source.removeprefix('bronze:')}")
    if len(tables) != 1:
        raise NotFound(
            tr(
                '"{source}" does not name one source of {project}. Choose from: {names}',
                source=source,
                project=project.name,
                names=", ".join(task.table.name for task in project.tasks if task.layer == "bronze"),
            )
        )
    return str(tables[0])
