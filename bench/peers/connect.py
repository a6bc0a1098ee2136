"""A standalone Kafka Connect worker with Debezium's JDBC sink. It is at-least-once: the sink offers nothing more."""

import json
from collections.abc import Mapping

from psycopg.conninfo import conninfo_to_dict

from bench.orders import KEY
from bench.peers.process import Peer, java_client, jvm, properties_file
from bench.run_context import RunContext
from bench.table import Table
from tests.support.connect import MAIN_CLASS, json_converter, worker_settings

NAME = "Kafka Connect"
TASKS = 2
UPSERT = {"insert.mode": "upsert", "primary.key.mode": "record_value", "primary.key.fields": KEY}
QUICK_RESTART = {"tasks.max": "1", "consumer.override.group.instance.id": "sink"}
"""Without a static member, a killed worker's successor waits 45 s for its partitions. Two tasks cannot share the id."""

_JVM = ("-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35")
"""As Kafka's own `connect-standalone.sh` has them."""
_TYPES = {KEY: "int64", "quantidade": "int32", "preco": "double", "pago": "boolean"}
_TEXTS = ("cliente", "produto", "uf", "cidade", "canal")
_FIELDS = [
    *({"field": name, "type": type} for name, type in _TYPES.items()),
    *({"field": name, "type": "string"} for name in _TEXTS),
    {"field": "criado_em", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
]


def start(context: RunContext, topic: str, table: Table, settings: Mapping[str, str] = {}) -> Peer:
    worker = worker_settings(java_client(context.testbed), context.testbed.scratch / f"{context.pipeline}.offsets")
    sink = {"name": context.pipeline, **sink_settings(topic, table), **settings}
    files = properties_file(context, "worker", worker), properties_file(context, "sink", sink)
    return Peer(context, NAME, [*jvm(context.testbed, *_JVM), MAIN_CLASS, *files])


def sink_settings(topic: str, table: Table) -> dict[str, str]:
    address = conninfo_to_dict(table.dsn)
    return {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": topic,
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "header.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        **_with_schema("value", _FIELDS),
        "connection.url": "jdbc:postgresql://{host}:{port}/{dbname}".format_map(address),
        "connection.username": str(address["user"]),
        "connection.password": str(address["password"]),
        "collection.name.format": "pedidos",
        "tasks.max": str(TASKS),
        "batch.size": "5000",
        "dialect.postgres.unnest.insert.enabled": "true",
        "consumer.override.max.poll.records": "5000",
        "consumer.override.isolation.level": "read_committed",
    }


def mirror_settings(topic: str, table: Table) -> dict[str, str]:
    """Returns the settings of a sink that upserts by each message's key, and deletes for a tombstone."""
    mirror = {"insert.mode": "upsert", "primary.key.mode": "record_key", "delete.enabled": "true"}
    return sink_settings(topic, table) | _with_schema("key", _FIELDS[:1]) | mirror


def _with_schema(part: str, fields: list[dict[str, str]]) -> dict[str, str]:
    schema = json.dumps({"type": "struct", "fields": fields})
    return json_converter(part, {"schemas.enable": "true", "schema.content": schema})


def group(context: RunContext) -> str:
    return f"connect-{context.pipeline}"
