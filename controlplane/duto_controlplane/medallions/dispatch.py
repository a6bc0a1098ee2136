"""Runs on a server. Each pass starts from the store's jobs, so a crash at any point heals on the next."""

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
from duto_controlplane.medallions.aborted_runs import close
from duto_controlplane.medallions.alerts import alert
from duto_controlplane.medallions.hosting import from_store, guards, topics
from duto_controlplane.medallions.records import runs_of, unbegun
from duto_controlplane.medallions.run_process import Child, Orders
from duto_controlplane.store.database import Store
from duto_controlplane.store.medallions import Job, Medallion, Medallions
from duto_controlplane.store.secrets import Secrets
from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.project import prefix_of
from duto_medallion.run.entry import Request
from duto_medallion.state.context import Host
from duto_medallion.state.history import mark_stale
from duto_medallion.state.runs import Run, Runs
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import replace_secrets, secret_references

log = structlog.get_logger()

MOST_QUEUED = 10
"""Of one project."""

_MOST_ALERTS = 16
"""At once."""


class Dispatcher:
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
        self._turn = threading.Lock()
        self._children: dict[str, tuple[Job, Child]] = {}
        self._alerts: dict[str, threading.Thread] = {}
        self.root = self._home.medallion
        self.secret = from_store(secrets.values)
        self.loop = ControlLoop("medallions", self._pass)

    def host(self, workspace: str) -> Host:
        """For work in the server's own process, which reads no source."""
        (files := self._home.workspaces / prefix_of(workspace)).mkdir(parents=True, exist_ok=True)
        return Host(root=self.root, files=files, confined=True, secrets=self.secret, guards=guards(self._settings))

    def enqueue(self, job: Job, actor: str) -> None:
        with self._turn:
            if sum(each.stage == "queued" for each in self._projects.jobs(job.project)) >= MOST_QUEUED:
                message = tr(
                    "{project} has {most_queued} runs waiting already. Wait for them, or cancel one",
                    project=job.project,
                    most_queued=MOST_QUEUED,
                )
                raise Conflict(message, code="queue_full")
            self._projects.enqueue(job, actor)
        self.loop.wake()

    def cancel(self, project: str, id: str, actor: str) -> None:
        """It fails, and is not retried."""
        reason = tr("the run was cancelled by {actor}", actor=actor)
        with self._turn:
            job = next((each for each in self._projects.jobs(project) if each.id == id), None)
            if job is None or (job.stage != "queued" and id not in self._children):
                raise Conflict(tr("run {id} is not queued or running on this server", id=id))
            self._projects.audit(actor, "medallion.cancel", project, run=id)
            if job.stage == "queued":
                close(self._runs(job), unbegun(job), reason)
                self._projects.advance(job)
            else:
                self._projects.advance(job, replace(job, retries=0))
                self._children[id][1].kill(reason)
        self.loop.catch_up(5)

    @contextmanager
    def idle(self, project: str) -> Iterator[None]:
        """No run of the project is under way within."""
        with self._turn:
            self._reap()
            for job in self._projects.jobs(project):
                if job.stage == "started" and (run := self._runs(job).find(job.id) or unbegun(job)).state == "running":
                    hint = tr(
                        "Wait for it, or: duto medallion cancel {project} {run_id}", project=project, run_id=run.id
                    )
                    raise Conflict(tr("{project} is running. {hint}", project=project, hint=hint), code="running")
                if job.id in self._children:  # It has ended, and is only exiting.
                    self._children.pop(job.id)[1].kill("")
            yield

    def stop(self) -> None:
        """What is still owed, a retry or an alert, is done by the next server."""
        self.loop.stop()
        with self._turn:
            for _, child in self._children.values():
                child.kill(tr("the server was stopped during the run"))
            self._reap()

    def _pass(self) -> bool:
        with self._turn:
            self._reap()
            self._store.require_lead()
            for job in self._projects.jobs():
                if job.stage == "started" and job.id not in self._children:
                    self.loop.attempt(tr("conclude a run of {project}", project=job.project), self._conclude, job)
            jobs = self._projects.jobs()
            for project in self._projects.all():
                self.loop.attempt(tr("schedule {project}", project=project.name), self._tick, project, jobs)
            self._start_due()
            self._alert(jobs)
            return not self._children

    def _tick(self, project: Medallion, jobs: list[Job]) -> None:
        if due := schedule.due_tick(project, jobs, time.time()):
            self._projects.tick(project, *due)

    def _start_due(self) -> None:
        """A run that cannot be started leaves its place to the next."""
        tried: set[str] = set()
        while True:
            jobs = [job for job in self._projects.jobs() if job.stage != "queued" or job.id not in tried]
            if (job := next(schedule.startable(jobs, self._settings.medallion_runs, time.time()), None)) is None:
                return
            tried.add(job.id)
            self.loop.attempt(tr("start a run of {project}", project=job.project), self._start, job)

    def _start(self, job: Job) -> None:
        """The version that is published now, whose secrets are sure to exist."""
        project = self._projects.get(job.project)
        document = self._projects.version(project, project.version or 0).document
        secrets = self._secrets.values(set(secret_references(document).values()))
        self._projects.advance(job, job := replace(job, stage="started", version=project.version or 0))
        request = Request(
            id=job.id,
            version=job.version,
            trigger=job.trigger,
            retry_of=job.retry_of,
            only=job.only,
            backfill=job.backfill,
        )
        try:
            host = self.host(job.workspace)
            orders = Orders(
                document=document,
                request=asdict(request),
                root=str(host.root),
                files=str(host.files),
                secrets=secrets,
                kafka=dict(self._kafka) if topics(document) else None,
                guards=host.guards.model_dump(),
            )
            self._children[job.id] = job, Child(orders, self._environment)
        except OSError as error:
            self._ended(job, tr("the run's process could not start: {error}", error=error))

    def _reap(self) -> None:
        limit = self._settings.medallion_timeout_seconds
        for job, child in list(self._children.values()):
            if time.monotonic() - child.began > limit:
                child.kill(
                    tr(
                        "the run was stopped after {limit:g} s. Raise DUTO_MEDALLION_TIMEOUT_SECONDS, or load less",
                        limit=limit,
                    )
                )
            if ending := child.ending():
                del self._children[job.id]
                self.loop.attempt(tr("close a run of {project}", project=job.project), self._ended, job, ending)

    def _ended(self, job: Job, reason: str) -> Run:
        """Its record, which is closed for `reason` if its process has gone without doing so."""
        runs = self._runs(job)
        if (run := runs.find(job.id)) is None or (run.state == "failed" and run.finished_at is None):
            return close(runs, run or unbegun(job), reason)
        return run

    def _conclude(self, job: Job) -> None:
        run = self._ended(job, tr("the server ended during the run"))
        if run.state == "succeeded":
            self._projects.advance(job)
        elif run.state == "failed":
            log.warning("a medallion run failed", project=job.project, run=job.id, reason=run.reason)
            retry = schedule.retry_of(job, self._settings.medallion_retry_seconds, time.time())
            self._projects.advance(job, replace(job, stage="alerting"), *filter(None, [retry]))

    def _alert(self, jobs: list[Job]) -> None:
        """In threads, since a webhook or a warehouse may be slow. A job ends only after its alert."""
        for job in (each for each in jobs if each.stage == "alerting"):
            if job.id not in self._alerts and len(self._alerts) < _MOST_ALERTS:
                self._alerts[job.id] = thread = threading.Thread(target=self._tell, args=(job,), daemon=True)
                thread.start()
            elif job.id in self._alerts and not self._alerts[job.id].is_alive():
                self._projects.advance(job)
        owed = {job.id for job in jobs}
        self._alerts = {id: thread for id, thread in self._alerts.items() if id in owed}

    def _tell(self, job: Job) -> None:
        if (project := self._projects.find(job.project)) is None or (run := self._runs(job).find(job.id)) is None:
            return
        hook = self._projects.version(project, project.version or 0).document.get("on_failure")
        try:
            url = replace_secrets(hook, lambda name, _: self.secret(name))
            if url and (trouble := alert(url, run, will_retry=job.retries > 0)):
                log.error(trouble, project=job.project, run=job.id)
            if run.tasks and not run.recorded:
                with Workspace(self.root, prefix_of(job.workspace)).open(self.secret) as warehouse:
                    warehouse.commit({}, lambda catalog: mark_stale(catalog, run))
        except MedallionError:
            log.warning("the next run will mark this one's tables stale", project=job.project, run=job.id)

    def _runs(self, job: Job) -> Runs:
        return runs_of(self.root, job.workspace, job.project)
