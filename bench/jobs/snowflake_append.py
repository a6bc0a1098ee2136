import json
import sys
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka import ConsumerGroupTopicPartitions
from msgspec.structs import astuple

from bench import orders
from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.run_context import Node
from tests.support.snowflake_server import Warehouse, running_snowflake

_COLUMNS = """pedido_id NUMBER(18,0) NOT NULL, cliente VARCHAR, produto VARCHAR, quantidade NUMBER(9,0),
preco NUMBER(12,2), pago BOOLEAN, uf VARCHAR, cidade VARCHAR, canal VARCHAR, criado_em TIMESTAMP_TZ(9)"""


class SnowflakeAppend(Job):
    title = "Kafka → Snowflake's stand-in, append"
    rival = "a bare PUT and COPY loop over the same connector"
    target = 0.7
    share = 0.4

    def nodes(self) -> list[Node]:
        self._admin = self.testbed.kafka.admin()
        self._warehouse = self.resources.enter_context(Warehouse(self.resources.enter_context(running_snowflake())))
        for table in ("PEDIDOS", "BASELINE"):
            self._warehouse.sql(f"CREATE TABLE {table} ({_COLUMNS})")
        settings = self._warehouse.settings
        config = settings | {
            "private_key": self.testbed.secret(settings["private_key"]),
            "table": "pedidos",
            "flush": "5s",
        }
        return [orders.INPUT, {"id": 2, "type": "output.snowflake", "from": ["n1"], "config": config}]

    def done(self) -> bool:
        return self._committed(f"{self.pipeline}-n2-v1")

    def check(self) -> None:
        self._check("PEDIDOS")

    def baseline(self) -> Timing:
        group, settings = f"{self.pipeline}-baseline", self._warehouse.settings
        url = urlsplit(settings["url"])
        connection = {name: settings[name] for name in ("account", "database", "schema", "warehouse")}
        connection |= {"user": settings["username"], "protocol": url.scheme, "host": url.hostname, "port": url.port}
        with TemporaryDirectory() as folder:
            Path(folder, "connection.json").write_text(json.dumps(connection))
            Path(folder, "key.pem").write_text(settings["private_key"])
            arguments = [self.testbed.bootstrap_servers, group, f"{self.pipeline}-n1-out", "BASELINE", folder]
            command = [sys.executable, "-m", "bench.bare.snowflake_loader", *arguments]
            timing = time_process(command, lambda: self._committed(group))
        self._check("BASELINE")
        return timing

    def _committed(self, group: str) -> bool:
        asked = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return bool(sum(max(0, at.offset) for at in asked[group].result().topic_partitions) >= self.messages)

    def _check(self, table: str) -> None:
        sent = Digest.of(_line(*astuple(order)) for order in orders.orders(self.messages))
        rows = self._warehouse.sql(f"SELECT * FROM {table}")
        sent.require(Digest.of(_line(*row[:-1], f"{row[-1]:%Y-%m-%dT%H:%M:%SZ}") for row in rows), f"the table {table}")


def _line(*values: Any) -> bytes:
    return "\t".join(str(float(value) if type(value) in (int, Decimal) else value) for value in values).encode()


JOB = SnowflakeAppend
