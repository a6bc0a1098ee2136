"""Saves, validates, publishes, rolls back, runs and deletes medallion projects, on behalf of one token."""

import shutil
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from threading import Semaphore

import structlog
from pydantic import BaseModel

from duto_controlplane.auth.policy import Action, InWorkspace, allows
from duto_controlplane.errors import Conflict, PreconditionFailed, Problem
from duto_controlplane.medallions import names
from duto_controlplane.medallions.authorization import authorize_document
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.medallions.hosting import source_topics
from duto_controlplane.medallions.records import RunRecords, RunStatus, queued_status, runs_of
from duto_controlplane.medallions.run_request import RunRequest
from duto_controlplane.medallions.validation import ValidationResult, validate_document
from duto_controlplane.publishing.pipelines import named_draft
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Job, Medallion, Medallions, VersionSummary
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.tokens import Token
from duto_controlplane.store.versioned import Document, etag
from duto_i18n import plain, tr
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
    """Acts on projects for one token. A project outside the token's workspaces is treated as one that does not exist.

    The route has already checked that the token's role allows the operation.
    """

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
        return [project for project in self.stored.all() if self._is_visible(project)]

    def get(self, name: str) -> Medallion:
        project = self.stored.get(name)
        if not self._is_visible(project):
            raise self.stored.missing(name)
        return project

    def get_published(self, name: str) -> tuple[Medallion, VersionSummary]:
        """Returns a project with the summary of its published version, or raises `Conflict` if it has none."""
        if (project := self.get(name)).published is None:
            message = tr("{name} is not published. Publish it with: duto medallion publish {name}", name=name)
            raise Conflict(message, code="not_published")
        return project, project.published

    def run_records(self, project: Medallion) -> RunRecords:
        return RunRecords(self._dispatcher.root, self.stored, project)

    def save_draft(self, name: str, document: Document, expected: list[str] | None, actor: str) -> Document:
        draft = _with_name(name, document)
        self._authorize(draft)
        with self._lock(name):
            if (existing := self.stored.find(name)) and not self._is_visible(existing):
                raise Conflict(tr('the name "{name}" is taken. Choose another', name=name), code="name_taken")
            self.stored.save_draft(name, draft, expected, actor)
        return draft

    def validate(self, project: Medallion, document: Document) -> ValidationResult:
        """Validates a document by itself, and against the secrets, topics and other projects of this server."""
        self._authorize(document)
        result = validate_document(document, self._secrets.names())
        if result.project:
            summary = _summarize(result.project, document)
            result.problems += _workspace_conflicts(project, summary, self._published_in_workspace(document))
            existing_topics = self._owned.topics()
            for path, topic in source_topics(document).items():
                if topic not in existing_topics:
                    message = tr("no pipeline has the topic {topic}", topic=topic)
                    hint = tr("See the topics with: duto topics")
                    result.warnings.append(Problem(code="unknown_topic", path=path, message=message, hint=hint))
        return result

    def publish(self, name: str, note: str | None, expected: list[str] | None) -> PublishedProject:
        """Publishes the draft. With `expected`, it does so only if the draft has one of those ETags."""
        with self._lock(name):
            project = self.get(name)
            if expected is not None and not {etag(project.draft), "*"} & set(expected):
                raise PreconditionFailed(
                    tr("someone has changed the draft since you saved it. Read it, and publish again")
                )
            return self._add_version(project, project.draft, "medallion.publish", note or "")

    def roll_back(self, name: str, number: int, note: str | None) -> PublishedProject:
        with self._lock(name):
            project = self.get(name)
            document = self.stored.version(project, number).document
            note = note or f"Roll back to version {number}"  # verbatim: it is stored
            return self._add_version(project, document, "medallion.rollback", note)

    def start_run(self, name: str, run_request: RunRequest) -> RunStatus:
        """Queues a run of the published version."""
        with self._lock(name):
            project, summary = self.get_published(name)
            runs = runs_of(self._dispatcher.root, summary.workspace, name)
            parsed = validate_document(self._published_document(project), published=True).require_valid()
            request = run_request.resolve(parsed, runs)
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
        return queued_status(job)

    def compare(self, name: str, document: Document | None, rows: int) -> Comparison:
        """Compares the tables that this document, or else the draft, builds with those of the published version."""
        project = self.get(name)
        draft = project.draft if document is None else _with_name(name, document)
        host = self._dispatcher.host(self.validate(project, draft).require_valid().workspace)
        return compare(draft, self._published_document(project) if project.published else None, host, rows=rows)

    def delete(self, name: str) -> None:
        with self._lock(name):
            project = self.get(name)
            with self._dispatcher.holding_idle(name):
                self.stored.delete(project, self._token.name)
            if summary := project.published:
                shutil.rmtree(runs_of(self._dispatcher.root, summary.workspace, name).folder, ignore_errors=True)
                self._release_tables(name, summary.workspace, None)

    def _is_visible(self, project: Medallion) -> bool:
        return allows(self._token, Action.READ_PROJECT, InWorkspace(project.workspace))

    def _published_document(self, project: Medallion) -> Document:
        return self.stored.version(project, project.version or 0).document

    def _add_version(self, project: Medallion, document: Document, action: str, note: str) -> PublishedProject:
        # The workspace's lock keeps two projects from claiming the same table at once.
        with self._lock(prefix_of(str(document.get("workspace"))), "workspace"):
            result = self.validate(project, document)
            summary = _summarize(result.require_valid(), document)
            self._dispatcher.host(summary.workspace)  # This creates the folder for the workspace's files.
            version = self.stored.publish(project, document, summary, actor=self._token.name, action=action, note=note)
        if project.published and (dropped := set(project.published.tables) - set(summary.tables)):
            self._release_tables(project.name, summary.workspace, dropped)
        return PublishedProject(version=version, warnings=result.warnings)

    def _release_tables(self, name: str, workspace_name: str, tables: Collection[str] | None) -> None:
        """Marks these tables, or all of the project's, as stale, and lets another project build them. Rows stay."""

        def release(catalog: Catalog) -> None:
            stale = Stale(datetime.now(UTC), plain(tr("the project {name} no longer builds it", name=name)))
            for table, entry in catalog.tables.items():
                if entry.project == name and (tables is None or table.replace(":_rejected_", ":") in tables):
                    entry.project, entry.stale = "", stale
            if tables is None:
                catalog.dashboards.pop(name, None)

        workspace = Workspace(self._dispatcher.root, prefix_of(workspace_name))
        try:
            if workspace in Workspace.all(workspace.root):
                with workspace.open(self._dispatcher.secret) as warehouse:
                    warehouse.commit({}, release)
        except MedallionError:
            log.warning("the warehouse is unavailable, so it still lists tables as this project's", project=name)

    def _authorize(self, document: Document) -> None:
        projects = self._published_in_workspace(document).values()
        authorize_document(self._token, document, {topic for summary in projects for topic in summary.topics})

    def _published_in_workspace(self, document: Document) -> dict[str, VersionSummary]:
        """Returns the published projects of the document's workspace, by name. They may include its own."""
        prefix = prefix_of(str(document.get("workspace")))
        published = {project.name: project.published for project in self.stored.all() if project.published}
        return {name: summary for name, summary in published.items() if prefix_of(summary.workspace) == prefix}

    def _lock(self, name: str, kind: str = "project") -> Semaphore:
        return self._locks.of(f"{kind}/{name}")


def _with_name(name: str, document: Document) -> Document:
    return named_draft(name, document, "project", None if names.is_project_name(name) else names.NAME_RULE)


def _summarize(project: Project, document: Document) -> VersionSummary:
    return VersionSummary(
        workspace=project.workspace,
        tables=[str(task.table) for task in project.tasks],
        secrets=sorted(set(secret_references(document).values())),
        topics=sorted(set(source_topics(document).values())),
        warehouse=document["warehouse"] if project.warehouse else None,
        schedule=project.schedule,
        timezone=project.timezone,
        retries=project.retries,
    )


def _workspace_conflicts(
    project: Medallion, new: VersionSummary, published: dict[str, VersionSummary]
) -> Iterator[Problem]:
    """Checks a new version against the project's own workspace and against the other projects in it."""
    if project.published and project.published.workspace != new.workspace:
        message = tr("the project is published in the workspace {workspace}", workspace=project.published.workspace)
        hint = tr("Publish it under a new name instead")
        yield Problem(code="workspace_changed", path="workspace", message=message, hint=hint)
    others = {name: summary for name, summary in published.items() if name != project.name}
    for name, other in others.items():
        for index, table in enumerate(new.tables):
            if table in other.tables:
                message = tr("the project {name} builds {table}", name=name, table=table)
                hint = tr("Rename this task, or read that table instead")
                yield Problem(code="table_taken", path=f"tasks.{index}", message=message, hint=hint)
    if name := next((name for name, other in others.items() if other.warehouse != new.warehouse), ""):
        message = tr("the project {name} keeps this workspace in another warehouse", name=name)
        hint = tr("Give the same `warehouse`, or choose another workspace")
        yield Problem(code="other_warehouse", path="warehouse", message=message, hint=hint)
