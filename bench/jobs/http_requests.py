import subprocess
import sys

import httpx
import msgspec

from bench import orders
from bench.clock import Timing, time_process, wait_until
from bench.job import Digest, Job
from bench.run_context import Node
from duto_deploy.host.ports import LOOPBACK, free_port

_CONCURRENCY = 16


class HttpRequests(Job):
    title = "Kafka → HTTP, one request per message"
    rival = "a bare aiohttp loop at the same concurrency"
    target = 0.7
    share = 0.1

    def nodes(self) -> list[Node]:
        self._url = self._start_sink()
        config = {"url": self._url, "concurrency": _CONCURRENCY}
        output = {"id": 2, "type": "output.http", "from": ["n1"], "scale": {"min": 1, "max": 1}, "config": config}
        return [orders.INPUT, output]

    def done(self) -> bool:
        return self.committed()

    def check(self) -> None:
        self._check(self._url)

    def baseline(self) -> Timing:
        url, group = self._start_sink(), f"{self.pipeline}-baseline"
        arguments = [self.testbed.bootstrap_servers, group, f"{self.pipeline}-n1-out", url, str(_CONCURRENCY)]
        timing = time_process(
            [sys.executable, "-m", "bench.bare.http_poster", *arguments], lambda: self.committed(group)
        )
        self._check(url)
        return timing

    def _start_sink(self) -> str:
        port = free_port()
        sink = self.resources.enter_context(subprocess.Popen([sys.executable, "-m", "bench.http_sink", str(port)]))
        self.resources.callback(sink.kill)
        url = f"http://{LOOPBACK}:{port}/orders"
        wait_until(lambda: sink.poll() is not None or _digest(url), "the receiver to listen")
        return url

    def _check(self, url: str) -> None:
        sent = Digest.of(map(msgspec.json.encode, orders.orders(self.messages)))
        sent.require(_digest(url) or Digest(0, 0), "the receiver")


def _digest(url: str) -> Digest | None:
    try:
        return Digest(*httpx.get(url, trust_env=False).json())
    except httpx.ConnectError:
        return None


JOB = HttpRequests
