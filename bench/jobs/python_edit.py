import sys
from functools import cache

import msgspec

from bench import functions, orders
from bench.bare.editor import edit
from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.run_context import Node
from bench.topic import Topic, flat


class PythonEdit(Job):
    title = "one copy of a Python function that edits the JSON, exactly once"
    rival = "a bare transactional relay in Python that makes the same edit"
    target = 0.5
    share = 0.5

    def nodes(self) -> list[Node]:
        self.topic = Topic(self, f"{self.pipeline}-n2-out", f"{self.pipeline}-n2-v1")
        return [orders.INPUT, *functions.alone(self, "transform.python", functions.PYTHON_EDIT)]

    def done(self) -> bool:
        return self.topic.loaded()

    def check(self) -> None:
        _edited(self.messages).require(self.topic.digest(), f"topic {self.topic.name}")

    def baseline(self) -> Timing:
        copy = Topic(self, f"{self.pipeline}-baseline", f"{self.pipeline}-baseline")
        copy.create()
        arguments = [self.testbed.bootstrap_servers, copy.group, f"{self.pipeline}-n1-out", copy.name]
        timing = time_process([sys.executable, "-m", "bench.bare.editor", *arguments], copy.loaded)
        _edited(self.messages).require(copy.digest(), f"topic {copy.name}")
        return timing


@cache
def _edited(count: int) -> Digest:
    return Digest.of(
        flat(b"%d" % order.pedido_id, edit(msgspec.json.encode(order)), orders.HEADERS)
        for order in orders.orders(count)
    )


JOB = PythonEdit
