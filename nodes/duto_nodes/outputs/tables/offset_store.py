"""Holds the rules that every table Output's offset store follows: fencing, generations, and lost tables.

An offset store is Duto's own table or tables in the destination. A node commits its offsets there, in the same
transaction as its rows. Those offsets are valid only as long as the tables that received the rows are still there.
"""

from collections.abc import Callable, Collection, Iterable

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_runtime.sdk.errors import Fenced, Stuck
from duto_runtime.sdk.message import DEAD_LETTERS, Anchor, Anchors, Batch, Offsets, Partition
from duto_runtime.sdk.node import Context

Owner = tuple[int, int]
"""The generation and epoch of the copy that last claimed an offset store. Only that copy may write."""

_UNKNOWN_ID = 0
"""Stands for an id that was never recorded, and matches any."""
_MISMATCHED_ID = -1
"""Stands for an id that matches none."""


class LoadedTable(msgspec.Struct, frozen=True, array_like=True):
    """Records a table that a node has loaded. This is a stored format."""

    name: TableName
    id: int = _UNKNOWN_ID
    """The database's id for the table, which changes when the table is recreated."""
    foreign: bool = False
    """Whether the table has rows that the node's topics never had, or have lost."""


class OffsetMetadata(msgspec.Struct, frozen=True):
    """Holds what is needed to verify the offsets that it is stored with. This is a stored format, new in format 2."""

    template: str
    """The `table` setting under which `tables` were loaded."""
    tables: list[LoadedTable] = []
    anchors: list[tuple[Partition, Anchor]] = []
    offset_store_id: int = msgspec.field(default=_UNKNOWN_ID, name="ledger_id")
    """The database's id for the table of offsets."""
    loaded_before: list[tuple[Partition, int]] = []
    """The offsets that the node had reached before it was replayed."""
    kept: list[TableName] = []
    """The tables that still have their rows from before that replay."""

    def is_foreign(self, template: str, table: TableName) -> bool:
        """Says whether a table with rows has any from elsewhere, as it must if the node has never loaded it."""
        if template != self.template:
            return True
        return next((loaded.foreign for loaded in self.tables if loaded.name == table), True)


def require_not_fenced(owner: Owner, context: Context, database: str, *, running: bool) -> None:
    """Raises if a newer copy owns the offset store. `running` is false while this copy is still taking over."""
    if owner <= (context.generation, context.epoch):
        return
    if not context.holds_slot():
        generation, epoch = owner
        raise Fenced(
            tr(
                "a newer copy (generation {generation}, epoch {epoch}) has taken over in {database}",
                generation=generation,
                epoch=epoch,
                database=database,
            )
        )
    # Kafka knows of no newer copy, so the owner dates from before Duto was restored, and may be replaced.
    # But if that owner took over while this copy was running, the Duto that it belongs to is still alive.
    if running:
        raise Stuck(
            tr(
                "another Duto, which runs from a copy of this one's home, has taken over in {database}. Stop "
                "one of the two, and then pause and resume the node",
                database=database,
            )
        )


def is_new_generation(stored_generation: int | None, context: Context, database: str) -> bool:
    """Says whether the node's generation starts now, given the generation in the offset store, if any.

    If it does not, the stored offsets are valid whichever generation they are stored under.
    """
    if stored_generation is None:
        if context.has_delivered():
            problem = tr("{database} no longer has this node's offsets, so its rows may be gone too", database=database)
            context.confirm_loss("offsets", problem)
        return True
    if stored_generation < context.generation:
        # If this generation has delivered already, the destination was restored from before it began.
        return not context.has_delivered()
    if stored_generation > context.generation:
        # Duto was restored, and counts generations again from an earlier one. Only a replay starts afresh.
        return context.reload
    return False


class LoadedTables:
    """Tracks the tables that hold the rows up to the stored offsets, and notices when one is dropped or recreated.

    Changes are stored by the offset store's next commit.
    """

    def __init__(
        self,
        context: Context,
        template: str,
        fetch_id: Callable[[TableName], int | None],
        has_rows: Callable[[TableName], bool],
    ) -> None:
        """`fetch_id` returns a table's id, zero if the table has no id, and None if there is no such table."""
        self._context = context
        self._template = template
        self._is_fixed = TableTemplate(template).fixed is not None
        self._fetch_id = fetch_id
        self._has_rows = has_rows
        self._tables: dict[TableName, LoadedTable] = {}
        self._offset_store_id = _UNKNOWN_ID
        self._loaded_before: Offsets = {}
        self._kept: set[TableName] = set()
        self.anchors: Anchors = {}

    def restore(self, stored: OffsetMetadata, offset_store_id: int = _UNKNOWN_ID) -> None:
        """Starts from the stored metadata. `offset_store_id` is the id that the table of offsets has now."""
        self.anchors = dict(stored.anchors)
        self._loaded_before, self._kept = dict(stored.loaded_before), set(stored.kept)
        self._offset_store_id = offset_store_id
        self._tables = {table.name: table for table in stored.tables if stored.template == self._template}
        offsets_were_recreated = stored.offset_store_id not in (_UNKNOWN_ID, offset_store_id)
        if offsets_were_recreated:
            # Offsets that were restored from a dump are valid only for the tables that were restored with them.
            for name, table in self._tables.items():
                was_not_recreated = table.id != _UNKNOWN_ID and table.id == self._fetch_id(name)
                self._tables[name] = replace(table, id=_MISMATCHED_ID if was_not_recreated else _UNKNOWN_ID)

    def start_generation(self, reached: Offsets) -> None:
        """Notes that the tables hold the messages up to these offsets, which a replay may now read again."""
        earlier = self._loaded_before if self._kept else {}
        self._loaded_before = earlier | {at: max(offset, earlier.get(at, 0)) for at, offset in reached.items()}
        self._kept = set(self._tables)

    def is_kept(self, name: TableName) -> bool:
        """Says whether the table has its rows from before the replay."""
        return name in self._kept and name in self._tables

    def find_reread(self, batch: Batch) -> list[bool]:
        """Says of each message whether the node had loaded it before a replay. Returns no items without a replay."""
        if not self._loaded_before:
            return []
        ids, places = self._context.source_ids, zip(batch.topics, batch.partitions, batch.offsets, strict=True)
        return [
            offset < self._loaded_before.get(Partition(ids.get(topic, ""), number), 0)
            for topic, number, offset in places
        ]

    def forget_others(self, in_use: Iterable[TableName]) -> None:
        """Forgets the tables that the settings no longer name, so that the user may drop them."""
        names = {name.table.casefold() for name in in_use}
        self._tables = {name: table for name, table in self._tables.items() if name.table.casefold() in names}

    def record(self, names: Iterable[TableName], *, foreign: bool = False) -> None:
        """Records those of these tables that exist, with the ids that they have now."""
        for name in names:
            if (id := self._fetch_id(name)) is not None:
                self._tables[name] = LoadedTable(name, id, foreign)
                self._kept.discard(name)

    def record_new(self, names: Iterable[TableName]) -> None:
        """Records the tables that a load may have created, and leaves the known ones as they are."""
        self.record(name for name in names if name not in self._tables)

    def update_metadata(self, offsets: Offsets, stored: Offsets) -> OffsetMetadata:
        """Takes the anchors of `offsets`, which are about to be added to `stored`, and returns what to store."""
        # A partition that this commit names loses its old anchor, even if it gets no new one.
        untouched = (stored.keys() - offsets.keys()) | {DEAD_LETTERS}
        anchors = {partition: anchor for partition, anchor in self.anchors.items() if partition in untouched}
        self.anchors = anchors | self._context.anchors(offsets)
        tables = list(self._tables.values())
        anchored, loaded_before = sorted(self.anchors.items()), sorted(self._loaded_before.items())
        kept = sorted(filter(self.is_kept, self._kept))
        return OffsetMetadata(self._template, tables, anchored, self._offset_store_id, loaded_before, kept)

    def verify(self) -> None:
        """Raises if the node's one table, or one that is related to it, was dropped or recreated.

        A template's tables are checked only when a message is for them, since users may drop old ones for good.
        """
        if self._is_fixed:
            for name in list(self._tables):
                self._require_intact(name, self._fetch_id(name))

    def check_before_load(self, name: TableName, id: int | None) -> None:
        """Raises if the table is no longer the one that was loaded. `id` is what `fetch_id` returns for it."""
        if name in self._tables:
            self._require_intact(name, id)
        else:
            # A name that once resolved to a table in another letter case no longer does when that table is gone.
            folded = str(name).casefold()
            candidates = [loaded for loaded in self._tables if self._is_fixed or str(loaded).casefold() == folded]
            for candidate in candidates:
                self._require_intact(candidate, self._fetch_id(candidate))
        if id is not None and name not in self._tables:
            self._tables[name] = LoadedTable(name, id, foreign=self._has_rows(name))
            self._kept.discard(name)

    def forget_lost(self, except_for: Collection[TableName]) -> None:
        """Forgets the tables that were dropped or recreated, because a replay is about to fill them again."""
        for name in self._tables.keys() - except_for:
            if not self._check_id(name, self._fetch_id(name)):
                del self._tables[name]

    def mark_foreign(self) -> None:
        """Notes that the topics have lost messages that the tables hold."""
        self._tables = {name: replace(table, foreign=True) for name, table in self._tables.items()}

    def _require_intact(self, name: TableName, id: int | None) -> None:
        """Raises for a lost table, unless the user has accepted the loss. The table is then forgotten."""
        if self._check_id(name, id):
            return
        if id is None:
            problem = tr("table {table}, which this node has loaded, is gone", table=name)
        else:
            problem = tr(
                "table {table}, which this node has loaded, and its offsets were not made or restored together",
                table=name,
            )
        self._context.confirm_loss(str(name), problem)
        del self._tables[name]

    def _check_id(self, name: TableName, id: int | None) -> bool:
        """Says whether the table with this id is the one that was loaded. Records the id if none was known."""
        loaded = self._tables[name]
        if id is None:
            return False
        if loaded.id == _UNKNOWN_ID:
            self._tables[name] = replace(loaded, id=id)
            return True
        return loaded.id == id
