"""What a destination remembers of a swap, so that any copy can carry it on."""

import hashlib

import msgspec

from duto_i18n import tr
from duto_nodes.outputs.tables.columns import shortened
from duto_nodes.outputs.tables.names import TableName
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.node import Context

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
