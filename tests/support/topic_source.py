"""Provides a topic on a real Kafka, as the source of a medallion project."""

import json
import uuid

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from duto_runtime.kafka.clients import Cluster
from tests.support.waiting import wait_for


class Topic:
    def __init__(self, medallion, servers):
        medallion.host["kafka"] = settings = {"bootstrap.servers": servers}
        self.medallion, self.cluster = medallion, Cluster(settings)
        self.admin, self.name = self.cluster.admin(), f"vendas-{uuid.uuid4().hex[:8]}-out"
        self.tasks = [{"bronze": "t", "source": {"topic": self.name}}]
        self.create()

    def create(self):
        def ready():
            try:
                with self.cluster.scanner() as scanner:
                    return all(scanner.get_watermark_offsets(TopicPartition(self.name, each), 5) for each in (0, 1))
            except KafkaException:
                return False

        self.admin.create_topics([NewTopic(self.name, 2)])[self.name].result()
        wait_for(ready)

    def send(self, *messages, partition=0, producer=None, **options):
        """Sends messages, each a key with a number, raw bytes, or None for a tombstone."""
        producer = self.cluster.producer() if producer is None else producer
        for key, number in messages:
            value = number if number is None or isinstance(number, bytes) else json.dumps({"id": key, "n": number})
            producer.produce(self.name, value, key, partition=partition, **options)
        producer.flush()

    def load(self, **request):
        """Runs the tasks, and returns the number of new rows and the warnings."""
        run = self.medallion.run(self.tasks, request)
        assert run.state == "succeeded", run.reason
        return run.tasks[0].new_rows, " ".join(run.warnings)

    def numbers(self):
        return "".join(number for (number,) in self.medallion.rows("select n from bronze.t order by _row"))
