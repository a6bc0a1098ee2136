"""Reading what a project's runs have built, for the API and for the CLI without a server."""

from dataclasses import dataclass

from pydantic import BaseModel

from duto_controlplane.errors import NotFound
from duto_i18n import tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.tables import LAYERS, Layer, Table, sanitised
from duto_medallion.dashboard.snapshot import Dashboard, read_dashboard
from duto_medallion.profiles.drift import Drift, accept_baseline
from duto_medallion.profiles.listing import ListedTable, list_tables
from duto_medallion.profiles.profile import Profile
from duto_medallion.profiles.rejected import RejectedRows, rejected_rows
from duto_medallion.profiles.sampling import profile_table
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.workspace import Secrets, Workspace


class Tables(BaseModel):
    items: list[ListedTable]
    next: None = None
    """A project's tables fit on one page."""


class TableDrift(Drift):
    table: str


class Drifts(BaseModel):
    items: list[TableDrift]
    next: None = None


class Accepted(BaseModel):
    accepted: list[str]
    """The Bronzes whose baseline has changed."""


@dataclass(frozen=True)
class Results:
    """A table is named like `silver:vendas`, or by its name alone where only one layer has that."""

    workspace: Workspace
    project: str
    secrets: Secrets

    def tables(self) -> Tables:
        return Tables(items=list_tables(self._catalog(), self.workspace.prefix, self.project))

    def sources(self) -> Tables:
        return Tables(items=[table for table in self.tables().items if table.layer == "bronze"])

    def drift(self) -> Drifts:
        drifted = (table for table in self.tables().items if table.drift.severity != "ok")
        return Drifts(items=[TableDrift(table=table.name, **dict(table.drift)) for table in drifted])

    def dashboard(self) -> Dashboard:
        return read_dashboard(self._catalog(), self.project)

    def profile(self, table: str) -> Profile:
        with self.workspace.open(self.secrets) as warehouse:
            return profile_table(warehouse, self._own(warehouse, table))

    def rejected(self, table: str, reason: str | None, row: int | None, offset: int, limit: int) -> RejectedRows:
        with self.workspace.open(self.secrets) as warehouse:
            silver = self._own(warehouse, table, "silver")
            return rejected_rows(warehouse, silver, reason=reason, row=row, offset=offset, limit=limit)

    def accept(self, table: str | None) -> Accepted:
        with self.workspace.open(self.secrets) as warehouse:
            bronze = None if table is None else self._own(warehouse, table, "bronze")
            return Accepted(accepted=accept_baseline(warehouse, self.project, bronze))

    def _catalog(self) -> Catalog:
        if self.workspace not in Workspace.all(self.workspace.root):
            return Catalog()
        with self.workspace.open(self.secrets) as warehouse:
            return warehouse.catalog

    def _own(self, warehouse: Warehouse, text: str, only: Layer | None = None) -> Table:
        """A Silver that has only ever failed still has its rejected rows."""
        entries = warehouse.catalog.tables.items()
        own = {Table.parse(name.replace(":_rejected_", ":")) for name, each in entries if each.project == self.project}
        own = {table for table in own if only in (None, table.layer)}
        layer, _, name = text.rpartition(":")
        fits = [table for each in LAYERS if layer in ("", each) and (table := Table(each, sanitised(name))) in own]
        if len(fits) != 1:
            choices = ", ".join(sorted(map(str, fits or own))) or tr("none yet")
            raise NotFound(
                f'"{text}" does not name one {only or "built"} table of {self.project}. There are: {choices}'
            )
        return fits[0]
