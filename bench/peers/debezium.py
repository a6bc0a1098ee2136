"""Debezium's sources and its JDBC sink, each in a Kafka Connect worker. They are at-least-once."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from bench.peers.process import java_client, jvm
from bench.testbed import Testbed
from tests.support.connect import ConnectWorker, json_converter, running_connect
from tests.support.jars import debezium_jars

NAME = "Debezium"
FLAT_ROWS = {
    "transforms": "flatten",
    "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.flatten.delete.tombstone.handling.mode": "delete-to-tombstone",
    "tombstones.on.delete": "false",
    "decimal.handling.mode": "double",
    "extended.headers.enabled": "false",
    **json_converter("key", {"schemas.enable": "false"}),
    **json_converter("value", {"schemas.enable": "false"}),
}
"""Gives the least that a mirror needs: one message for each change, with the row alone and no schema."""
THROUGHPUT = {
    "snapshot.max.threads": "2",
    "max.batch.size": "16384",
    "max.queue.size": "65536",
    "poll.interval.ms": "10",
    "producer.override.batch.size": "1000000",
    "producer.override.linger.ms": "50",
    "producer.override.compression.type": "lz4",
}
LATENCY = {"poll.interval.ms": "5", "producer.override.linger.ms": "0"}
_JVM = ("-Xms256M", "-Xmx2G", "-XX:+UseParallelGC")
"""Kafka's own scripts choose G1, with which Debezium takes more CPU and twice the memory."""


class Workers(ExitStack):
    """Starts each worker on first use. It stays warm until this is closed."""

    def __init__(self, testbed: Testbed) -> None:
        super().__init__()
        self._testbed = testbed

    @cached_property
    def sources(self) -> ConnectWorker:
        jars = debezium_jars(self._testbed.programs)
        return self._start(jvm(self._testbed, *_JVM, jars=jars))

    @cached_property
    def sinks(self) -> ConnectWorker:
        return self._start(jvm(self._testbed, *_JVM))

    def _start(self, java: list[str | Path]) -> ConnectWorker:
        return self.enter_context(running_connect(java, java_client(self._testbed)))
