"""Defines what the host gives to a run, what the run gives to each task, and what the tasks return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from duto_medallion.base.tables import Relation, Table
from duto_medallion.model.project import Guards, Project
from duto_medallion.warehouses.base import Change, Warehouse
from duto_medallion.warehouses.workspace import SecretLookup, Workspace


@dataclass(frozen=True, kw_only=True)
class Host:
    """Describes the environment of a run, which is the server or the command line."""

    root: Path
    """The absolute folder that holds all workspaces' landings, datasets and runs."""
    files: Path
    """The folder that a local source's path is relative to."""
    confined: bool = False
    """Whether local sources must lie inside `files`, as on a server."""
    secrets: SecretLookup
    kafka: Mapping[str, str] | None = field(default=None, repr=False)
    """The librdkafka settings of Duto's cluster. It is None where there is no cluster, and so no topic can be read."""
    guards: Guards = field(default_factory=Guards)
    """The operator's guards, which a project cannot loosen."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """Holds what every task of one run shares."""

    host: Host
    project: Project
    """The project, with its secrets filled in."""
    workspace: Workspace
    warehouse: Warehouse
    started: datetime
    """The time at which the run started, in UTC."""
    scratch: Path
    """A folder on the datasets' disk that is emptied after the run."""
    warn: Callable[[str], None]
    backfill: str | None = None
    """The cursor value from which incremental sources are loaded again. An empty text means from their beginning."""
    pending: dict[Table, Relation] = field(default_factory=dict)
    """The tables that this run has staged and not yet committed."""

    def relation(self, table: Table) -> Relation:
        return self.pending.get(table) or self.warehouse.relation(table)


class StagedBronze(NamedTuple):
    """Holds a Bronze's load, which is staged and not yet committed."""

    change: Change
    checkpoint: dict[str, Any]
    """The source's position, as JSON. It is committed with the rows, and the next load reads it from the catalog."""
    present: list[str]
    """The columns that the source had in this load."""


class StagedSilver(NamedTuple):
    """Holds a Silver's staged rows. Each row that the task read is in exactly one of `kept` and `rejected`."""

    kept: Relation
    rejected: Relation
    """The rows as they were read, each with its `_reason`."""
    failure: str | None = None
    """The reason why the task fails, if too many rows were rejected."""
