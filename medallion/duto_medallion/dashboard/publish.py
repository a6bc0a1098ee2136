"""Publishes the dashboard, as a run's last step, by reading each tile's rows from its mart."""

from collections import Counter
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

import msgspec
from sqlglot import exp

from duto_i18n import plain, tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.dashboard.snapshot import Dashboard, DrawnTile
from duto_medallion.model.tiles import Tile
from duto_medallion.profiles.drift import drift
from duto_medallion.profiles.listing import ListedColumn, Staleness
from duto_medallion.profiles.masking import Masks, masked, visible
from duto_medallion.sql.dialects import Dialect, ordered
from duto_medallion.state.context import Context
from duto_medallion.warehouses.base import Warehouse, select_all

MAX_ROWS = {"kpi": 1, "bar": 100, "line": 1000, "table": 200}
MAX_COLUMNS = 50
MAX_VALUE_LENGTH = 200
MAX_BYTES = 1024 * 1024
"""The size limit of all tiles' rows together. Each tile gets an equal share."""

_NUMBERS = ("integer", "decimal", "float")


def publish_dashboard(context: Context, run_id: str) -> dict[str, Any]:
    """Stores the dashboard, and returns its KPIs. A tile that cannot be drawn is empty, and is a warning of the run."""
    project, masks = context.project, Masks(context.warehouse.catalog)
    tiles = [_draw(context, tile, masks) for tile in project.dashboard]
    kpis = _kpis(tiles)
    dashboard = Dashboard(
        project=project.name, published=True, published_at=datetime.now(UTC), run=run_id, kpis=kpis, tiles=tiles
    )
    stored = msgspec.to_builtins(dashboard.model_dump(), enc_hook=plain)

    def edit(catalog: Catalog) -> None:
        catalog.dashboards[project.name] = stored

    context.warehouse.commit({}, edit)
    return kpis


def _draw(context: Context, tile: Tile, masks: Masks) -> DrawnTile:
    warehouse, catalog = context.warehouse, context.warehouse.catalog
    drawn = DrawnTile(**tile.model_dump(exclude={"x", "y"}))
    if (entry := catalog.tables.get(str(tile.table))) is None:
        drawn.reason = tr("{table} has never been built", table=tile.table)
    else:
        drawn.built_at, drawn.total_rows = entry.built_at, entry.rows
        drawn.stale, drawn.drift = Staleness.of(entry, tile.table, masks), drift(catalog, tile.table, masks)
        mart = Relation(warehouse.relation(tile.table).table, masks.shape(tile.table), entry.rows)
        if (reason := _reason_not_drawn(tile, mart)) is None:
            _read_rows(drawn, warehouse, tile, mart, MAX_BYTES // len(context.project.dashboard))
        drawn.reason = reason
    if drawn.reason:
        context.warn(tr('the tile "{title}" is empty: {reason}', title=tile.title, reason=drawn.reason))
    return drawn


def _reason_not_drawn(tile: Tile, mart: Relation) -> str | None:
    """Says why a tile cannot be drawn. An absent column and a hidden one get the same reason, which names neither."""
    columns = {column.name: column for column in visible(mart.shape)}
    for axis, name in (("x", tile.x), ("y", tile.y)):
        if name is not None and name not in columns:
            return tr(
                "its `{axis}` is not a column of {table}. Choose from: {columns}",
                axis=axis,
                table=tile.table,
                columns=", ".join(list(columns)[:MAX_COLUMNS]),
            )
    if tile.kind in ("bar", "line") and tile.y and columns[tile.y].type not in _NUMBERS:
        return tr(
            "a {kind} needs a number as its `y`, and {column} is {type}",
            kind=tile.kind,
            column=tile.y,
            type=columns[tile.y].type,
        )
    if tile.kind == "kpi" and mart.rows > 1:
        return tr("a kpi needs a mart of one row, and {table} has {rows:,}", table=tile.table, rows=mart.rows)
    return None


def _read_rows(drawn: DrawnTile, warehouse: Warehouse, tile: Tile, mart: Relation, max_bytes: int) -> None:
    wanted = _columns(tile, mart)
    columns = wanted[:MAX_COLUMNS]
    # PII columns are never read, so their values cannot affect even the order.
    names = [column.name for column in columns if not column.pii]
    query = select_all(mart.table, names).select(exp.convert(1)).limit(MAX_ROWS[tile.kind])
    fetched = warehouse.fetch(query.order_by(*_order(tile, mart.shape, names, warehouse.dialect))).rows
    rows = [masked(columns, dict(zip(names, values, strict=False)), MAX_VALUE_LENGTH) for values in fetched]
    sizes = accumulate(len(msgspec.json.encode(row)) for row in rows)
    rows = [row for row, size in zip(rows, sizes, strict=True) if size <= max_bytes]
    drawn.x, drawn.y, drawn.columns = tile.x, tile.y, list(map(ListedColumn.of, columns))
    drawn.rows = rows[::-1] if tile.kind == "line" else rows
    drawn.truncated = len(rows) < mart.rows or len(columns) < len(wanted)


def _columns(tile: Tile, mart: Relation) -> list[Column]:
    columns = visible(mart.shape)
    if tile.kind == "table" or tile.y is None:
        return columns
    return [column for column in columns if column.name in (tile.x, tile.y)]


def _order(tile: Tile, shape: Shape, names: list[str], dialect: Dialect) -> list[exp.Ordered]:
    """Sorts the most important rows first, since the rest may be left out: a bar's largest, a line's latest."""
    leading = {"bar": [tile.y], "line": [tile.x]}.get(tile.kind, [])
    first = ordered((name for name in leading if name in names), shape, dialect, descending=True)
    rest = dict.fromkeys(name for name in (tile.x, *(shape.grain or ()), *names) if name in names)
    return [*first, *ordered(rest, shape, dialect)]


def _kpis(tiles: list[DrawnTile]) -> dict[str, Any]:
    """Returns the KPIs by column, or by `mart.column` where names clash. A stale mart's figures are left out."""
    figures = {
        (tile.mart, column.name): tile.rows[0][column.name]
        for tile in tiles
        if tile.kind == "kpi" and tile.rows and not tile.stale
        for column in tile.columns
        if not column.pii
    }
    marts = Counter(name for _, name in figures)
    return {name if marts[name] == 1 else f"{mart}.{name}": value for (mart, name), value in figures.items()}
