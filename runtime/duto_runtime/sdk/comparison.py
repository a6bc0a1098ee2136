"""Declares the two sides of a mirrored table, which `duto verify` compares while both are being written.

An Input gives a `SourceSide` for each of its tables, and an Output gives the `DestinationSide` of each. Every query
must be short, and must leave no transaction open.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from duto_runtime.sdk.message import Headers, Message

RowId = str
"""A row's key as the destination holds it: a JSON object, with the same text for the same key."""


class Incomparable(Enum):
    """Stands for a value that equals nothing in the destination."""

    REFUSED = auto()
    """The value's column cannot hold it."""
    UNKNOWN = auto()
    """The message lacks the value."""


Row = tuple[Any, ...]
"""One item for each of `DestinationSide.columns`. Two items have the same `repr` exactly if their values are equal."""


class RangeHash(NamedTuple):
    """Summarizes the rows in a range of keys. Two sides must give equal hashes only for equal rows."""

    rows: int
    total: int


class SourcePage(NamedTuple):
    messages: list[Message]
    """Each row as the Input would send it. A row that it cannot send has the value `{}`."""
    last_key: bytes | None
    """If more rows may follow, the key of the last."""


class TableChanged(Exception):
    """A table was altered, so its comparison must begin again."""


class SourceSide(ABC):
    """One table of an Input's source. A key is that of its messages, and checkpoints are the Input's committed ones."""

    name: str
    headers: Headers
    """The headers that all the table's messages have."""
    key: Mapping[str, str]
    """The type of each field of the key."""

    @abstractmethod
    def read_page(self, after: bytes | None, limit: int) -> SourcePage | None:
        """Reads up to `limit` rows in key order, and fewer if they are large. Returns None if the table is locked."""

    @abstractmethod
    def read_keys(self, keys: Sequence[bytes]) -> SourcePage | None:
        """Works like `read_page` for the rows that have these keys. `last_key` says that not all fit."""

    def hash_range(
        self, columns: Sequence[str], after: bytes | None, limit: int
    ) -> tuple[RangeHash, bytes | None] | None:
        """Hashes these columns of the next `limit` rows, and returns the last key if more rows may follow.

        With None, the rows are compared one by one.
        """
        return None

    @abstractmethod
    def watermark(self) -> Any:
        """Returns a moment in the source's log that is after every change that a query has seen so far."""

    @abstractmethod
    def has_passed(self, checkpoints: Mapping[str, Any], watermark: Any) -> bool:
        """Says whether the topic has every change to the table from before the watermark."""

    @abstractmethod
    def unfinished_work(self, checkpoints: Mapping[str, Any]) -> str | None:
        """Returns, as a sentence, what the topic still lacks besides recent changes, such as a snapshot's end."""

    @abstractmethod
    def is_unchanged(self) -> bool:
        """Says whether the table still has the columns that it had when this object was made."""

    @abstractmethod
    def repair_checkpoints(self, keys: Sequence[bytes]) -> dict[str, Any]:
        """Returns the checkpoints that make the Input send each key's row again, or a delete if it has none."""


class DestinationSide(ABC):
    """The table that one source table's messages go to. It may not exist, and then it has no rows and no ids."""

    name: str
    columns: Sequence[str]
    """The fields that are compared."""

    @abstractmethod
    def identify(self, keys: Sequence[bytes]) -> list[RowId | None]:
        """Returns the id of each message key's row, or None for a key that the table cannot hold."""

    @abstractmethod
    def convert(self, messages: Sequence[Message]) -> list[Row]:
        """Returns the row that the table would hold for each message, which has a value. See `Incomparable`."""

    @abstractmethod
    def fetch(self, ids: Sequence[RowId]) -> dict[RowId, Row]:
        """Returns those of these rows that exist. A large value must be replaced by its hash."""

    @abstractmethod
    def list_ids(self, after: RowId | None, until: RowId | None, limit: int) -> list[RowId]:
        """Returns the first ids in a range, in the table's own order. The range includes `until`."""

    def hash_range(self, after: RowId | None, until: RowId | None, limit: int) -> RangeHash | None:
        """Hashes the first `limit` rows in a range. With None, the rows are compared one by one."""
        return None

    def has_other_inserters(self) -> bool:
        """Says whether a role other than the Output's may insert rows, or that this cannot be told."""
        return True

    def later(self, after: RowId | None, key: bytes) -> RowId | None:
        """Returns the key's id if it comes after `after`, and otherwise `after`. Only `hash_range` needs this."""
        return after

    @abstractmethod
    def is_unchanged(self) -> bool:
        """Says whether the table is still as it was described when this object was made."""
