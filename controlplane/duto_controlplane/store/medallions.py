"""Medallion projects, and the runs that the server owes them."""

import time
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row

from duto_controlplane.store.database import record
from duto_controlplane.store.schema import jobs, medallions, shares
from duto_controlplane.store.versioned import Document, Subject, Versioned
from duto_i18n import tr


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """What the server needs of a version without reading its document."""

    workspace: str
    tables: list[str]
    secrets: list[str]
    topics: list[str]
    warehouse: Any
    """As it was written; None for DuckDB."""
    schedule: str | None
    timezone: str
    retries: int


@dataclass(frozen=True)
class Medallion(Subject):
    published: Summary | None
    ticked: int
    """No tick of its schedule up to this second is still to run."""

    @property
    def workspace(self) -> str | None:
        """Until it is published, the draft's, if that names one."""
        named = self.published.workspace if self.published else self.draft.get("workspace")
        return named if isinstance(named, str) else None

    def secrets(self) -> set[str]:
        return set(self.published.secrets if self.published else ())


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """A run, from when it is asked for until all that follows from it is done. Its record is a file."""

    id: str
    project: str
    workspace: str
    version: int
    trigger: str
    due: float
    stage: Literal["queued", "started", "alerting"] = "queued"
    retries: int = 0
    """How many are left."""
    attempt: int = 0
    retry_of: str | None = None
    only: str | None = None
    backfill: str | None = None


class Medallions(Versioned[Medallion]):
    table = medallions
    noun = tr("medallion project")
    lists_them = tr("duto medallion list")
    lists_versions = tr("duto medallion versions")

    def save_draft(self, name: str, draft: Document, expected: list[str] | None, actor: str) -> None:
        self._save_draft(name, {"draft": draft}, {"ticked": 0}, expected, actor, "medallion.draft.save")

    def publish(
        self, planned: Medallion, document: Document, summary: Summary, *, actor: str, action: str, note: str
    ) -> int:
        """A new schedule begins now: it owes nothing for the past."""
        with self._store.write() as connection:
            now = self._add_version(
                connection, planned, document, summary, set(summary.secrets), author=actor, note=note
            )
            before = planned.published
            if before is None or (before.schedule, before.timezone) != (summary.schedule, summary.timezone):
                self._update(connection, now, ticked=max(now.ticked, int(time.time())))
            record(connection, actor, action, now.name, version=now.version)
        return now.version or 0

    def delete(self, project: Medallion, actor: str) -> None:
        with self._store.write() as connection:
            self._delete(connection, project)
            connection.execute(jobs.delete().where(jobs.c.project == project.name))
            connection.execute(shares.delete().where(shares.c.project_id == project.id))
            record(connection, actor, "medallion.delete", project.name)

    def jobs(self, project: str | None = None) -> list[Job]:
        """Oldest first."""
        query = jobs.select() if project is None else jobs.select().where(jobs.c.project == project)
        with self._store.read() as connection:
            return [msgspec.convert(row.job, Job) for row in connection.execute(query.order_by(jobs.c.id))]

    def enqueue(self, job: Job, actor: str) -> None:
        given = {"retry_of": job.retry_of, "source": job.only, "backfill": job.backfill}
        with self._store.write(quiet=True) as connection:
            _put(connection, job)
            detail = {name: value for name, value in given.items() if value is not None}
            record(connection, actor, "medallion.run", job.project, run=job.id, version=job.version, **detail)

    def tick(self, project: Medallion, tick: int, job: Job) -> None:
        """The tick is spent in the transaction that queues its run, so it runs once."""
        with self._store.write(quiet=True) as connection:
            now = self._find(connection, project.name)
            if now and (now.id, now.version) == (project.id, project.version) and now.ticked < tick:
                self._update(connection, now, ticked=tick)
                _put(connection, job)

    def advance(self, job: Job, *successors: Job) -> None:
        """Replace a job with these, unless it has gone."""
        with self._store.write(quiet=True) as connection:
            if connection.execute(jobs.delete().where(jobs.c.id == job.id)).rowcount:
                for each in successors:
                    _put(connection, each)

    def audit(self, actor: str, action: str, target: str, **detail: Any) -> None:
        """For a deed that is not done in the store."""
        with self._store.write(quiet=True) as connection:
            record(connection, actor, action, target, **detail)

    @staticmethod
    def _read(row: Row[Any]) -> Medallion:
        published = msgspec.convert(row.compiled, Summary) if row.compiled else None
        return Medallion(row.id, row.name, row.draft, row.version, published, row.ticked)


def _put(connection: Connection, job: Job) -> None:
    connection.execute(jobs.insert().values(id=job.id, project=job.project, job=msgspec.to_builtins(job)))
