"""Provides the source for tests of the Kafka Input: a topic of a real broker."""

import json
import uuid

from confluent_kafka import TopicCollection, TopicPartition
from confluent_kafka.admin import NewTopic

from duto_runtime.kafka.clients import Cluster
from duto_runtime.testing import Origin
from tests.support.kafka_destination import sign_in
from tests.support.waiting import wait_for


class SourceTopic:
    """A new topic, written through the broker's open listener."""

    def __init__(self, broker, name=None, partitions=1):
        self.name = name or f"in-{uuid.uuid4().hex[:12]}"
        self.cluster = Cluster({"bootstrap.servers": broker.bootstrap_servers})
        self.admin = self.cluster.admin()
        self._create(partitions)

    def send(self, *values, **fields):
        def delivered(error, _):
            assert error is None

        for value in values:
            self.producer.produce(self.name, value, on_delivery=delivered, **fields)
        self.producer.flush()

    def recreate(self):
        self.admin.delete_topics([self.name])[self.name].result()
        wait_for(lambda: not self._exists(), what="the topic to go")
        self._create(1)

    def trim(self, offset):
        for deleted in self.admin.delete_records([TopicPartition(self.name, 0, offset)]).values():
            deleted.result()

    def _create(self, partitions):
        topic = NewTopic(self.name, partitions, config={"max.message.bytes": "9000000", "retention.ms": "-1"})
        self.admin.create_topics([topic])[self.name].result()
        wait_for(self._exists, what="the topic")
        self.producer = self.cluster.producer({"message.max.bytes": 9_000_000})
        self.producer.list_topics(self.name)

    def _exists(self):
        return self.admin.describe_topics(TopicCollection([self.name]))[self.name].exception() is None


class KafkaOrigin(Origin):
    """A topic of a `SecureBroker`, which the node reads with SASL over TLS."""

    type = "input.kafka"

    def __init__(self, broker):
        self.broker = broker
        self.port, self.gate_port = broker.gated_port, broker.gate_port
        self.topic = SourceTopic(broker, partitions=3)
        self._count = 0

    def config(self, port):
        return {"topics": [self.topic.name], "format": "json"} | sign_in(self.broker, port)

    def secrets(self, port):
        return {"kafka-password": self.broker.password}

    def wrong_secrets(self, port):
        return {"kafka-password": self.broker.password[::-1]}

    def add(self, count):
        for n in range(self._count, self._count + count):
            self.topic.producer.produce(
                self.topic.name, b'{"n": %d}' % n, b"k%d" % (n % 7), timestamp=1000 + n, headers=[("n", b"%d" % n)]
            )
        assert self.topic.producer.flush() == 0
        self._count += count
        return self._count

    def numbers(self, messages):
        numbers = [json.loads(message.value)["n"] for message in messages]
        assert [(message.key, message.value, message.headers) for message in messages] == [
            (b"k%d" % (n % 7), b'{"n": %d}' % n, [("n", b"%d" % n), ("duto-timestamp", b"%d" % (1000 + n))])
            for n in numbers
        ]
        return numbers

    def add_unreadable(self):
        self.topic.send(b"{\xff")
        return b"{\xff"
