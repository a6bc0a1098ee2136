"""Tells whether queries see a transaction yet. Its commit is in the log first, and may then wait for a standby."""

import time
from collections.abc import Callable

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.slot import Slot

_XIDS = 2**32
_WARNING_SECONDS = 30
_WRITERS = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
SELECT transactionid::text::int8 FROM locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'
AND virtualtransaction IN (
    SELECT virtualtransaction FROM locks WHERE relation = ANY ($1::oid[]) AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
)
"""


class Visibility:
    def __init__(self, connection: Connection, slot: Slot, warn: Callable[[str], None]) -> None:
        self._connection, self._slot, self._warn = connection, slot, warn
        self.unconfirmed: list[int] = []
        """The transactions that were read from the log, and that are not known to be visible. The reader adds them."""
        self._writers: dict[int, set[int]] = {}
        self._warn_at: dict[int, float] = {}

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

    def have_writers_ended(self, layout: TableLayout) -> bool:
        """Says whether the transactions that were writing to the table at the first call have ended.

        The log lacks what they wrote before the table was published. An earlier process may also have read them.
        """
        earlier = self._writers.get(layout.oid)
        if earlier is not None and not earlier:
            return True
        writers = {xid for (xid,) in self._connection.execute(_WRITERS, [[layout.oid, *(layout.partitions or ())]])}
        remaining = self._writers[layout.oid] = writers if earlier is None else earlier & writers
        if not remaining:
            self._slot.invalidate_caches()
        elif time.monotonic() > self._warn_at.setdefault(layout.oid, time.monotonic() + _WARNING_SECONDS):
            self._warn_at[layout.oid] = float("inf")
            self._warn(
                tr(
                    "the snapshot of {table} is waiting for the transaction {xid}, which has written to it and is "
                    "still open. The other tables continue",
                    table=layout.name,
                    xid=min(remaining),
                )
            )
        return not remaining

    def forget(self, oid: int) -> None:
        """Makes `have_writers_ended` start again for a table that has just been published."""
        self._writers.pop(oid, None)
