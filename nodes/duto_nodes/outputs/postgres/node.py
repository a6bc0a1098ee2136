"""Runs the PostgreSQL Output, with one transaction from the first `write` to the `commit`."""

from collections import defaultdict
from functools import partial

from duto_i18n import tr
from duto_nodes.connections import postgres
from duto_nodes.outputs.postgres.catalog import Catalog, fetch_table_id
from duto_nodes.outputs.postgres.checks import check_privileges
from duto_nodes.outputs.postgres.comparison import PostgresSide
from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_nodes.outputs.postgres.events import EventLoader
from duto_nodes.outputs.postgres.loader import Loader
from duto_nodes.outputs.postgres.offset_store import OffsetStore
from duto_nodes.outputs.postgres.reload import PostgresReload
from duto_nodes.outputs.postgres.schema import column_name, require_unique_index
from duto_nodes.outputs.tables.batches import Messages, load_or_reject, route_messages
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import TableSource
from duto_runtime.sdk.comparison import SourceSide
from duto_runtime.sdk.errors import Failure, Misconfigured, Rejected
from duto_runtime.sdk.message import Anchors, Batch, Offsets
from duto_runtime.sdk.node import Context, Holding, Output


class PostgresOutput(Output[PostgresConfig]):
    def __init__(self, config: PostgresConfig, context: Context) -> None:
        super().__init__(config, context)
        self._template = TableTemplate(config.table)
        self._connection: postgres.Connection | None = None

    def open(self) -> None:
        connection = self._connection = postgres.connect(self.config.dsn)
        self._catalog = Catalog(connection, follow_search_path=self._template.fixed is not None)
        self._fetch_table_id = partial(fetch_table_id, connection)
        self._offset_store = OffsetStore(connection, self.context, self.config.table)
        loader = EventLoader if self.config.has_related_tables else Loader
        self._loader = loader(connection, self._catalog, self.config, self.context.allow)
        self._reload = PostgresReload(connection, self._catalog, self._offset_store, self.config, self.context)
        try:
            self._take_over()
        except Rejected as error:
            raise Misconfigured(
                tr("table {table} cannot be loaded: {error}", table=self.config.table, error=error)
            ) from None

    def _take_over(self) -> None:
        fixed = self._template.fixed
        default_location = self._catalog.qualify(fixed or TableName(self._template.schema or "", ""))
        new_generation = self._offset_store.claim(self._catalog, default_location.schema)
        self._recorded_sources = self._offset_store.table_sources(self.config.table)
        upserts_by_named_key = self.config.mode == "upsert" and self.config.key
        if fixed and upserts_by_named_key and (table := self._catalog.find(fixed)):
            require_unique_index(table, list(map(column_name, self.config.key)))
        self._reload.take_over(new_generation=new_generation)

    def check(self) -> str:
        with postgres.connect(self.config.dsn) as connection:
            return check_privileges(connection, self.config, OffsetStore(connection, self.context, self.config.table))

    def stored_offsets(self) -> Offsets:
        return dict(self._offset_store.offsets)

    def stored_anchors(self) -> Anchors:
        return dict(self._offset_store.tables.anchors)

    def verify(self) -> None:
        self._offset_store.verify()
        if not self._reload.shadows:
            self._offset_store.tables.verify()

    def source_cut(self) -> None:
        self._offset_store.tables.mark_foreign()

    def holdings(self) -> list[Holding]:
        with postgres.connect(self.config.dsn) as connection:
            connection.execute("BEGIN; SET LOCAL lock_timeout = '10s'")
            catalog = Catalog(connection, follow_search_path=self._template.fixed is not None)
            return OffsetStore(connection, self.context, self.config.table).fetch_holdings(catalog, self.config)

    def destination_side(self, source: SourceSide, topic: str) -> PostgresSide:
        self._connection = self._connection or postgres.connect(self.config.dsn)
        return PostgresSide(self._connection, self.config, source, topic)

    def write(self, batch: Batch) -> None:
        self._offset_store.begin()
        self._loader.start_batch()
        if fixed := self._template.fixed:
            self._write_to_fixed_table(batch, self._look_up(fixed))
        else:
            self._write_to_routed_tables(batch)
        loaded = (name for name, table in self._loader.tables.items() if table)
        self._offset_store.tables.record_new(map(self._reload.live_name, loaded))
        for shadow in self._reload.shadows.values():
            live = self._loader.tables.get(shadow.live)
            reloaded = self._loader.tables.get(shadow.name)
            if live and reloaded:
                self._reload.require_alterable(live, reloaded)

    def _look_up(self, name: TableName) -> TableName:
        """Describes a table and its related tables, and returns the name to load it under."""
        live = self._loader.look_up(name)
        target = self._target(live)
        if isinstance(self._loader, EventLoader):
            related = self.config.related_tables(live).resolve(self._loader.look_up)
            self._loader.related[target] = related.resolve(self._target)
            if self._offset_store.tables.is_kept(target):
                self._loader.kept.add(target)
        return target

    def _target(self, name: TableName) -> TableName:
        """Returns the table to write to, which is its shadow table until the swap. Raises if that was lost."""
        if (shadow := self._reload.shadows.get(name)) is None:
            self._offset_store.tables.check_before_load(name, self._fetch_table_id(name))
            return name
        if self._loader.tables[self._loader.look_up(shadow.name)] is None:
            raise shadow.shadow_missing_error()
        return shadow.name

    def _messages(self, batch: Batch) -> Messages:
        return Messages.from_batch(batch, self._offset_store.tables.find_reread(batch) if self.config.version else ())

    def _write_to_fixed_table(self, batch: Batch, name: TableName) -> None:
        messages = self._messages(batch)

        def load(start: int, stop: int) -> None:
            self._loader.load({name: messages.slice(start, stop)})

        load_or_reject(len(batch), load, batch.reject)

    def _write_to_routed_tables(self, batch: Batch) -> None:
        """Loads ranges of the batch, each table by table.

        That reorders rows across tables. If it breaks a foreign key, smaller ranges restore the order.
        """
        routes = route_messages(batch, self._template, self._look_up)
        messages = self._messages(batch)
        loaded: set[TableSource] = set()

        def load(start: int, stop: int) -> None:
            by_table = defaultdict(list)
            for index, name in routes[start:stop]:
                by_table[name].append(index)
            self._loader.load({name: messages.take(indexes) for name, indexes in by_table.items()})
            for name, indexes in by_table.items():
                loaded.update(TableSource(name, topic) for topic in set(map(batch.topics.__getitem__, indexes)))

        load_or_reject(len(routes), load, lambda position, reason: batch.reject(routes[position][0], reason))
        for name, topic in loaded:
            source = TableSource(self._reload.live_name(name), topic)
            if self._loader.tables[name] and source not in self._recorded_sources:
                self._offset_store.record_source(self.config.table, source)
                self._recorded_sources.add(source)

    def commit(self, offsets: Offsets) -> None:
        self._offset_store.begin()
        self._offset_store.commit(offsets)
        self._reload.after_commit()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def classify(self, error: Exception) -> Failure | None:
        return postgres.classify(error)
