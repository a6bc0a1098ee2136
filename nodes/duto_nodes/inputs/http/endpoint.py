"""Turns each request into messages, and answers it once Kafka has them."""

import asyncio
import hmac
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from structlog.typing import FilteringBoundLogger

from duto_i18n import tr
from duto_nodes.formats.json_keys import field_reader
from duto_nodes.inputs.http.auth import authenticator_for
from duto_nodes.inputs.http.body import (
    MAX_REQUEST_BYTES,
    MIB,
    body_key,
    inflate,
    line_messages,
    too_large,
)
from duto_nodes.inputs.http.budget import MemoryBudget
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.connection import Connection
from duto_nodes.inputs.http.errors import HttpError, RawHeaders, method_not_allowed, unavailable
from duto_nodes.inputs.http.headers import headers_by_name, message_headers
from duto_runtime.process.disk import DiskNearlyFull
from duto_runtime.sdk.errors import Failure, Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Message, record_size
from duto_runtime.sdk.node import Emit

Event = Mapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

BUDGET_BYTES = 24 * MIB
LINGER_SECONDS = 10.0
_SMALL_BYTES = 16 * 1024
"""A single message up to this size skips the memory budgets. The limit on connections bounds such requests."""
_MESSAGE_OVERHEAD = 400
"""About how much memory a message takes beyond its bytes, here and in the producer."""


class _Disconnected(Exception):
    """The sender left before its body was whole."""


class _Request:
    __slots__ = ("by_name", "gzip", "headers", "key", "limit", "ndjson", "receive", "unread")

    def __init__(self, headers: RawHeaders, receive: Receive) -> None:
        self.headers = headers
        self.receive = receive
        self.by_name = headers_by_name(headers)
        self.unread = True
        self.gzip = False
        self.key: bytes | None = None
        media_type = self.by_name.get(b"content-type", b"").partition(b";")[0]
        self.ndjson = media_type.rstrip().lower() == b"application/x-ndjson"
        self.limit = MAX_REQUEST_BYTES if self.ndjson else MAX_MESSAGE_BYTES

    async def read(self) -> bytes:
        event = await self.receive()
        self.unread = event.get("more_body", False)
        if "body" not in event:
            raise _Disconnected
        chunk: bytes = event["body"]
        return chunk

    async def discard(self) -> None:
        """Reads the rest of the body. Closing earlier resets the connection, and the sender would miss its answer."""
        with suppress(TimeoutError, _Disconnected, asyncio.CancelledError):
            async with asyncio.timeout(LINGER_SECONDS):
                while self.unread:
                    await self.read()


class Endpoint:
    """The ASGI application. It answers 202 only after `emit` has resolved, and emits all of a request or none."""

    def __init__(self, config: HttpInputConfig, emit: Emit, log: FilteringBoundLogger) -> None:
        self._emit = emit
        self._log = log
        self._path = unquote(config.path).rstrip("/").encode()
        self._authenticator = authenticator_for(config.auth)
        self._read_key = field_reader(config.key.field) if config.key and config.key.field else None
        self._key_header = config.key.header.lower().encode() if config.key and config.key.header else None
        self._bodies = MemoryBudget(BUDGET_BYTES)
        self._messages = MemoryBudget(BUDGET_BYTES)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"]["connection"]
        request = _Request(scope["headers"][: connection.begin_request()], receive)
        try:
            self._check_head(scope, request)
            count = await self._emit_request(request)
        except _Disconnected:
            return
        except (Exception, asyncio.CancelledError) as error:
            answer = self._as_http_error(error)
            status, headers, body = answer.status.value, answer.headers, answer.body
            del answer  # Its traceback holds the request's body.
        else:
            status, body = 202, b'{"accepted":%d}' % count
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if request.unread or connection.is_stopping:
            headers.append((b"connection", b"close"))
        connection.begin_answer()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": request.unread})
        if request.unread:
            await request.discard()
            await send({"type": "http.response.body"})

    def _check_head(self, scope: Event, request: _Request) -> None:
        if not hmac.compare_digest(scope["path"].rstrip("/").encode(), self._path):
            raise HttpError(404, tr("Nothing listens at this path. Use the one in this Input's path setting."))
        if scope["method"] != "POST":
            raise method_not_allowed()
        by_name = request.by_name
        self._authenticator.check_head(by_name)
        if b"content-encoding" in by_name or b"transfer-encoding" in by_name:
            request.gzip = _is_gzip(by_name)
        if float(by_name.get(b"content-length", 0)) > (MAX_REQUEST_BYTES if request.gzip else request.limit):
            raise too_large(request.limit)
        if self._key_header:
            request.key = by_name.get(self._key_header)
            if not request.key:
                name = self._key_header.decode()
                raise HttpError(400, tr('The request has no header "{name}", which gives the key. Add it.', name=name))

    async def _emit_request(self, request: _Request) -> int:
        body = await request.read()
        is_one_small_message = not (request.unread or request.gzip or request.ndjson or len(body) > _SMALL_BYTES)
        if is_one_small_message:
            self._authenticator.check_body(request.by_name, body)
            await self._emit(self._parse(request, body))
            return 1
        holder = id(request)
        try:
            body = await self._read_rest(request, body)
            self._authenticator.check_body(request.by_name, body)
            await self._messages.wait_for_room(holder)
            body = inflate(body, request.limit) if request.gzip else body
            messages = self._parse(request, body)
            if messages:
                overhead = record_size(request.key, None, messages[0].headers) + _MESSAGE_OVERHEAD
                self._messages.take(holder, 2 * len(body) + overhead * len(messages))
                del body
                self._bodies.release(holder)
                await self._emit(messages)
            return len(messages)
        finally:
            self._bodies.release(holder)
            self._messages.release(holder)

    async def _read_rest(self, request: _Request, first: bytes) -> bytes:
        body = bytearray(first)
        self._bodies.take(id(request), len(first))
        while len(body) <= (MAX_REQUEST_BYTES if request.gzip else request.limit):
            if not request.unread:
                return bytes(body)
            await self._bodies.wait_for_room(id(request))
            chunk = await request.read()
            self._bodies.take(id(request), len(chunk))
            body += chunk
        raise too_large(request.limit)

    def _parse(self, request: _Request, body: bytes) -> list[Message]:
        headers = message_headers(request.headers, request.by_name)
        if request.ndjson:
            return line_messages(body, self._read_key, request.key, headers)
        return [Message(body_key(body, self._read_key) if self._read_key else request.key, body, headers)]

    def _as_http_error(self, error: BaseException) -> HttpError:
        match error:
            case HttpError():
                return error
            case Rejected():
                return HttpError(400, str(error))
            case DiskNearlyFull():
                return unavailable(tr("Kafka's disk is nearly full, and nothing was taken."))
            case Failure():  # Its text is about the cluster, and not for senders.
                return unavailable(tr("Kafka has not confirmed these messages."))
            case asyncio.CancelledError():
                return unavailable(tr("This Input stopped before Kafka confirmed these messages."))
        # As text, because a renderer of `exc_info` may show local variables, and so the request's credentials.
        self._log.error("a request failed", exception="".join(traceback.format_exception(error)))  # verbatim
        return HttpError(500, tr("This Input failed; its log has the cause. Send the request again."))


def _is_gzip(by_name: Mapping[bytes, bytes]) -> bool:
    coding = by_name.get(b"content-encoding", b"").lower()
    chunked_at_most = by_name.get(b"transfer-encoding", b"chunked").lower() == b"chunked"
    if coding not in (b"", b"identity", b"gzip", b"x-gzip") or not chunked_at_most:
        detail = tr("The body's encoding is not supported. Send it as it is, or with Content-Encoding: gzip.")
        raise HttpError(415, detail, (b"accept-encoding", b"gzip"))
    return coding.endswith(b"gzip")
