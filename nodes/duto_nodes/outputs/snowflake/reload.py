"""Has Snowflake's SQL for each step of `on_reload`. `outputs.tables.reload` has the order of the steps."""

from collections.abc import Sequence
from dataclasses import replace

from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, classify, describe_error, is_row_error, quoted
from duto_nodes.outputs.snowflake.catalog import Column, Table, describe, find_table, resolve_name
from duto_nodes.outputs.snowflake.checks import require_swappable
from duto_nodes.outputs.snowflake.offset_store import OffsetStore
from duto_nodes.outputs.snowflake.schema import SchemaEditor, follow_shadow_column
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import Reload, ShadowTable, cannot_swap
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.node import Context


class SnowflakeReload(Reload):
    def __init__(self, session: Session, offset_store: OffsetStore, config: TableConfig, context: Context) -> None:
        super().__init__(offset_store, config, context)
        self._session = session
        self._schema_editor = SchemaEditor(session, offset_store)
        self._fixed = TableTemplate(config.table).fixed

    def align_columns(self, shadow: ShadowTable) -> None:
        live, reloaded = map(self._schema_editor.recover_widening, self._describe_pair(shadow))
        require_swappable(self._session, live)
        columns = dict(live.columns)
        for name, column in reloaded.columns.items():
            live_column = columns.setdefault(name, replace(column, not_null=False))
            if (followed := follow_shadow_column(live_column, column)) is None:
                raise shadow.type_mismatch_error(name, live_column.sql_type, column.sql_type)
            columns[name] = followed
        self._schema_editor.create_or_alter(live, replace(live, columns=columns))

    def _find_table(self, name: TableName) -> TableName | None:
        # A recorded name is exact, but the one in the `table` setting may still have to be upper-cased.
        table = find_table(self._session, name) if self._fixed else describe(self._session, name)
        return table.name if table.columns else None

    def _resolve(self, name: TableName) -> TableName:
        return resolve_name(self._session, name)

    def _truncate(self, tables: Sequence[TableName]) -> None:
        for table in tables:
            self._session.run(f"TRUNCATE TABLE {self._sql(table)}")

    def _require_swappable(self, name: TableName) -> None:
        if (table := describe(self._session, name)).columns:
            require_swappable(self._session, table)

    def _create_shadow(self, shadow: ShadowTable) -> None:
        live = self._schema_editor.recover_widening(describe(self._session, shadow.live))
        name = self._sql(shadow.name)
        try:
            self._session.run(f"CREATE TABLE IF NOT EXISTS {name} LIKE {live.sql}")
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise
            fix = tr("grant the role CREATE TABLE in the schema {schema}", schema=shadow.name.schema)
            raise cannot_swap(live.name, tr('Snowflake says "{error}"', error=describe_error(error)), fix) from None
        # A copy of an IDENTITY would count from its start again, so it stays null, and the live table fills it in.
        for column in (each for each in describe(self._session, shadow.name).columns.values() if each.is_identity):
            self._session.run(f"ALTER TABLE {name} ALTER COLUMN {quoted(column.name)} DROP NOT NULL")
            self._session.run(f"ALTER TABLE {name} ALTER COLUMN {quoted(column.name)} DROP DEFAULT")

    def _replace_rows(self, shadow: ShadowTable) -> None:
        live, reloaded = self._describe_pair(shadow)
        shared = (column for name, column in live.columns.items() if name in reloaded.columns and not column.generated)
        # An IDENTITY is copied only if the messages gave its values.
        copied = (column for column in shared if not column.is_identity or self._has_values(reloaded, column))
        columns = ", ".join(quoted(column.name) for column in copied)
        try:
            self._session.run(f"DELETE FROM {live.sql}")
            self._session.run(f"INSERT INTO {live.sql} ({columns}) SELECT {columns} FROM {reloaded.sql}")
        except errors.DatabaseError as error:
            if not is_row_error(error):
                raise
            raise shadow.swap_refused_error(describe_error(error)) from None

    def _try_drop(self, table: TableName) -> bool:
        self._session.run_if_exists(f"DROP TABLE IF EXISTS {self._sql(table)}")
        return True

    def _has_values(self, table: Table, column: Column) -> bool:
        return bool(self._session.run(f"SELECT 1 FROM {table.sql} WHERE {quoted(column.name)} IS NOT NULL LIMIT 1"))

    def _describe_pair(self, shadow: ShadowTable) -> tuple[Table, Table]:
        """Describes the live table and its shadow table. Raises if either is gone."""
        live, reloaded = describe(self._session, shadow.live), describe(self._session, shadow.name)
        if not reloaded.columns:
            raise shadow.shadow_missing_error()
        if not live.columns:
            raise shadow.live_missing_error()
        return live, reloaded

    def _sql(self, table: TableName) -> str:
        return quoted(self._session.database, *table)
