"""Projects: their drafts, versions and status."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from pydantic import BaseModel

from duto_controlplane.api.dependencies import MEMBER_EDITORS, MEMBERS, Member, Name, Number, Running
from duto_controlplane.api.drafts import Expected, add_history_routes
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.auth.masking import masked_project
from duto_controlplane.medallions.records import RunStatus
from duto_controlplane.medallions.review import ProjectValidation
from duto_controlplane.medallions.schedule import next_tick
from duto_controlplane.medallions.service import ProjectService, PublishedProject
from duto_controlplane.publishing.pipelines import VersionNote
from duto_controlplane.store.medallions import Medallion
from duto_medallion.model.project import Project

router = APIRouter(tags=["medallions"], dependencies=MEMBERS)
_projects = APIRouter(prefix="/medallions")


async def _life(platform: Running, token: Member) -> ProjectService:
    return ProjectService(
        token, platform.medallions, platform.dispatcher, platform.secrets, platform.owned, platform.locks
    )


Life = Annotated[ProjectService, Depends(_life)]


class ProjectStatus(BaseModel):
    name: str
    workspace: str | None
    version: int | None
    schedule: str | None
    timezone: str | None
    next_run: datetime | None
    last_run: RunStatus | None
    """The last that has begun, without its events."""


@router.get("/medallion-schema")
def get_project_schema() -> dict[str, Any]:
    """The JSON Schema of a project's document."""
    return Project.model_json_schema()


@_projects.get("")
def list_projects(life: Life, window: Paged) -> Page[ProjectStatus]:
    projects, cursor = window.by_name(life.all(), lambda project: project.name)
    return Page(items=[_status(life, project) for project in projects], next=cursor)


@_projects.get("/{name}")
def get_project(name: Name, life: Life) -> ProjectStatus:
    return _status(life, life.get(name))


@_projects.delete("/{name}", status_code=204, dependencies=MEMBER_EDITORS)
def delete_project(name: Name, life: Life) -> None:
    """Its draft, versions, runs and dashboard go. Its tables stay, marked stale. 409 while it runs."""
    life.delete(name)


@_projects.post("/{name}/validate")
def validate_project(name: Name, life: Life) -> ProjectValidation:
    project = life.get(name)
    return life.review(project, project.draft).validation()


@_projects.post("/{name}/publish", status_code=201, dependencies=MEMBER_EDITORS)
def publish_project(name: Name, life: Life, expected: Expected, body: VersionNote | None = None) -> PublishedProject:
    """422 with `problems`. It runs nothing."""
    return life.publish(name, body.note if body else None, expected)


@_projects.post("/{name}/versions/{n}/publish", status_code=201, dependencies=MEMBER_EDITORS)
def roll_back_project(name: Name, n: Number, life: Life, body: VersionNote | None = None) -> PublishedProject:
    """Publish an old version again as a new one. The draft is left alone."""
    return life.roll_back(name, n, body.note if body else None)


def _status(life: ProjectService, project: Medallion) -> ProjectStatus:
    last = next((run for run in life.records(project).newest() if run.state != "queued"), None)
    published = project.published
    return ProjectStatus.model_validate(
        {
            "name": project.name,
            "workspace": project.workspace,
            "version": project.version,
            "schedule": published and published.schedule,
            "timezone": published and published.timezone,
            "next_run": next_tick(project),
            "last_run": last and last.model_copy(update={"events": []}),
        }
    )


add_history_routes(_projects, _life, "project_", masked_project)
router.include_router(_projects)
