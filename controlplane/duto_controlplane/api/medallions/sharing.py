"""Shares a project's dashboard by a key, and serves a shared dashboard without a token."""

import asyncio
from datetime import datetime
from typing import Any

import structlog
from fastapi import APIRouter, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import (
    PUBLIC,
    Actor,
    DispatcherDep,
    Name,
    ProjectsDep,
    ProjectServiceDep,
    SharesDep,
    needs,
)
from duto_controlplane.auth.policy import Action
from duto_controlplane.errors import NotFound, ServiceUnavailable
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.medallions.results import ProjectResults
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.shares import Shares, Sharing
from duto_i18n import tr
from duto_medallion.base.tables import ColumnType
from duto_medallion.dashboard.snapshot import Dashboard, DrawnTile
from duto_medallion.model.project import prefix_of
from duto_medallion.model.tiles import Format, Kind, Tile
from duto_medallion.warehouses.workspace import Workspace

log = structlog.get_logger()
router = APIRouter(prefix="/medallions/{name}/share", tags=["medallion sharing"])  # verbatim
public_router = APIRouter(tags=["medallion sharing"])  # verbatim

_public_readers = asyncio.Semaphore(4)
"""Limits how many of the server's threads, and of a warehouse's connections, readers without a token can hold."""


class SharedKey(BaseModel):
    key: str
    """It is shown only in this answer. The console shows the dashboard at `/shared/{key}`."""


class SharedColumn(BaseModel):
    name: str
    type: ColumnType
    pii: bool


class SharedTile(BaseModel):
    """The public part of a tile. It leaves out the reasons for failures, which may name a host."""

    # The fields are listed one by one, so that a field that is added to tiles does not become public.
    title: str
    kind: Kind
    x: str | None
    y: str | None
    format: Format
    currency: str
    columns: list[SharedColumn]
    rows: list[dict[str, Any]]
    total_rows: int
    truncated: bool
    stale_since: datetime | None
    quebra: bool

    @classmethod
    def of(cls, tile: DrawnTile) -> "SharedTile":
        health = {"stale_since": tile.stale and tile.stale.since, "quebra": tile.drift.severity == "quebra"}
        return cls.model_validate(tile.model_dump() | health)


class SharedDashboard(BaseModel):
    project: str
    published_at: datetime | None
    tiles: list[SharedTile]


@router.get("", dependencies=[needs(Action.READ_PROJECT)])
def get_sharing(name: Name, service: ProjectServiceDep, shares: SharesDep) -> Sharing:
    """Returns whether the dashboard is shared, by whom and since when."""
    return shares.of(service.get(name))


@router.post("", status_code=201, dependencies=[needs(Action.CHANGE_PROJECT)])
def share_dashboard(name: Name, actor: Actor, service: ProjectServiceDep, shares: SharesDep) -> SharedKey:
    """Creates a key with which anyone may read the dashboard. An earlier key stops working."""
    project, _ = service.get_published(name)
    return SharedKey(key=shares.share(project, actor))


@router.delete("", status_code=204, dependencies=[needs(Action.CHANGE_PROJECT)])
def unshare_dashboard(name: Name, actor: Actor, service: ProjectServiceDep, shares: SharesDep) -> None:
    """Revokes the dashboard's key."""
    shares.unshare(service.get(name), actor)


@public_router.get("/shared/{key}", dependencies=[PUBLIC])
async def get_shared_dashboard(
    key: Name, shares: SharesDep, projects: ProjectsDep, dispatcher: DispatcherDep, response: Response
) -> SharedDashboard:
    """Returns a shared dashboard, with PII masked. It needs no token, so an error gives no details."""
    try:
        async with _public_readers:
            dashboard = await run_in_threadpool(_read_dashboard, key, shares, projects, dispatcher)
    except Exception as error:
        log.warning("a shared dashboard could not be read", error=type(error).__name__)
        raise ServiceUnavailable(tr("the dashboard cannot be read now. Try again later")) from None
    if dashboard is None:
        raise NotFound(tr("this link opens no dashboard. Ask its owner for a new one"))
    response.headers["Cache-Control"] = "no-store"
    tiles = list(map(SharedTile.of, dashboard.tiles))
    return SharedDashboard(project=dashboard.project, published_at=dashboard.published_at, tiles=tiles)


def _read_dashboard(key: str, shares: Shares, projects: Medallions, dispatcher: Dispatcher) -> Dashboard | None:
    name = shares.project_for_key(key)
    project = projects.find(name) if name else None
    if project is None or project.published is None:
        return None
    workspace = Workspace(dispatcher.root, prefix_of(project.published.workspace))
    dashboard = ProjectResults(workspace, project.name, dispatcher.secret).dashboard()
    # The tiles are those of the last run. One that a later version has removed must no longer be public.
    document = projects.version(project, project.version or 0).document
    current = {(tile.title, tile.mart) for tile in map(Tile.model_validate, document.get("dashboard") or ())}
    tiles = [tile for tile in dashboard.tiles if (tile.title, tile.mart) in current]
    return dashboard.model_copy(update={"tiles": tiles})
