"""The application, with its routers and its limits."""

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
    secrets,
    status,
    topics,
)
from duto_controlplane.api.dependencies import Running
from duto_controlplane.api.query_parameters import require_known_query
from duto_controlplane.documents.parsing import MAX_BYTES
from duto_controlplane.errors import TooLarge
from duto_controlplane.kafka.admin import kafka_errors
from duto_controlplane.platform import Platform
from duto_i18n import tr


def create_app(platform: Platform) -> FastAPI:
    # The interactive pages load scripts from other hosts, so only the description itself is served.
    app = FastAPI(
        title="Duto",
        version=version("duto"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        responses=problems.RESPONSES,
        dependencies=[Depends(require_known_query)],
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.platform = platform
    app.add_middleware(BodyLimit)
    problems.install(app)
    app.get("/healthz", tags=["platform"])(health)
    app.include_router(installation.metrics_router)
    for router in (
        status.router,
        pipelines.router,
        pipelines.versions_router,
        nodes.router,
        dead_letters.router,
        pipelines.events_router,
        pipelines.trials_router,
        topics.router,
        secrets.router,
        access.router,
        access.me_router,
        installation.router,
        installation.kafka_client_router,
        pipelines.editing_router,
        medallions.router,
        access.sign_in_router,
    ):
        app.include_router(router, prefix="/api/v1")
    console.install(app)
    return app


def health(platform: Running) -> dict[str, str]:
    """200 once publishing can work: the store and Kafka both answer."""
    platform.store.revision()
    with kafka_errors():
        platform.kafka.cluster_id()
    return {"status": "ok"}


class BodyLimit:
    """Reads each body before the route does, so that none is ever held beyond the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > MAX_BYTES:
                refusal = TooLarge(tr("a request may have up to {max_bytes:,} bytes", max_bytes=MAX_BYTES))
                return await problems.response(refusal)(scope, receive, send)
        whole: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return whole.pop() if whole else await receive()

        return await self._app(scope, replay, send)
