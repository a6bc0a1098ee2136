"""Serves medallion projects: their status, drafts and versions."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from duto_controlplane.api.dependencies import Name, Number, ProjectServiceDep, needs
from duto_controlplane.api.drafts import ExpectedETags, add_draft_and_version_routes
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.masking import masked_project
from duto_controlplane.auth.policy import Action
from duto_controlplane.medallions.records import RunStatus
from duto_controlplane.medallions.schedule import next_tick
from duto_controlplane.medallions.service import ProjectService, PublishedProject
from duto_controlplane.medallions.validation import ProjectValidation
from duto_controlplane.publishing.pipelines import VersionNote
from duto_controlplane.store.medallions import Medallion
from duto_medallion.model.project import Project

router = APIRouter(tags=["medallions"])
_projects = APIRouter(prefix="/medallions")


class ProjectStatus(BaseModel):
    name: str
    workspace: str | None
    version: int | None
    schedule: str | None
    timezone: str | None
    next_run: datetime | None
    last_run: RunStatus | None
    """The last run that has started, without its events."""


@router.get("/medallion-schema", dependencies=[needs(Action.READ_PROJECT)])
def get_project_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a project's document."""
    return Project.model_json_schema()


@_projects.get("", dependencies=[needs(Action.READ_PROJECT)])
def list_projects(service: ProjectServiceDep, paging: Paging) -> Page[ProjectStatus]:
    """Lists the projects by name, each with its last run and the time of its next."""
    projects, cursor = paging.page_by_name(service.all(), lambda project: project.name)
    return Page(items=[_status(service, project) for project in projects], next=cursor)


@_projects.get("/{name}", dependencies=[needs(Action.READ_PROJECT)])
def get_project(name: Name, service: ProjectServiceDep) -> ProjectStatus:
    """Returns a project's version, its schedule and its last run."""
    return _status(service, service.get(name))


@_projects.delete("/{name}", status_code=204, dependencies=[needs(Action.CHANGE_PROJECT)])
def delete_project(name: Name, service: ProjectServiceDep) -> None:
    """Deletes a project's draft, versions, runs and dashboard. It answers 409 while the project is running.

    Its tables stay, and are marked stale.
    """
    service.delete(name)


@_projects.post("/{name}/validate", dependencies=[needs(Action.READ_PROJECT)])
def validate_project(name: Name, service: ProjectServiceDep) -> ProjectValidation:
    """Lists the draft's problems and warnings."""
    project = service.get(name)
    return service.validate(project, project.draft).report()


@_projects.post("/{name}/publish", status_code=201, dependencies=[needs(Action.CHANGE_PROJECT)])
def publish_project(
    name: Name, service: ProjectServiceDep, expected: ExpectedETags, body: VersionNote | None = None
) -> PublishedProject:
    """Publishes the draft as a new version, and starts no run. It answers 422 with `problems` for an invalid draft."""
    return service.publish(name, body.note if body else None, expected)


@_projects.post("/{name}/versions/{n}/publish", status_code=201, dependencies=[needs(Action.CHANGE_PROJECT)])
def roll_back_project(
    name: Name, n: Number, service: ProjectServiceDep, body: VersionNote | None = None
) -> PublishedProject:
    """Publishes an old version again as a new one. The draft does not change."""
    return service.roll_back(name, n, body.note if body else None)


def _status(service: ProjectService, project: Medallion) -> ProjectStatus:
    last_run = next((run for run in service.run_records(project).newest() if run.state != "queued"), None)
    published = project.published
    return ProjectStatus.model_validate(
        {
            "name": project.name,
            "workspace": project.workspace,
            "version": project.version,
            "schedule": published and published.schedule,
            "timezone": published and published.timezone,
            "next_run": next_tick(project),
            "last_run": last_run and last_run.model_copy(update={"events": []}),
        }
    )


async def _draft_service(service: ProjectServiceDep) -> object:
    return service


add_draft_and_version_routes(
    _projects,
    _draft_service,
    read=Action.READ_PROJECT,
    change=Action.CHANGE_PROJECT,
    mask=masked_project,
    qualifier="project_",
)
router.include_router(_projects)
