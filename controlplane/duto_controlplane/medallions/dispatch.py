"""Schedules, starts, retries and alerts on a server's runs.

Each iteration starts from the jobs in the store, so after a crash at any point the next iteration recovers. A job
goes from `queued` to `started`, and if its run fails to `alerting`. Then it is deleted.
"""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict

import structlog
from msgspec.structs import replace

from duto_controlplane.background import ControlLoop
from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import Conflict
from duto_controlplane.medallions import schedule
from duto_controlplane.medallions.aborted_runs import fail_run
from duto_controlplane.medallions.alerts import send_alert
from duto_controlplane.medallions.hosting import operator_guards, source_topics, stored_secret_lookup
from duto_controlplane.medallions.records import runs_of, unstarted_run_of
from duto_controlplane.medallions.run_process import RunProcess, RunSpec
from duto_controlplane.store.database import Store
from duto_controlplane.store.medallions import Job, Medallion, Medallions
from duto_controlplane.store.secrets import Secrets
from duto_i18n import plain, tr, trn
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.project import prefix_of
from duto_medallion.run.project_run import RunOptions
from duto_medallion.state.context import Host
from duto_medallion.state.history import mark_stale
from duto_medallion.state.runs import Run, RunStore
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import replace_secrets, secret_references

log = structlog.get_logger()

MAX_QUEUED_RUNS = 10
"""How many runs of one project may wait in the queue."""

_MAX_CONCURRENT_ALERTS = 16


class Dispatcher:
    """Runs the store's jobs, each in a process of its own."""

    def __init__(
        self,
        store: Store,
        secrets: Secrets,
        kafka: Mapping[str, str],
        environment: Mapping[str, str],
        settings: ServerSettings,
    ) -> None:
        self._store, self._secrets, self._kafka, self._settings = store, secrets, kafka, settings
        self._projects = Medallions(store)
        self._home = Home(settings.home)
        self._environment = {**environment, **{k: v for k, v in os.environ.items() if k.startswith("DUTO_MEDALLION_")}}
        self._lock = threading.Lock()
        self._running: dict[str, tuple[Job, RunProcess]] = {}
        self._alert_threads: dict[str, threading.Thread] = {}
        self.root = self._home.medallion
        self.secret = stored_secret_lookup(secrets.values)
        self.loop = ControlLoop("medallions", self._iterate)

    def host(self, workspace: str) -> Host:
        """Creates the workspace's folder of files, and returns a `Host` without Kafka, for the server's own work."""
        files = self._home.workspaces / prefix_of(workspace)
        files.mkdir(parents=True, exist_ok=True)
        guards = operator_guards(self._settings)
        return Host(root=self.root, files=files, confined=True, secrets=self.secret, guards=guards)

    def enqueue(self, job: Job, actor: str) -> None:
        with self._lock:
            if sum(each.stage == "queued" for each in self._projects.jobs(job.project)) >= MAX_QUEUED_RUNS:
                message = trn(
                    "{project} has {count} run waiting already. Wait for it, or cancel it",
                    "{project} has {count} runs waiting already. Wait for them, or cancel one",
                    MAX_QUEUED_RUNS,
                    project=job.project,
                )
                raise Conflict(message, code="queue_full")
            self._projects.enqueue(job, actor)
        self.loop.wake()

    def cancel(self, project: str, id: str, actor: str) -> None:
        """Makes a queued or running run fail, with no retry."""
        reason = tr("the run was cancelled by {actor}", actor=actor)
        with self._lock:
            job = next((each for each in self._projects.jobs(project) if each.id == id), None)
            if job is None or (job.stage != "queued" and id not in self._running):
                raise Conflict(tr("run {run} is not queued or running on this server", run=id))
            self._projects.audit(actor, "medallion.cancel", project, run=id)
            if job.stage == "queued":
                fail_run(self._runs(job), unstarted_run_of(job), reason)
                self._projects.advance(job)
            else:
                self._projects.advance(job, replace(job, retries=0))
                _, process = self._running[id]
                process.kill(reason)
        self.loop.wake_and_wait(5)

    @contextmanager
    def holding_idle(self, project: str) -> Iterator[None]:
        """Keeps any run from starting during the block. Raises `Conflict` if the project is running."""
        with self._lock:
            self._reap()
            for job in self._projects.jobs(project):
                if job.stage == "started":
                    self._require_ended(job)
                if job.id in self._running:  # Its run has ended, and the process is only exiting.
                    _, process = self._running.pop(job.id)
                    process.kill("")
            yield

    def stop(self) -> None:
        """Kills the running runs. The next server takes care of their retries and alerts."""
        self.loop.stop()
        with self._lock:
            for _, process in self._running.values():
                process.kill(tr("the server was stopped during the run"))
            self._reap()

    def _require_ended(self, job: Job) -> None:
        run = self._runs(job).find(job.id) or unstarted_run_of(job)
        if run.state == "running":
            message = tr(
                "{project} is running. Wait for it, or cancel it with: duto medallion cancel {project} {run}",
                project=job.project,
                run=run.id,
            )
            raise Conflict(message, code="running")

    def _iterate(self) -> bool:
        """Moves every job on by one stage where it can. Returns whether nothing is running."""
        with self._lock:
            self._reap()
            self._store.require_lead()
            for job in self._projects.jobs():
                if job.stage == "started" and job.id not in self._running:
                    self.loop.attempt(f"finish a run of {job.project}", self._finish_job, job)  # verbatim
            jobs = self._projects.jobs()
            for project in self._projects.all():
                self.loop.attempt(f"schedule {project.name}", self._queue_if_due, project, jobs)  # verbatim
            self._start_due_jobs()
            self._advance_alerts(jobs)
            return not self._running

    def _queue_if_due(self, project: Medallion, jobs: list[Job]) -> None:
        if due := schedule.due_tick(project, jobs, time.time()):
            self._projects.tick(project, *due)

    def _start_due_jobs(self) -> None:
        """Tries each startable job once, so that one that cannot start does not block the others."""
        tried: set[str] = set()
        while True:
            jobs = [job for job in self._projects.jobs() if job.stage != "queued" or job.id not in tried]
            if (job := next(schedule.startable_jobs(jobs, self._settings.medallion_runs, time.time()), None)) is None:
                return
            tried.add(job.id)
            self.loop.attempt(f"start a run of {job.project}", self._start, job)  # verbatim

    def _start(self, job: Job) -> None:
        """Runs the version that is published now, since only its secrets are sure to exist."""
        project = self._projects.get(job.project)
        document = self._projects.version(project, project.version or 0).document
        secrets = self._secrets.values(set(secret_references(document).values()))
        started = replace(job, stage="started", version=project.version or 0)
        self._projects.advance(job, started)
        request = RunOptions(
            id=started.id,
            version=started.version,
            trigger=started.trigger,
            retry_of=started.retry_of,
            only=started.only,
            backfill=started.backfill,
        )
        try:
            host = self.host(started.workspace)
            spec = RunSpec(
                document=document,
                request=asdict(request),
                root=str(host.root),
                files=str(host.files),
                secrets=secrets,
                kafka=dict(self._kafka) if source_topics(document) else None,
                guards=host.guards.model_dump(),
            )
            self._running[started.id] = started, RunProcess(spec, self._environment)
        except OSError as error:
            self._final_record(started, tr("the run's process could not start: {error}", error=error))

    def _reap(self) -> None:
        """Kills the runs that have timed out, and completes the record of each run whose process has exited."""
        timeout = self._settings.medallion_timeout_seconds
        for job, process in list(self._running.values()):
            if time.monotonic() - process.started_at > timeout:
                process.kill(
                    tr(
                        "the run was stopped after {seconds:g} s. Raise DUTO_MEDALLION_TIMEOUT_SECONDS, or load less",
                        seconds=timeout,
                    )
                )
            if reason := process.poll():
                del self._running[job.id]
                self.loop.attempt(f"close a run of {job.project}", self._final_record, job, reason)  # verbatim

    def _final_record(self, job: Job, reason: str) -> Run:
        """Returns the run's record. If its process exited without finishing the record, it is failed for `reason`."""
        runs = self._runs(job)
        run = runs.find(job.id)
        if run is None or (run.state == "failed" and run.finished_at is None):
            return fail_run(runs, run or unstarted_run_of(job), reason)
        return run

    def _finish_job(self, job: Job) -> None:
        """Deletes the job of a run that succeeded. For one that failed, queues the alert and any retry."""
        run = self._final_record(job, tr("the server ended during the run"))
        if run.state == "succeeded":
            self._projects.advance(job)
        elif run.state == "failed":
            log.warning("a medallion run failed", project=job.project, run=job.id, reason=run.reason)
            retry = schedule.retry_job(job, self._settings.medallion_retry_seconds, time.time())
            self._projects.advance(job, replace(job, stage="alerting"), *filter(None, [retry]))

    def _advance_alerts(self, jobs: list[Job]) -> None:
        """Reports failures in threads, since a webhook or a warehouse may be slow. A job outlives its alert."""
        for job in (each for each in jobs if each.stage == "alerting"):
            thread = self._alert_threads.get(job.id)
            if thread is None and len(self._alert_threads) < _MAX_CONCURRENT_ALERTS:
                thread = threading.Thread(target=self._report_failure, args=(job,), daemon=True)
                self._alert_threads[job.id] = thread
                thread.start()
            elif thread is not None and not thread.is_alive():
                self._projects.advance(job)
        job_ids = {job.id for job in jobs}
        self._alert_threads = {id: thread for id, thread in self._alert_threads.items() if id in job_ids}

    def _report_failure(self, job: Job) -> None:
        """Calls the project's webhook, and marks the run's tables stale if the run could not do so itself."""
        if (project := self._projects.find(job.project)) is None or (run := self._runs(job).find(job.id)) is None:
            return
        webhook = self._projects.version(project, project.version or 0).document.get("on_failure")
        try:
            url = replace_secrets(webhook, lambda name, _: self.secret(name))
            if url and (warning := send_alert(url, run, will_retry=job.retries > 0)):
                log.error(plain(warning), project=job.project, run=job.id)
            if run.tasks and not run.recorded:
                with Workspace(self.root, prefix_of(job.workspace)).open(self.secret) as warehouse:
                    warehouse.commit({}, lambda catalog: mark_stale(catalog, run))
        except MedallionError:
            log.warning("the next run will mark this one's tables stale", project=job.project, run=job.id)

    def _runs(self, job: Job) -> RunStore:
        return runs_of(self.root, job.workspace, job.project)
