"""Tells whether queries see a transaction yet. Its commit is in the log first, and may then wait for a standby."""

from collections import defaultdict
from collections.abc import Iterable

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.slot import Slot
from duto_nodes.inputs.postgres_cdc.waits import Waits

_XIDS = 2**32
_WRITERS = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
SELECT t.relation, x.transactionid::text::int8 FROM locks t JOIN locks x USING (virtualtransaction)
WHERE t.mode = 'RowExclusiveLock' AND t.database = (SELECT oid FROM pg_database WHERE datname = current_database())
AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
"""


class Visibility:
    def __init__(self, connection: Connection, slot: Slot, waits: Waits) -> None:
        self._connection, self._slot, self._waits = connection, slot, waits
        self.unconfirmed: list[int] = []
        """The transactions that were read from the log, and that are not known to be visible. The reader adds them."""
        self._watched: dict[int, tuple[TableLayout, set[int] | None]] = {}
        """The tables whose writers may not have ended, with those writers once they were looked for."""

    def sees_all_read(self) -> bool:
        if self.unconfirmed:
            [(snapshot,)] = self._connection.execute("SELECT pg_current_snapshot()::text")
            _, next_xid, running = snapshot.split(":")
            running_xids = {int(xid) % _XIDS for xid in running.split(",") if xid}
            horizon = int(next_xid)
            # The log has 32 bits of each id, and those wrap around.
            self.unconfirmed[:] = [
                xid for xid in self.unconfirmed if xid in running_xids or (xid - horizon) % _XIDS < _XIDS // 2
            ]
        return not self.unconfirmed

    def watch(self, layouts: Iterable[TableLayout]) -> None:
        """Takes tables that this process has begun to follow."""
        self._watched |= {layout.oid: (layout, None) for layout in layouts}

    def have_writers_ended(self, layout: TableLayout) -> bool:
        """Says whether the transactions have ended that were writing to the table when this process began to follow it.

        The log lacks what they wrote before the table was published. An earlier process may also have read them.
        """
        if layout.oid in self._watched:
            self._look_for_writers()
        return layout.oid not in self._watched

    def _look_for_writers(self) -> None:
        by_table = defaultdict(set)
        for oid, xid in self._connection.execute(_WRITERS):
            by_table[oid].add(xid)
        watched, self._watched = self._watched, {}
        for oid, (layout, earlier) in watched.items():
            writers = {xid for member in (oid, *(layout.partitions or ())) for xid in by_table[member]}
            if remaining := writers if earlier is None else writers & earlier:
                self._watched[oid] = layout, remaining
                warning = tr(
                    "the snapshot of {table} is waiting for the transaction {xid}, which has written to it and is "
                    "still open. The other tables continue",
                    table=layout.name,
                    xid=min(remaining),
                )
                self._waits.go_on(min(remaining), warning)
        if len(self._watched) < len(watched):
            self._slot.invalidate_caches()
