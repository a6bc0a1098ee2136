"""A standalone Kafka Connect worker with Debezium's JDBC sink. It is at-least-once: the sink offers nothing more."""

import json
from collections.abc import Mapping

from psycopg.conninfo import conninfo_to_dict

from bench.orders import KEY
from bench.peers.process import Peer, java_client, jvm, properties_file
from bench.run_context import RunContext
from bench.table import Table
from duto_deploy.host.ports import LOOPBACK, free_port

NAME = "Kafka Connect"
UPSERT = {"insert.mode": "upsert", "primary.key.mode": "record_value", "primary.key.fields": KEY}
QUICK_RESTART = {"tasks.max": "1", "consumer.override.group.instance.id": "sink"}
"""Without a static member, a killed worker's successor waits 45 s for its partitions. Two tasks cannot share the id."""

_JVM = ("-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35")
"""As Kafka's own `connect-standalone.sh` has them."""
_CLIENTS = ("consumer", "producer", "admin")
_TYPES = {KEY: "int64", "quantidade": "int32", "preco": "double", "pago": "boolean"}
_TEXTS = ("cliente", "produto", "uf", "cidade", "canal")
_SCHEMA = {
    "type": "struct",
    "fields": [
        *({"field": name, "type": type} for name, type in _TYPES.items()),
        *({"field": name, "type": "string"} for name in _TEXTS),
        {"field": "criado_em", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
    ],
}


def start(context: RunContext, topic: str, table: Table, settings: Mapping[str, str] = {}) -> Peer:
    address = conninfo_to_dict(table.dsn)
    worker = {
        **java_client(context),
        **{f"{part}.{name}": value for part in _CLIENTS for name, value in java_client(context).items()},
        "listeners": f"http://{LOOPBACK}:{free_port()}",
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": str(context.testbed.scratch / f"{context.pipeline}.offsets"),
        "offset.flush.interval.ms": "1000",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "header.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "true",
        "value.converter.schema.content": json.dumps(_SCHEMA),
    }
    sink = {
        "name": context.pipeline,
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": topic,
        "connection.url": "jdbc:postgresql://{host}:{port}/{dbname}".format_map(address),
        "connection.username": str(address["user"]),
        "connection.password": str(address["password"]),
        "collection.name.format": "pedidos",
        "tasks.max": "2",
        "batch.size": "5000",
        "dialect.postgres.unnest.insert.enabled": "true",
        "consumer.override.max.poll.records": "5000",
        "consumer.override.isolation.level": "read_committed",
        **settings,
    }
    files = properties_file(context, "worker", worker), properties_file(context, "sink", sink)
    return Peer(context, NAME, [*jvm(context, *_JVM), "org.apache.kafka.connect.cli.ConnectStandalone", *files])


def group(context: RunContext) -> str:
    return f"connect-{context.pipeline}"
