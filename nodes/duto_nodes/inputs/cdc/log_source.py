"""Declares what a database with one change log for all its tables implements, for `LogInput` to mirror it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from duto_nodes.formats.changes import SourceType
from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.events import EventBuilder, Page
from duto_nodes.inputs.cdc.keys import Key
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.cdc.table import Snapshot
from duto_runtime.sdk.comparison import RangeHash
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Headers
from duto_runtime.sdk.survey import Survey

POSITION = "_log"
"""The name of the checkpoint that holds the log's position."""

Position = Any
"""How far a log has been read, as a JSON value. It is stored, so every later release must read it."""
Watermark = Any
"""The end of a log at some moment, as a JSON value."""


class Gap(Exception):
    """The log no longer has all the changes after a position. Its text is the cause, as a clause."""


class Evolution(NamedTuple):
    """The result of comparing a table with the schema that its checkpoint holds."""

    schema: Any
    """What to store in its place, as a JSON value."""
    cause: str | None = None
    """If rows may have changed without events: why, as a clause. The table is then snapshotted again."""
    scope: list[int] | None = None
    """If rows were only added: the parts of the table that hold them, which become `Snapshot.scope`."""


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """One table as the catalog describes it. Two layouts are equal if nothing about the table has changed."""

    entry: Entry
    name: TableName
    """The name as the server spells it."""
    source: str
    """Identifies the table. If this changes, it is another table, which is a gap."""
    types: dict[str, SourceType]
    """The columns of its events, in order."""
    excluded: tuple[str, ...]
    """Its other columns, which the entry excludes."""
    key: Key

    @cached_property
    def events(self) -> EventBuilder:
        return EventBuilder(self.entry.route, self.name, self.types, self.key)

    @abstractmethod
    def evolve(self, stored: Any) -> Evolution:
        """Compares the table with an earlier `Evolution.schema`, or with None if there is none."""


LayoutT = TypeVar("LayoutT", bound=Layout)


class Rows(NamedTuple):
    """Rows that one query has read."""

    page: Page
    """Their snapshot events, each with the list of headers that the query was given."""
    last_key: str | None = None
    """If more rows may follow, the key of the last, as in its event."""


class Database(ABC, Generic[LayoutT]):
    """Queries a database's catalog and rows. It changes nothing, so checks and surveys use it too."""

    name: str

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def setup_problems(self) -> list[str]:
        """Returns every missing server setting and privilege, each with the SQL or the setting that fixes it."""

    @abstractmethod
    def list_tables(self) -> list[TableName]:
        """Returns every table that a name or a pattern may select. It is called every few seconds."""

    @abstractmethod
    def describe(self, entries: Sequence[Entry]) -> list[LayoutT | Misconfigured]:
        """Returns each table's layout, or why it cannot be mirrored. It is called every few seconds.

        Each entry has its table's name as `list_tables` spells it, unless that does not list the table.
        """

    @abstractmethod
    def survey(self, layouts: Sequence[LayoutT]) -> Survey:
        """Returns the warnings about these tables and the log. The caller adds `Survey.tables`."""

    @abstractmethod
    def read_page(self, layout: LayoutT, snapshot: Snapshot, limit: int, headers: Headers) -> Rows | None:
        """Reads the rows after `snapshot.last_key` in key order, until it has `limit` of them or `PAGE_BYTES`.

        It returns None if the table is locked, or no longer has this layout.
        """

    @abstractmethod
    def read_keys(self, layout: LayoutT, keys: Sequence[bytes], headers: Headers) -> Rows | None:
        """Works like `read_page` for the rows that have these events' keys. `last_key` says that not all fit."""

    def hash_range(
        self, layout: LayoutT, columns: Sequence[str], after: bytes | None, limit: int
    ) -> tuple[RangeHash, bytes | None] | None:
        """Implements `SourceSide.hash_range`, in the form that `connections/postgres_hashes.py` describes."""
        return None

    @abstractmethod
    def watermark(self) -> Watermark:
        """Returns a place in the log that is after every change that a query has seen so far."""

    @abstractmethod
    def has_passed(self, position: Position, watermark: Watermark) -> bool:
        """Says whether a reader at this position has read every change before the watermark."""


@dataclass
class Changes:
    """The result of one `Log.read`. The log's position is then just after all of it."""

    page: Page = field(default_factory=Page)
    truncated: list[str] = field(default_factory=list)
    """The routes of the tables that were emptied, after the page's events."""
    to_snapshot: dict[str, str] = field(default_factory=dict)
    """By route, why a table's rows may have changed without events, as a clause."""
    gaps: dict[str, str] = field(default_factory=dict)
    """By route, why a change to a table could not be read, as a clause. `on_gap` says whether to continue."""
    is_catalog_stale: bool = False
    """Whether the tables must be described again before the next read."""


class Log(ABC, Generic[LayoutT]):
    """Reads a database's committed changes, in commit order. `resume`, `follow` and `read` may raise `Gap`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def reset(self) -> None:
        """Starts at the end of the log. It may be called again after a `Gap`."""

    @abstractmethod
    def resume(self, position: Position) -> None:
        """Starts just after this position, which may be inside a transaction."""

    @abstractmethod
    def follow(self, layouts: Mapping[str, LayoutT]) -> Mapping[str, str | None]:
        """Sets the tables to read, by route. It is called after `reset` or `resume`, and after each `describe`.

        It may return an id for a route. If that id ever changes, the log has left out changes to that table.
        None says that the table cannot be followed yet.
        """

    def protect_source(self) -> None:
        """Undoes whatever of its own now harms the source. It is called every few seconds, also by a failing node."""

    @abstractmethod
    def read(self, limit: int, wait: float) -> Changes:
        """Returns about `limit` changes or `PAGE_BYTES` at most, and waits `wait` seconds at most for the first.

        Every event holds a whole row. It returns early when its position has advanced and nothing more has arrived.
        """

    @property
    @abstractmethod
    def position(self) -> Position:
        """Returns a new value that says how far `read` has come. It advances also while the tables are quiet."""

    @abstractmethod
    def position_header(self) -> tuple[str, bytes]:
        """Returns `duto-position` for an event that comes after all that were read, and before all that were not."""

    @abstractmethod
    def is_visible(self, layout: LayoutT) -> bool:
        """Says whether a query that starts now sees every change to this table that `read` will not return later.

        A commit reaches the log before queries see it. That includes commits that an earlier process has read.
        """

    def confirm(self, position: Position) -> None:
        """Is told the last position that Kafka has committed, at least once a second, even while nothing is read.

        That is None after a `reset`, until a position has been committed.
        """
