from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx

from bench.files import FileJob
from duto_deploy.host.ports import LOOPBACK
from duto_nodes.connections.gcs.folder import CHUNK_BYTES
from tests.support.gcs_server import running_emulator


class GcsFiles(FileJob):
    title = "Kafka → Cloud Storage emulator, NDJSON files"
    rival = "a bare loop over Google's client, in pieces of the same size"
    node_type = "output.gcs"
    bare_module = "bench.bare.gcs_uploader"

    def start(self) -> None:
        self._url = f"http://{LOOPBACK}:{self.resources.enter_context(running_emulator(self.testbed.programs))}"
        http = httpx.Client(base_url=f"{self._url}/storage/v1", timeout=60, trust_env=False)
        self._http = self.resources.enter_context(http)

    def node_settings(self, place: str) -> dict[str, Any]:
        self._http.post("/b", json={"name": place}).raise_for_status()
        return {"url": self._url, "bucket": place}

    def bare_settings(self, place: str) -> dict[str, Any]:
        return self.node_settings(place) | {"chunk_bytes": CHUNK_BYTES}

    def contents(self, place: str) -> Iterator[bytes]:
        for item in self._http.get(f"/b/{place}/o").raise_for_status().json().get("items") or ():
            yield self._http.get(f"/b/{place}/o/{quote(item['name'], safe='')}?alt=media").raise_for_status().content


JOB = GcsFiles
