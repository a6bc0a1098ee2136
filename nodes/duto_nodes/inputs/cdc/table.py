"""Keeps what every CDC Input knows of one table: its checkpoint, its snapshot, and what to do about a gap."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec

from duto_i18n import join, tr
from duto_nodes.inputs.cdc.config import CdcConfig, Entry
from duto_nodes.inputs.cdc.events import EventBuilder, Page
from duto_nodes.inputs.cdc.keys import Key, coarse_signature, require_same_key
from duto_nodes.inputs.cdc.topics import OutputTopics, StaleKeyScanner
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Headers
from duto_runtime.sdk.node import Context


class Snapshot(msgspec.Struct, kw_only=True):
    """A snapshot in progress. It first scans the table, and then deletes the keys that the scan did not find."""

    end_offsets: list[int] = msgspec.field(name="ends")
    """The end offset of each partition of the table's topic when the snapshot began."""
    last_key: str | None = msgspec.field(default=None, name="after")
    """The last key that the scan read, as the JSON of its message's key."""
    scanned: bool = False
    """Whether the scan is complete, so that only the deletes remain."""
    scope: list[int] | msgspec.UnsetType = msgspec.UNSET
    """If set, the scan reads only these parts of the table, such as partitions, and nothing is deleted."""

    def after_page(self, last_key: str | None) -> "Snapshot | None":
        """Returns the snapshot after a page, or None if it is complete. The last page has no `last_key`."""
        if last_key is not None:
            return msgspec.structs.replace(self, last_key=last_key)
        # Only a topic that held messages before the snapshot can have keys to delete.
        may_have_stale_keys = any(self.end_offsets) and not self.scope
        return msgspec.structs.replace(self, scanned=True) if may_have_stale_keys else None


class TableCheckpoint(msgspec.Struct, kw_only=True):
    """How far a table has been read. It is stored under the table's route, and every later release must read it."""

    topic_id: str
    """The id of the table's topic. The checkpoint does not apply to a topic that was recreated."""
    snapshot_number: int
    """The table's `snapshot` setting when its last snapshot began."""
    source: str
    """Identifies the table in its database. A rename keeps it, and a table that was recreated has another."""
    key: list[str]
    """The `Key.signature` of the table's key."""
    snapshot: Snapshot | None = None


CheckpointT = TypeVar("CheckpointT", bound=TableCheckpoint)


class Table(Generic[CheckpointT]):
    """One mirrored table. A subclass replaces `checkpoint` whenever it has read more."""

    def __init__(
        self, entry: Entry, config: CdcConfig, context: Context, topics: OutputTopics, stored: CheckpointT | None
    ) -> None:
        self.entry, self.name, self.route = entry, entry.table, entry.route
        self.topic_id = context.topic_ids[self.route]
        self.warnings: list[str] = []
        self._config, self._topics = config, topics
        self._log = context.log.bind(table=str(self.name))
        self._stale_keys: StaleKeyScanner | None = None
        self._empty_before: Sequence[int] = ()
        """The offsets before which every key was deleted, so that each TRUNCATE need not read the whole topic."""
        self.checkpoint = stored
        """The position after the last page that was returned."""
        self.stored = self.checkpoint
        """The checkpoint that was last given to the runtime."""

    def close(self) -> None:
        if self._stale_keys:
            self._stale_keys.close()
            self._stale_keys = None

    @property
    def is_snapshot_requested(self) -> bool:
        """Says whether the table or its topic is new, or its `snapshot` setting has changed."""
        return self.checkpoint is None or self.checkpoint.snapshot_number != self.entry.snapshot

    def allow_gap(self, cause: str, advice: str | None = None) -> None:
        """Raises `Misconfigured` unless `on_gap` lets the caller begin a new snapshot."""
        problem = tr("changes to {table} are missing: {cause}", table=self.name, cause=cause)
        if self._config.on_gap == "stop":
            fix = tr(
                "To snapshot it again, set on_gap: snapshot, or give that table snapshot: {number}",
                number=self.entry.snapshot + 1,
            )
            raise Misconfigured(join(". ", [problem, fix, *([advice] if advice else [])]))
        self.warnings.append(join(". ", [problem, tr("A new snapshot was begun")]))

    def new_snapshot(self, key: Key) -> Snapshot:
        """Returns a snapshot at its start. Raises `Misconfigured` if the topic has keys of other types."""
        self.close()
        end_offsets = self._topics.end_offsets(self.route)
        if self.checkpoint:
            require_same_key(self.name, self.checkpoint.key, key.signature)
        # Under a new group suffix there is no checkpoint, but the topic may hold keys, whose types must not change.
        elif sent := self._topics.read_key_schema(self.route, end_offsets):
            require_same_key(self.name, coarse_signature(sent.types), coarse_signature(key.types))
            require_same_key(self.name, sent.signature or key.signature, key.signature)
        self._log.info("snapshot begun")  # verbatim
        return Snapshot(end_offsets=end_offsets)

    def delete_stale_keys(self, events: EventBuilder, position: Headers, ends: Sequence[int] | None) -> Page | None:
        """Returns the next deletes for the keys whose last message is a row before `ends`, or None at the end.

        With no `ends`, that is every key in the topic. The page is empty while the topic is being scanned.
        """
        if self._stale_keys is None:
            self._stale_keys = StaleKeyScanner(self._topics, self.route, ends, self._empty_before)
        if (keys := self._stale_keys.take(self._config.page_rows)) is None:
            if ends is None:
                self._empty_before = self._stale_keys.end_offsets
            self.close()
            return None
        page = Page()
        for key in keys:
            events.add_delete(page, key, position)
        return page

    def keep_changed_keys(self, changes: Page) -> None:
        """Keeps `delete_stale_keys` from deleting the rows of these events, which its scan of the topic may miss."""
        if self._stale_keys:
            self._stale_keys.keep(changes.keys(self.route))
