"""What the database says of its capture instances, and the T-SQL that mends what is missing."""

from datetime import datetime
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.connections.sqlserver.names import TableName, literal, quoted
from duto_nodes.connections.sqlserver.session import Session
from duto_nodes.inputs.sqlserver_cdc.columns import Column
from duto_runtime.sdk.errors import Misconfigured


class Instance(NamedTuple):
    """A capture instance. A table has two while its schema changes."""

    created: datetime
    name: str
    table: TableName
    object_id: int
    """Of its change table."""
    source_id: int
    start: bytes | None
    """It holds every change from this LSN on. None until that is established."""
    index_name: str | None

    @property
    def identity(self) -> str:
        """Its name alone may be used again, after a gap."""
        return f"{self.name}@{self.created.isoformat()}"

    @property
    def change_table(self) -> TableName:
        return TableName("cdc", f"{self.name}_CT")


class Catalog:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._commit = b"", ""
        [(self.database, enabled, self.collation, self.user)] = session.rows(
            "SELECT name, is_cdc_enabled, collation_name, USER_NAME() FROM sys.databases WHERE name = DB_NAME()"
        )
        if not enabled:
            raise Misconfigured(
                f"change data capture is not enabled in the database {self.database}. "
                + self.remedy("EXEC sys.sp_cdc_enable_db", by=tr("a sysadmin"))
            )

    def remedy(self, *statements: str, by: str = "its owner") -> str:
        return f"In {self.database}, have {by} run: {'; '.join(statements)};"

    def grant(self, securable: str) -> str:
        return f"GRANT SELECT ON {securable} TO {quoted(self.user)}"

    def object_id(self, table: TableName) -> int:
        """The server matches the name, by its own rules of letter case."""
        found = self.session.rows(
            "SELECT object_id, is_tracked_by_cdc FROM sys.tables WHERE object_id = OBJECT_ID(?)", table.sql
        )
        if not found:
            raise Misconfigured(
                f"the table {table} does not exist, or {self.user} has no permission on it. Check `tables`. "
                + self.remedy(self.grant(table.sql))
            )
        [(object_id, tracked)] = found
        if not tracked:
            enable = (
                f"EXEC sys.sp_cdc_enable_table @source_schema = {literal(table.schema)}, "
                f"@source_name = {literal(table.table)}, @role_name = NULL"
            )
            raise Misconfigured(f"change data capture is not enabled for the table {table}. {self.remedy(enable)}")
        return int(object_id)

    def instances(self) -> dict[int, list[Instance]]:
        """Those that the user may read, by their table's id. Oldest first, as cleanup makes their starts equal."""
        found: dict[int, list[Instance]] = {}
        for row in self.session.records("EXEC sys.sp_cdc_help_change_data_capture"):
            table = TableName(row["source_schema"], row["source_table"])
            ids = row["object_id"], row["source_object_id"]
            instance = Instance(
                row["create_date"], row["capture_instance"], table, *ids, row["start_lsn"], row["index_name"]
            )
            found.setdefault(instance.source_id, []).append(instance)
        return {source: sorted(instances) for source, instances in found.items()}

    def unreadable(self, table: TableName) -> Misconfigured:
        """Why a table has no instance that the user may read."""
        roles = self.session.rows(
            "SELECT DISTINCT role_name FROM cdc.change_tables WHERE source_object_id = ? AND role_name IS NOT NULL",
            self.object_id(table),
        )
        joins = [f"ALTER ROLE {quoted(role)} ADD MEMBER {quoted(self.user)}" for (role,) in roles]
        remedy = self.remedy(self.grant(table.sql), *joins)
        return Misconfigured(
            tr(
                "{user} has no permission to read the changes of {table}. {remedy}",
                user=self.user,
                table=table,
                remedy=remedy,
            )
        )

    def columns(self, object_id: int) -> list[Column]:
        rows = self.session.rows(
            "SELECT c.name, c.column_id, COALESCE(TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id)), "
            "c.system_type_id, c.max_length, c.[precision], c.scale, c.collation_name "
            "FROM sys.columns AS c WHERE c.object_id = ? ORDER BY c.column_id",
            object_id,
        )
        return [Column(*row) for row in rows]

    def captured(self, instance: Instance) -> dict[str, int]:
        """Each column's id in the source. Computed ones are left out, as their changes are always null."""
        rows = self.session.rows(
            "SELECT column_name, column_id, is_computed FROM cdc.captured_columns WHERE object_id = ? "
            "ORDER BY column_ordinal",
            instance.object_id,
        )
        return {name: column_id for name, column_id, computed in rows if not computed}

    def key(self, instance: Instance) -> dict[int, bool]:
        """The ids of the columns that identify a row, in the index's order, each with whether it descends."""
        index, names = ("i.name = ?", [instance.index_name]) if instance.index_name else ("i.is_primary_key = 1", [])
        rows = self.session.rows(
            "SELECT c.column_id, c.is_descending_key FROM sys.indexes AS i JOIN sys.index_columns AS c "
            "ON c.object_id = i.object_id AND c.index_id = i.index_id "
            f"WHERE i.object_id = ? AND {index} AND c.key_ordinal > 0 ORDER BY c.key_ordinal",
            instance.source_id,
            *names,
        )
        return {column_id: bool(descends) for column_id, descends in rows}

    def bounds(self, instance: Instance) -> tuple[bytes | None, bytes | None]:
        """The instance's start, which is None if it is gone or hidden, and the LSN of its latest change of schema."""
        [(start, altered)] = self.session.rows(
            "SELECT sys.fn_cdc_get_min_lsn(?), (SELECT MAX(ddl_lsn) FROM cdc.ddl_history WHERE object_id = ?)",
            instance.name,
            instance.object_id,
        )
        return start if start and any(start) else None, altered

    def commit_time(self, lsn: bytes) -> str | None:
        """None if the database has captured no such commit."""
        if self._commit[0] != lsn:
            found = self.session.rows("SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = ?", lsn)
            if not found:
                return None
            self._commit = lsn, str(found[0][0])
        return self._commit[1]
