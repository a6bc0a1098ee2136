"""Reads what a project's runs have built, for the API and for the CLI without a server."""

from dataclasses import dataclass

from pydantic import BaseModel

from duto_controlplane.errors import NotFound
from duto_i18n import join, tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.tables import LAYERS, Layer, Table, sanitised
from duto_medallion.dashboard.snapshot import Dashboard, read_dashboard
from duto_medallion.profiles.drift import Drift, accept_baseline
from duto_medallion.profiles.listing import ListedTable, list_tables
from duto_medallion.profiles.profile import Profile
from duto_medallion.profiles.rejected import RejectedRows, rejected_rows
from duto_medallion.profiles.sampling import profile_table
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.workspace import SecretLookup, Workspace


class TableList(BaseModel):
    items: list[ListedTable]
    next: None = None
    """Always null, since a project's tables fit on one page."""


class TableDrift(Drift):
    table: str


class DriftList(BaseModel):
    items: list[TableDrift]
    next: None = None


class AcceptedBaselines(BaseModel):
    accepted: list[str]
    """The Bronze tables whose baseline has changed."""


@dataclass(frozen=True)
class ProjectResults:
    """Reads one project's tables. A table is named like `silver:vendas`, or `vendas` if only one layer has it."""

    workspace: Workspace
    project: str
    secrets: SecretLookup

    def tables(self) -> TableList:
        return TableList(items=list_tables(self._catalog(), self.workspace.prefix, self.project))

    def sources(self) -> TableList:
        return TableList(items=[table for table in self.tables().items if table.layer == "bronze"])

    def drift(self) -> DriftList:
        drifted = (table for table in self.tables().items if table.drift.severity != "ok")
        return DriftList(items=[TableDrift(table=table.name, **dict(table.drift)) for table in drifted])

    def dashboard(self) -> Dashboard:
        return read_dashboard(self._catalog(), self.project)

    def profile(self, table: str) -> Profile:
        with self.workspace.open(self.secrets) as warehouse:
            return profile_table(warehouse, self._find_table(warehouse, table))

    def rejected(self, table: str, reason: str | None, row: int | None, offset: int, limit: int) -> RejectedRows:
        with self.workspace.open(self.secrets) as warehouse:
            silver = self._find_table(warehouse, table, "silver")
            return rejected_rows(warehouse, silver, reason=reason, row=row, offset=offset, limit=limit)

    def accept_baseline(self, table: str | None) -> AcceptedBaselines:
        with self.workspace.open(self.secrets) as warehouse:
            bronze = None if table is None else self._find_table(warehouse, table, "bronze")
            return AcceptedBaselines(accepted=accept_baseline(warehouse, self.project, bronze))

    def _catalog(self) -> Catalog:
        if self.workspace not in Workspace.all(self.workspace.root):
            return Catalog()
        with self.workspace.open(self.secrets) as warehouse:
            return warehouse.catalog

    def _find_table(self, warehouse: Warehouse, reference: str, only: Layer | None = None) -> Table:
        """Returns the project's one table that the user's words name."""
        # A Silver that has only ever failed has no table, but it has rejected rows, so it counts too.
        built = {
            Table.parse(name.replace(":_rejected_", ":"))
            for name, entry in warehouse.catalog.tables.items()
            if entry.project == self.project
        }
        candidates = {table for table in built if only in (None, table.layer)}
        layer, _, name = reference.rpartition(":")
        named = [Table(each, sanitised(name)) for each in LAYERS if layer in ("", each)]
        matches = [table for table in named if table in candidates]
        if len(matches) == 1:
            return matches[0]
        if only:
            cause = tr(
                '"{table}" does not name one {layer} table of {project}',
                table=reference,
                layer=only,
                project=self.project,
            )
        else:
            cause = tr('"{table}" does not name one built table of {project}', table=reference, project=self.project)
        choices = ", ".join(sorted(map(str, matches or candidates)))
        fix = tr("There are: {names}", names=choices) if choices else tr("There are none yet")
        raise NotFound(join(". ", [cause, fix]))
