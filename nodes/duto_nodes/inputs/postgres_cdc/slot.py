"""Creates, inspects and drops the node's replication slot and its publication, which have one name."""

import re
import time
from collections.abc import Collection
from typing import NamedTuple

from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.node import Context

_RELEASE_SECONDS = 10
_GENERATED_COLUMNS_VERSION = 180000
_STATE = """
SELECT (confirmed_flush_lsn - '0/0')::int8, (pg_current_wal_lsn() - restart_lsn)::int8, safe_wal_size,
    wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
FROM pg_replication_slots s WHERE slot_name = $1
"""
_PUBLICATION = """
SELECT oid FROM pg_publication
WHERE pubname = $1 AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
"""
_MEMBERS = "SELECT prrelid, r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1"
_WITHOUT_IDENTITY = """
WITH RECURSIVE tree (root, member) AS (
    SELECT prrelid, prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1
    UNION ALL
    SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member
    JOIN pg_class c ON c.oid = inhrelid AND relispartition
)
SELECT DISTINCT root FROM tree JOIN pg_class c ON c.oid = member WHERE relkind = 'r' AND CASE relreplident
    WHEN 'f' THEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = member AND attgenerated = 'v')
    ELSE NOT EXISTS (
        SELECT FROM pg_index WHERE indrelid = member AND indisvalid AND indimmediate
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    ) END
"""


class SlotState(NamedTuple):
    confirmed_lsn: int | None
    """The server sends no commit from before this. It is None while the slot is being created."""
    retained_bytes: int | None
    safe_bytes: int | None
    """How much more WAL may be written before the server invalidates the slot. None if it has no such limit."""
    is_invalid: bool | None


class Slot:
    def __init__(self, connection: Connection, context: Context) -> None:
        self._connection = connection
        [(database,)] = connection.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
        # A slot's name is unique in the whole server, and has at most 63 bytes. It must never change for a node.
        name = f"duto_{context.pipeline[:24]}_n{context.node}_{context.pipeline_id[:8]}_{database}"
        self.name = re.sub(r"[^a-z0-9]", "_", name)
        self._sql = sql.Identifier(self.name)

    def state(self) -> SlotState | None:
        row = self._connection.execute(_STATE, [self.name]).fetchone()
        return SlotState(*row) if row else None

    def publication_oid(self) -> int | None:
        """Returns the publication's oid, or None if it is gone or no longer publishes every change."""
        row = self._connection.execute(_PUBLICATION, [self.name]).fetchone()
        return int(row[0]) if row else None

    def create(self) -> None:
        """Replaces both. It waits for every transaction that is open on the server, and blocks none of them."""
        self.drop()
        # The publication comes first, since a slot cannot decode changes from before its publication existed.
        self._connection.execute(sql.SQL("CREATE PUBLICATION {} WITH ({})").format(self._sql, self._options()))
        with self._connection.transaction():
            self._connection.execute("SET LOCAL lock_timeout = 0")
            self._connection.execute("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [self.name])

    def drop(self) -> None:
        self.release()
        query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1"
        self._connection.execute(query, [self.name])
        self._connection.execute(sql.SQL("DROP PUBLICATION IF EXISTS {}").format(self._sql))

    def release(self) -> None:
        """Ends the session of an earlier copy that still holds the slot."""
        query = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1 AND active"
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self._connection.execute(query, [self.name]).rowcount:
            if time.monotonic() > deadline:
                raise Unavailable(tr("waiting for another session to release the slot {slot}", slot=self.name))
            time.sleep(0.05)

    def members(self) -> dict[int, int]:
        """Returns the published tables' oids, each with an id that changes if the table is dropped and added again."""
        return dict(self._connection.execute(_MEMBERS, [self.name]).fetchall())

    def publish(self, layout: TableLayout) -> bool:
        """Adds a table. Returns False if it is locked, as by `CREATE INDEX CONCURRENTLY`. Waiting blocks no writer."""
        try:
            self._connection.execute(sql.SQL("ALTER PUBLICATION {} ADD TABLE {}").format(self._sql, layout.sql))
        except errors.LockNotAvailable:
            return False
        return True

    def unpublish(self, oids: Collection[int]) -> None:
        query = "SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1::oid[])"
        for (name,) in self._connection.execute(query, [list(oids)]).fetchall() if oids else ():
            self._connection.execute(
                sql.SQL("ALTER PUBLICATION {} DROP TABLE ONLY {}").format(self._sql, sql.SQL(name))
            )

    def tables_without_identity(self) -> list[int]:
        """Returns the published tables that have lost their replica identity, so that updates to them fail."""
        return [oid for (oid,) in self._connection.execute(_WITHOUT_IDENTITY, [self.name])]

    def invalidate_caches(self) -> None:
        """Makes the server look again at which tables are published.

        Before the minor releases of May 2025, a transaction that was open while its table was added could leave the
        table cached as unpublished, also for later transactions.
        """
        self._connection.execute(sql.SQL("ALTER PUBLICATION {} SET ({})").format(self._sql, self._options()))

    def _options(self) -> sql.SQL:
        if self._connection.info.server_version >= _GENERATED_COLUMNS_VERSION:
            # Without these, a table with `REPLICA IDENTITY FULL` and a generated column could not be updated.
            return sql.SQL("publish_via_partition_root = true, publish_generated_columns = stored")  # verbatim
        return sql.SQL("publish_via_partition_root = true")  # verbatim
