"""Builds the FastAPI application from its routers, and limits the size of requests."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duto_controlplane.api import (
    access,
    console,
    dead_letters,
    installation,
    medallions,
    nodes,
    pipelines,
    problems,
    removals,
    secrets,
    status,
    topics,
    verifications,
)
from duto_controlplane.api.query_parameters import reject_unknown_parameters
from duto_controlplane.documents.parsing import MAX_BYTES
from duto_controlplane.errors import TooLarge
from duto_controlplane.platform import Platform
from duto_i18n import tr


def create_app(platform: Platform) -> FastAPI:
    # FastAPI's interactive pages load scripts from other hosts, so only the OpenAPI description is served.
    app = FastAPI(
        title="Duto",
        version=version("duto"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        responses=problems.RESPONSES,
        dependencies=[Depends(reject_unknown_parameters)],
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.platform = platform
    app.add_middleware(BodyLimit)
    problems.install(app)
    app.include_router(installation.root_router)
    for module in (
        status,
        pipelines,
        nodes,
        removals,
        dead_letters,
        topics,
        secrets,
        access,
        installation,
        medallions,
        verifications,
    ):
        app.include_router(module.router, prefix="/api/v1")
    console.install(app)
    return app


class BodyLimit:
    """Reads each request's body before its route does, and refuses it as soon as it exceeds `MAX_BYTES`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(body) > MAX_BYTES:
                error = TooLarge(tr("a request may have up to {limit:,} bytes", limit=MAX_BYTES))
                return await problems.response(error)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send)
