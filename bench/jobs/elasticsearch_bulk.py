import sys
from collections.abc import Iterator
from itertools import islice

import httpx
import msgspec
from elasticsearch import Elasticsearch

from bench import orders
from bench.bare.elasticsearch_indexer import BATCH, bulk
from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.run_context import Node
from duto_deploy.host.ports import LOOPBACK
from tests.support.elasticsearch_server import running_elasticsearch

_WARM_UPS = 3


class _Hit(msgspec.Struct):
    id: str = msgspec.field(name="_id")
    source: msgspec.Raw = msgspec.field(name="_source")


class _Hits(msgspec.Struct):
    hits: list[_Hit]


class _Page(msgspec.Struct):
    hits: _Hits
    scroll_id: str = msgspec.field(name="_scroll_id")


class ElasticsearchBulk(Job):
    title = "Kafka → Elasticsearch, id from the key"
    rival = "a bare bulk loop over the same client"
    target = 0.7
    share = 0.12

    def nodes(self) -> list[Node]:
        port = self.resources.enter_context(running_elasticsearch(self.testbed.programs, java_options=""))
        self._url = f"http://{LOOPBACK}:{port}"
        self._client = self.resources.enter_context(Elasticsearch(self._url, request_timeout=90))
        self._warm_up()
        config = {"url": self._url, "index": "duto"}
        scale = {"min": 1, "max": 1}
        return [
            orders.INPUT,
            {"id": 2, "type": "output.elasticsearch", "from": ["n1"], "scale": scale, "config": config},
        ]

    def done(self) -> bool:
        return self.committed()

    def check(self) -> None:
        self._check("duto")

    def baseline(self) -> Timing:
        group = f"{self.pipeline}-baseline"
        arguments = [self.testbed.bootstrap_servers, group, f"{self.pipeline}-n1-out", self._url, "baseline"]
        command = [sys.executable, "-m", "bench.bare.elasticsearch_indexer", *arguments]
        timing = time_process(command, lambda: self.committed(group))
        self._check("baseline")
        return timing

    def _warm_up(self) -> None:
        """Warms up the server, or the first contender would pay for compiling the server's code."""
        for _ in range(_WARM_UPS):
            waiting = self._sent()
            while some := list(islice(waiting, BATCH)):
                bulk(self._client, "warm-up", some)
            self._client.indices.delete(index="warm-up")

    def _check(self, index: str) -> None:
        self._client.indices.refresh(index=index)
        sent, found = (Digest.of(map(b" ".join, pairs)) for pairs in (self._sent(), self._indexed(index)))
        sent.require(found, f"the index {index}")
        self._client.indices.delete(index=index)  # Merging it would take a core from the other contender.

    def _sent(self) -> Iterator[tuple[bytes, bytes]]:
        return ((b"%d" % order.pedido_id, msgspec.json.encode(order)) for order in orders.orders(self.messages))

    def _indexed(self, index: str) -> Iterator[tuple[bytes, bytes]]:
        """Reads the indexed documents without the client, which would parse the documents."""
        with httpx.Client(base_url=self._url, timeout=90, trust_env=False) as http:
            response = http.get(f"/{index}/_search?scroll=1m&size=10000&sort=_doc")
            while (page := msgspec.json.decode(response.raise_for_status().content, type=_Page)).hits.hits:
                yield from ((hit.id.encode(), bytes(hit.source)) for hit in page.hits.hits)
                response = http.post("/_search/scroll", json={"scroll": "1m", "scroll_id": page.scroll_id})


JOB = ElasticsearchBulk
