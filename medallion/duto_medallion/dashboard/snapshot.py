"""Defines a published dashboard, which holds the figures of every tile so that showing it runs no query."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from duto_medallion.base.catalog import Catalog
from duto_medallion.base.tables import Table
from duto_medallion.model.tiles import Format, Kind
from duto_medallion.profiles.drift import Drift, drift
from duto_medallion.profiles.listing import ListedColumn, Staleness
from duto_medallion.profiles.masking import MASK, Masks


class DrawnTile(BaseModel):
    """Holds a tile's settings, with the rows that it shows."""

    title: str
    mart: str
    kind: Kind
    x: str | None = None
    y: str | None = None
    format: Format
    currency: str
    columns: list[ListedColumn] = []
    rows: list[dict[str, Any]] = []
    """The tile's rows, in which decimals, dates and times are text."""
    total_rows: int = 0
    truncated: bool = False
    """Whether some rows or columns of the mart did not fit."""
    reason: str | None = None
    """The reason why the tile is empty."""
    built_at: datetime | None = None
    stale: Staleness | None = None
    drift: Drift = Drift()


class Dashboard(BaseModel):
    project: str
    published: bool = False
    published_at: datetime | None = None
    run: str | None = None
    kpis: dict[str, Any] = {}
    tiles: list[DrawnTile] = []


def read_dashboard(catalog: Catalog, project: str) -> Dashboard:
    """Returns the figures as last published, with the current stale marks, drift and masks."""
    if project not in catalog.dashboards:
        return Dashboard(project=project)
    dashboard, masks = Dashboard.model_validate(catalog.dashboards[project]), Masks(catalog)
    for tile in dashboard.tiles:
        table = Table("gold", tile.mart)
        if entry := catalog.tables.get(str(table)):
            tile.stale = Staleness.of(entry, table, masks) or tile.stale
            tile.drift = drift(catalog, table, masks)
            for column in masks.shape(table).columns:
                if column.pii or column.hidden:
                    _apply_later_mark(dashboard, tile, column.name, hidden=column.hidden)
    return dashboard


def _apply_later_mark(dashboard: Dashboard, tile: DrawnTile, name: str, *, hidden: bool) -> None:
    """Masks or removes a column in a tile and in the KPIs, since it may have been marked after the last refresh."""
    if not any(column.name == name for column in tile.columns):
        return
    if tile.kind == "kpi":
        dashboard.kpis = {
            key: value for key, value in dashboard.kpis.items() if key not in (name, f"{tile.mart}.{name}")
        }
    if hidden:
        tile.columns = [column for column in tile.columns if column.name != name]
        tile.x, tile.y = (None if axis == name else axis for axis in (tile.x, tile.y))
    tile.rows = [
        {each.name: MASK if each.name == name else row[each.name] for each in tile.columns} for row in tile.rows
    ]
