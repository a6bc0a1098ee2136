"""What a run may be asked to do."""

from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.errors import Conflict, NotFound
from duto_i18n import tr
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Project
from duto_medallion.run.entry import Request
from duto_medallion.state.runs import Runs

_TEXT = r"^[^\x00]*$"


class RunRequest(BaseModel):
    """With nothing set, a whole run."""

    model_config = ConfigDict(extra="forbid")

    source: str | None = Field(None, max_length=300, pattern=_TEXT, description=tr("Ingest this Bronze alone."))
    backfill: str | None = Field(
        None,
        max_length=300,
        pattern=_TEXT,
        description=tr(
            "Load incremental sources again from this value of their cursor; if empty, from their beginning."
        ),
    )
    retry_of: str | None = Field(
        None, max_length=100, description=tr("A failed run, or `last`. Its tasks that succeeded are not run again.")
    )

    def request(self, project: Project, runs: Runs) -> Request:
        """Refuses what would only fail later. A retry of one source's ingestion is that again."""
        earlier, source = None, self.source
        if self.retry_of is not None:
            ended = (run for run in runs.newest() if run.state != "running")
            earlier = next(ended, None) if self.retry_of == "last" else runs.find(self.retry_of)
            if earlier is None:
                raise NotFound(tr("{project} has no such run to retry. Run it instead", project=project.name))
            if earlier.state != "failed":
                state = tr("is running") if earlier.state == "running" else "succeeded"
                raise Conflict(
                    tr(
                        "run {earlier_id} {state}, and only a failed one can be retried",
                        earlier_id=earlier.id,
                        state=state,
                    )
                )
            if earlier.trigger == "ingest" and earlier.tasks:
                source = source or earlier.tasks[0].name
        only = None if source is None else _bronze(project, source)
        trigger = "ingest" if only else "retry" if earlier else "manual" if self.backfill is None else "backfill"
        return Request(trigger=trigger, retry_of=earlier.id if earlier else None, only=only, backfill=self.backfill)


def _bronze(project: Project, source: str) -> str:
    _, tables = TaskGraph(project).resolve(f"bronze:{source.removeprefix('bronze:')}")
    if len(tables) != 1:
        known = ", ".join(task.table.name for task in project.tasks if task.layer == "bronze")
        raise NotFound(
            tr(
                '"{source}" does not name one source of {project}. Choose from: {known}',
                source=source,
                project=project.name,
                known=known,
            )
        )
    return str(tables[0])
