"""Carries out `on_reload`: what a replay from the beginning does to the rows that the tables already have.

`truncate` empties the tables as the new generation takes over. `swap` loads a shadow table beside each live table, and
replaces the live rows once the replay has caught up. A swap deletes and inserts in one transaction, and never renames.
So the live table keeps its grants, views and indexes, and a reader's snapshot has either the old rows or the new.
Every step can be interrupted and repeated.
"""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.outputs.tables.columns import shorten_name
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.offset_store import LoadedTables
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.node import Context

_MAX_NAME_BYTES = 63
_MAX_SWAP_SECONDS = 6 * 3600.0
_DROP_RETRY_SECONDS = 30.0


class TableSource(NamedTuple):
    """Records that a node has loaded messages of a topic into a table."""

    table: TableName
    topic: str


class ShadowTable(msgspec.Struct, frozen=True):
    """Describes a table that takes the rows meant for the user's table until the swap. This is a stored format."""

    live: TableName
    """The user's table."""
    name: TableName
    created: bool = msgspec.field(default=False, name="made")
    """Whether the shadow table has been created. It is recorded first, and created afterwards."""

    @classmethod
    def of(cls, live: TableName, context: Context) -> "ShadowTable":
        """Names a shadow table for this generation alone, so that nothing that an older copy does can reach it."""
        identity = msgspec.json.encode([context.pipeline_id, context.node, context.generation, live])
        name = f"_duto_swap_{hashlib.sha256(identity).hexdigest()[:12]}_{live.table}"
        return cls(live, TableName(live.schema, shorten_name(name, _MAX_NAME_BYTES)))

    def shadow_missing_error(self) -> Misconfigured:
        return Misconfigured(
            tr(
                "table {shadow}, which held the rows reloaded for {table}, is gone. Replay the node again",
                shadow=self.name,
                table=self.live,
            )
        )

    def live_missing_error(self) -> Misconfigured:
        return Misconfigured(
            tr(
                "table {table} was dropped or renamed before its reloaded rows, which are in {shadow}, were "
                "swapped in. Create it again, or replay the node again",
                table=self.live,
                shadow=self.name,
            )
        )

    def swap_refused_error(self, reason: str) -> Misconfigured:
        return Misconfigured(
            tr(
                "table {table} keeps its old rows, since it refuses the swap: {reason}. Relax the constraint or "
                "trigger that refuses it, or correct the reloaded rows in {shadow}",
                table=self.live,
                reason=reason,
                shadow=self.name,
            )
        )

    def type_mismatch_error(self, column: str, live_type: str, shadow_type: str) -> Misconfigured:
        return Misconfigured(
            tr(
                'column "{column}" is {type} in table {table}, and {shadow_type} in {shadow}, which holds its '
                "reloaded rows. Give both one type, or replay the node again",
                column=column,
                type=live_type,
                table=self.live,
                shadow_type=shadow_type,
                shadow=self.name,
            )
        )


class SwapState(msgspec.Struct, frozen=True):
    """Holds what the destination remembers of a swap, so that any copy can continue it. This is a stored format."""

    template: str = ""
    """The `table` setting when the reload began."""
    end_offsets: list[tuple[str, int, int]] = msgspec.field(default=[], name="ends")
    """The topic id, partition and end offset of each source partition when the reload began."""
    shadows: list[ShadowTable] = []
    """The shadow tables that are being loaded. There are none when no swap is under way."""
    to_drop: list[TableName] = msgspec.field(default=[], name="spent")
    """The shadow tables that were swapped in or abandoned, and may still exist."""
    children: dict[str, str] = {}
    """The `children` setting when the reload began."""

    def offsets_to_reach(self, current_ends: Offsets) -> Offsets:
        """Returns the offsets at which the replay has caught up.

        It waits for no partition that has since been emptied or is no longer read, and for nothing past a current end.
        """
        ends = {Partition(topic, number): offset for topic, number, offset in self.end_offsets}
        return {
            partition: min(end, current_ends[partition]) for partition, end in ends.items() if partition in current_ends
        }


def cannot_swap(table: TableName, reason: str, fix: str) -> Misconfigured:
    return Misconfigured(
        tr(
            "on_reload: swap cannot replace the rows of {table}, since {reason}. Choose another on_reload and "
            "replay the node, or {fix}",
            table=table,
            reason=reason,
            fix=fix,
        )
    )


def offsets_to_carry_over(previous: Offsets, context: Context) -> Offsets:
    """Returns the offsets that a new generation keeps: after a replay of only some topics, those of the others."""
    replayed = {context.source_ids.get(topic) for topic in context.reload_only}
    if not replayed:
        return {}
    return {partition: offset for partition, offset in previous.items() if partition.topic_id not in replayed}


def _unreplayed_topics(
    table: TableName, template: str, sources: Collection[TableSource], context: Context
) -> list[str]:
    """Returns the topics that have rows in a table, and that the replay does not read again."""
    if not context.reload_only:
        return []
    all_topics_share_the_table = TableTemplate(template).fixed is not None
    unreplayed = sorted(set(context.source_ids) - context.reload_only)
    return [topic for topic in unreplayed if all_topics_share_the_table or TableSource(table, topic) in sources]


def _replayed_tables(template: str, sources: Collection[TableSource], context: Context) -> set[TableName]:
    """Returns the tables whose rows `on_reload` may remove. Raises if the replay would not put all those rows back."""
    if fixed := TableTemplate(template).fixed:
        tables = {fixed}
    else:
        replays_all = not context.reload_only
        tables = {source.table for source in sources if replays_all or source.topic in context.reload_only}
    for table in sorted(tables):
        if topics := _unreplayed_topics(table, template, sources, context):
            raise Misconfigured(
                tr(
                    "table {table} also takes rows from {topics}, which this replay leaves out, so on_reload "
                    "would lose them. Replay all of the node's tables, or publish it with on_reload: keep",
                    table=table,
                    topics=", ".join(topics),
                )
            )
    return tables


class OffsetStore(Protocol):
    """Lists what a reload needs of a database's offset store."""

    offsets: Offsets
    swap: SwapState
    """The state that the next commit stores."""
    tables: LoadedTables

    def table_sources(self, template: str) -> set[TableSource]: ...
    def begin(self) -> None: ...
    def commit(self, offsets: Offsets) -> None: ...


class Reload(ABC):
    """Runs the steps of `on_reload` in order. A subclass for each database has their SQL."""

    def __init__(self, offset_store: OffsetStore, config: TableConfig, context: Context) -> None:
        self._offset_store = offset_store
        self._config = config
        self._context = context
        self._offsets_to_reach: Offsets = {}
        self._next_drop_time = 0.0
        self.shadows: dict[TableName, ShadowTable] = {}
        """The shadow table of each live table, while a swap is under way."""

    @abstractmethod
    def _find_table(self, name: TableName) -> TableName | None:
        """Returns the name under which the table exists, if it does."""

    @abstractmethod
    def _resolve(self, name: TableName) -> TableName:
        """Returns the name under which a table of the settings exists, or would be created."""

    @abstractmethod
    def _truncate(self, tables: Sequence[TableName]) -> None:
        """Empties the tables, inside the offset store's transaction."""

    @abstractmethod
    def _require_swappable(self, table: TableName) -> None:
        """Raises `Misconfigured` if the table exists and something would keep its rows from being replaced."""

    @abstractmethod
    def _create_shadow(self, shadow: ShadowTable) -> None:
        """Creates the shadow table, unless it exists, so that it accepts and refuses the same rows as the live one."""

    @abstractmethod
    def align_columns(self, shadow: ShadowTable) -> None:
        """Gives the live table the columns and types that its shadow table has gained, and commits that."""

    @abstractmethod
    def _replace_rows(self, shadow: ShadowTable) -> None:
        """Replaces the live table's rows with the shadow table's, inside the offset store's transaction."""

    @abstractmethod
    def _try_drop(self, table: TableName) -> bool:
        """Drops a table, or returns False if it is in use."""

    def take_over(self, *, new_generation: bool) -> None:
        """Commits the claim of the offset store together with the start of a reload, and continues any swap."""
        offset_store, context, on_reload = self._offset_store, self._context, self._config.on_reload
        # The first generation is no replay, so it never removes the rows that a table already has.
        is_replay = context.reload and context.generation > 1
        # A reload starts once in a generation, unless its start was interrupted before the shadow tables existed.
        was_interrupted = not all(shadow.created for shadow in offset_store.swap.shadows)
        starts_reload = is_replay and (new_generation or was_interrupted)
        tables = self._tables_to_reload() if starts_reload and on_reload != "keep" else []
        if starts_reload:
            self._abandon_replayed_shadows()
            offset_store.tables.forget_lost(except_for=self._unreplayed_tables())
        if fixed_tables := self._fixed_tables():
            offset_store.tables.forget_others(fixed_tables)
        if not offset_store.swap.shadows:
            offset_store.tables.verify()
        self._require_same_tables()
        if on_reload == "swap" and tables:
            self._plan_shadows(tables)
        for shadow in offset_store.swap.shadows:
            self._require_swappable(shadow.live)
        truncates = on_reload == "truncate" and bool(tables)
        offset_store.begin()
        if truncates:
            self._truncate(tables)
            offset_store.tables.record(tables)
        offset_store.commit({})
        if truncates:
            context.log.info("emptied tables for a reload", tables=_as_strings(tables))  # verbatim
        context.await_swap(bool(offset_store.swap.shadows))
        if offset_store.swap.shadows:
            self._resume_swap()
        self.after_commit()

    def after_commit(self) -> None:
        """Swaps the rows in if the replay has caught up, and drops the shadow tables that are no longer needed."""
        if self.shadows and self._has_caught_up():
            self._swap()
        to_drop = self._offset_store.swap.to_drop
        if to_drop and time.monotonic() >= self._next_drop_time:
            self._next_drop_time = time.monotonic() + _DROP_RETRY_SECONDS
            # A child's shadow table may refer to its parent's, which comes before it.
            in_use = [table for table in reversed(to_drop) if not self._try_drop(table)][::-1]
            if in_use:
                log = self._context.log
                log.warning("tables of a past swap are in use, and stay for now", tables=_as_strings(in_use))
            self._commit_state(replace(self._offset_store.swap, to_drop=in_use))

    def live_name(self, name: TableName) -> TableName:
        """Returns the live table of a shadow table, and any other table itself."""
        return next((shadow.live for shadow in self.shadows.values() if shadow.name == name), name)

    def _has_caught_up(self) -> bool:
        offsets = self._offset_store.offsets
        return all(offsets.get(partition, 0) >= end for partition, end in self._offsets_to_reach.items())

    def _tables_to_reload(self) -> list[TableName]:
        """Returns the tables that this reload applies to, and that exist. Related tables follow their parent."""
        template = self._config.table
        names = _replayed_tables(template, self._offset_store.table_sources(template), self._context)
        tables = self._fixed_tables() or [
            each for name in sorted(names) for each in (name, *self._related_tables(name))
        ]
        return list(dict.fromkeys(filter(None, map(self._find_table, tables))))

    def _related_tables(self, parent: TableName) -> list[TableName]:
        return self._config.related_tables(parent).resolve(self._resolve).names

    def _fixed_tables(self) -> list[TableName]:
        """Returns the node's one table and those related to it, or none if they depend on the message."""
        if (fixed := TableTemplate(self._config.table).fixed) is None:
            return []
        parent = self._resolve(fixed)
        return [parent, *self._related_tables(parent)]

    def _table_sources(self, template: str) -> set[TableSource]:
        """Returns which topics were loaded into which tables, the related ones included."""
        sources = self._offset_store.table_sources(template)
        if template != self._config.table:
            return sources
        return sources | {TableSource(name, topic) for table, topic in sources for name in self._related_tables(table)}

    def _unreplayed_tables(self) -> set[TableName]:
        """Returns the tables that a replay of only some topics does not wholly fill again."""
        template = self._config.table
        sources = self._table_sources(template)
        return {each.table for each in sources if _unreplayed_topics(each.table, template, sources, self._context)}

    def _abandon_replayed_shadows(self) -> None:
        """Gives up the shadow tables whose messages are about to be read again, which would repeat their rows.

        The other shadow tables stay, because their topics' offsets were carried over.
        """
        swap = self._offset_store.swap
        sources = self._table_sources(swap.template) if swap.shadows else set()
        kept = [each for each in swap.shadows if _unreplayed_topics(each.live, swap.template, sources, self._context)]
        abandoned = [shadow.name for shadow in swap.shadows if shadow not in kept]
        self._offset_store.swap = replace(swap, shadows=kept, to_drop=swap.to_drop + abandoned)

    def _require_same_tables(self) -> None:
        swap = self._offset_store.swap
        if swap.shadows and swap.template != self._config.table:
            raise Misconfigured(
                tr(
                    "table was changed from {template} before the swap of its reload. Put it back until the "
                    "reload has caught up, or replay the node again",
                    template=swap.template,
                )
            )
        if swap.shadows and swap.children != self._config.children:
            raise Misconfigured(
                tr(
                    "children was changed before the swap of its reload. Put it back until the reload has caught "
                    "up, or replay the node again"
                )
            )

    def _plan_shadows(self, tables: Sequence[TableName]) -> None:
        """Records a shadow table for each of these, and the end offsets that the replay must reach."""
        swap = self._offset_store.swap
        shadows = swap.shadows + [ShadowTable.of(table, self._context) for table in tables]
        end_offsets = [(*partition, offset) for partition, offset in self._context.ends().items()]
        in_use = {shadow.name for shadow in shadows}
        to_drop = [name for name in swap.to_drop if name not in in_use]
        self._offset_store.swap = SwapState(self._config.table, end_offsets, shadows, to_drop, self._config.children)

    def _resume_swap(self) -> None:
        """Creates the shadow tables that are only recorded so far, and starts to send rows to them."""
        swap = self._offset_store.swap
        if missing := [shadow for shadow in swap.shadows if not shadow.created]:
            for shadow in missing:
                self._create_shadow(shadow)
            self._commit_state(replace(swap, shadows=[replace(shadow, created=True) for shadow in swap.shadows]))
        self._offsets_to_reach = swap.offsets_to_reach(self._context.ends())
        self.shadows = {shadow.live: shadow for shadow in swap.shadows}
        log = self._context.log
        log.info("reloading beside tables, to swap when caught up", tables=_as_strings(self.shadows))

    def _swap(self) -> None:
        """Replaces the rows of all live tables, and records the end of the swap, in one transaction."""
        swap = self._offset_store.swap
        started = time.monotonic()
        self._context.allow(_MAX_SWAP_SECONDS)
        for shadow in swap.shadows:
            self.align_columns(shadow)
        self._offset_store.begin()
        for shadow in swap.shadows:
            self._replace_rows(shadow)
        self._offset_store.tables.record(shadow.live for shadow in swap.shadows)
        self._offset_store.swap = SwapState(to_drop=swap.to_drop + [shadow.name for shadow in swap.shadows])
        self._offset_store.commit({})
        self._context.await_swap(False)
        seconds = round(time.monotonic() - started, 1)
        log = self._context.log
        log.info("swapped the reloaded rows in", tables=_as_strings(self.shadows), seconds=seconds)
        self.shadows = {}
        self._next_drop_time = 0.0

    def _commit_state(self, swap: SwapState) -> None:
        self._offset_store.begin()
        self._offset_store.swap = swap
        self._offset_store.commit({})


def _as_strings(tables: Collection[TableName]) -> list[str]:
    return list(map(str, tables))
