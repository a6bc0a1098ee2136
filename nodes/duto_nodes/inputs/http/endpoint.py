"""The ASGI application: from a request to its messages, and the answer."""

import asyncio
import hmac
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from structlog.typing import FilteringBoundLogger

from duto_i18n import tr
from duto_nodes.inputs.http.auth import guard_for
from duto_nodes.inputs.http.body import MAX_REQUEST_BYTES, MIB, body_key, inflate, line_messages, too_large
from duto_nodes.inputs.http.budget import Budget
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.errors import Fields, Refusal, try_later
from duto_nodes.inputs.http.headers import index_fields, message_headers
from duto_nodes.inputs.http.keys import field_reader
from duto_runtime.process.disk import DiskShort
from duto_runtime.sdk.errors import Failure, Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Message, record_size
from duto_runtime.sdk.node import Emit

Event = Mapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

BUDGET_BYTES = 24 * MIB
LINGER_SECONDS = 10.0
_SMALL_BYTES = 16 * 1024
"""One message of this size skips the budgets: the limit on connections bounds what such requests hold."""
_MESSAGE_OVERHEAD = 400
"""About what a message takes beyond its bytes, here and in the producer."""


class _Disconnected(Exception):
    """The sender left before its body was whole."""


class _Request:
    __slots__ = ("by_name", "fields", "gzip", "key", "limit", "ndjson", "receive", "unread")

    def __init__(self, fields: Fields, receive: Receive) -> None:
        self.fields = fields
        self.receive = receive
        self.by_name = index_fields(fields)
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
        """Closing over unread bytes resets the connection, and the sender would never see its answer."""
        with suppress(TimeoutError, _Disconnected, asyncio.CancelledError):
            async with asyncio.timeout(LINGER_SECONDS):
                while self.unread:
                    await self.read()


class Endpoint:
    """Answers 202 only after `emit` has resolved, and emits all of a request or none of it."""

    def __init__(self, config: HttpInputConfig, emit: Emit, log: FilteringBoundLogger) -> None:
        self._emit = emit
        self._log = log
        self._path = unquote(config.path).rstrip("/").encode()
        self._guard = guard_for(config.auth)
        self._read_key = field_reader(config.key.field) if config.key and config.key.field else None
        self._key_header = config.key.header.lower().encode() if config.key and config.key.header else None
        self._bodies = Budget(BUDGET_BYTES)
        self._messages = Budget(BUDGET_BYTES)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        request = _Request(scope["headers"], receive)
        accept = scope["state"].pop("accept")  # From `Connection`. Left in the scope, it would make a cycle.
        try:
            self._check_head(scope, request)
            count = await self._take(request)
        except _Disconnected:
            return
        except (Exception, asyncio.CancelledError) as error:
            refusal = self._refusal(error)
            status, fields, body = refusal.status.value, refusal.fields, refusal.body
            del refusal  # Its traceback holds the request's body.
        else:
            status, body = 202, b'{"accepted":%d}' % count
            if accept(body):
                return
            fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if request.unread:
            fields.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body, "more_body": request.unread})
        if request.unread:
            await request.discard()
            await send({"type": "http.response.body"})

    def _check_head(self, scope: Event, request: _Request) -> None:
        if not hmac.compare_digest(scope["path"].rstrip("/").encode(), self._path):
            raise Refusal(404, tr("Nothing listens at this path. Use the one in this Input's path setting."))
        if scope["method"] != "POST":
            raise Refusal(405, tr("This Input takes messages by POST only."), (b"allow", b"POST"))
        by_name = request.by_name
        self._guard.check_head(by_name)
        if b"content-encoding" in by_name or b"transfer-encoding" in by_name:
            request.gzip = _is_gzip(by_name)
        if float(by_name.get(b"content-length", 0)) > (MAX_REQUEST_BYTES if request.gzip else request.limit):
            raise too_large(request.limit)
        if self._key_header:
            request.key = by_name.get(self._key_header)
            if not request.key:
                name = self._key_header.decode()
                raise Refusal(400, tr('The request has no header "{name}", which gives the key. Add it.', name=name))

    async def _take(self, request: _Request) -> int:
        body = await request.read()
        if not (request.unread or request.gzip or request.ndjson or len(body) > _SMALL_BYTES):
            self._guard.check_body(request.by_name, body)
            await self._emit(self._parse(request, body))
            return 1
        holder = id(request)
        try:
            body = await self._read_rest(request, body)
            self._guard.check_body(request.by_name, body)
            await self._messages.room(holder)
            body = inflate(body, request.limit) if request.gzip else body
            messages = self._parse(request, body)
            if messages:
                each = record_size(request.key, None, messages[0].headers) + _MESSAGE_OVERHEAD
                self._messages.take(holder, 2 * len(body) + each * len(messages))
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
            await self._bodies.room(id(request))
            chunk = await request.read()
            self._bodies.take(id(request), len(chunk))
            body += chunk
        raise too_large(request.limit)

    def _parse(self, request: _Request, body: bytes) -> list[Message]:
        headers = message_headers(request.fields, request.by_name)
        if request.ndjson:
            return line_messages(body, self._read_key, request.key, headers)
        return [Message(body_key(body, self._read_key) if self._read_key else request.key, body, headers)]

    def _refusal(self, error: BaseException) -> Refusal:
        match error:
            case Refusal():
                return error
            case Rejected():
                return Refusal(400, str(error))
            case DiskShort():
                return try_later(tr("Kafka's disk is nearly full, and nothing was taken."))
            case Failure():  # Its text is about the cluster, and not for senders.
                return try_later(tr("Kafka has not confirmed these messages."))
            case asyncio.CancelledError():
                return try_later(tr("This Input stopped before Kafka confirmed these messages."))
        # As text, because a renderer of `exc_info` may show local variables, and so the request's credentials.
        self._log.error(tr("a request failed"), exception="".join(traceback.format_exception(error)))
        return Refusal(500, tr("This Input failed; its log has the cause. Send the request again."))


def _is_gzip(by_name: Mapping[bytes, bytes]) -> bool:
    coding = by_name.get(b"content-encoding", b"").lower()
    chunked_at_most = by_name.get(b"transfer-encoding", b"chunked").lower() == b"chunked"
    if coding not in (b"", b"identity", b"gzip", b"x-gzip") or not chunked_at_most:
        detail = tr("The body's encoding is not supported. Send it as it is, or with Content-Encoding: gzip.")
        raise Refusal(415, detail, (b"accept-encoding", b"gzip"))
    return coding.endswith(b"gzip")
