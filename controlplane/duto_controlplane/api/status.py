"""Serves the status of pipelines, nodes and topics, which even the role `monitor` may read."""
# verbatim file: its only texts describe the API to developers.

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request

from duto_controlplane.api.dependencies import (
    Caller,
    HeartbeatDep,
    MonitorDep,
    Name,
    Number,
    OwnedResourcesDep,
    PipelinesDep,
    StatusServiceDep,
    TopicStatusServiceDep,
    needs,
)
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.api.topics import topic_not_found
from duto_controlplane.auth.policy import Action, allows
from duto_controlplane.monitor.history import MetricsPoint
from duto_controlplane.pipeline.names import INTERNAL
from duto_controlplane.status.models import PipelineStatus, TopicDetail, TopicStatus
from duto_controlplane.status.monitor_role import status_for_monitor
from duto_controlplane.status.pipelines import StatusService
from duto_controlplane.store.pipelines import Pipeline, require_node
from duto_controlplane.store.tokens import Token

router = APIRouter()


@router.get("/pipelines", tags=["pipelines"], dependencies=[needs(Action.READ_STATUS)])
def list_pipelines(
    pipelines: PipelinesDep, service: StatusServiceDep, token: Caller, paging: Paging, request: Request
) -> Page[PipelineStatus]:
    """Lists the pipelines by name, each with the status of its nodes."""
    page, cursor = paging.page_by_name(pipelines.all(), lambda pipeline: pipeline.name)
    return Page(items=_visible_statuses(service, page, token, request), next=cursor)


@router.get("/pipelines/{name}", tags=["pipelines"], dependencies=[needs(Action.READ_STATUS)])
def get_pipeline(
    name: Name, pipelines: PipelinesDep, service: StatusServiceDep, token: Caller, request: Request
) -> PipelineStatus:
    """Returns the status of a pipeline and its nodes.

    A monitor sees that a node has an error or a warning, but not its text, which may quote a message.
    """
    return _visible_statuses(service, [pipelines.get(name)], token, request)[0]


@router.get("/pipelines/{name}/nodes/{id}/history", tags=["nodes"], dependencies=[needs(Action.READ_STATUS)])
def list_node_history(name: Name, id: Number, pipelines: PipelinesDep, monitor: MonitorDep) -> Page[MetricsPoint]:
    """Lists a node's rates, lag, copies and latency over the last 15 minutes, oldest first.

    The history starts again when the server restarts.
    """
    pipeline = pipelines.get(name)
    require_node(pipeline, id)
    return Page(items=monitor.observations(pipeline, id).metrics.points(time.monotonic(), time.time()))


@router.get("/topics", tags=["topics"], dependencies=[needs(Action.READ_STATUS)])
def list_topics(
    owned: OwnedResourcesDep,
    heartbeat: HeartbeatDep,
    service: TopicStatusServiceDep,
    paging: Paging,
    pipeline: str | None = None,
    internal: Annotated[bool, Query(description="Also lists Duto's internal topics.")] = False,
) -> Page[TopicStatus]:
    """Lists the topics by name, each with its message count and the lag of its consumer groups."""
    matching = (
        topic
        for topic in owned.topics().values()
        if pipeline in (None, topic.pipeline) and (internal or not topic.name.startswith(INTERNAL))
    )
    topics, cursor = paging.page_by_name(matching, lambda topic: topic.name)
    return Page(items=heartbeat.call_if_available(service.for_topics, topics), next=cursor)


@router.get("/topics/{name}", tags=["topics"], dependencies=[needs(Action.READ_STATUS)])
def get_topic(
    name: Name, owned: OwnedResourcesDep, heartbeat: HeartbeatDep, service: TopicStatusServiceDep
) -> TopicDetail:
    """Returns the status of a topic, with the offsets and lag of each partition."""
    topic = owned.topics().get(name)
    detail = heartbeat.call_if_available(service.detail, topic) if topic else None
    if detail is None:
        raise topic_not_found(name)
    return detail


def _visible_statuses(
    service: StatusService, pipelines: list[Pipeline], token: Token, request: Request
) -> list[PipelineStatus]:
    statuses = service.for_pipelines(pipelines, request.url.hostname or "localhost")
    return statuses if allows(token, Action.READ_ERROR_DETAILS) else list(map(status_for_monitor, statuses))
