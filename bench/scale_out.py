"""Measures how soon a second copy runs: of a slow Transform after a burst, and of an HTTP Input under load."""

import asyncio
import time
from collections import Counter
from statistics import median

import aiohttp
import uvloop

from bench import orders
from bench.clock import Failed, wait_until
from bench.report import met_text
from bench.testbed import Testbed
from duto_controlplane.cli.client import route

TARGET_SECONDS = 15.0

_NAME = "scale-out"
_SLOW = "import time\n\ndef process(message):\n    time.sleep(0.02)\n    return [message]\n"
_SENDERS = 4
_REQUEST = b'{"pedido_id": 1}\n' * 2000


def run(testbed: Testbed, runs: int) -> bool:
    print("from the start of a lasting backlog or load until a second copy runs", flush=True)
    met = True
    for title, measure in (("a Transform", _after_burst), ("an HTTP Input", _under_load)):
        seconds = []
        for _ in range(runs):
            _publish(testbed)
            seconds.append(measure(testbed))
            testbed.api.call("DELETE", route("pipelines", _NAME), allow_data_loss=True)
        met &= (in_time := median(seconds) <= TARGET_SECONDS)
        spread = f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
        print(f"  {title:<20}{spread}, target {TARGET_SECONDS:.0f} s: {met_text(in_time)}", flush=True)
    return met


def _publish(testbed: Testbed) -> None:
    table = {"dsn": testbed.secret(testbed.postgres.dsn()), "table": "scale_out"}
    nodes = [
        orders.INPUT,
        {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": _SLOW}},
        {"id": 3, "type": "output.postgres", "from": ["n2"], "config": table},
    ]
    testbed.api.call("PUT", route("pipelines", _NAME, "draft"), {"name": _NAME, "nodes": nodes})
    testbed.api.call("POST", route("pipelines", _NAME, "publish"), {})
    wait_until(lambda: all(_copies(testbed, node) for node in (1, 2, 3)), "the nodes to start")


def _copies(testbed: Testbed, node: int) -> int:
    time.sleep(0.2)  # Status costs CPU that the nodes need.
    return sum(each["state"] == "running" for each in testbed.nodes(_NAME)[node]["replicas"])


def _after_burst(testbed: Testbed) -> float:
    began = time.perf_counter()
    orders.post(testbed.nodes(_NAME)[1]["endpoint"], 10_000)
    wait_until(lambda: _copies(testbed, 2) > 1, "a second copy")
    return time.perf_counter() - began


def _under_load(testbed: Testbed) -> float:
    testbed.api.call("POST", route("pipelines", _NAME, "nodes", 2, "pause"))
    return uvloop.run(_flood(testbed, testbed.nodes(_NAME)[1]["endpoint"]))


async def _flood(testbed: Testbed, endpoint: str) -> float:
    """Floods the Input with requests. Every request makes a new connection, so a refused one would end the run."""
    statuses: Counter[int] = Counter()
    headers = {"content-type": "application/x-ndjson", "connection": "close"}
    began = time.perf_counter()
    scaled = asyncio.create_task(asyncio.to_thread(wait_until, lambda: _copies(testbed, 1) > 1, "a second copy"))

    async def send(http: aiohttp.ClientSession) -> None:
        while not scaled.done():
            async with http.post(endpoint, data=_REQUEST) as response:
                statuses[response.status] += 1

    async with aiohttp.ClientSession(headers=headers) as http:
        await asyncio.gather(scaled, *(send(http) for _ in range(_SENDERS)))
    if set(statuses) != {202}:
        raise Failed(f"the HTTP Input answered {dict(statuses)}")
    return time.perf_counter() - began
