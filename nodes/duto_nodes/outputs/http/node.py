"""The HTTP Output."""

from duto_i18n import tr
from duto_nodes.connections.http.client import Client
from duto_nodes.outputs.http.batching import Batches
from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_nodes.outputs.http.sender import Courier
from duto_nodes.outputs.http.singles import Singles
from duto_nodes.outputs.http.targets import Targets
from duto_runtime.sdk.message import Batch
from duto_runtime.sdk.node import Seal, SealedOutput


class HttpOutput(SealedOutput[HttpOutputConfig]):
    _client: Client | None = None
    _mode: Singles | Batches

    def open(self) -> None:
        config = self.config
        self._client = Client(config, config.concurrency)
        courier = Courier(config, self.context, self._client)
        if config.batch:
            self._mode = Batches(courier, config.batch, config.rate_limit, self.context.reject)
        else:
            self._mode = Singles(courier)

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def check(self) -> str:
        self._client = client = Client(self.config)
        method, url, headers = Targets(self.config).probe()
        reply = client.run(client.request(method, url, dict(headers)))
        # Many servers refuse OPTIONS itself, with 403, 404, 405 or 501.
        if reply.status in (401, 407, 502, 503, 504) and (failure := reply.failure()):
            raise failure
        token = tr("got an OAuth2 token; ") if client.credentials.token_url else ""
        return tr(
            "{token}{summary} to OPTIONS. Only a real request can show that it takes messages",
            token=token,
            summary=reply.summary,
        )

    def write(self, batch: Batch) -> None:
        self._mode.write(batch)

    def staged(self) -> bool:
        return isinstance(self._mode, Batches) and bool(self._mode.items)

    def due(self) -> bool:
        return isinstance(self._mode, Singles) or self._mode.due()

    def send(self, seal: Seal) -> None:
        if isinstance(self._mode, Batches):
            self._mode.send(seal)
