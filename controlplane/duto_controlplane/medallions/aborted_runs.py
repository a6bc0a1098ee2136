"""The record of a run that could not write its own end."""

from datetime import UTC, datetime

from duto_i18n import tr
from duto_medallion.state.runs import Event, Run, Runs


def close(runs: Runs, run: Run, reason: str | None = None) -> Run:
    """Fails it, for `reason` if that is known, and saves it. Its process must be gone."""
    before, run.finished_at = run.reason, datetime.now(UTC)
    run.fail_unfinished(reason := reason or before or tr("the run ended before it had finished"))
    for task in run.tasks:
        if before and task.reason == before:
            task.reason = reason
    run.seconds = round((run.finished_at - run.started_at).total_seconds(), 3)
    step = run.events[-1].step if run.events else "ingest"
    run.events.append(Event(time=run.finished_at, step=step, state="failed", message=reason))
    runs.save(run)
    return run


def never_began(id: str, project: str, workspace: str, **about: object) -> Run:
    given = {"id": id, "project": project, "workspace": workspace, "started_at": datetime.now(UTC)}
    return Run.model_validate(given | {"digest": "", "tasks": []} | about)
