import sys

from confluent_kafka.admin import NewTopic

from bench import orders
from bench.clock import Timing, time_process
from bench.job import Job
from bench.run_context import Node
from bench.topic import Topic

_PARTITIONS = 6


class KafkaCopy(Job):
    title = "Kafka → Kafka, with keys, headers and timestamps"
    rival = "a bare consume and produce loop in Python"
    target = 0.7

    def nodes(self) -> list[Node]:
        self.topic = self._create(f"{self.pipeline}-copy", f"{self.pipeline}-n2-v1")
        output = {"id": 2, "type": "output.kafka", "from": ["n1"], "scale": {"min": 1, "max": 1}}
        return [orders.INPUT, output | {"config": {"topic": self.topic.name}}]

    def done(self) -> bool:
        return self.topic.loaded()

    def check(self) -> None:
        self.topic.check()

    def baseline(self) -> Timing:
        copy = self._create(f"{self.pipeline}-baseline", f"{self.pipeline}-baseline")
        arguments = [self.testbed.bootstrap_servers, copy.group, f"{self.pipeline}-n1-out", copy.name]
        timing = time_process([sys.executable, "-m", "bench.bare.copier", *arguments], copy.loaded)
        copy.check()
        return timing

    def _create(self, name: str, group: str) -> Topic:
        admin = self.testbed.kafka.admin()
        admin.create_topics([NewTopic(name, _PARTITIONS)])[name].result()
        self.resources.callback(lambda: admin.delete_topics([name])[name].result())
        return Topic(self, name, group)


JOB = KafkaCopy
