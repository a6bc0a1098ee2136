"""Runs the Snowflake Output, with one `Flush` from each commit to the next."""

from contextlib import closing

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, classify
from duto_nodes.outputs.snowflake.catalog import Table, fetch_foreign_keys, find_table
from duto_nodes.outputs.snowflake.checks import check_privileges
from duto_nodes.outputs.snowflake.comparison import SnowflakeSide
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.events import child_key_columns
from duto_nodes.outputs.snowflake.flush import Flush
from duto_nodes.outputs.snowflake.offset_store import OffsetStore
from duto_nodes.outputs.snowflake.reload import SnowflakeReload
from duto_nodes.outputs.snowflake.staging import require_key_columns
from duto_nodes.outputs.tables.columns import match_name
from duto_nodes.outputs.tables.names import TableTemplate
from duto_runtime.sdk.comparison import SourceSide
from duto_runtime.sdk.errors import Failure, Misconfigured, Rejected
from duto_runtime.sdk.message import Anchors, Batch, Offsets
from duto_runtime.sdk.node import Holding, Output


class SnowflakeOutput(Output[SnowflakeConfig]):
    _session: Session | None = None
    _flush: Flush | None = None

    def open(self) -> None:
        session = self._session = Session(self.config)
        self._check_fixed_table(session)
        offset_store = self._offset_store = OffsetStore(session, self.context, self.config.table)
        self._reload = SnowflakeReload(session, offset_store, self.config, self.context)
        self._reload.take_over(new_generation=offset_store.prepare_claim())
        self._flush = Flush(session, offset_store, self._reload, self.config, self.context)

    def check(self) -> str:
        with closing(Session(self.config)) as session:
            return check_privileges(
                session,
                self.config,
                self._check_fixed_table(session),
                OffsetStore(session, self.context, self.config.table),
            )

    def stored_offsets(self) -> Offsets:
        return dict(self._offset_store.offsets)

    def stored_anchors(self) -> Anchors:
        return dict(self._offset_store.tables.anchors)

    def source_cut(self) -> None:
        self._offset_store.tables.mark_foreign()

    def holdings(self) -> list[Holding]:
        with closing(Session(self.config)) as session:
            session.use_schema()
            return OffsetStore(session, self.context, self.config.table).fetch_holdings(self.config)

    def destination_side(self, source: SourceSide, topic: str) -> SnowflakeSide:
        self._session = self._session or Session(self.config)
        return SnowflakeSide(self._session, self.config, source, topic)

    def write(self, batch: Batch) -> None:
        assert self._flush is not None
        if batch:
            self._flush.write(batch)

    def due(self) -> bool:
        return self._flush is None or self._flush.due()

    def commit(self, offsets: Offsets) -> None:
        assert self._session is not None
        assert self._flush is not None
        self._flush.commit(offsets)
        self._flush.close()
        self._reload.after_commit()
        self._flush = Flush(self._session, self._offset_store, self._reload, self.config, self.context)

    def close(self) -> None:
        if self._flush is not None:
            self._flush.close()
        if self._session is not None:
            self._session.close()

    def classify(self, error: Exception) -> Failure | None:
        return classify(error)

    def _check_fixed_table(self, session: Session) -> Table | None:
        """Checks the schema and the node's one table, and returns it. Returns None if it depends on the message."""
        session.use_schema()
        if (name := TableTemplate(self.config.table).fixed) is None:
            return None
        try:
            table = find_table(session, name)
            if table.columns and self.config.mode == "upsert":
                require_key_columns(table, self.config.key)
                key = [match_name(table.column_name(field), table.columns) or field for field in self.config.key]
                for child_name in self.config.related_tables(table.name).children.values():
                    if key and (child := find_table(session, child_name)).columns:
                        child_key_columns(child, table.name, key, fetch_foreign_keys(session, child.name, table.name))
        except Rejected as error:
            raise Misconfigured(
                tr("table {table} cannot be loaded: {error}", table=self.config.table, error=error)
            ) from None
        return table
