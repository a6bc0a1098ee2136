"""Defines the catalog: the metadata of a workspace's tables. A warehouse commits it together with their rows."""

from datetime import datetime
from typing import Any

import msgspec

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Shape

FORMAT = 1


class Stale(msgspec.Struct, frozen=True):
    """Marks a table whose task has not succeeded since a given time. The table keeps its last data."""

    since: datetime
    reason: str


class CatalogEntry(msgspec.Struct, kw_only=True):
    """Describes one stored table."""

    project: str
    """The project that builds the table. It is empty once none does, so that another project may take the table."""
    shape: Shape
    rows: int
    run: str
    """The id of the run that built the table."""
    built_at: datetime
    reads: list[str] = []
    """The tables that this table was built from."""
    stale: Stale | None = None
    rejected_rows: int | None = None
    synced_at: datetime | None = None
    """For a Bronze, the time when its source was last ingested."""
    checkpoint: dict[str, Any] = msgspec.field(default_factory=dict, name="memory")
    """For a Bronze, the position in its source at which the last load stopped."""
    observed: dict[str, str] | None = None
    """For a Bronze, the columns of its last load that had rows, each with the type that its values look like."""
    baseline: dict[str, str] | None = None
    """The value of `observed` that drift is measured against: the first one, or the last that a user accepted."""


class DeclaredMarks(msgspec.Struct, frozen=True, omit_defaults=True):
    """Holds a task's `pii` and `hidden`, as its project declares them."""

    table: str
    reads: list[str] = []
    pii: list[str] = []
    hidden: list[str] = []
    origins: dict[str, list[str]] = {}
    """The source columns of each column that a Silver renames or derives."""


class Catalog(msgspec.Struct):
    """Holds the metadata of all of a workspace's tables, and its published dashboards."""

    format: int = FORMAT
    tables: dict[str, CatalogEntry] = {}
    """The entry of each table, by a name like `silver:vendas`."""
    dashboards: dict[str, Any] = {}
    """The last published dashboard of each project."""
    marks: dict[str, list[DeclaredMarks]] = {}
    """The marks that each project declared in its last run."""

    @classmethod
    def decode(cls, stored: bytes | str) -> "Catalog":
        if msgspec.json.decode(stored, type=_FormatOnly).format > FORMAT:
            raise MedallionError(tr("these datasets were written by a newer Duto. Upgrade Duto"))
        return msgspec.json.decode(stored, type=cls)


class _FormatOnly(msgspec.Struct):
    """Decodes only a catalog's format number, since the rest may be in a newer format."""

    format: int = FORMAT
