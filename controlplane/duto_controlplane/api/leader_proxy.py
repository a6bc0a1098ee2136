"""What answers on a server's port: its own API once it leads, and the leader's until then."""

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
_NOT_LEADING = "duto-not-leading"
"""On an answer: nothing was done, so the request may be sent to another."""
_OWN_TO_A_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"content-length", b"expect", b"date", b"server"}
_LOOK_SECONDS = 0.1


class LeaderProxy:
    """A request that comes while nobody leads waits for up to `patience` seconds."""

    def __init__(self, store: Store, patience: float) -> None:
        self.app: ASGIApp | None = None
        """Set once this server leads."""
        self.leader: Leader | None = None
        """Kept current until then."""
        self._store = store
        self._patience = patience
        self._standing_by = BodyLimit(self._stand_by)
        # A kept connection may turn out dead only after a request is sent, when it is too late to send that again.
        self._http = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp
        if scope["path"] == "/livez":
            answer = JSONResponse({"role": "leader" if self.app else "standby"})
        else:
            answer = self._as_leader(self.app) if self.app else self._standing_by
        await answer(scope, receive, send)

    def _as_leader(self, app: ASGIApp) -> ASGIApp:
        try:
            self._store.require_lead()
        except NotLeader as refusal:
            return _not_leading(refusal)
        return app

    async def _stand_by(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        body = await request.body()
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        deadline = time.monotonic() + self._patience
        while _FORWARDED not in request.headers and time.monotonic() < deadline:
            if self.app:
                return await self._as_leader(self.app)(scope, replay, send)
            if self.leader and (response := await self._forward(request, body, self.leader)):
                return await response(scope, receive, send)
            await asyncio.sleep(_LOOK_SECONDS)
        refusal = NotLeader(
            tr("no replica of the control plane can be reached as its leader. See their logs, and the store")
        )
        return await _not_leading(refusal)(scope, receive, send)

    async def _forward(self, request: Request, body: bytes, leader: Leader) -> Response | None:
        """None if it is safe to try again."""
        asking = asyncio.ensure_future(self._ask(request, body, leader))
        try:
            while not asking.done() and self.leader == leader:
                await asyncio.wait([asking], timeout=_LOOK_SECONDS)
            if asking.done():
                return None if _NOT_LEADING in asking.result().headers else asking.result()
        except (httpx.ConnectError, httpx.ConnectTimeout):
            return None
        except httpx.TransportError:
            pass
        finally:
            asking.cancel()
        if request.method in ("GET", "HEAD"):
            return None
        return problems.response(NotLeader(tr("the leader was lost during this request. See whether it took effect")))

    async def _ask(self, request: Request, body: bytes, leader: Leader) -> Response:
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        headers = [*_end_to_end(request.headers.raw), (_FORWARDED.encode(), b"1")]
        extensions = {"target": target, "timeout": {"connect": 2.0}}
        answer = await self._http.handle_async_request(
            httpx.Request(request.method, leader.url, headers=headers, content=body, extensions=extensions)
        )
        response: Response
        if answer.headers.get("content-type", "").startswith("text/event-stream"):
            response = StreamingResponse(_relayed(answer), answer.status_code)
        else:
            async with aclosing(answer):
                response = Response(b"".join([part async for part in answer.aiter_raw()]), answer.status_code)
        response.raw_headers += _end_to_end(answer.headers.raw)
        return response


async def _relayed(answer: httpx.Response) -> AsyncIterator[bytes]:
    """If the leader is lost the stream ends, and its reader takes it up again."""
    async with aclosing(answer):
        with suppress(httpx.TransportError):
            async for part in answer.aiter_raw():
                yield part


def _end_to_end(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _OWN_TO_A_HOP]


def _not_leading(refusal: NotLeader) -> Response:
    return problems.response(refusal, {"Retry-After": "5", _NOT_LEADING: "1"})
