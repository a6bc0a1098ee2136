"""The life of a project, as one token may lead it: draft, validate, publish, roll back, run and delete."""

import shutil
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from threading import Semaphore

import structlog
from pydantic import BaseModel

from duto_controlplane.errors import Conflict, PreconditionFailed, Problem
from duto_controlplane.medallions import names
from duto_controlplane.medallions.authorization import require_within
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.medallions.hosting import topics
from duto_controlplane.medallions.records import Records, RunStatus, runs_of, waiting
from duto_controlplane.medallions.review import Review, review
from duto_controlplane.medallions.run_request import RunRequest
from duto_controlplane.publishing.pipelines import named_draft
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Job, Medallion, Medallions, Summary
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.tokens import Token
from duto_controlplane.store.versioned import Document, etag
from duto_i18n import tr
from duto_medallion.base.catalog import Catalog, Stale
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.project import Project, prefix_of
from duto_medallion.run.comparison import Comparison, compare
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import secret_references

log = structlog.get_logger()


class PublishedProject(BaseModel):
    version: int
    warnings: list[Problem]


class ProjectService:
    """A project beyond the token's workspaces does not exist for it."""

    def __init__(
        self,
        token: Token,
        medallions: Medallions,
        dispatcher: Dispatcher,
        secrets: Secrets,
        owned: OwnedResources,
        locks: PipelineLocks,
    ) -> None:
        self._token = token
        self.stored = medallions
        self._dispatcher = dispatcher
        self._secrets = secrets
        self._owned = owned
        self._locks = locks

    def all(self) -> list[Medallion]:
        return [project for project in self.stored.all() if self._token.reaches(project.workspace)]

    def get(self, name: str) -> Medallion:
        if not self._token.reaches((project := self.stored.get(name)).workspace):
            raise self.stored.missing(name)
        return project

    def published(self, name: str) -> tuple[Medallion, Summary]:
        if (project := self.get(name)).published is None:
            message = tr("{name} is not published. Publish it with: duto medallion publish {name}", name=name)
            raise Conflict(message, code="not_published")
        return project, project.published

    def document(self, project: Medallion) -> Document:
        return self.stored.version(project, project.version or 0).document

    def records(self, project: Medallion) -> Records:
        return Records(self._dispatcher.root, self.stored, project)

    def save_draft(self, name: str, document: Document, expected: list[str] | None, actor: str) -> Document:
        draft = _named(name, document)
        self._require_within(draft)
        with self._lock(name):
            if (found := self.stored.find(name)) and not self._token.reaches(found.workspace):
                raise Conflict(tr('the name "{name}" is taken. Choose another', name=name), code="name_taken")
            self.stored.save_draft(name, draft, expected, actor)
        return draft

    def review(self, project: Medallion, document: Document) -> Review:
        self._require_within(document)
        found = review(document, self._secrets.names())
        if found.project:
            found.problems += _clashes(project, _summary(found.project, document), self._neighbours(document))
            known = self._owned.topics()
            found.warnings += (
                Problem(
                    code="unknown_topic",
                    path=path,
                    message=tr("no pipeline has {name}", name=name),
                    hint=tr("See: duto topics"),
                )
                for path, name in topics(document).items()
                if name not in known
            )
        return found

    def publish(self, name: str, note: str | None, expected: list[str] | None) -> PublishedProject:
        with self._lock(name):
            project = self.get(name)
            if expected is not None and not {etag(project.draft), "*"} & set(expected):
                raise PreconditionFailed(
                    tr("someone has changed the draft since you saved it. Read it, and publish again")
                )
            return self._commit(project, project.draft, "medallion.publish", note or "")

    def roll_back(self, name: str, number: int, note: str | None) -> PublishedProject:
        with self._lock(name):
            document = self.stored.version(project := self.get(name), number).document
            return self._commit(
                project, document, "medallion.rollback", note or tr("Roll back to version {number}", number=number)
            )

    def start(self, name: str, asked: RunRequest) -> RunStatus:
        with self._lock(name):
            project, summary = self.published(name)
            runs = runs_of(self._dispatcher.root, summary.workspace, name)
            request = asked.request(review(self.document(project), published=True).sound(), runs)
            job = Job(
                id=request.id,
                project=name,
                workspace=summary.workspace,
                version=project.version or 0,
                trigger=request.trigger,
                due=time.time(),
                retry_of=request.retry_of,
                only=request.only,
                backfill=request.backfill,
            )
            self._dispatcher.enqueue(job, self._token.name)
        return waiting(job)

    def compare(self, name: str, document: Document | None, rows: int) -> Comparison:
        project = self.get(name)
        draft = project.draft if document is None else _named(name, document)
        host = self._dispatcher.host(self.review(project, draft).sound().workspace)
        return compare(draft, self.document(project) if project.published else None, host, rows=rows)

    def delete(self, name: str) -> None:
        with self._lock(name):
            project = self.get(name)
            with self._dispatcher.idle(name):
                self.stored.delete(project, self._token.name)
            if summary := project.published:
                shutil.rmtree(runs_of(self._dispatcher.root, summary.workspace, name).folder, ignore_errors=True)
                self._release(name, summary.workspace, None)

    def _commit(self, project: Medallion, document: Document, action: str, note: str) -> PublishedProject:
        with self._lock(prefix_of(str(document.get("workspace"))), "workspace"):
            found = self.review(project, document)
            summary = _summary(found.sound(), document)
            self._dispatcher.host(summary.workspace)
            version = self.stored.publish(project, document, summary, actor=self._token.name, action=action, note=note)
        if project.published and (dropped := set(project.published.tables) - set(summary.tables)):
            self._release(project.name, summary.workspace, dropped)
        return PublishedProject(version=version, warnings=found.warnings)

    def _release(self, name: str, workspace: str, tables: Collection[str] | None) -> None:
        """These tables, or all the project's, keep their rows, and another project may now build them."""

        def edit(catalog: Catalog) -> None:
            stale = Stale(datetime.now(UTC), tr("the project {name} no longer builds it", name=name))
            for table, entry in catalog.tables.items():
                if entry.project == name and (tables is None or table.replace(":_rejected_", ":") in tables):
                    entry.project, entry.stale = "", stale
            if tables is None:
                catalog.dashboards.pop(name, None)

        place = Workspace(self._dispatcher.root, prefix_of(workspace))
        try:
            if place in Workspace.all(place.root):
                with place.open(self._dispatcher.secret) as warehouse:
                    warehouse.commit({}, edit)
        except MedallionError:
            log.warning("the warehouse is away, so it still holds tables as this project's", project=name)

    def _require_within(self, document: Document) -> None:
        granted = {topic for summary in self._neighbours(document).values() for topic in summary.topics}
        require_within(self._token, document, granted)

    def _neighbours(self, document: Document) -> dict[str, Summary]:
        """The published projects of its workspace, itself among them."""
        prefix = prefix_of(str(document.get("workspace")))
        published = {each.name: each.published for each in self.stored.all() if each.published}
        return {name: summary for name, summary in published.items() if prefix_of(summary.workspace) == prefix}

    def _lock(self, name: str, kind: str = "project") -> Semaphore:
        return self._locks.of(f"{kind}/{name}")


def _named(name: str, document: Document) -> Document:
    return named_draft(name, document, "project", None if names.is_project_name(name) else names.NAME_RULE)


def _summary(project: Project, document: Document) -> Summary:
    return Summary(
        workspace=project.workspace,
        tables=[str(task.table) for task in project.tasks],
        secrets=sorted(set(secret_references(document).values())),
        topics=sorted(set(topics(document).values())),
        warehouse=document["warehouse"] if project.warehouse else None,
        schedule=project.schedule,
        timezone=project.timezone,
        retries=project.retries,
    )


def _clashes(project: Medallion, new: Summary, neighbours: dict[str, Summary]) -> Iterator[Problem]:
    if project.published and (before := project.published.workspace) != new.workspace:
        message, hint = (
            tr("the project is published in the workspace {before}", before=before),
            tr("Publish it under a new name instead"),
        )
        yield Problem(code="workspace_changed", path="workspace", message=message, hint=hint)
    others = {name: summary for name, summary in neighbours.items() if name != project.name}
    for name, other in others.items():
        for index, table in enumerate(new.tables):
            if table in other.tables:
                message, hint = (
                    tr("the project {name} builds {table}", name=name, table=table),
                    tr("Rename this task, or read that table instead"),
                )
                yield Problem(code="table_taken", path=f"tasks.{index}", message=message, hint=hint)
    if name := next((name for name, other in others.items() if other.warehouse != new.warehouse), ""):
        message = tr("the project {name} keeps this workspace in another warehouse", name=name)
        hint = tr("Give the same `warehouse`, or choose another workspace")
        yield Problem(code="other_warehouse", path="warehouse", message=message, hint=hint)
