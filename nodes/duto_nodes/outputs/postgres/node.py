"""The Output itself: one transaction from the first `write` to the `commit`."""

from collections import defaultdict
from functools import partial

from duto_i18n import tr
from duto_nodes.connections import postgres
from duto_nodes.outputs.postgres.catalog import Catalog, table_id
from duto_nodes.outputs.postgres.checks import check_rights
from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_nodes.outputs.postgres.loader import Loader
from duto_nodes.outputs.postgres.offset_store import Ledger
from duto_nodes.outputs.postgres.reload import PostgresReload
from duto_nodes.outputs.postgres.schema import column_name, require_unique
from duto_nodes.outputs.tables.batches import Messages, load_isolating, route
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.reload import Feed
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
        self._table_id = partial(table_id, connection)
        self._ledger = Ledger(connection, self.context, self.config.table)
        self._loader = Loader(connection, self._catalog, self.config, self.context.allow)
        self._reload = PostgresReload(connection, self._catalog, self._ledger, self.config, self.context)
        try:
            self._take_over()
        except Rejected as error:
            raise Misconfigured(
                tr("table {table} cannot be loaded: {error}", table=self.config.table, error=error)
            ) from None

    def _take_over(self) -> None:
        fixed = self._template.fixed
        home = self._catalog.place(fixed or TableName(self._template.schema or "", ""))
        new_generation = self._ledger.claim(self._catalog, home.schema)
        self._recorded = self._ledger.feeds(self.config.table)
        if fixed and self.config.mode == "upsert" and self.config.key and (table := self._catalog.find(fixed)):
            require_unique(table, list(map(column_name, self.config.key)))
        self._reload.take_over(new_generation=new_generation)

    def check(self) -> str:
        with postgres.connect(self.config.dsn) as connection:
            return check_rights(connection, self.config, Ledger(connection, self.context, self.config.table))

    def stored_offsets(self) -> Offsets:
        return dict(self._ledger.offsets)

    def stored_anchors(self) -> Anchors:
        return dict(self._ledger.tables.anchors)

    def verify(self) -> None:
        self._ledger.verify()
        if not self._reload.shadows:
            self._ledger.tables.verify()

    def source_cut(self) -> None:
        self._ledger.tables.mark_foreign()

    def holdings(self) -> list[Holding]:
        with postgres.connect(self.config.dsn) as connection:
            connection.execute("BEGIN; SET LOCAL lock_timeout = '10s'")
            catalog = Catalog(connection, follow_search_path=self._template.fixed is not None)
            return Ledger(connection, self.context, self.config.table).holdings(catalog)

    def write(self, batch: Batch) -> None:
        self._ledger.begin()
        self._loader.forget()
        if fixed := self._template.fixed:
            self._write_to_one(batch, self._look_up(fixed))
        else:
            self._write_to_many(batch)
        loaded = (name for name, table in self._loader.tables.items() if table)
        self._ledger.tables.after_loading(map(self._reload.live_name, loaded))
        for shadow in self._reload.shadows.values():
            live, grown = self._loader.tables.get(shadow.live), self._loader.tables.get(shadow.name)
            if live and grown:
                self._reload.require_alterable(live, grown)

    def _look_up(self, name: TableName) -> TableName:
        """The table, or its shadow until the swap."""
        name = self._loader.look_up(name)
        if (shadow := self._reload.shadows.get(name)) is None:
            self._ledger.tables.before_loading(name, self._table_id(name))
            return name
        if self._loader.tables[self._loader.look_up(shadow.name)] is None:
            raise shadow.lost()
        return shadow.name

    def _write_to_one(self, batch: Batch, name: TableName) -> None:
        messages = Messages.of(batch)

        def load(start: int, stop: int) -> None:
            self._loader.load({name: messages.span(start, stop)})

        load_isolating(len(batch), load, batch.reject)

    def _write_to_many(self, batch: Batch) -> None:
        """Spans run across tables: if loading table by table breaks a foreign key, smaller spans restore the order."""
        routes = route(batch, self._template, self._look_up)
        messages = Messages.of(batch)
        loaded: set[Feed] = set()

        def load(start: int, stop: int) -> None:
            indexes = defaultdict(list)
            for index, name in routes[start:stop]:
                indexes[name].append(index)
            self._loader.load({name: messages.pick(each) for name, each in indexes.items()})
            for name, each in indexes.items():
                loaded.update(Feed(name, topic) for topic in set(map(batch.topics.__getitem__, each)))

        load_isolating(len(routes), load, lambda at, reason: batch.reject(routes[at][0], reason))
        for name, topic in loaded:
            feed = Feed(self._reload.live_name(name), topic)
            if self._loader.tables[name] and feed not in self._recorded:
                self._ledger.record(self.config.table, feed)
                self._recorded.add(feed)

    def commit(self, offsets: Offsets) -> None:
        self._ledger.begin()
        self._ledger.commit(offsets)
        self._reload.advance()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def classify(self, error: Exception) -> Failure | None:
        return postgres.classify(error)
