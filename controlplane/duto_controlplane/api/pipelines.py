"""Serves pipelines: editing, planning, trying, publishing, pausing and deleting them."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from duto_controlplane.api.dependencies import (
    Actor,
    Caller,
    ConnectionCheckerDep,
    EventsDep,
    Name,
    Number,
    PauseServiceDep,
    PipelinesDep,
    PipelineServiceDep,
    PreviewServiceDep,
    RemoverDep,
    TrialServiceDep,
    needs,
)
from duto_controlplane.api.drafts import (
    MAY_TAKE_DOCUMENT,
    TAKES_DOCUMENT,
    DocumentBody,
    OptionalDocumentBody,
    add_draft_and_version_routes,
)
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.masking import masked_pipeline
from duto_controlplane.auth.policy import Action, allows
from duto_controlplane.documents.parsing import to_yaml
from duto_controlplane.errors import Problem
from duto_controlplane.planning.plan import Plan
from duto_controlplane.publishing.connection_checks import Checks
from duto_controlplane.publishing.pipelines import PublishOptions
from duto_controlplane.store.events import NodeEvent
from duto_controlplane.store.versioned import Document
from duto_controlplane.trials.models import Preview, PreviewRequest, Samples, SamplesRequest, Trial, TrialRequest

_pipelines = APIRouter(prefix="/pipelines", tags=["pipelines"])
_versions = APIRouter(prefix="/pipelines", tags=["versions"])
_events = APIRouter(prefix="/pipelines", tags=["events"])
_trials = APIRouter(prefix="/pipelines", tags=["trials"])
_documents = APIRouter(prefix="/documents", tags=["pipelines"])


class Validation(BaseModel):
    problems: list[Problem]


class DraftTopic(BaseModel):
    name: str
    node: int


class DraftOutline(BaseModel):
    topics: list[DraftTopic]
    with_patterns: list[int] = []
    """The nodes that get a topic for each table that matches a pattern. Only the published tables are listed."""


class NextNodeId(BaseModel):
    id: int


class ConvertedDocument(BaseModel):
    document: Document
    yaml: str


class Published(BaseModel):
    """A new version, with the plan that publishing it carried out."""

    version: int
    plan: Plan

    @classmethod
    def of(cls, plan: Plan) -> "Published":
        return cls(version=plan.version, plan=plan)


async def _draft_service(service: PipelineServiceDep) -> object:
    return service


add_draft_and_version_routes(
    _pipelines, _draft_service, read=Action.READ_PIPELINE, change=Action.CHANGE_PIPELINE, mask=masked_pipeline
)


@_pipelines.delete("/{name}", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def delete_pipeline(
    name: Name, actor: Actor, service: PipelineServiceDep, remover: RemoverDep, allow_data_loss: bool = False
) -> None:
    """Stops a pipeline, and deletes its topics, consumer groups and versions.

    Without `allow_data_loss`, it answers 409 if that would lose unread messages or dead letters. What its nodes
    have made outside Duto is removed too, and `GET /removals` lists any of that which is still to do.
    """
    service.delete(name, allow_data_loss, actor)
    remover.wait_for_attempts(name)


@_pipelines.post("/{name}/validate", dependencies=[needs(Action.READ_PIPELINE)])
def validate_draft(name: Name, service: PipelineServiceDep) -> Validation:
    """Lists the problems that keep the draft from being published."""
    return Validation(problems=service.problems(name))


@_pipelines.get("/{name}/plan", dependencies=[needs(Action.READ_PIPELINE)])
def plan_draft(name: Name, token: Caller, service: PipelineServiceDep) -> Plan:
    """Returns what publishing the draft would do. It answers 422 with `problems` if the draft cannot be published.

    A viewer's plan surveys no source. It uses the last survey that was made with the same settings.
    """
    return service.plan(name, may_survey=allows(token, Action.CHANGE_PIPELINE))


@_pipelines.post("/{name}/plan", openapi_extra=TAKES_DOCUMENT, dependencies=[needs(Action.CHANGE_PIPELINE)])
def plan_document(name: Name, actor: Actor, document: DocumentBody, service: PipelineServiceDep) -> Plan:
    """Returns what publishing this document would do, without saving it as the draft."""
    return service.plan_document(name, document, actor)


@_pipelines.post("/{name}/check", openapi_extra=MAY_TAKE_DOCUMENT, dependencies=[needs(Action.CHANGE_PIPELINE)])
def check_connections(
    name: Name, actor: Actor, document: OptionalDocumentBody, checker: ConnectionCheckerDep, node: int | None = None
) -> Checks:
    """Tests the connection and permissions of each node in this document, or else in the draft, without publishing."""
    return checker.check_pipeline(name, document, node, actor)


@_pipelines.post("/{name}/pause", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def pause_pipeline(name: Name, actor: Actor, pauses: PauseServiceDep) -> None:
    """Stops every node of a pipeline. Messages wait in their topics."""
    pauses.set_paused(name, None, True, actor)


@_pipelines.post("/{name}/resume", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def resume_pipeline(name: Name, actor: Actor, pauses: PauseServiceDep) -> None:
    """Starts a paused pipeline again, where it stopped."""
    pauses.set_paused(name, None, False, actor)


@_pipelines.get("/{name}/draft/outline", dependencies=[needs(Action.READ_PIPELINE)])
def outline_draft(name: Name, service: PipelineServiceDep) -> DraftOutline:
    """Lists the topics that the draft's nodes write, including those of routes and tables."""
    topics, with_patterns = service.outline(name)
    return DraftOutline(
        topics=[DraftTopic(name=topic.name, node=topic.node) for topic in topics], with_patterns=with_patterns
    )


@_pipelines.get("/{name}/next-node-id", dependencies=[needs(Action.READ_PIPELINE)])
def get_next_node_id(name: Name, pipelines: PipelinesDep) -> NextNodeId:
    """Returns the highest node id in any version, plus one. A new node with an old id would take over its topics."""
    return NextNodeId(id=pipelines.highest_node_id(pipelines.get(name)) + 1)


@_versions.post("/{name}/publish", status_code=201, dependencies=[needs(Action.CHANGE_PIPELINE)])
def publish_draft(
    name: Name, actor: Actor, service: PipelineServiceDep, options: PublishOptions | None = None
) -> Published:
    """Publishes the draft as a new version.

    It answers 422 with `problems` for an invalid draft, and 409 if it needs `allow_data_loss` or `plan_id` is stale.
    """
    return Published.of(service.publish(name, options or PublishOptions(), actor))


@_versions.get("/{name}/versions/{n}/plan", dependencies=[needs(Action.READ_PIPELINE)])
def plan_rollback(name: Name, n: Number, token: Caller, service: PipelineServiceDep) -> Plan:
    """Returns what rolling back to this version would do."""
    return service.plan_rollback(name, n, may_survey=allows(token, Action.CHANGE_PIPELINE))


@_versions.post("/{name}/versions/{n}/publish", status_code=201, dependencies=[needs(Action.CHANGE_PIPELINE)])
def roll_back(
    name: Name, n: Number, actor: Actor, service: PipelineServiceDep, options: PublishOptions | None = None
) -> Published:
    """Publishes an old version again as a new one, with the current group suffixes. The draft does not change."""
    return Published.of(service.roll_back(name, n, options or PublishOptions(), actor))


@_events.get("/{name}/events", dependencies=[needs(Action.READ_PIPELINE)])
def list_events(
    name: Name,
    pipelines: PipelinesDep,
    events: EventsDep,
    paging: Paging,
    node: Annotated[int | None, Query(ge=0, le=2**31 - 1)] = None,
) -> Page[NodeEvent]:
    """Lists what Duto observed or did by itself, newest first: scaling, stalls, hung copies and dropped messages."""
    newest = events.newest(pipelines.get(name).id, node, paging.numeric_cursor(), paging.limit + 1)
    items, cursor = paging.page_of(newest, lambda event: event.id)
    return Page(items=items, next=cursor)


@_trials.post("/{name}/try", response_model_exclude_unset=True, dependencies=[needs(Action.CHANGE_PIPELINE)])
def try_transforms(name: Name, actor: Actor, trials: TrialServiceDep, request: TrialRequest | None = None) -> Trial:
    """Runs the draft's Transforms and the published version's on the same messages, and compares their results.

    It writes nothing and commits no offset. It answers 422 with `problems` if the draft's Transforms cannot be run.
    """
    return trials.try_draft(name, request or TrialRequest(), actor)


@_trials.post(
    "/{name}/nodes/{id}/samples", response_model_exclude_unset=True, dependencies=[needs(Action.CHANGE_PIPELINE)]
)
def sample_transform(
    name: Name, id: Number, actor: Actor, previews: PreviewServiceDep, request: SamplesRequest | None = None
) -> Samples:
    """Returns the messages that would reach one of the draft's Transforms, and the settings that it proposes for them.

    The Transforms before it are run. Its own settings may be unfinished.
    """
    return previews.samples(name, id, request or SamplesRequest(), actor)


@_trials.post(
    "/{name}/nodes/{id}/preview", response_model_exclude_unset=True, dependencies=[needs(Action.CHANGE_PIPELINE)]
)
def preview_transform(
    name: Name, id: Number, actor: Actor, previews: PreviewServiceDep, request: PreviewRequest
) -> Preview:
    """Runs one of the draft's Transforms alone, on messages of the topics that it reads.

    It answers 422 with `problems` if the Transform cannot be run, and 503 while too many previews are running.
    """
    return previews.preview(name, id, request, actor)


@_documents.post("/convert", openapi_extra=TAKES_DOCUMENT, dependencies=[needs(Action.READ_PIPELINE)])
def convert_document(document: DocumentBody) -> ConvertedDocument:
    """Parses a YAML or JSON document as a draft is parsed, and returns it in both forms. Nothing is saved."""
    return ConvertedDocument(document=document, yaml=to_yaml(document))


router = APIRouter()
for _tagged in (_pipelines, _versions, _events, _trials, _documents):
    router.include_router(_tagged)
