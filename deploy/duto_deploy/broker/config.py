"""Defines the bundled broker's settings."""

import json
from collections.abc import Mapping

from duto_deploy.host.ports import LOOPBACK

NODE_ID = 1
DATA = "data"
LOG = "kafka.log"
USER = "duto"
_INTERNAL_SEGMENT_BYTES = 8 << 20
"""The segment size of Kafka's internal logs. By default they take hundreds of megabytes before they free any."""

JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx1g",
    "-Xmn96m",
    "-XX:+UseSerialGC",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Djava.io.tmpdir=tmp",  # compression codecs unpack a library at each start, which a kill leaves behind
    "-Dlog4j2.configurationFile=log4j2.properties",
)

LOGGING = {
    "appender.file.type": "RollingFile",
    "appender.file.name": "file",
    "appender.file.fileName": LOG,
    "appender.file.filePattern": f"{LOG}.%i",
    "appender.file.layout.type": "PatternLayout",
    "appender.file.layout.pattern": "%d{ISO8601} %p %m (%c)%n",
    "appender.file.policies.type": "Policies",
    "appender.file.policies.size.type": "SizeBasedTriggeringPolicy",
    "appender.file.policies.size.size": "10MB",
    "appender.file.strategy.type": "DefaultRolloverStrategy",
    "appender.file.strategy.max": "2",
    "rootLogger.level": "WARN",
    "rootLogger.appenderRef.file.ref": "file",
}


def client_settings(port: int, password: str | None) -> dict[str, str]:
    """Returns librdkafka's settings for reaching the broker."""
    address = {"bootstrap.servers": f"{LOOPBACK}:{port}"}
    if password is None:
        return address
    sasl = {"sasl.mechanism": "PLAIN", "sasl.username": USER, "sasl.password": password}
    return address | {"security.protocol": _protocol(password)} | sasl


def _protocol(password: str | None) -> str:
    return "PLAINTEXT" if password is None else "SASL_PLAINTEXT"


def _login(listener: str, password: str | None) -> dict[str, str]:
    """Returns the properties of a listener's only user. Kafka also connects to itself as that user."""
    if password is None:
        return {}
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    options = f'username="{USER}" password="{password}" user_{USER}="{password}"'
    return {
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        f"listener.name.{listener.lower()}.plain.sasl.jaas.config": f"{module} required {options};",  # verbatim
    }


def controller_properties(port: int, password: str | None) -> dict[str, str]:
    """Returns the properties for running the controller alone. Paths are relative to the broker's folder."""
    return {
        "process.roles": "controller",
        "node.id": str(NODE_ID),
        "controller.quorum.voters": f"{NODE_ID}@{LOOPBACK}:{port}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"CONTROLLER://{LOOPBACK}:{port}",
        "listener.security.protocol.map": f"CONTROLLER:{_protocol(password)}",
        "log.dirs": DATA,
        "metadata.log.segment.bytes": str(_INTERNAL_SEGMENT_BYTES),
        "metadata.max.retention.bytes": str(2 * _INTERNAL_SEGMENT_BYTES),
        **_login("CONTROLLER", password),
    }


def server_properties(client_port: int, controller_port: int, password: str | None, fsync: bool) -> dict[str, str]:
    # A broker's default holds for every topic that does not set its own, so for offsets and transactions too.
    flush = {"log.flush.interval.messages": "1"} if fsync else {}
    protocol = _protocol(password)
    return {
        **controller_properties(controller_port, password),
        **_login(protocol, password),
        **flush,
        "process.roles": "broker,controller",
        "listeners": f"{protocol}://{LOOPBACK}:{client_port},CONTROLLER://{LOOPBACK}:{controller_port}",
        "advertised.listeners": f"{protocol}://{LOOPBACK}:{client_port}",
        "listener.security.protocol.map": f"{protocol}:{protocol},CONTROLLER:{protocol}",
        "inter.broker.listener.name": protocol,
        "auto.create.topics.enable": "false",
        # With one partition each, a coordinator that answers for one id answers for all.
        "offsets.topic.num.partitions": "1",
        "offsets.topic.replication.factor": "1",
        "transaction.state.log.num.partitions": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
        "share.coordinator.state.topic.replication.factor": "1",
        "share.coordinator.state.topic.min.isr": "1",
        "offsets.retention.minutes": str(100 * 365 * 24 * 60),
        "group.initial.rebalance.delay.ms": "0",
        "group.min.session.timeout.ms": "3000",
        # Without `fsync`, this bounds what a power cut takes from the page cache.
        "log.flush.interval.ms": "1000",
        "log.flush.scheduler.interval.ms": "500",
        # A disk that is nearly full gets back the space of deleted segments within seconds.
        "log.retention.check.interval.ms": "2000",
        "log.segment.delete.delay.ms": "3000",
        "offsets.topic.segment.bytes": str(_INTERNAL_SEGMENT_BYTES),
        "transaction.state.log.segment.bytes": str(_INTERNAL_SEGMENT_BYTES),
        "log.initial.task.delay.ms": "1000",
        "log.cleaner.dedupe.buffer.size": str(32 << 20),
        "broker.heartbeat.interval.ms": "250",  # starting takes several heartbeats
        # A running broker never gives up its partitions: see `Broker._unregister_previous_broker`.
        "broker.session.timeout.ms": str(7 * 24 * 3600 * 1000),
        "controlled.shutdown.enable": "false",
    }


def properties_text(properties: Mapping[str, str]) -> str:
    """Formats a properties file. Java reads it as Latin-1, with the same escapes as JSON."""
    return "".join(f"{name}={json.dumps(value)[1:-1]}\n" for name, value in properties.items())
