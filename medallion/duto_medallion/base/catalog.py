"""What a workspace knows of its tables. A warehouse commits it together with their rows."""

from datetime import datetime
from typing import Any

import msgspec

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Shape

FORMAT = 1


class Stale(msgspec.Struct, frozen=True):
    """The table's task has not succeeded since this time, and it keeps its last data."""

    since: datetime
    reason: str


class Entry(msgspec.Struct, kw_only=True):
    project: str
    """Empty once no project builds it, so that another may."""
    shape: Shape
    rows: int
    run: str
    """The run that built it."""
    built_at: datetime
    reads: list[str] = []
    """The tables that it was built from."""
    stale: Stale | None = None
    rejected_rows: int | None = None
    synced_at: datetime | None = None
    """For a Bronze, when its source was last ingested."""
    memory: dict[str, Any] = {}
    """For a Bronze, where its source stopped."""
    observed: dict[str, str] | None = None
    """For a Bronze, the columns of its last load that had rows, each with the type that its values look like."""
    baseline: dict[str, str] | None = None
    """What `observed` was when it was first seen, or last accepted."""


class Marks(msgspec.Struct, frozen=True, omit_defaults=True):
    """A task's `pii` and `hidden`, as its project declares them."""

    table: str
    reads: list[str] = []
    pii: list[str] = []
    hidden: list[str] = []
    origins: dict[str, list[str]] = {}
    """For a Silver's columns that it renames or derives, the columns that they come from."""


class Catalog(msgspec.Struct):
    format: int = FORMAT
    tables: dict[str, Entry] = {}
    """By the text of a `Table`."""
    dashboards: dict[str, Any] = {}
    """By project, as last published."""
    marks: dict[str, list[Marks]] = {}
    """By project, as of its last run."""

    @classmethod
    def decode(cls, stored: bytes | str) -> "Catalog":
        if msgspec.json.decode(stored, type=_Format).format > FORMAT:
            raise MedallionError(tr("these datasets were written by a newer Duto. Upgrade Duto"))
        return msgspec.json.decode(stored, type=cls)


class _Format(msgspec.Struct):
    format: int = FORMAT
