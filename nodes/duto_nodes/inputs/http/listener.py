"""Runs the HTTP Input's server on the runtime's socket and event loop, and stops it without losing a request."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import uvicorn

from duto_nodes.inputs.http import connection
from duto_nodes.inputs.http.certificate import server_context
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.connection import Connection
from duto_nodes.inputs.http.endpoint import Endpoint
from duto_nodes.inputs.http.tls import TlsHandshake
from duto_runtime.sdk.node import Emit, Listener

DRAIN_SECONDS = 13.0
TICK_SECONDS = 1.0
_DRAIN_TICK_SECONDS = 0.05


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """The runtime handles signals, and says when to stop."""
        return nullcontext()


class HttpInput(Listener[HttpInputConfig]):
    async def serve(self, listening: socket.socket, emit: Emit, stopping: Callable[[], Awaitable[object]]) -> None:
        connections: set[Connection | TlsHandshake] = set()
        protocol: Callable[..., asyncio.Protocol] = partial(Connection, connections)
        if self.config.certificate and self.config.private_key:
            context = server_context(self.config.certificate, self.config.private_key)
            protocol = partial(TlsHandshake, context, connections, protocol)
        config = uvicorn.Config(
            Endpoint(self.config, emit, self.context.log),
            interface="asgi3",
            http=cast(type[asyncio.Protocol], protocol),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=socket.SOMAXCONN,
            timeout_keep_alive=connection.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listening.dup()]))
        stop = asyncio.ensure_future(stopping())
        try:
            while not (server.started and stop.done()):
                await asyncio.wait([stop, serving], timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if serving.done():
                    serving.result()
                for each in list(connections):
                    each.tick(TICK_SECONDS, stopping=False)
            # Uvicorn's own shutdown would close a connection whose request has not arrived yet, so drain first.
            for accepting in server.servers:
                accepting.close()
            await _drain(connections, DRAIN_SECONDS)
            stop.result()
        finally:
            stop.cancel()
            # Uvicorn cancels the requests that still wait for Kafka, and they answer 503.
            server.should_exit = True
            await serving
            await _drain(connections, 0.5)
            for each in list(connections):
                each.abort()
            await asyncio.sleep(0)


async def _drain(connections: set[Connection | TlsHandshake], seconds: float) -> None:
    """Waits until every connection has had its answer and is closed."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for each in list(connections):
            each.tick(_DRAIN_TICK_SECONDS, stopping=True)
        # This also lets a connection that was accepted a moment ago join the others.
        await asyncio.sleep(_DRAIN_TICK_SECONDS)
        if not connections:
            return
