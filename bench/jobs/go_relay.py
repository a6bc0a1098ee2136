from bench import functions, orders
from bench.clock import Timing
from bench.job import Job
from bench.run_context import Node
from bench.topic import Topic, time_relay


class GoRelay(Job):
    title = "one copy of a pass-through Go Function, exactly once"
    rival = "a bare transactional relay in Python"
    target = 0.5

    def nodes(self) -> list[Node]:
        self.topic = Topic(self, f"{self.pipeline}-n2-out", f"{self.pipeline}-n2-v1")
        return [orders.INPUT, *functions.alone(self, "transform.go", functions.GO_PASS)]

    def done(self) -> bool:
        return self.topic.loaded()

    def check(self) -> None:
        self.topic.check()

    def baseline(self) -> Timing:
        return time_relay(self, f"{self.pipeline}-n1-out")


JOB = GoRelay
