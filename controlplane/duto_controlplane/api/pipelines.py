"""Pipelines: their drafts and plans, and pausing and deleting them."""

from fastapi import APIRouter
from pydantic import BaseModel

from duto_controlplane.api.dependencies import VIEWERS, Editor, Name, Publisher, Running, publishing
from duto_controlplane.api.drafts import MAY_TAKE_DOCUMENT, TAKES_DOCUMENT, Body, OptionalBody, add_history_routes
from duto_controlplane.errors import Problem
from duto_controlplane.planning.plan import Plan
from duto_controlplane.publishing.connection_checks import Checks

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
