"""Keeps each TLS handshake within the limits on connections."""

import asyncio
import ssl
from collections.abc import Callable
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
        self._secured = secured
        self._options = options
        self._seconds_left = connection.STALL_SECONDS
        self._early = b""
        """What came with the handshake's last packet."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if len(self._connections) >= connection.MAX_CONNECTIONS:
            self.abort()
        else:
            self._connections.add(self)
            self._task = asyncio.create_task(self._shake_hands())

    def data_received(self, data: bytes) -> None:
        self._early += data

    def tick(self, seconds: float, *, stopping: bool) -> None:
        if stopping:
            self._seconds_left = min(self._seconds_left, 5 * connection.GRACE_SECONDS)
        self._seconds_left -= seconds
        if self._seconds_left <= 0:
            self._task.cancel()

    def abort(self) -> None:
        self._transport.abort()

    async def _shake_hands(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            transport = await loop.start_tls(self._transport, self, self._context, server_side=True)
        except OSError:
            return
        finally:
            self._connections.discard(self)
        if transport is not None and not (transport.is_closing() or self._transport.is_closing()):
            protocol = self._secured(**self._options)
            transport.set_protocol(protocol)
            protocol.connection_made(transport)
            if self._early:
                protocol.data_received(self._early)
