"""Running the HTTP Input on the runtime's socket and event loop."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from typing import cast

from uvicorn import Config
from uvicorn.server import ServerState

from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.connection import Connection
from duto_nodes.inputs.http.endpoint import Endpoint
from duto_runtime.sdk.node import Emit, Listener

DRAIN_SECONDS = 14.0
TICK_SECONDS = 1.0
_DRAIN_TICK_SECONDS = 0.05


class HttpInput(Listener[HttpInputConfig]):
    """Uses uvicorn's protocol without its `Server`, which takes over signals and drops new connections at a stop."""

    async def serve(self, listening: socket.socket, emit: Emit, stopping: Callable[[], Awaitable[object]]) -> None:
        config = Config(
            Endpoint(self.config, emit, self.context.log),
            interface="asgi3",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
        )
        config.load()
        state = ServerState()
        _set_date(state)
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(config, state, {}), sock=listening.dup(), backlog=socket.SOMAXCONN
        )
        stop = asyncio.ensure_future(stopping())
        try:
            while not stop.done():
                _set_date(state)
                await asyncio.wait([stop], timeout=TICK_SECONDS)
                for connection in _connections(state):
                    connection.tick(TICK_SECONDS, stopping=False)
            server.close()
            await _drain(state)
            stop.result()
        finally:
            stop.cancel()
            server.close()
            await _abandon(state)


def _set_date(state: ServerState) -> None:
    state.default_headers = [(b"date", formatdate(usegmt=True).encode())]


def _connections(state: ServerState) -> list[Connection]:
    return cast("list[Connection]", list(state.connections))


async def _drain(state: ServerState) -> None:
    deadline = time.monotonic() + DRAIN_SECONDS
    while time.monotonic() < deadline:
        for connection in _connections(state):
            connection.tick(_DRAIN_TICK_SECONDS, stopping=True)
        # Also lets a connection that was accepted a moment ago join the others.
        await asyncio.sleep(_DRAIN_TICK_SECONDS)
        if not state.connections and not state.tasks:
            return


async def _abandon(state: ServerState) -> None:
    """A cancelled request answers 503."""
    for task in state.tasks:
        task.cancel()
    if state.tasks:
        await asyncio.wait(state.tasks, timeout=0.5)
    for connection in _connections(state):
        connection.transport.abort()
    await asyncio.sleep(0)
