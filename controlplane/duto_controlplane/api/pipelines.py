"""Pipelines: their drafts and plans, and pausing and deleting them."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from duto_controlplane.api.dependencies import VIEWERS, Editor, Name, Number, Publisher, Running, publishing
from duto_controlplane.api.drafts import MAY_TAKE_DOCUMENT, TAKES_DOCUMENT, Body, OptionalBody, add_history_routes
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.documents.parsing import to_yaml
from duto_controlplane.errors import Problem
from duto_controlplane.planning.plan import Plan
from duto_controlplane.publishing.connection_checks import Checks
from duto_controlplane.publishing.pipelines import PublishOptions
from duto_controlplane.store.events import NodeEvent
from duto_controlplane.store.versioned import Document
from duto_controlplane.trials.models import Trial, TrialRequest

router = APIRouter(prefix="/pipelines", tags=["pipelines"], dependencies=VIEWERS)
add_history_routes(router, publishing)


class Validation(BaseModel):
    problems: list[Problem]


@router.delete("/{name}", status_code=204)
def delete_pipeline(name: Name, actor: Editor, publisher: Publisher, allow_data_loss: bool = False) -> None:
    """Stop it, and delete its topics, groups and versions. 409 if that loses unread messages or dead letters."""
    publisher.delete(name, allow_data_loss, actor)


@router.post("/{name}/validate")
def validate_draft(name: Name, publisher: Publisher) -> Validation:
    return Validation(problems=publisher.problems(name))


@router.get("/{name}/plan")
def plan_draft(name: Name, publisher: Publisher) -> Plan:
    """What publishing the draft would do; 422 with `problems` if it cannot be published."""
    return publisher.plan(name)


@router.post("/{name}/plan", openapi_extra=TAKES_DOCUMENT)
def plan_document(name: Name, actor: Editor, document: Body, publisher: Publisher) -> Plan:
    """The plan of a document, without saving it as the draft."""
    return publisher.plan_document(name, document, actor)


@router.post("/{name}/check", openapi_extra=MAY_TAKE_DOCUMENT)
def check_connections(
    name: Name, actor: Editor, document: OptionalBody, platform: Running, node: int | None = None
) -> Checks:
    """Try each node's connection and permissions, without publishing: those of the document sent, or of the draft."""
    return platform.connections.check_pipeline(name, document, node, actor)


@router.post("/{name}/pause", status_code=204)
def pause_pipeline(name: Name, actor: Editor, platform: Running) -> None:
    platform.pauses.set_paused(name, None, True, actor)


@router.post("/{name}/resume", status_code=204)
def resume_pipeline(name: Name, actor: Editor, platform: Running) -> None:
    platform.pauses.set_paused(name, None, False, actor)


versions_router = APIRouter(prefix="/pipelines/{name}", tags=["versions"], dependencies=VIEWERS)


class Published(BaseModel):
    version: int
    plan: Plan

    @classmethod
    def of(cls, plan: Plan) -> "Published":
        return cls(version=plan.version, plan=plan)


@versions_router.post("/publish", status_code=201)
def publish_draft(name: Name, actor: Editor, publisher: Publisher, consent: PublishOptions | None = None) -> Published:
    """422 with `problems`; 409 when it needs `allow_data_loss`, or the plan is stale."""
    return Published.of(publisher.publish(name, consent or PublishOptions(), actor))


@versions_router.get("/versions/{n}/plan")
def plan_rollback(name: Name, n: Number, publisher: Publisher) -> Plan:
    return publisher.plan_rollback(name, n)


@versions_router.post("/versions/{n}/publish", status_code=201)
def roll_back(
    name: Name, n: Number, actor: Editor, publisher: Publisher, consent: PublishOptions | None = None
) -> Published:
    """Publish an old version again as a new one, with today's group suffixes. The draft is left alone."""
    return Published.of(publisher.roll_back(name, n, consent or PublishOptions(), actor))


events_router = APIRouter(prefix="/pipelines/{name}", tags=["events"], dependencies=VIEWERS)


@events_router.get("/events")
def list_events(
    name: Name, platform: Running, window: Paged, node: Annotated[int | None, Query(ge=0, le=2**31 - 1)] = None
) -> Page[NodeEvent]:
    """Scaling decisions, stalls, hung copies and dropped messages, newest first."""
    found = platform.events.newest(platform.pipelines.get(name).id, node, window.number(), window.limit + 1)
    items, cursor = window.cut(found, lambda event: event.id)
    return Page(items=items, next=cursor)


trials_router = APIRouter(prefix="/pipelines/{name}", tags=["trials"], dependencies=VIEWERS)


@trials_router.post("/try", response_model_exclude_unset=True)
def try_transforms(name: Name, actor: Editor, platform: Running, request: TrialRequest | None = None) -> Trial:
    """Run the draft's Transforms and the published version's on the same messages, and compare their results.

    Nothing is written and no group moves. 422 with `problems` if the draft's Transforms cannot be run.
    """
    return platform.trials.try_draft(name, request or TrialRequest(), actor)


editing_router = APIRouter(tags=["pipelines"], dependencies=VIEWERS)


class DraftTopic(BaseModel):
    name: str
    node: int


class DraftOutline(BaseModel):
    topics: list[DraftTopic]


class NextNodeId(BaseModel):
    id: int


class ConvertedDocument(BaseModel):
    document: Document
    yaml: str


@editing_router.get("/pipelines/{name}/draft/outline")
def outline_draft(name: Name, platform: Running) -> DraftOutline:
    """The topics that the draft's nodes write, with those of routes and tables."""
    topics = platform.pipelines.get(name).draft_topics
    return DraftOutline(topics=[DraftTopic(name=topic.name, node=topic.node) for topic in topics])


@editing_router.get("/pipelines/{name}/next-node-id")
def get_next_node_id(name: Name, platform: Running) -> NextNodeId:
    """One above the highest id in any version. A new node with an old id would take over that node's topics."""
    return NextNodeId(id=platform.pipelines.highest_node_id(platform.pipelines.get(name)) + 1)


@editing_router.post("/documents/convert", openapi_extra=TAKES_DOCUMENT)
def convert_document(document: Body) -> ConvertedDocument:
    """A YAML or JSON document in both forms, read as a draft is. Nothing is saved."""
    return ConvertedDocument(document=document, yaml=to_yaml(document))
