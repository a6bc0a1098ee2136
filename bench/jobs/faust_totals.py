import sys
from collections.abc import Iterator

import msgspec

from bench import orders
from bench.bare.faust_app import AGENTS
from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.run_context import Node
from bench.table import Table
from bench.topic import Topic, flat


class FaustTotals(Job):
    title = "one copy of a Faust agent that keeps running totals in a table, exactly once"
    rival = "a bare Faust worker with the same agent, at least once"
    target = 0.7
    share = 0.025

    def nodes(self) -> list[Node]:
        self.topic = Topic(self, f"{self.pipeline}-n2-out", f"{self.pipeline}-n2-v1")
        agents = {"id": 2, "type": "transform.faust", "from": ["n1"], "scale": {"min": 1, "max": 1}}
        # A pipeline needs an Output. This one reads a route that gets nothing, so it stays idle.
        config = {"source": f"import duto\n{AGENTS}", "routes": ["idle"]}
        by_state = orders.INPUT | {"config": {"key": "uf"}}
        return [by_state, agents | {"config": config}, Table(self, keyed=False).output(3, "n2-idle")]

    def done(self) -> bool:
        return self.topic.loaded()

    def check(self) -> None:
        self._check(self.topic)

    def baseline(self) -> Timing:
        copy = Topic(self, f"{self.pipeline}-baseline", f"{self.pipeline}-baseline")
        copy.create()
        changelog = Topic(self, f"{copy.group}-totals-changelog", copy.group)
        changelog.create()
        arguments = [self.testbed.bootstrap_servers, copy.group, f"{self.pipeline}-n1-out", copy.name]
        command = [sys.executable, "-m", "bench.bare.faust_app", *arguments, str(len(copy.partitions)), "at_least_once"]
        timing = time_process(command, copy.loaded)
        self._check(copy)
        return timing

    def _check(self, topic: Topic) -> None:
        Digest.of(self._totals()).require(topic.digest(), f"topic {topic.name}")

    def _totals(self) -> Iterator[bytes]:
        totals: dict[str, tuple[int, int]] = {}
        for order in orders.orders(self.messages):
            count, cents = totals.get(order.uf, (0, 0))
            totals[order.uf] = count + 1, cents + round(order.preco * 100)
            yield flat(order.uf.encode(), msgspec.json.encode(totals[order.uf]), ())


JOB = FaustTotals
