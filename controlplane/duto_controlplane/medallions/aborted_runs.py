"""Writes the record of a run that could not record its own end, because it was killed or never started."""

from datetime import UTC, datetime

from duto_i18n import plain, tr
from duto_medallion.state.runs import Event, Run, RunStore


def fail_run(runs: RunStore, run: Run, reason: str | None = None) -> Run:
    """Marks a run and its unfinished tasks as failed, and saves it. The run's process must have exited."""
    earlier_reason = run.reason
    reason = plain(reason or earlier_reason or tr("the run ended before it had finished"))
    run.finished_at = datetime.now(UTC)
    run.fail_unfinished(reason)
    for task in run.tasks:
        if earlier_reason and task.reason == earlier_reason:
            task.reason = reason
    run.seconds = round((run.finished_at - run.started_at).total_seconds(), 3)
    step = run.events[-1].step if run.events else "ingest"
    run.events.append(Event(time=run.finished_at, step=step, state="failed", message=reason))
    runs.save(run)
    return run


def unstarted_run(id: str, project: str, workspace: str, **fields: object) -> Run:
    """Makes a record with no tasks, for a run that has written none."""
    identity = {"id": id, "project": project, "workspace": workspace, "started_at": datetime.now(UTC)}
    return Run.model_validate(identity | {"digest": "", "tasks": []} | fields)
