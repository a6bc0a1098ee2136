"""Adds to uvicorn the limits that it lacks: on slow senders, on the size of headers and on open connections.

Uvicorn takes any `asyncio.Protocol` as its `http` setting. This one stands in front of uvicorn's own, and calls only
the methods of `asyncio.Protocol` on it. A second parser, which keeps nothing, tells it where each request ends.
"""

import asyncio
import re
from collections import deque
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from duto_i18n import tr
from duto_nodes.inputs.http.errors import HttpError, method_not_allowed, unavailable

MAX_CONNECTIONS = 900
MAX_HEAD_BYTES = 32 * 1024
MAX_PIPELINED = 32
STALL_SECONDS = 15.0
MIN_BYTES_PER_SECOND = 8 * 1024
KEEP_ALIVE_SECONDS = 75
"""How long an idle connection stays open. Load balancers wait less, so they are the ones to close it."""
GRACE_SECONDS = 1.0
"""After a stop, how long an idle connection stays open for a request that is already on its way."""

_END_OF_HEAD = b"\r\n\r\n"
_UPGRADE = re.compile(rb"\nupgrade(?=:)", re.IGNORECASE)
_LOOK_BACK_BYTES = len(b"\nupgrade")


class Connection(asyncio.Protocol):
    """One sender's connection. The endpoint finds it in each request's `scope["state"]["connection"]`.

    The sender has `_seconds_left`. They run out while it is waited for, and each byte that it sends wins some back.
    """

    def __init__(self, connections: set[Any], *, app_state: dict[str, Any], **options: Any) -> None:
        self._connections = connections
        self._http: asyncio.Protocol | None = HttpToolsProtocol(app_state=app_state | {"connection": self}, **options)
        """Uvicorn's protocol, or None once the connection is refused or lost."""
        self._parser = httptools.HttpRequestParser(cast(Any, self))
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's own parser has it.
        self._expects_request = True
        """The connection is new, or has sent only empty lines since it was idle."""
        self._in_request = self._in_body = self._write_paused = False
        self._head_bytes = self._header_count = 0
        self._url = self._valid_url = self._last_bytes = b""
        self._header_counts: deque[int] = deque()
        self._unanswered = 0
        """How many whole requests await an answer. It is -1 while one that was refused early is still arriving."""
        self._seconds_left = STALL_SECONDS
        self._grace_left: float | None = None

    # What the endpoint and the listener call.

    @property
    def is_stopping(self) -> bool:
        return self._grace_left is not None

    def begin_request(self) -> int:
        """Returns how many headers the request has. Uvicorn adds its trailers to the same list."""
        return self._header_counts.popleft()

    def begin_answer(self) -> None:
        self._unanswered -= 1

    def tick(self, seconds: float, *, stopping: bool) -> None:
        """Counts time that has passed, and ends the connection if its time is up."""
        is_idle = self._is_idle()
        if stopping:
            if self._grace_left is None:
                self._grace_left = GRACE_SECONDS
                self._seconds_left = min(self._seconds_left, 5 * GRACE_SECONDS)
            self._grace_left -= seconds
            if self._grace_left <= 0 and is_idle:
                self._transport.close()
        waits_for_duto = self._unanswered > 0 or not self._transport.is_reading()
        waits_for_sender = self._write_paused or not (is_idle or waits_for_duto)
        # A transport that is closing stays open until the sender has read every answer.
        is_ending = self._http is None or self._transport.is_closing()
        if is_ending or waits_for_sender:
            self._seconds_left -= seconds
        if self._seconds_left > 0:
            return
        if is_ending or not self._in_request:
            self.abort()
        else:
            self._refuse(
                HttpError(408, tr("The request stalled or came too slowly, and was not taken. Send it again."))
            )

    def abort(self) -> None:
        self._transport.abort()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        if self._http:
            self._http.connection_made(transport)
        if len(self._connections) > MAX_CONNECTIONS:
            self._refuse(unavailable(tr("This Input has too many connections.")))

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        del self._parser  # It refers to this object.
        self._detach(None)

    def pause_writing(self) -> None:
        self._write_paused = True
        if self._http:
            self._http.pause_writing()

    def resume_writing(self) -> None:
        self._write_paused = False
        if self._http:
            self._http.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._http is None:
            return
        if self._is_idle():
            # Any byte cancels uvicorn's keep-alive timer, even one that begins no request.
            self._expects_request = True
            self._seconds_left = STALL_SECONDS
        else:
            self._seconds_left = min(STALL_SECONDS, self._seconds_left + len(data) / MIN_BYTES_PER_SECOND)
        before = self._last_bytes
        if not self._in_body:
            data = _without_upgrade(before, data)
        try:
            self._parse(data)
        except HttpError as error:
            self._refuse(error)
        else:
            self._last_bytes = (before + data[-_LOOK_BACK_BYTES:])[-_LOOK_BACK_BYTES:] if self._in_request else b""
            self._http.data_received(data)

    # What the parser calls. An exception here makes the request invalid.

    def on_message_begin(self) -> None:
        self._in_request, self._expects_request = True, False
        self._url, self._header_count = b"", 0

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._header_count += 1

    def on_headers_complete(self) -> None:
        self._in_body, self._head_bytes = True, 0
        self._header_counts.append(self._header_count)
        if self._url != self._valid_url and not self._parser.should_upgrade():
            httptools.parse_url(self._url).path.decode("ascii")  # Raises where uvicorn would give a 400 of its own.
            self._valid_url = self._url
        if self._unanswered > MAX_PIPELINED:
            raise httptools.HttpParserError

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        self._in_request = self._in_body = False
        if not self._parser.should_upgrade():
            self._unanswered += 1

    def _is_idle(self) -> bool:
        return not (self._expects_request or self._in_request or self._unanswered or self._write_paused)

    def _parse(self, data: bytes) -> None:
        """Raises `HttpError` for bytes that uvicorn must not get: it would keep headers of any size in memory."""
        while data:
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            try:
                self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade:
                if self._parser.get_method() == b"CONNECT":
                    raise method_not_allowed() from None
                raise HttpError(400, tr("This Input speaks HTTP/1.1. Send the request without Upgrade.")) from None
            except httptools.HttpParserError:
                detail = tr("The request is not valid HTTP/1.1. Check that the URL starts with http://.")
                raise HttpError(400, detail) from None
            if self._head_bytes >= MAX_HEAD_BYTES:
                limit = MAX_HEAD_BYTES // 1024
                raise HttpError(431, tr("The headers pass {limit} KiB. Move data into the body.", limit=limit))

    def _refuse(self, error: HttpError) -> None:
        """Answers without the endpoint, and then discards what comes for a moment, so that the answer is seen."""
        self._detach(ConnectionAbortedError())
        self._seconds_left = GRACE_SECONDS
        if self._unanswered or self._write_paused:
            self.abort()  # The sender would take the answer for that of another request.
        elif not self._transport.is_closing():
            headers = b"".join(b"%s: %s\r\n" % header for header in [*error.headers, (b"connection", b"close")])
            status = b"HTTP/1.1 %d %s\r\n" % (error.status, error.status.phrase.encode())
            self._transport.write(status + headers + b"\r\n" + error.body)
            if self._transport.can_write_eof():  # TLS cannot.
                self._transport.write_eof()
            self._transport.resume_reading()

    def _detach(self, cause: Exception | None) -> None:
        """Tells uvicorn that the sender is gone. With a cause, uvicorn leaves the transport open."""
        http, self._http = self._http, None
        if http:
            if cause:
                http.data_received(b"")  # Cancels the keep-alive timer, which would keep both objects in memory.
            http.connection_lost(cause)


def _without_upgrade(before: bytes, data: bytes) -> bytes:
    """Renames the header `Upgrade` in `data`, which starts within a request's head. The body is never changed.

    Java's client and `curl --http2` offer an upgrade, and uvicorn would drop the body of such a request.
    `before` is the end of the previous packet, in which the header's name or the end of the head may have begun.
    """
    joined = before + data
    if not _UPGRADE.search(joined, 0, MAX_HEAD_BYTES):
        return data
    end = joined.find(_END_OF_HEAD, max(0, len(before) - len(_END_OF_HEAD) + 1))
    head, rest = (joined, b"") if end < 0 else (joined[:end], joined[end:])
    return (_UPGRADE.sub(rb"\g<0>-Declined", head) + rest)[len(before) :]
