"""Decides when runs are due and which may start, by pure functions of the store's projects and jobs.

A tick is a time that a project's cron schedule names, in seconds since the epoch.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from duto_controlplane.store.medallions import Job, Medallion
from duto_medallion.model.project import prefix_of
from duto_medallion.state.runs import new_run_id
from duto_runtime.sdk.cron import Cron

MAX_RETRY_DELAY_SECONDS = 600

_cron = lru_cache(maxsize=1024)(Cron)


def next_tick(project: Medallion) -> int | None:
    """Returns the next tick that has not run. It is in the past while an earlier run delays it."""
    if project.published is None or project.published.schedule is None:
        return None
    return _cron(project.published.schedule, project.published.timezone).next(project.ticked)


def due_tick(project: Medallion, jobs: Sequence[Job], now: float) -> tuple[int, Job] | None:
    """Returns the tick that is due and the job that runs it, if there is one.

    The ticks that pass while the project has a run, or while the server is down, become one run.
    """
    published = project.published
    if published is None or published.schedule is None or (next_tick(project) or now) > now:
        return None
    if any(job.project == project.name and job.stage != "alerting" for job in jobs):
        return None
    tick = _cron(published.schedule, published.timezone).last(project.ticked, int(now))
    job = Job(
        id=new_run_id(),
        project=project.name,
        workspace=published.workspace,
        version=project.version or 0,
        trigger="schedule",
        due=now,
        retries=published.retries,
    )
    return (tick, job) if tick else None


def retry_job(job: Job, first_delay: float, now: float) -> Job | None:
    """Returns the job that retries a failed one, unless it has no retries left. Each delay is twice the last."""
    if not job.retries:
        return None
    return Job(
        id=new_run_id(),
        project=job.project,
        workspace=job.workspace,
        version=job.version,
        trigger="retry",
        due=now + min(first_delay * 2**job.attempt, max(first_delay, MAX_RETRY_DELAY_SECONDS)),
        retries=job.retries - 1,
        attempt=job.attempt + 1,
        retry_of=job.id,
    )


def startable_jobs(jobs: Sequence[Job], max_running: int, now: float) -> Iterator[Job]:
    """Yields the queued jobs that may start now, oldest first. Each workspace runs one job at a time.

    A retry does not wait out its delay if a later job of the same project is due.
    """
    busy_workspaces = {prefix_of(job.workspace) for job in jobs if job.stage == "started"}
    queued = [job for job in jobs if job.stage == "queued"]
    due_projects = {job.project for job in queued if job.due <= now}
    for job in queued:
        workspace = prefix_of(job.workspace)
        if len(busy_workspaces) < max_running and job.project in due_projects and workspace not in busy_workspaces:
            busy_workspaces.add(workspace)
            yield job
