"""Sharing a dashboard, and reading a shared one without a token."""

import asyncio
from datetime import datetime
from typing import Any

import structlog
from fastapi import APIRouter, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import MEMBERS, MemberEditor, Name, Running
from duto_controlplane.api.medallions.projects import Life
from duto_controlplane.errors import NotFound, ServiceUnavailable
from duto_controlplane.medallions.results import Results
from duto_controlplane.platform import Platform
from duto_controlplane.store.shares import Shares, Sharing
from duto_i18n import tr
from duto_medallion.base.tables import ColumnType
from duto_medallion.dashboard.snapshot import Dashboard, DrawnTile
from duto_medallion.model.project import prefix_of
from duto_medallion.model.tiles import Format, Kind, Tile
from duto_medallion.warehouses.workspace import Workspace

log = structlog.get_logger()
router = APIRouter(prefix="/medallions/{name}/share", tags=[tr("medallion sharing")], dependencies=MEMBERS)
public = APIRouter(tags=[tr("medallion sharing")])

_turns = asyncio.Semaphore(4)
"""Readers without a token hold no more of the server's threads, or of a warehouse's connections."""


class SharedKey(BaseModel):
    key: str
    """Shown this once. The console's page is `/shared/{key}`."""


class SharedColumn(BaseModel):
    name: str
    type: ColumnType
    pii: bool


class SharedTile(BaseModel):
    """It names its fields, so that nothing is made public by being added to a tile. A reason may name a host."""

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
        marks = {"stale_since": tile.stale and tile.stale.since, "quebra": tile.drift.severity == "quebra"}
        return cls.model_validate(tile.model_dump() | marks)


class SharedDashboard(BaseModel):
    project: str
    published_at: datetime | None
    tiles: list[SharedTile]


@router.get("")
def get_sharing(name: Name, life: Life, platform: Running) -> Sharing:
    return Shares(platform.store).of(life.get(name))


@router.post("", status_code=201)
def share_dashboard(name: Name, token: MemberEditor, life: Life, platform: Running) -> SharedKey:
    """Makes a key with which anyone may read the dashboard. An earlier key stops working."""
    project, _ = life.published(name)
    return SharedKey(key=Shares(platform.store).share(project, token.name))


@router.delete("", status_code=204)
def unshare_dashboard(name: Name, token: MemberEditor, life: Life, platform: Running) -> None:
    Shares(platform.store).unshare(life.get(name), token.name)


@public.get("/shared/{key}")
async def get_shared_dashboard(key: Name, platform: Running, response: Response) -> SharedDashboard:
    """Needs no token. Its tiles are masked, and an error never says more than that it failed."""
    try:
        async with _turns:
            found = await run_in_threadpool(_read, platform, key)
    except Exception as error:
        log.warning("a shared dashboard could not be read", error=type(error).__name__)
        raise ServiceUnavailable(tr("the dashboard cannot be read now. Try again later")) from None
    if found is None:
        raise NotFound(tr("this link opens no dashboard. Ask its owner for a new one"))
    response.headers["Cache-Control"] = "no-store"
    tiles = list(map(SharedTile.of, found.tiles))
    return SharedDashboard(project=found.project, published_at=found.published_at, tiles=tiles)


def _read(platform: Platform, key: str) -> Dashboard | None:
    name = Shares(platform.store).opened_by(key)
    project = platform.medallions.find(name) if name else None
    if project is None or project.published is None:
        return None
    host = platform.dispatcher
    found = Results(Workspace(host.root, prefix_of(project.published.workspace)), project.name, host.secret).dashboard()
    # The tiles are those of the last run, and a later version may have taken some away.
    document = platform.medallions.version(project, project.version or 0).document
    kept = {(tile.title, tile.mart) for tile in map(Tile.model_validate, document.get("dashboard") or ())}
    return found.model_copy(update={"tiles": [tile for tile in found.tiles if (tile.title, tile.mart) in kept]})
