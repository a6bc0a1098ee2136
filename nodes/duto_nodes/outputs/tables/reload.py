"""`on_reload`: which tables a new generation empties or loads beside, and when it swaps the rows in.

A swap deletes and inserts in one transaction, and never renames. The user's table stays the same object, with all that
hangs on it, and a reader's snapshot holds either the old rows or the new. Every step can be cut short and repeated.
"""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.outputs.tables.columns import shortened
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.offset_store import LoadedTables
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.node import Context


class Feed(NamedTuple):
    """A topic whose messages a node has loaded into a table."""

    table: TableName
    topic: str


def carried_offsets(previous: Offsets, context: Context) -> Offsets:
    """What a new generation keeps of the last one's offsets: those of the topics that it does not read again."""
    again = {context.source_ids.get(topic) for topic in context.reload_only}
    return {partition: offset for partition, offset in previous.items() if again and partition.topic_id not in again}


def reloaded_tables(template: str, feeds: Collection[Feed], context: Context) -> set[TableName]:
    """The tables whose rows `on_reload` may remove. Raises if the replay would not put all of them back."""
    fixed, only = TableTemplate(template).fixed, context.reload_only
    tables = {fixed} if fixed else {feed.table for feed in feeds if not only or feed.topic in only}
    for table in sorted(tables):
        if topics := left_out(table, template, feeds, context):
            raise Misconfigured(
                tr(
                    "table {table} also takes rows from {topics}, which this replay leaves out, so on_reload "
                    "would lose them. Replay all of the node's tables, or publish it with on_reload: keep",
                    table=table,
                    topics=", ".join(topics),
                )
            )
    return tables


def left_out(table: TableName, template: str, feeds: Collection[Feed], context: Context) -> list[str]:
    """The sources that feed a table, and that the replay does not read again."""
    if not context.reload_only:
        return []
    fixed = TableTemplate(template).fixed
    others = sorted(set(context.source_ids) - context.reload_only)
    return [topic for topic in others if fixed or Feed(table, topic) in feeds]


_MAX_NAME_BYTES = 63


class Shadow(msgspec.Struct, frozen=True):
    """A table that takes the rows meant for `live` until the swap. It is recorded before it is `made`."""

    live: TableName
    name: TableName
    made: bool = False

    @classmethod
    def of(cls, live: TableName, context: Context) -> "Shadow":
        """No other generation has this name, so nothing that an older copy does can reach it."""
        identity = msgspec.json.encode([context.pipeline_id, context.node, context.generation, live])
        name = f"_duto_swap_{hashlib.sha256(identity).hexdigest()[:12]}_{live.table}"
        return cls(live, TableName(live.schema, shortened(name, _MAX_NAME_BYTES)))

    def lost(self) -> Misconfigured:
        return Misconfigured(
            tr(
                "table {name}, which held the rows reloaded for {live}, is gone. Replay the node again",
                name=self.name,
                live=self.live,
            )
        )

    def orphaned(self) -> Misconfigured:
        return Misconfigured(
            tr(
                "table {live} was dropped or renamed before its reloaded rows, which are in {name}, were "
                "swapped in. Create it again, or replay the node again",
                live=self.live,
                name=self.name,
            )
        )

    def refused(self, reason: str) -> Misconfigured:
        return Misconfigured(
            tr(
                "table {live} keeps its old rows, since it refuses the swap: {reason}. Relax what refuses it, "
                "or correct the reloaded rows in {name}",
                live=self.live,
                reason=reason,
                name=self.name,
            )
        )

    def mismatch(self, column: str, live: str, reloaded: str) -> Misconfigured:
        return Misconfigured(
            f'column "{column}" is {live} in table {self.live}, and {reloaded} in {self.name}, which holds its '
            "reloaded rows. Give both one type, or replay the node again"
        )


class Swap(msgspec.Struct, frozen=True):
    """A stored format. With no shadows, no swap is under way."""

    template: str = ""
    ends: list[tuple[str, int, int]] = []
    """Topic id, partition and offset: where the sources ended when the reload began."""
    shadows: list[Shadow] = []
    spent: list[TableName] = []
    """Shadows that were swapped in or given up, and may not have been dropped yet."""

    def remaining_ends(self, now: Offsets) -> Offsets:
        """Nothing can be awaited from a partition that has since been emptied or is no longer read, or past its end."""
        ends = {Partition(topic, number): offset for topic, number, offset in self.ends}
        return {partition: min(offset, now[partition]) for partition, offset in ends.items() if partition in now}


def impossible(table: TableName, reason: str, fix: str) -> Misconfigured:
    return Misconfigured(
        tr(
            "on_reload: swap cannot replace the rows of {table}, since {reason}. Choose another on_reload and "
            "replay the node, or {fix}",
            table=table,
            reason=reason,
            fix=fix,
        )
    )


_LONGEST_SWAP = 6 * 3600.0
_DROP_EVERY = 30.0


class Ledger(Protocol):
    offsets: Offsets
    swap: Swap
    """Stored by the next commit."""
    tables: LoadedTables

    def feeds(self, template: str) -> set[Feed]: ...
    def begin(self) -> None: ...
    def commit(self, offsets: Offsets) -> None: ...


class Reload(ABC):
    """The order of the steps. A subclass has each step's SQL."""

    def __init__(self, ledger: Ledger, config: TableConfig, context: Context) -> None:
        self._ledger = ledger
        self._config = config
        self._context = context
        self._ends: Offsets = {}
        self._drop_at = 0.0
        self.shadows: dict[TableName, Shadow] = {}
        """By the name of the user's table, while a swap is under way."""

    @abstractmethod
    def _find(self, name: TableName) -> TableName | None:
        """The name under which the table exists."""

    @abstractmethod
    def _truncate(self, tables: Sequence[TableName]) -> None:
        """Within the ledger's transaction."""

    @abstractmethod
    def _require_swappable(self, table: TableName) -> None:
        """Raise `Misconfigured` if the table exists and something would keep its rows from being replaced."""

    @abstractmethod
    def _create(self, shadow: Shadow) -> None:
        """Make it accept and refuse the rows that the user's table would, unless it exists."""

    @abstractmethod
    def align(self, shadow: Shadow) -> None:
        """Give the user's table the columns that its shadow has gained, and commit that."""

    @abstractmethod
    def _replace_rows(self, shadow: Shadow) -> None:
        """Within the ledger's transaction."""

    @abstractmethod
    def _drop(self, table: TableName) -> bool:
        """False if it is in use."""

    def take_over(self, *, new_generation: bool) -> None:
        """Commit the ledger's claim together with `on_reload`, and carry on any swap."""
        ledger, context = self._ledger, self._context
        unfinished = not all(shadow.made for shadow in ledger.swap.shadows)
        reloads = context.reload and context.generation > 1 and (new_generation or unfinished)
        tables = self._tables() if reloads and self._config.on_reload != "keep" else []
        if reloads:
            self._supersede()
            ledger.tables.reloading(except_for=self._left_out())
        if not ledger.swap.shadows:
            ledger.tables.verify()
        self._require_same_table()
        if self._config.on_reload == "swap" and tables:
            self._add_shadows(tables)
        for shadow in ledger.swap.shadows:
            self._require_swappable(shadow.live)
        ledger.begin()
        if emptied := tables if self._config.on_reload == "truncate" else []:
            self._truncate(emptied)
            ledger.tables.adopt(emptied)
        ledger.commit({})
        if emptied:
            context.log.info(tr("emptied tables for a reload"), tables=_texts(emptied))
        context.await_swap(bool(ledger.swap.shadows))
        if ledger.swap.shadows:
            self._resume()
        self.advance()

    def advance(self) -> None:
        """Call after each commit."""
        offsets = self._ledger.offsets
        if self.shadows and all(offsets.get(partition, 0) >= end for partition, end in self._ends.items()):
            self._swap()
        if (spent := self._ledger.swap.spent) and time.monotonic() >= self._drop_at:
            self._drop_at = time.monotonic() + _DROP_EVERY
            if left := [table for table in spent if not self._drop(table)]:
                self._context.log.warning(tr("tables of a past swap are in use, and stay for now"), tables=_texts(left))
            self._store(replace(self._ledger.swap, spent=left))

    def live_name(self, name: TableName) -> TableName:
        """The user's table that a shadow stands for; any other table stands for itself."""
        return next((shadow.live for shadow in self.shadows.values() if shadow.name == name), name)

    def _tables(self) -> list[TableName]:
        """Those that this reload applies to, and that exist."""
        template = self._config.table
        names = reloaded_tables(template, self._ledger.feeds(template), self._context)
        return list(dict.fromkeys(filter(None, map(self._find, sorted(names)))))

    def _left_out(self) -> set[TableName]:
        """The tables that a replay of some topics does not fill again."""
        template = self._config.table
        feeds = self._ledger.feeds(template)
        return {feed.table for feed in feeds if left_out(feed.table, template, feeds, self._context)}

    def _supersede(self) -> None:
        """Give up the shadows whose messages are about to be read again. The others' offsets were carried over."""
        swap = self._ledger.swap
        feeds = self._ledger.feeds(swap.template) if swap.shadows else set()
        kept = [each for each in swap.shadows if left_out(each.live, swap.template, feeds, self._context)]
        spent = [each.name for each in swap.shadows if each not in kept]
        self._ledger.swap = replace(swap, shadows=kept, spent=swap.spent + spent)

    def _require_same_table(self) -> None:
        swap = self._ledger.swap
        if swap.shadows and swap.template != self._config.table:
            raise Misconfigured(
                tr(
                    "table was changed from {template} before the swap of its reload. Put it back until the "
                    "reload has caught up, or replay the node again",
                    template=swap.template,
                )
            )

    def _add_shadows(self, tables: Sequence[TableName]) -> None:
        swap = self._ledger.swap
        shadows = swap.shadows + [Shadow.of(table, self._context) for table in tables]
        ends = [(*partition, offset) for partition, offset in self._context.ends().items()]
        in_use = {shadow.name for shadow in shadows}
        self._ledger.swap = Swap(self._config.table, ends, shadows, [name for name in swap.spent if name not in in_use])

    def _resume(self) -> None:
        swap = self._ledger.swap
        if unmade := [shadow for shadow in swap.shadows if not shadow.made]:
            for shadow in unmade:
                self._create(shadow)
            self._store(replace(swap, shadows=[replace(shadow, made=True) for shadow in swap.shadows]))
        self._ends = swap.remaining_ends(self._context.ends())
        self.shadows = {shadow.live: shadow for shadow in swap.shadows}
        self._context.log.info(tr("reloading beside tables, to swap when caught up"), tables=_texts(self.shadows))

    def _swap(self) -> None:
        swap, began = self._ledger.swap, time.monotonic()
        self._context.allow(_LONGEST_SWAP)
        for shadow in swap.shadows:
            self.align(shadow)
        self._ledger.begin()
        for shadow in swap.shadows:
            self._replace_rows(shadow)
        self._ledger.tables.adopt(shadow.live for shadow in swap.shadows)
        self._ledger.swap = Swap(spent=swap.spent + [shadow.name for shadow in swap.shadows])
        self._ledger.commit({})
        self._context.await_swap(False)
        seconds = round(time.monotonic() - began, 1)
        self._context.log.info(tr("swapped the reloaded rows in"), tables=_texts(self.shadows), seconds=seconds)
        self.shadows, self._drop_at = {}, 0.0

    def _store(self, swap: Swap) -> None:
        self._ledger.begin()
        self._ledger.swap = swap
        self._ledger.commit({})


def _texts(tables: Collection[TableName]) -> list[str]:
    return list(map(str, tables))
