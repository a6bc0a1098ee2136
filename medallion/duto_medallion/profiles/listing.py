"""Lists a project's tables, as the catalog page shows them."""

from datetime import datetime

from pydantic import BaseModel

from duto_medallion.base.catalog import Catalog, CatalogEntry
from duto_medallion.base.tables import LAYERS, Column, ColumnType, Layer, Table
from duto_medallion.profiles.drift import Drift, drift
from duto_medallion.profiles.masking import Masks, visible


class ListedColumn(BaseModel):
    name: str
    type: ColumnType
    pii: bool = False
    original: str | None = None
    """In a Bronze, the column's name in the source."""

    @classmethod
    def of(cls, column: Column) -> "ListedColumn":
        return cls(name=column.name, type=column.type, pii=column.pii, original=column.original)


class Staleness(BaseModel):
    """Says since when, and why, a table has not been rebuilt."""

    since: datetime
    reason: str

    @classmethod
    def of(cls, entry: CatalogEntry, table: Table, masks: Masks) -> "Staleness | None":
        return (
            cls(since=entry.stale.since, reason=masks.mask_hidden_names(table, entry.stale.reason))
            if entry.stale
            else None
        )


class ListedTable(BaseModel):
    name: str
    """The table's name in a project, like `silver:vendas`."""
    layer: Layer
    sql_name: str
    """The table's name in SQL, like `acme_silver.vendas`."""
    rows: int
    rejected_rows: int | None
    run: str
    built_at: datetime
    synced_at: datetime | None
    """For a Bronze, the time when its source was last ingested."""
    stale: Staleness | None
    drift: Drift
    reads: list[str]
    columns: list[ListedColumn]


def list_tables(catalog: Catalog, prefix: str, project: str) -> list[ListedTable]:
    """Lists the project's tables by layer and name. A table that no run has built is not listed."""
    masks = Masks(catalog)
    entries = {Table.parse(name): entry for name, entry in catalog.tables.items() if entry.project == project}
    return [
        ListedTable(
            name=str(table),
            layer=table.layer,
            sql_name=f"{prefix}_{table.layer}.{table.name}",
            rows=entry.rows,
            rejected_rows=entry.rejected_rows,
            run=entry.run,
            built_at=entry.built_at,
            synced_at=entry.synced_at,
            stale=Staleness.of(entry, table, masks),
            drift=drift(catalog, table, masks),
            reads=entry.reads,
            columns=list(map(ListedColumn.of, visible(masks.shape(table)))),
        )
        for table, entry in sorted(entries.items(), key=lambda item: (LAYERS.index(item[0].layer), item[0].name))
        if not table.name.startswith("_")
    ]
