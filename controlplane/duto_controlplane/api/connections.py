"""Makes the API's HTTP server. Uvicorn would wait for ever for a slow client, so each connection gets a time limit."""

import asyncio
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from duto_controlplane.api import problems
from duto_controlplane.errors import RequestTimeout
from duto_i18n import tr

STALL_SECONDS = 15.0
MIN_BYTES_PER_SECOND = 8 * 1024
_TICKS = 15


def http_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        _TimeoutPauser(app),
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)


class _Connection(H11Protocol):
    """Gives a client `_seconds_left`. They run out while it is waited for, and each byte wins some back.

    Only the methods of `asyncio.Protocol` are extended. `_TimeoutPauser` finds it in the request's `state`, and stops
    the clock while the client waits for Duto.
    """

    def __init__(self, *, app_state: dict[str, Any], **others: Any) -> None:
        super().__init__(app_state=app_state | {"connection": self}, **others)
        self.answering = 0
        self._seconds_left = STALL_SECONDS
        self._begun = False
        self._unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport
        self._tick(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._begun = True
        self._extend_timeout(len(data))
        super().data_received(data)

    def answered(self) -> None:
        self._seconds_left, self._begun = STALL_SECONDS, False

    def _extend_timeout(self, size: int) -> None:
        self._seconds_left = min(STALL_SECONDS, self._seconds_left + size / MIN_BYTES_PER_SECOND)

    def _tick(self, seconds: float) -> None:
        """Counts ticks and not the clock, so that a pause of this process is not held against the client."""
        unsent, self._unsent = self._unsent, self._socket.get_write_buffer_size()
        if not self.answering:
            self._seconds_left -= seconds
        self._extend_timeout(max(0, unsent - self._unsent))
        if self._seconds_left > 0:
            self._timer = asyncio.get_running_loop().call_later(pause := STALL_SECONDS / _TICKS, self._tick, pause)
            return
        if self._begun and not self._unsent and not self._socket.is_closing():
            answer = problems.response(RequestTimeout(tr("the request stalled or came too slowly. Send it again")))
            fields = b"".join(b"%s: %s\r\n" % field for field in [*answer.raw_headers, (b"connection", b"close")])
            self._socket.write(b"HTTP/1.1 408 Request Timeout\r\n%s\r\n%s" % (fields, bytes(answer.body)))
        self._socket.abort()


class _TimeoutPauser:
    """Pauses a connection's timeout from the end of the request to the end of the response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: _Connection = scope["state"]["connection"]
        whole = False

        async def receive_and_notify() -> Message:
            nonlocal whole
            message = await receive()
            if not whole and not message.get("more_body"):
                whole = True
                connection.answering += 1
            return message

        try:
            await self._app(scope, receive_and_notify, send)
        finally:
            connection.answering -= whole
            connection.answered()
