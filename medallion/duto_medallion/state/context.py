"""What a run is given by its host, and what it gives to each task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from duto_medallion.base.tables import Relation, Table
from duto_medallion.model.project import Guards, Project
from duto_medallion.warehouses.base import Change, Warehouse
from duto_medallion.warehouses.workspace import Secrets, Workspace


@dataclass(frozen=True, kw_only=True)
class Host:
    root: Path
    """The absolute folder that holds all workspaces' landings, datasets and runs."""
    files: Path
    """Where a local source's path begins."""
    confined: bool = False
    """As on a server: no local source may lie outside `files`."""
    secrets: Secrets
    kafka: Mapping[str, str] | None = field(default=None, repr=False)
    """librdkafka's settings for Duto's cluster. None where there is none, and no topic can be read."""
    guards: Guards = field(default_factory=Guards)
    """The operator's, which a project cannot loosen."""


@dataclass(frozen=True, kw_only=True)
class Context:
    host: Host
    project: Project
    """With its secrets filled in."""
    workspace: Workspace
    warehouse: Warehouse
    started: datetime
    """In UTC."""
    scratch: Path
    """A folder on the datasets' disk that is emptied after the run."""
    warn: Callable[[str], None]
    backfill: str | None = None
    """Load incremental sources again: from this value of their cursor, or if it is empty, from their beginning."""
    pending: dict[Table, Relation] = field(default_factory=dict)
    """Built by this run, and not yet committed."""

    def relation(self, table: Table) -> Relation:
        return self.pending.get(table) or self.warehouse.relation(table)


class Loaded(NamedTuple):
    """A Bronze, staged."""

    change: Change
    memory: dict[str, Any]
    """As JSON. It is committed with the rows, and the next load finds it in the table's catalog entry."""
    present: list[str]
    """The columns that the source had in this load."""


class Refined(NamedTuple):
    """A Silver, staged. Each row that it read is in one of the two."""

    kept: Relation
    rejected: Relation
    """The rows as they were read, each with its `_reason`."""
    failure: str | None = None
    """Why the task fails all the same: too many rows are rejected."""
