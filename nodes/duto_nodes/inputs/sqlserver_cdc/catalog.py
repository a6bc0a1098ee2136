"""Reads the database's catalog of tables and capture instances, and writes the T-SQL that fixes its setup."""

from datetime import datetime
from typing import NamedTuple

from duto_i18n import join, tr
from duto_nodes.connections.sqlserver.session import Session
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.sqlserver_cdc.columns import Column
from duto_nodes.inputs.sqlserver_cdc.names import quote_literal, quote_name, quote_table
from duto_runtime.sdk.errors import Misconfigured


class CaptureInstance(NamedTuple):
    """A capture instance. A table has two while its schema changes."""

    created: datetime
    name: str
    table: TableName
    object_id: int
    """The object id of its change table."""
    source_id: int
    """The object id of the table that it captures."""
    start: bytes | None
    """The LSN from which it holds every change, or None until the capture job has established that."""
    index_name: str | None

    @property
    def identity(self) -> str:
        """Returns its name and time of creation. The name alone may be reused by a new instance, after a gap."""
        return f"{self.name}@{self.created.isoformat()}"

    @property
    def change_table(self) -> TableName:
        return TableName("cdc", f"{self.name}_CT")


class Catalog:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._last_commit = b"", ""
        [(self.database, enabled, self.collation, self.user)] = session.rows(
            "SELECT name, is_cdc_enabled, collation_name, USER_NAME() FROM sys.databases WHERE name = DB_NAME()"
        )
        if not enabled:
            raise Misconfigured(
                tr(
                    "change data capture is not enabled in the database {database}. In {database}, have a sysadmin "
                    "run: {sql}",
                    database=self.database,
                    sql="EXEC sys.sp_cdc_enable_db;",  # verbatim
                )
            )

    def fix(self, *statements: str) -> str:
        """Returns a sentence that asks the database's owner to run these statements."""
        return tr("In {database}, have its owner run: {sql}", database=self.database, sql="; ".join(statements) + ";")

    def grant_statement(self, securable: str) -> str:
        return f"GRANT SELECT ON {securable} TO {quote_name(self.user)}"

    def object_id(self, table: TableName) -> int:
        """Returns the id of a captured table, or raises `Misconfigured`. The server's collation matches the name."""
        rows = self.session.rows(
            "SELECT object_id, is_tracked_by_cdc FROM sys.tables WHERE object_id = OBJECT_ID(?)", quote_table(table)
        )
        if not rows:
            cause = tr(
                "the table {table} does not exist, or {user} has no permission on it. Check `tables`",
                table=table,
                user=self.user,
            )
            raise Misconfigured(join(". ", [cause, self.fix(self.grant_statement(quote_table(table)))]))
        [(object_id, tracked)] = rows
        if not tracked:
            enable = (  # verbatim
                f"EXEC sys.sp_cdc_enable_table @source_schema = {quote_literal(table.schema)}, "
                f"@source_name = {quote_literal(table.table)}, @role_name = NULL"
            )
            cause = tr("change data capture is not enabled for the table {table}", table=table)
            raise Misconfigured(join(". ", [cause, self.fix(enable)]))
        return int(object_id)

    def instances(self) -> dict[int, list[CaptureInstance]]:
        """Returns the instances that the user may read, by their table's id.

        They are sorted by time of creation, oldest first, because cleanup makes their start LSNs equal.
        """
        by_table: dict[int, list[CaptureInstance]] = {}
        for row in self.session.records("EXEC sys.sp_cdc_help_change_data_capture"):
            table = TableName(row["source_schema"], row["source_table"])
            ids = row["object_id"], row["source_object_id"]
            instance = CaptureInstance(
                row["create_date"], row["capture_instance"], table, *ids, row["start_lsn"], row["index_name"]
            )
            by_table.setdefault(instance.source_id, []).append(instance)
        return {source_id: sorted(instances) for source_id, instances in by_table.items()}

    def unreadable_error(self, table: TableName) -> Misconfigured:
        """Returns the error that explains why the user may read no instance of this table."""
        roles = self.session.rows(
            "SELECT DISTINCT role_name FROM cdc.change_tables WHERE source_object_id = ? AND role_name IS NOT NULL",
            self.object_id(table),
        )
        role_grants = [f"ALTER ROLE {quote_name(role)} ADD MEMBER {quote_name(self.user)}" for (role,) in roles]
        cause = tr("{user} has no permission to read the changes of {table}", user=self.user, table=table)
        return Misconfigured(join(". ", [cause, self.fix(self.grant_statement(quote_table(table)), *role_grants)]))

    def columns(self, object_id: int) -> list[Column]:
        rows = self.session.rows(
            "SELECT c.name, c.column_id, COALESCE(TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id)), "
            "c.system_type_id, c.max_length, c.[precision], c.scale, c.collation_name "
            "FROM sys.columns AS c WHERE c.object_id = ? ORDER BY c.column_id",
            object_id,
        )
        return [Column(*row) for row in rows]

    def captured_columns(self, instance: CaptureInstance) -> dict[str, int]:
        """Returns each captured column's id in the source table. Computed ones are left out: their changes are null."""
        rows = self.session.rows(
            "SELECT column_name, column_id, is_computed FROM cdc.captured_columns WHERE object_id = ? "
            "ORDER BY column_ordinal",
            instance.object_id,
        )
        return {name: column_id for name, column_id, computed in rows if not computed}

    def key_columns(self, instance: CaptureInstance) -> dict[int, bool]:
        """Returns the ids of the key's columns, in the index's order, each with whether it is descending."""
        index, names = ("i.name = ?", [instance.index_name]) if instance.index_name else ("i.is_primary_key = 1", [])
        rows = self.session.rows(
            "SELECT c.column_id, c.is_descending_key FROM sys.indexes AS i JOIN sys.index_columns AS c "
            "ON c.object_id = i.object_id AND c.index_id = i.index_id "
            f"WHERE i.object_id = ? AND {index} AND c.key_ordinal > 0 ORDER BY c.key_ordinal",
            instance.source_id,
            *names,
        )
        return {column_id: bool(descending) for column_id, descending in rows}

    def start_and_ddl_lsn(self, instance: CaptureInstance) -> tuple[bytes | None, bytes | None]:
        """Returns the instance's start LSN, or None if it is gone or hidden, and the LSN of its last schema change."""
        [(start, ddl_lsn)] = self.session.rows(
            "SELECT sys.fn_cdc_get_min_lsn(?), (SELECT MAX(ddl_lsn) FROM cdc.ddl_history WHERE object_id = ?)",
            instance.name,
            instance.object_id,
        )
        return start if start and any(start) else None, ddl_lsn

    def commit_time(self, lsn: bytes) -> str | None:
        """Returns when this LSN was committed, or None if the database has captured no such commit."""
        if self._last_commit[0] != lsn:
            rows = self.session.rows("SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = ?", lsn)
            if not rows:
                return None
            self._last_commit = lsn, str(rows[0][0])
        return self._last_commit[1]
