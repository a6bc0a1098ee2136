"""Stores medallion projects, and the queue of their runs."""

import time
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row

from duto_controlplane.errors import NotFound
from duto_controlplane.store.database import record_audit
from duto_controlplane.store.schema import jobs, medallions, shares
from duto_controlplane.store.versioned import Document, VersionedEntity, VersionedStore
from duto_i18n import tr


class VersionSummary(msgspec.Struct, frozen=True, kw_only=True):
    """What the server needs to know of a version without reading its document."""

    workspace: str
    tables: list[str]
    secrets: list[str]
    topics: list[str]
    warehouse: Any
    """The warehouse's settings as they were written, or None for DuckDB."""
    schedule: str | None
    timezone: str
    retries: int


@dataclass(frozen=True)
class Medallion(VersionedEntity):
    """A medallion project."""

    published: VersionSummary | None
    ticked: int
    """The second up to which every tick of its schedule has been handled."""

    @property
    def workspace(self) -> str | None:
        """Returns the published version's workspace or, until there is one, the draft's."""
        named = self.published.workspace if self.published else self.draft.get("workspace")
        return named if isinstance(named, str) else None

    def secrets(self) -> set[str]:
        return set(self.published.secrets if self.published else ())


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """A run, from when it is requested until its retries and alerts are handled. The run's own record is a file."""

    id: str
    project: str
    workspace: str
    version: int
    trigger: str
    due: float
    stage: Literal["queued", "started", "alerting"] = "queued"
    retries: int = 0
    """The number of retries that are left."""
    attempt: int = 0
    retry_of: str | None = None
    only: str | None = None
    """The one source to load, if the run is limited to one."""
    backfill: str | None = None


class Medallions(VersionedStore[Medallion]):
    table = medallions
    versions_command = "duto medallion versions"  # verbatim
    stale_plan_message = tr("the medallion project or its secrets changed meanwhile. Plan again")

    @staticmethod
    def missing(name: str) -> NotFound:
        return NotFound(tr('there is no medallion project "{name}". See them with: duto medallion list', name=name))

    def save_draft(self, name: str, draft: Document, expected: list[str] | None, actor: str) -> None:
        self._save_draft(name, {"draft": draft}, {"ticked": 0}, expected, actor, "medallion.draft.save")

    def publish(
        self, planned: Medallion, document: Document, summary: VersionSummary, *, actor: str, action: str, note: str
    ) -> int:
        """Stores the next version, and returns its number. A changed schedule starts now, and runs no past tick."""
        with self._store.write() as connection:
            current = self._add_version(
                connection, planned, document, summary, set(summary.secrets), author=actor, note=note
            )
            before = planned.published
            if before is None or (before.schedule, before.timezone) != (summary.schedule, summary.timezone):
                self._update(connection, current, ticked=max(current.ticked, int(time.time())))
            record_audit(connection, actor, action, current.name, version=current.version)
        return current.version or 0

    def delete(self, project: Medallion, actor: str) -> None:
        with self._store.write() as connection:
            self._delete(connection, project)
            connection.execute(jobs.delete().where(jobs.c.project == project.name))
            connection.execute(shares.delete().where(shares.c.project_id == project.id))
            record_audit(connection, actor, "medallion.delete", project.name)

    def jobs(self, project: str | None = None) -> list[Job]:
        """Returns the jobs, oldest first."""
        query = jobs.select() if project is None else jobs.select().where(jobs.c.project == project)
        with self._store.read() as connection:
            return [msgspec.convert(row.job, Job) for row in connection.execute(query.order_by(jobs.c.id))]

    def enqueue(self, job: Job, actor: str) -> None:
        options = {"retry_of": job.retry_of, "source": job.only, "backfill": job.backfill}
        with self._store.write(quiet=True) as connection:
            _insert_job(connection, job)
            detail = {name: value for name, value in options.items() if value is not None}
            record_audit(connection, actor, "medallion.run", job.project, run=job.id, version=job.version, **detail)

    def tick(self, project: Medallion, tick: int, job: Job) -> None:
        """Queues the run of a scheduled tick. The same transaction marks the tick as handled, so it runs once."""
        with self._store.write(quiet=True) as connection:
            current = self._find(connection, project.name)
            if current and (current.id, current.version) == (project.id, project.version) and current.ticked < tick:
                self._update(connection, current, ticked=tick)
                _insert_job(connection, job)

    def advance(self, job: Job, *successors: Job) -> None:
        """Replaces a job with its successors, unless it has been deleted."""
        with self._store.write(quiet=True) as connection:
            if connection.execute(jobs.delete().where(jobs.c.id == job.id)).rowcount:
                for each in successors:
                    _insert_job(connection, each)

    def audit(self, actor: str, action: str, target: str, **detail: Any) -> None:
        """Adds to the audit log an action that changes nothing in the store."""
        with self._store.write(quiet=True) as connection:
            record_audit(connection, actor, action, target, **detail)

    @staticmethod
    def _from_row(row: Row[Any]) -> Medallion:
        published = msgspec.convert(row.compiled, VersionSummary) if row.compiled else None
        return Medallion(row.id, row.name, row.draft, row.version, published, row.ticked)


def _insert_job(connection: Connection, job: Job) -> None:
    connection.execute(jobs.insert().values(id=job.id, project=job.project, job=msgspec.to_builtins(job)))
