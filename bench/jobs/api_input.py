import subprocess
import sys
from contextlib import suppress

import httpx
import msgspec
from confluent_kafka import IsolationLevel

from bench import orders
from bench.api_server import PAGE_ROWS
from bench.clock import Timing, time_process, wait_until
from bench.job import Digest, Job
from bench.run_context import Node
from bench.table import Table
from bench.topic import Topic, flat
from duto_controlplane.cli.client import route
from duto_deploy.host.ports import LOOPBACK, free_port


class ApiInput(Job):
    title = "the API Input's first poll, exactly once"
    rival = "a bare loop that commits each page in a transaction"
    target = 0.7
    share = 0.5
    subject = 1

    def nodes(self) -> list[Node]:
        """Returns a node whose API is not up yet, so that it reads nothing before it is paused."""
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}/"
        self.topic = Topic(self, f"{self.pipeline}-n1-out")
        config = {"url": self.url, "key": orders.KEY, "cursor": "criado_em", "max_rows": self.messages, "poll": "1h"}
        return [{"id": 1, "type": "input.api", "config": config}, Table(self, keyed=False).output(2, "n1")]

    def fill(self) -> None:
        # A pipeline needs an Output. This one is paused, so that it takes no CPU from the Input.
        self.testbed.api.call("POST", route("pipelines", self.pipeline, "nodes", 2, "pause"))
        command = [sys.executable, "-m", "bench.api_server", str(self.port), str(self.messages)]
        server = self.resources.enter_context(subprocess.Popen(command))
        self.resources.callback(server.kill)
        wait_until(lambda: server.poll() is not None or self._answers(), "the API to listen")

    def done(self) -> bool:
        return self._has_every_page(self.topic)

    def check(self) -> None:
        self._check(self.topic)

    def baseline(self) -> Timing:
        copy, state = (Topic(self, f"{self.pipeline}-baseline{suffix}") for suffix in ("", "-state"))
        copy.create()
        state.create()
        command = [sys.executable, "-m", "bench.bare.api_poller", self.testbed.bootstrap_servers, copy.name, self.url]
        timing = time_process(command, lambda: self._has_every_page(copy))
        self._check(copy)
        return timing

    def _answers(self) -> bool:
        with suppress(httpx.ConnectError):
            return httpx.get(self.url, trust_env=False).is_success
        return False

    def _has_every_page(self, topic: Topic) -> bool:
        """Counts offsets. Each page is one transaction, whose marker takes an offset in every partition."""
        markers = -(-self.messages // PAGE_ROWS) * len(topic.partitions)
        return sum(topic.ends(IsolationLevel.READ_COMMITTED).values()) >= self.messages + markers

    def _check(self, topic: Topic) -> None:
        sent = (flat(b"%d" % each.pedido_id, msgspec.json.encode(each), ()) for each in orders.orders(self.messages))
        Digest.of(sent).require(topic.digest(), f"topic {topic.name}")


JOB = ApiInput
