"""Provides the Kafka Output's destination for tests: a topic of a `SecureBroker`."""

import sys
import uuid

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.sdk.message import Batch
from duto_runtime.testing import Destination
from tests.support.waiting import wait_for


def sign_in(broker, port):
    """Returns a Kafka node's settings for a `SecureBroker`, whose password is the secret `kafka-password`."""
    return {
        "bootstrap_servers": f"127.0.0.1:{port}",
        "username": broker.username,
        "password": {"secret": "kafka-password"},
        "ca_certificate": broker.ca_file.read_text(),
    }


class KafkaDestination(Destination):
    """A new topic, written with SASL over TLS. With `gated`, the broker sends its clients to `gate_port`."""

    type = "output.kafka"
    repeats = True
    carries = ("binary", "empty", "null")

    def __init__(self, broker, *, gated=False, partitions=3, topic_config=None):
        self.broker = broker
        self.port = broker.gated_port if gated else int(broker.address.rpartition(":")[2])
        self.gate_port = broker.gate_port if gated else 0
        self.topic = f"out-{uuid.uuid4().hex[:12]}"
        self.cluster = Cluster({"bootstrap.servers": broker.bootstrap_servers})
        self.admin = self.cluster.admin()
        self.admin.create_topics([NewTopic(self.topic, partitions, config=topic_config or {})])[self.topic].result()
        wait_for(self._partitions, what="the topic")

    def config(self, port):
        return {"topic": self.topic} | sign_in(self.broker, port)

    def secrets(self, port):
        return {"kafka-password": self.broker.password}

    def wrong_secrets(self, port):
        return {"kafka-password": self.broker.password[::-1]}

    def refused_value(self):
        limit = ConfigEntry("max.message.bytes", "20000", incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.topic, incremental_configs=[limit])
        self.admin.incremental_alter_configs([resource])[resource].result()
        return b"x" * 30_000

    def received(self):
        return [message.value for message in self.messages()]

    def clear(self):
        end_offsets = [TopicPartition(self.topic, number, OFFSET_END) for number in self._partitions()]
        for deleted in self.admin.delete_records(end_offsets).values():
            deleted.result()

    def messages(self, topic=None):
        """Returns the topic's messages, in order within each partition."""
        offset_ranges = dict.fromkeys(self._partitions(topic), range(sys.maxsize))
        with self.cluster.scanner() as scanner:
            return list(Batch(list(scan(scanner, topic or self.topic, offset_ranges))))

    def _partitions(self, topic=None):
        metadata = self.admin.list_topics(timeout=TIMEOUT).topics.get(topic or self.topic)
        return list(metadata.partitions) if metadata else []
