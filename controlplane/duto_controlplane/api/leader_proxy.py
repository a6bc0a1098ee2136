"""Answers on a server's port: with its own API once it is the leader, and by proxying to the leader until then."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duto_controlplane.api import problems
from duto_controlplane.api.app import BodyLimit
from duto_controlplane.store.database import Leader, NotLeader, Store
from duto_i18n import tr

_FORWARDED = "duto-forwarded"
"""A request header that keeps a request from being forwarded twice."""
_NOT_LEADING = "duto-not-leading"
"""A response header that says that nothing was done, so the request may be sent to another replica."""
_HOP_BY_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"content-length", b"expect", b"date", b"server"}
_POLL_SECONDS = 0.1


class LeaderProxy:
    """Routes each request to the leader. While there is none, a request waits for up to `patience` seconds."""

    def __init__(self, store: Store, patience: float) -> None:
        self.app: ASGIApp | None = None
        """This server's own API, which is set once it is the leader."""
        self.leader: Leader | None = None
        """The current leader, which the election updates while this server is a standby."""
        self._store = store
        self._patience = patience
        self._standby_app = BodyLimit(self._serve_as_standby)
        # Connections are not reused. A pooled one may fail only after a request is sent, too late to resend it.
        self._http = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler: ASGIApp
        if scope["path"] == "/livez":
            handler = JSONResponse({"role": "leader" if self.app else "standby"})
        else:
            handler = self._as_leader(self.app) if self.app else self._standby_app
        await handler(scope, receive, send)

    def _as_leader(self, app: ASGIApp) -> ASGIApp:
        """Returns `app`, or an error response if this server has lost the lease."""
        try:
            self._store.require_lead()
        except NotLeader as error:
            return _not_leading_response(error)
        return app

    async def _serve_as_standby(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        body = await request.body()
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        deadline = time.monotonic() + self._patience
        while _FORWARDED not in request.headers and time.monotonic() < deadline:
            if self.app:
                return await self._as_leader(self.app)(scope, receive_again, send)
            if self.leader and (response := await self._forward(request, body, self.leader)):
                return await response(scope, receive, send)
            await asyncio.sleep(_POLL_SECONDS)
        error = NotLeader(
            tr("no replica of the control plane can be reached as its leader. Check the replicas' logs, and the store")
        )
        return await _not_leading_response(error)(scope, receive, send)

    async def _forward(self, request: Request, body: bytes, leader: Leader) -> Response | None:
        """Returns the leader's response, or None if it is safe to send the request again."""
        in_flight = asyncio.ensure_future(self._send_to_leader(request, body, leader))
        try:
            while not in_flight.done() and self.leader == leader:
                await asyncio.wait([in_flight], timeout=_POLL_SECONDS)
            if in_flight.done():
                return None if _NOT_LEADING in in_flight.result().headers else in_flight.result()
        except (httpx.ConnectError, httpx.ConnectTimeout):
            return None
        except httpx.TransportError:
            pass
        finally:
            in_flight.cancel()
        # The leader changed or was lost after the request was sent. Only a read is safe to repeat.
        if request.method in ("GET", "HEAD"):
            return None
        return problems.response(NotLeader(tr("the leader was lost during this request. See whether it took effect")))

    async def _send_to_leader(self, request: Request, body: bytes, leader: Leader) -> Response:
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        headers = [*_end_to_end_headers(request.headers.raw), (_FORWARDED.encode(), b"1")]
        extensions = {"target": target, "timeout": {"connect": 2.0}}
        leader_response = await self._http.handle_async_request(
            httpx.Request(request.method, leader.url, headers=headers, content=body, extensions=extensions)
        )
        response: Response
        if leader_response.headers.get("content-type", "").startswith("text/event-stream"):
            response = StreamingResponse(_relay_stream(leader_response), leader_response.status_code)
        else:
            async with aclosing(leader_response):
                response = Response(
                    b"".join([part async for part in leader_response.aiter_raw()]), leader_response.status_code
                )
        response.raw_headers += _end_to_end_headers(leader_response.headers.raw)
        return response


async def _relay_stream(leader_response: httpx.Response) -> AsyncIterator[bytes]:
    """Relays a stream of events. If the leader is lost the stream ends, and the client reconnects."""
    async with aclosing(leader_response):
        with suppress(httpx.TransportError):
            async for part in leader_response.aiter_raw():
                yield part


def _end_to_end_headers(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _HOP_BY_HOP]


def _not_leading_response(error: NotLeader) -> Response:
    return problems.response(error, {"Retry-After": "5", _NOT_LEADING: "1"})
