"""Turns each request into messages, and answers it once Kafka has them."""

import asyncio
import hmac
import traceback
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import unquote

from structlog.typing import FilteringBoundLogger

from duto_i18n import tr
from duto_nodes.inputs.http.auth import authenticator_for
from duto_nodes.inputs.http.body import MAX_REQUEST_BYTES, MIB, inflate, too_large
from duto_nodes.inputs.http.budget import MemoryBudget
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.connection import Connection
from duto_nodes.inputs.http.delivery_ids import delivery_reader
from duto_nodes.inputs.http.errors import EarlyAnswer, HttpError, RawHeaders, unavailable
from duto_nodes.inputs.http.headers import QUERY_HEADER, message_headers, public_query
from duto_nodes.inputs.http.request import Disconnected, Event, Receive, Request
from duto_runtime.process.disk import DiskNearlyFull
from duto_runtime.sdk.errors import Failure, Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Headers, record_size
from duto_runtime.sdk.node import Emit

Send = Callable[[Event], Awaitable[None]]

BUDGET_BYTES = 24 * MIB
_SMALL_BYTES = 16 * 1024
"""A single message up to this size skips the memory budgets. The limit on connections bounds such requests."""
_MESSAGE_OVERHEAD = 400
"""About how much memory a message takes beyond its bytes, here and in the producer."""
_ID_OVERHEAD = 1000
"""About how much memory an id takes until it is committed."""


class Endpoint:
    """The ASGI application. It acknowledges only after `emit` has resolved, and emits all of a request or none."""

    def __init__(self, config: HttpInputConfig, emit: Emit, log: FilteringBoundLogger) -> None:
        self._emit = emit
        self._log = log
        self._path = unquote(config.path).rstrip("/").encode()
        self._authenticator = authenticator_for(config.auth)
        self._reader = config.body_reader()
        self._deliveries = delivery_reader(config)
        self._status = config.status or config.sender.status
        self._answer = config.sender.answer
        self._success_of_one = self._success(1)
        auth = config.auth
        self._credential = (auth.token or auth.secret or "").strip().encode() if auth else None
        self._signature_header = auth.header.lower() if auth and auth.header else None
        self._key_header = config.key.header.lower().encode() if config.key and config.key.header else None
        self._bodies = MemoryBudget(BUDGET_BYTES)
        self._messages = MemoryBudget(BUDGET_BYTES)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"]["connection"]
        request = Request(scope, connection.begin_request(), receive)
        try:
            self._check_head(scope, request)
            count = await self._emit_request(request)
        except Disconnected:
            return
        except (Exception, asyncio.CancelledError) as error:
            answer = self._answer_to(error)
            status, headers, body = answer.status.value, answer.headers, answer.body
            del answer  # Its traceback holds the request's body.
        else:
            status, headers, body = self._success_of_one if count == 1 else self._success(count)
        if request.unread or connection.is_stopping:
            headers = [*headers, (b"connection", b"close")]
        connection.begin_answer()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": request.unread})
        if request.unread:
            await request.discard()
            await send({"type": "http.response.body"})

    def _success(self, count: int) -> tuple[int, RawHeaders, bytes]:
        if self._status == 204:
            return 204, [], b""
        media_type, body = self._answer or (b"application/json", b'{"accepted":%d}' % count)
        return self._status, [(b"content-type", media_type), (b"content-length", b"%d" % len(body))], body

    def _check_head(self, scope: Event, request: Request) -> None:
        if not hmac.compare_digest(scope["path"].rstrip("/").encode(), self._path):
            raise HttpError(404, tr("Nothing listens at this path. Use the one in this Input's path setting."))
        if scope["method"] != "POST":
            raise self._authenticator.answer_other_method(request)
        by_name = request.by_name
        self._authenticator.check_head(request)
        if b"content-encoding" in by_name or b"transfer-encoding" in by_name:
            request.gzip = _is_gzip(by_name)
        if (length := float(by_name.get(b"content-length", 0))) > MAX_MESSAGE_BYTES:
            self._check_size(request, length)
        if self._key_header:
            request.key = by_name.get(self._key_header)
            if not request.key:
                name = self._key_header.decode()
                raise HttpError(400, tr('The request has no header "{name}", which gives the key. Add it.', name=name))

    def _check_size(self, request: Request, size: float) -> None:
        limit = self._reader.limit(request.content)
        if size > (MAX_REQUEST_BYTES if request.gzip else limit):
            raise too_large(limit)

    async def _emit_request(self, request: Request) -> int:
        body, reader, content = await request.read(), self._reader, request.content
        is_small = not (request.unread or request.gzip or len(body) > _SMALL_BYTES)
        if is_small and reader.is_one_message(body, content):
            self._authenticator.check_body(request, body)
            messages = [reader.whole(body, request.key, self._headers(request))]
            await self._emit(messages, self._deliveries(request, body, messages) if self._deliveries else ())
            return 1
        holder = id(request)
        try:
            body = await self._read_rest(request, body)
            self._authenticator.check_body(request, body)
            await self._messages.wait_for_room(holder)
            body = inflate(body, reader.limit(content)) if request.gzip else body
            body, headers = reader.decode(body, content, self._headers(request))
            messages = reader.messages(body, content, request.key, headers)
            if messages:
                deliveries = self._deliveries(request, body, messages) if self._deliveries else ()
                overhead = record_size(request.key, None, messages[0].headers) + _MESSAGE_OVERHEAD
                self._messages.take(holder, 2 * len(body) + overhead * len(messages) + _ID_OVERHEAD * len(deliveries))
                del body
                self._bodies.release(holder)
                await self._emit(messages, deliveries)
            return len(messages)
        finally:
            self._bodies.release(holder)
            self._messages.release(holder)

    async def _read_rest(self, request: Request, first: bytes) -> bytes:
        body = bytearray(first)
        self._bodies.take(id(request), len(first))
        while True:
            self._check_size(request, len(body))
            if not request.unread:
                return bytes(body)
            await self._bodies.wait_for_room(id(request))
            chunk = await request.read()
            self._bodies.take(id(request), len(chunk))
            body += chunk

    def _headers(self, request: Request) -> Headers:
        headers = message_headers(request.headers, request.by_name)
        if self._signature_header:
            headers = [header for header in headers if header[0] != self._signature_header]
        if (query := request.scope["query_string"]) and (query := public_query(query, self._credential)):
            headers.append((QUERY_HEADER, query))
        return headers

    def _answer_to(self, error: BaseException) -> EarlyAnswer:
        match error:
            case EarlyAnswer():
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
