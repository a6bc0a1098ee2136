"""The SQL of `on_reload`."""

from collections.abc import Sequence
from dataclasses import replace

from snowflake.connector import errors

from duto_nodes.connections.snowflake.session import Session, classify, explain, is_about_row, quoted
from duto_nodes.outputs.snowflake.catalog import Column, Table, describe, find_table
from duto_nodes.outputs.snowflake.checks import require_swappable
from duto_nodes.outputs.snowflake.offset_store import Ledger
from duto_nodes.outputs.snowflake.schema import Schema, adopted
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import Reload, Shadow, impossible
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.node import Context


class SnowflakeReload(Reload):
    def __init__(self, session: Session, ledger: Ledger, config: TableConfig, context: Context) -> None:
        super().__init__(ledger, config, context)
        self._session = session
        self._schema = Schema(session, ledger)
        self._fixed = TableTemplate(config.table).fixed

    def align(self, shadow: Shadow) -> None:
        live, grown = map(self._schema.recover, self._tables_of(shadow))
        require_swappable(self._session, live)
        columns = dict(live.columns)
        for name, column in grown.columns.items():
            own = columns.setdefault(name, replace(column, required=False))
            if (followed := adopted(own, column)) is None:
                raise shadow.mismatch(name, own.declared, column.declared)
            columns[name] = followed
        self._schema.grow(live, replace(live, columns=columns))

    def _find(self, name: TableName) -> TableName | None:
        """A recorded name is exact, where the one in `table` may yet be folded."""
        table = find_table(self._session, name) if self._fixed else describe(self._session, name)
        return table.name if table.columns else None

    def _truncate(self, tables: Sequence[TableName]) -> None:
        for table in tables:
            self._session.run(f"TRUNCATE TABLE {self._sql(table)}")

    def _require_swappable(self, table: TableName) -> None:
        if (found := describe(self._session, table)).columns:
            require_swappable(self._session, found)

    def _create(self, shadow: Shadow) -> None:
        """A copy of an IDENTITY would count from its start, so it is left null for the user's table to fill."""
        live, name = self._schema.recover(describe(self._session, shadow.live)), self._sql(shadow.name)
        try:
            self._session.run(f"CREATE TABLE IF NOT EXISTS {name} LIKE {live.sql}")
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise
            fix = f"grant the role CREATE TABLE in the schema {shadow.name.schema}"
            raise impossible(live.name, f'Snowflake says "{explain(error)}"', fix) from None
        for column in filter(_is_identity, describe(self._session, shadow.name).columns.values()):
            self._session.run(f"ALTER TABLE {name} ALTER COLUMN {quoted(column.name)} DROP NOT NULL")
            self._session.run(f"ALTER TABLE {name} ALTER COLUMN {quoted(column.name)} DROP DEFAULT")

    def _replace_rows(self, shadow: Shadow) -> None:
        live, grown = self._tables_of(shadow)
        copied = (column for name, column in live.columns.items() if name in grown.columns and not column.generated)
        columns = ", ".join(quoted(each.name) for each in copied if not _is_identity(each) or self._given(grown, each))
        try:
            self._session.run(f"DELETE FROM {live.sql}")
            self._session.run(f"INSERT INTO {live.sql} ({columns}) SELECT {columns} FROM {grown.sql}")
        except errors.DatabaseError as error:
            if not is_about_row(error):
                raise
            raise shadow.refused(explain(error)) from None

    def _drop(self, table: TableName) -> bool:
        self._session.find(f"DROP TABLE IF EXISTS {self._sql(table)}")
        return True

    def _given(self, table: Table, column: Column) -> bool:
        return bool(self._session.run(f"SELECT 1 FROM {table.sql} WHERE {quoted(column.name)} IS NOT NULL LIMIT 1"))

    def _tables_of(self, shadow: Shadow) -> tuple[Table, Table]:
        live, grown = describe(self._session, shadow.live), describe(self._session, shadow.name)
        if not grown.columns:
            raise shadow.lost()
        if not live.columns:
            raise shadow.orphaned()
        return live, grown

    def _sql(self, table: TableName) -> str:
        return quoted(self._session.database, *table)


def _is_identity(column: Column) -> bool:
    return (column.default or "").startswith("IDENTITY")
