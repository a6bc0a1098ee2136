"""Uvicorn's HTTP/1.1 connection, with the limits that it lacks and a stop that loses no request."""

import asyncio
from functools import partial

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from duto_i18n import tr
from duto_nodes.inputs.http.errors import Refusal, try_later

MAX_CONNECTIONS = 900
MAX_HEAD_BYTES = 32 * 1024
MAX_PIPELINED = 32
STALL_SECONDS = 15.0
MIN_BYTES_PER_SECOND = 8 * 1024
KEEP_ALIVE_SECONDS = 75.0
"""Longer than load balancers keep an idle connection, so that they are the ones to close it."""
LAST_CALL_SECONDS = 1.0
"""After a stop, how long a connection between requests stays open for one that is already on its way."""
_ACCEPTED = b"HTTP/1.1 202 Accepted\r\n%s: %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
"""The open field is the date."""


def _accept(cycle: RequestResponseCycle, body: bytes) -> bool:
    """Answer 202 in one write, where the connection goes on as usual. ASGI's two `send`s cost a tenth of a request."""
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    cycle.response_started = cycle.response_complete = True
    cycle.transport.write(_ACCEPTED % (*cycle.default_headers[0], len(body), body))
    cycle.on_response()
    return True


class Connection(HttpToolsProtocol):
    """A sender has `_patience` seconds left. They run while it is waited for, and each byte wins some back."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._patience = STALL_SECONDS
        self._head_bytes = 0
        self._idle = False
        self._refused = False
        self._last_call: float | None = None
        if len(self.connections) > MAX_CONNECTIONS:
            self._refuse(try_later(tr("This Input has too many connections.")))

    def data_received(self, data: bytes) -> None:
        if self._idle:
            self._idle = False
            self._patience = STALL_SECONDS
        elif not self._refused:
            self._patience = min(STALL_SECONDS, self._patience + len(data) / MIN_BYTES_PER_SECOND)
        # The parser keeps a head of any size, so it is fed no more than one may hold.
        while data and not self._refused:
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self._refuse(
                    Refusal(400, tr("The request is not valid HTTP/1.1. Check that the URL starts with http://."))
                )
            if self._head_bytes >= MAX_HEAD_BYTES:
                self._refuse(Refusal(431, f"The headers pass {MAX_HEAD_BYTES // 1024} KiB. Move data into the body."))

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self.parser.should_upgrade():
            return
        if len(self.pipeline) >= MAX_PIPELINED:
            raise httptools.HttpParserError(tr("too many pipelined requests"))
        super().on_headers_complete()
        self.scope["state"]["accept"] = partial(_accept, self.cycle)
        self.headers = []  # Trailers would otherwise join the request's headers.
        if self._last_call is not None:
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        """`tick` stands in for uvicorn's keep-alive timer, which would be made anew for every request."""
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self._idle = True
            self._patience = KEEP_ALIVE_SECONDS
            self.flow.resume_reading()

    def tick(self, seconds: float, *, stopping: bool) -> None:
        """Count time that has passed, and end the connection if it is due."""
        if stopping:
            self._wind_down(seconds)
        answering = self.cycle is not None and not self.cycle.more_body and not self.cycle.response_complete
        if self._refused or self.flow.write_paused or not (answering or self.flow.read_paused):
            self._patience -= seconds
        if self._patience > 0:
            return
        if self._refused or self._idle or self.scope is None:
            self.transport.abort()
        else:
            self._refuse(Refusal(408, tr("The request stalled or came too slowly, and was not taken. Send it again.")))

    def _wind_down(self, seconds: float) -> None:
        if self._last_call is None:
            self._last_call = LAST_CALL_SECONDS
            self._patience = min(self._patience, 5 * LAST_CALL_SECONDS)
            if self.cycle is not None:
                self.cycle.keep_alive = False
        self._last_call -= seconds
        if self._last_call <= 0 and self._idle:
            self.transport.close()

    def _decline_upgrade(self) -> bytes:
        """Return the head without its `Upgrade`, for a new parser.

        The parser skips the body of a request that offers one, as Java's client and `curl --http2` do.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(Refusal(405, tr("This Input takes messages by POST only."), (b"allow", b"POST")))
        fields = b"".join(b"%s: %s\r\n" % field for field in self.headers if field[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, fields)

    def _refuse(self, refusal: Refusal) -> None:
        """Answer without the application, then discard what comes for a moment, so that the answer is seen."""
        if self._refused:
            return
        self._refused = True
        self._patience = LAST_CALL_SECONDS
        cycle = self.cycle
        if cycle is not None and not cycle.response_complete:
            cycle.disconnected = True
            cycle.message_event.set()
            if self.pipeline or cycle.response_started or not cycle.more_body:
                self.transport.abort()  # The answer would be taken for that of another request.
                return
        if not self.transport.is_closing():
            fields = b"".join(b"%s: %s\r\n" % field for field in [*refusal.fields, (b"connection", b"close")])
            status = b"HTTP/1.1 %d %s\r\n" % (refusal.status, refusal.status.phrase.encode())
            self.transport.write(status + fields + b"\r\n" + refusal.body)
            self.transport.write_eof()
            self.flow.resume_reading()
