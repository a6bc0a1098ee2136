import sys

import msgspec
from confluent_kafka import IsolationLevel
from confluent_kafka.admin import NewTopic

from bench import orders
from bench.clock import Timing
from bench.job import Digest, Job
from bench.run_context import Node
from bench.table import Table
from bench.topic import Topic, flat, time_relay
from duto_controlplane.cli.client import route
from duto_controlplane.pipeline.names import state_topic
from duto_runtime.kafka.clients import scan

_PARTITIONS = 6
_TIMESTAMP = 1_700_000_000_000


class _Stamped(Topic):
    """The Input's topic, in which each message has gained the source's timestamp."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, f"{job.pipeline}-n1-out", "")

    def loaded(self) -> bool:
        """Says whether the backlog is copied.

        The topic's length is cheap to ask, but counts transaction markers, so the checkpoints have the last word.
        """
        job, ends = self._context, self.ends(IsolationLevel.READ_COMMITTED)
        if sum(ends.values()) < job.messages or ends != self.ends(IsolationLevel.READ_UNCOMMITTED):
            return False
        with job.testbed.kafka.scanner() as scanner:
            records = scan(scanner, state_topic(job.pipeline, 1), {0: range(sys.maxsize)})
            latest = {record.key() or b"": record.value() or b"" for record in records}
        return sum(int(value) for key, value in latest.items() if b"/offset/" in key) == job.messages

    def check(self) -> None:
        headers = [*orders.HEADERS, ("duto-timestamp", b"%d" % _TIMESTAMP)]
        sent = orders.orders(self._context.messages)
        expected = Digest.of(flat(b"%d" % order.pedido_id, msgspec.json.encode(order), headers) for order in sent)
        expected.require(self.digest(), f"topic {self.name}")


class KafkaInput(Job):
    title = "the Kafka Input, exactly once"
    rival = "a bare transactional relay in Python"
    target = 0.5
    subject = 1

    def nodes(self) -> list[Node]:
        self.source = name = f"{self.pipeline}-source"
        admin = self.testbed.kafka.admin()
        admin.create_topics([NewTopic(name, _PARTITIONS, config={"retention.ms": "-1"})])[name].result()
        self.resources.callback(lambda: admin.delete_topics([name])[name].result())
        self.topic = _Stamped(self)
        return [
            {"id": 1, "type": "input.kafka", "config": {"topics": [name]}},
            Table(self, keyed=False).output(2, "n1"),
        ]

    def fill(self) -> None:
        # A pipeline needs an Output. This one is paused, so that it takes no CPU from the Input.
        self.testbed.api.call("POST", route("pipelines", self.pipeline, "nodes", 2, "pause"))
        producer = self.testbed.kafka.producer()
        for order in orders.orders(self.messages):
            key, value = b"%d" % order.pedido_id, msgspec.json.encode(order)
            producer.produce(self.source, value, key, timestamp=_TIMESTAMP, headers=[*orders.HEADERS])
            if order.pedido_id % 50_000 == 0:
                producer.flush()
        producer.flush()

    def done(self) -> bool:
        return self.topic.loaded()

    def check(self) -> None:
        self.topic.check()

    def baseline(self) -> Timing:
        return time_relay(self, self.source)


JOB = KafkaInput
