"""How pipelines, nodes and topics are doing. Beside `/metrics`, these are all that the role `monitor` may read."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request

from duto_controlplane.api.dependencies import MONITORS, Caller, Name, Number, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.api.topics import no_topic
from duto_controlplane.monitor.history import MetricsPoint
from duto_controlplane.pipeline.names import INTERNAL
from duto_controlplane.platform import Platform
from duto_controlplane.status.models import PipelineStatus, TopicDetail, TopicStatus
from duto_controlplane.status.withheld import for_monitor
from duto_controlplane.store.pipelines import Pipeline, require_node
from duto_controlplane.store.tokens import Token
from duto_i18n import tr

router = APIRouter(dependencies=MONITORS)


@router.get("/pipelines", tags=["pipelines"])
def list_pipelines(platform: Running, token: Caller, window: Paged, request: Request) -> Page[PipelineStatus]:
    pipelines, cursor = window.by_name(platform.pipelines.all(), lambda pipeline: pipeline.name)
    return Page(items=_statuses(platform, pipelines, token, request), next=cursor)


@router.get("/pipelines/{name}", tags=["pipelines"])
def get_pipeline(name: Name, platform: Running, token: Caller, request: Request) -> PipelineStatus:
    """A monitor is told that a node has an error or a warning, and not its words, which may quote a message."""
    return _statuses(platform, [platform.pipelines.get(name)], token, request)[0]


@router.get("/pipelines/{name}/nodes/{id}/history", tags=["nodes"])
def list_node_history(name: Name, id: Number, platform: Running) -> Page[MetricsPoint]:
    """Its rates, lag, copies and latency over the last 15 minutes, oldest first. It starts again with the server."""
    pipeline = platform.pipelines.get(name)
    require_node(pipeline, id)
    return Page(items=platform.monitor.watched(pipeline, id).trail.moments(time.monotonic(), time.time()))


@router.get("/topics", tags=["topics"])
def list_topics(
    platform: Running,
    window: Paged,
    pipeline: str | None = None,
    internal: Annotated[bool, Query(description=tr("Also the platform's own topics."))] = False,
) -> Page[TopicStatus]:
    chosen = (
        topic
        for topic in platform.owned.topics().values()
        if pipeline in (None, topic.pipeline) and (internal or not topic.name.startswith(INTERNAL))
    )
    topics, cursor = window.by_name(chosen, lambda topic: topic.name)
    return Page(items=platform.heartbeat.unless_away(platform.topic_statuses.topic_statuses, topics), next=cursor)


@router.get("/topics/{name}", tags=["topics"])
def get_topic(name: Name, platform: Running) -> TopicDetail:
    topic = platform.owned.topics().get(name)
    detail = platform.heartbeat.unless_away(platform.topic_statuses.topic_detail, topic) if topic else None
    if detail is None:
        raise no_topic(name)
    return detail


def _statuses(platform: Platform, pipelines: list[Pipeline], token: Token, request: Request) -> list[PipelineStatus]:
    statuses = platform.statuses.pipeline_statuses(pipelines, request.url.hostname or "localhost")
    return statuses if token.may("viewer") else list(map(for_monitor, statuses))
