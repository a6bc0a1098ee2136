"""Sets up each contender's mirror of a source, and checks what it holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import datetime

import msgspec
from confluent_kafka import IsolationLevel

from bench.clock import Failed, wait_until
from bench.job import Digest
from bench.orders import KEY
from bench.peers import connect, debezium
from bench.races.contenders import DUTO
from bench.run_context import RunContext
from bench.sources import Source
from bench.table import Table
from bench.topic import Topic


class _Row(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pedido_id: int
    cliente: str
    produto: str
    quantidade: int
    preco: float
    pago: bool
    uf: str
    cidade: str
    canal: str
    criado_em: datetime


_decode_row = msgspec.json.Decoder(_Row, strict=False).decode


def rows_digest(rows: Iterable[bytes]) -> Digest:
    """Returns a digest of the orders' values, however their JSON spells them."""
    return Digest.of(map(msgspec.msgpack.encode, map(_decode_row, rows)))


class Mirror(ABC):
    """Copies a source to a topic, and from there to a table if it has one. It reads nothing until `start`."""

    name: str
    topic: Topic

    def __init__(self, parent: RunContext, *, to_table: bool) -> None:
        self.context = RunContext(parent.testbed, parent.messages)
        parent.resources.push(self.context.resources)
        self.table = Table(self.context, keyed=True) if to_table else None
        self.is_new = True
        self._rows: dict[int, bytes | None] = {}
        self._checked_offsets: dict[int, int] = {}

    def start(self) -> None:
        """Starts to read the source, or goes on from where it stopped."""
        if self.is_new:
            self._create()
        else:
            self._resume()
        self.is_new = False

    @abstractmethod
    def stop(self) -> None:
        """Stops reading the source."""

    @abstractmethod
    def pids(self) -> list[int]:
        """Returns the processes that read the source. Raises if any part of the mirror has failed."""

    def await_table(self, totals: tuple[int, int]) -> None:
        """Waits until the table has the source's `totals`."""
        table = self.table
        assert table
        wait_until(lambda: table.quiet() and table.totals() == totals, "the table to catch up", self.pids)

    def check(self, expected: Digest) -> None:
        """Requires the source's rows in the table. With no table, the topic's events must add up to them."""
        if self.table:
            expected.require(rows_digest(self.table.json_rows()), f"{self.name}'s table")
            return
        events = 0
        for record in self.topic.records(self._checked_offsets):
            self._rows[msgspec.json.decode(record.key() or b"")[KEY]] = record.value()
            events += 1
        self._checked_offsets = self.topic.ends(IsolationLevel.READ_COMMITTED)
        if events != self.context.messages:
            raise Failed(f"{self.name} wrote {events:,} events for {self.context.messages:,} changes")
        expected.require(rows_digest(filter(None, self._rows.values())), f"{self.name}'s topic")

    @abstractmethod
    def _create(self) -> None: ...

    @abstractmethod
    def _resume(self) -> None: ...


class DutoMirror(Mirror):
    name = DUTO

    def __init__(self, parent: RunContext, source: Source, *, to_table: bool) -> None:
        super().__init__(parent, to_table=to_table)
        # A pipeline needs an Output. Where the race ends at the topic, that is paused at once.
        self._nodes = [source.input(), (self.table or Table(self.context, keyed=True)).output(2, "n1")]
        self.topic = Topic(self.context, f"{self.context.pipeline}-n1-{source.schema}-pedidos")

    def stop(self) -> None:
        self.context.pause(1)

    def pids(self) -> list[int]:
        return self.context.healthy_pids(1)

    def _create(self) -> None:
        self.context.begin_publishing(self._nodes)
        if not self.table:
            self.context.pause(2)
        wait_until(self.pids, "the Input to start")
        wait_until(self.topic.has_leaders, "the topic's leaders")

    def _resume(self) -> None:
        self.context.resume(1)
        wait_until(self.pids, "the Input to start")


class DebeziumMirror(Mirror):
    name = debezium.NAME

    def __init__(
        self,
        parent: RunContext,
        source: Source,
        workers: debezium.Workers,
        tuning: Mapping[str, str],
        *,
        to_table: bool,
    ) -> None:
        super().__init__(parent, to_table=to_table)
        name = self.context.pipeline
        self._workers = workers
        self._settings = {**source.debezium_settings(name, workers.sources.folder), **debezium.FLAT_ROWS, **tuning}
        self.topic = Topic(self.context, f"{name}.{source.schema}.pedidos")
        self.topic.create()
        if self.table:
            sink = connect.mirror_settings(self.topic.name, self.table)
            self.context.resources.enter_context(workers.sinks.connector(name, sink))
            wait_until(self._sink_has_joined, "the sink's tasks to get their partitions", self.pids)

    def stop(self) -> None:
        self._workers.sources.stop(self.context.pipeline)

    def pids(self) -> list[int]:
        self._workers.sources.require_healthy()
        if self.table:
            self._workers.sinks.require_healthy()
        return [self._workers.sources.pid]

    def _create(self) -> None:
        self.context.resources.enter_context(self._workers.sources.connector(self.context.pipeline, self._settings))

    def _resume(self) -> None:
        self._workers.sources.resume(self.context.pipeline)

    def _sink_has_joined(self) -> bool:
        [answer] = self.context.admin.describe_consumer_groups([connect.group(self.context)]).values()
        members = [] if answer.exception() else answer.result().members
        return sum(bool(member.assignment.topic_partitions) for member in members) == connect.TASKS
