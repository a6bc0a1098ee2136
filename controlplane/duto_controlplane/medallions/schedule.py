"""When runs are due, and which may start. Pure functions of the store's projects and jobs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from duto_controlplane.store.medallions import Job, Medallion
from duto_medallion.model.project import prefix_of
from duto_medallion.state.runs import new_run_id
from duto_runtime.sdk.cron import Cron

LONGEST_PAUSE = 600

_cron = lru_cache(maxsize=1024)(Cron)


def next_tick(project: Medallion) -> int | None:
    """It is in the past while an earlier run holds it up."""
    if project.published is None or project.published.schedule is None:
        return None
    return _cron(project.published.schedule, project.published.timezone).next(project.ticked)


def due_tick(project: Medallion, jobs: Sequence[Job], now: float) -> tuple[int, Job] | None:
    """Ticks that pass while the project has a run, or the server is down, become one run."""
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


def retry_of(job: Job, first_pause: float, now: float) -> Job | None:
    """Each pause is twice the one before."""
    if not job.retries:
        return None
    return Job(
        id=new_run_id(),
        project=job.project,
        workspace=job.workspace,
        version=job.version,
        trigger="retry",
        due=now + min(first_pause * 2**job.attempt, max(first_pause, LONGEST_PAUSE)),
        retries=job.retries - 1,
        attempt=job.attempt + 1,
        retry_of=job.id,
    )


def startable(jobs: Sequence[Job], most: int, now: float) -> Iterator[Job]:
    """Oldest first, and one in each workspace. A retry's pause ends when another run of its project waits behind it."""
    busy = {prefix_of(job.workspace) for job in jobs if job.stage == "started"}
    queued = [job for job in jobs if job.stage == "queued"]
    wanted = {job.project for job in queued if job.due <= now}
    for job in queued:
        if len(busy) < most and job.project in wanted and prefix_of(job.workspace) not in busy:
            busy.add(prefix_of(job.workspace))
            yield job
