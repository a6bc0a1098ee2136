"""Keeps each TLS handshake within the limits on connections."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from duto_nodes.inputs.http import connection


class TlsHandshake(asyncio.Protocol):
    """Stands for a connection until its handshake ends, and then hands it to the protocol that `secured` makes.

    Uvicorn's own TLS would keep these connections from being counted, timed and drained.
    """

    def __init__(
        self, context: ssl.SSLContext, connections: set[Any], secured: Callable[..., asyncio.Protocol], **options: Any
    ) -> None:
        self._context = context
        self._connections = connections
        self._secured = partial(secured, **options)
        self._seconds_left = connection.STALL_SECONDS

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Takes the socket from its plain transport, which would otherwise read the first bytes of the handshake."""
        try:
            if len(self._connections) < connection.MAX_CONNECTIONS:
                self._task = asyncio.create_task(self._shake_hands(transport.get_extra_info("socket").dup()))
                self._task.add_done_callback(lambda _: self._connections.discard(self))
                self._connections.add(self)
        finally:
            cast(asyncio.Transport, transport).abort()

    def tick(self, seconds: float, *, stopping: bool) -> None:
        if stopping:
            self._seconds_left = min(self._seconds_left, 5 * connection.GRACE_SECONDS)
        self._seconds_left -= seconds
        if self._seconds_left <= 0:
            self.abort()

    def abort(self) -> None:
        self._task.cancel()

    async def _shake_hands(self, accepted: socket.socket) -> None:
        with accepted, suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(self._secured, accepted, ssl=self._context)
