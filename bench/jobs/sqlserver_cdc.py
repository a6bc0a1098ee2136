import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from confluent_kafka import TopicPartition

from bench.clock import Failed, Timing, time_process, wait_until
from bench.job import Digest, Job
from bench.orders import Order, orders
from bench.run_context import Node
from bench.table import Table
from bench.topic import Topic
from duto_controlplane.cli.client import route
from duto_runtime.kafka.clients import TIMEOUT, scan
from tests.support.sqlserver.back_ends import DRIVER_PATH, Source, running_fake_server

_COLUMNS = """pedido_id bigint PRIMARY KEY, cliente nvarchar(20), produto nvarchar(20), quantidade int,
preco decimal(12,2), pago bit, uf nchar(2), cidade nvarchar(20), canal nvarchar(20), criado_em datetimeoffset"""


class SqlServerCdc(Job):
    title = "SQL Server's stand-in → Kafka, the changes of one transaction"
    rival = "a bare transactional loop over the same change table"
    target = 0.5
    share = 0.15
    subject = 1

    def nodes(self) -> list[Node]:
        if DRIVER_PATH not in map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
            raise Failed(f"nodes need the stand-in's driver. Use `make bench`, or set PYTHONPATH={DRIVER_PATH}")
        source = self._source = self.resources.enter_context(
            closing(Source(self.resources.enter_context(running_fake_server())))
        )
        source.create("dbo.pedidos", _COLUMNS)
        source.create("dbo.idle", "id int PRIMARY KEY")
        source.insert("dbo.idle", {"id": 1})
        source.capture()
        self._topic = Topic(self, f"{self.pipeline}-n1-dbo-pedidos", "")
        config = source.settings | {"password": self.testbed.secret(source.password), "tables": ["pedidos", "idle"]}
        # A pipeline needs an Output. This one reads a table that never changes.
        return [
            {"id": 1, "type": "input.sqlserver_cdc", "config": config},
            Table(self, keyed=False).output(2, "n1-dbo-idle", table="idle"),
        ]

    def fill(self) -> None:
        # The row of the second table shows that the snapshot of the first is over, so the orders come as changes.
        idle = Topic(self, f"{self.pipeline}-n1-dbo-idle", "")
        snapshotted, node = self._holding(idle, 1), route("pipelines", self.pipeline, "nodes", 1)
        if not snapshotted():
            self.testbed.api.call("POST", f"{node}/resume")
            wait_until(snapshotted, "the snapshots")
            self.testbed.api.call("POST", f"{node}/pause")
            wait_until(
                lambda: not any(each["pid"] for each in self.testbed.nodes(self.pipeline)[1]["replicas"]), "a pause"
            )
        rows = map(msgspec.structs.asdict, orders(self.messages))
        with self._source.transaction():
            while some := list(islice(rows, 1000)):
                self._source.insert("dbo.pedidos", *some)
        self._source.capture()
        self._loaded = self._holding(self._topic, self.messages)

    def done(self) -> bool:
        return self._loaded()

    def check(self) -> None:
        self._check(self._topic)

    def baseline(self) -> Timing:
        copy, source = Topic(self, f"{self.pipeline}-baseline", ""), self._source
        copy.create()
        server = f"tcp:{source.server.host},{source.server.port}"
        with TemporaryDirectory() as folder:
            login = {"server": server, "database": source.name, "uid": source.name, "pwd": source.password}
            (settings := Path(folder, "connection.json")).write_text(json.dumps(login))
            command = [sys.executable, "-m", "bench.bare.sqlserver_poller", self.testbed.bootstrap_servers, copy.name]
            timing = time_process([*command, str(settings)], self._holding(copy, self.messages))
        self._check(copy)
        return timing

    def _holding(self, topic: Topic, count: int) -> Callable[[], bool]:
        """Uses committed offsets, which also count markers. `_check` finds a run that was taken as done too soon."""
        scanner = self.resources.enter_context(self.testbed.kafka.scanner())
        partitions = [TopicPartition(topic.name, number) for number in topic.partitions]
        return lambda: sum(scanner.get_watermark_offsets(at, TIMEOUT)[1] for at in partitions) >= count

    def _check(self, topic: Topic) -> None:
        encode, decode = msgspec.json.encode, msgspec.json.Decoder(Order).decode
        sent = Digest.of(encode({"pedido_id": order.pedido_id}) + encode(order) for order in orders(self.messages))
        with self.testbed.kafka.scanner() as scanner:
            records = scan(scanner, topic.name, dict.fromkeys(topic.partitions, range(sys.maxsize)))
            found = Digest.of((record.key() or b"") + encode(decode(record.value() or b"")) for record in records)
        sent.require(found, f"topic {topic.name}")


JOB = SqlServerCdc
