"""Serves a node's dead letters: listing, correcting, redriving and discarding them."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Response
from pydantic import BaseModel, Field

from duto_controlplane.api.dependencies import (
    Actor,
    DeadLetterListingsDep,
    DeadLetterServiceDep,
    Name,
    Number,
    PipelinesDep,
    needs,
)
from duto_controlplane.api.drafts import parse_if_match
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action
from duto_controlplane.dead_letters.correction import Correction
from duto_controlplane.dead_letters.listing import DeadLetterId, Selection, ShownCause, ShownDeadLetter
from duto_controlplane.dead_letters.service import Redriven
from duto_controlplane.errors import ApiError
from duto_controlplane.kafka.dead_letters import DeadLetterState
from duto_i18n import tr

router = APIRouter(prefix="/pipelines/{name}/nodes/{id}/dead-letters", tags=["dead letters"])  # verbatim

DeadLetterIdPath = Annotated[DeadLetterId, Path(description="The dead letter's `id`.")]  # verbatim
IfMatch = Annotated[str | None, Header(description="The `etag` that the dead letter must still have.")]  # verbatim


class RedriveRequest(Selection):
    allow_data_loss: bool = Field(  # verbatim
        False, description="Also redrives the `uncertain` dead letters, which may overwrite newer rows."
    )


class DiscardRequest(Selection):
    all: bool = Field(False, description="Must be true when no condition is given.")  # verbatim


class Discarded(BaseModel):
    discarded: int


@router.get("", response_model_exclude_unset=True, dependencies=[needs(Action.READ_MESSAGES)])
def list_dead_letters(
    name: Name,
    id: Number,
    pipelines: PipelinesDep,
    listings: DeadLetterListingsDep,
    paging: Paging,
    cause: DeadLetterId | None = None,
    state: DeadLetterState | None = None,
) -> Page[ShownDeadLetter]:
    """Lists a node's dead letters, oldest first. One that is corrected, skipped or rejected again moves to the end."""
    listing = listings.of(pipelines.get(name), id)
    items, start = listing.page(Selection(cause=cause, state=state), paging.numeric_cursor() or 0, paging.limit)
    return Page(items=items, next=None if start is None else str(start))


@router.get("/causes", dependencies=[needs(Action.READ_MESSAGES)])
def list_dead_letter_causes(
    name: Name, id: Number, pipelines: PipelinesDep, listings: DeadLetterListingsDep, paging: Paging
) -> Page[ShownCause]:
    """Counts a node's dead letters by cause, the most frequent first."""
    causes, start = listings.of(pipelines.get(name), id).causes(paging.numeric_cursor() or 0, paging.limit)
    return Page(items=causes, next=None if start is None else str(start))


@router.post("/redrive", dependencies=[needs(Action.CHANGE_PIPELINE)])
def redrive_dead_letters(
    name: Name, id: Number, actor: Actor, service: DeadLetterServiceDep, request: RedriveRequest | None = None
) -> Redriven:
    """Sends dead letters to this node again, and to no other node. An empty body redrives them all."""
    request = request or RedriveRequest()
    with service.editing(name, id, actor) as dead_letters:
        return dead_letters.redrive(request, request.allow_data_loss)


@router.post("/discard", dependencies=[needs(Action.CHANGE_PIPELINE)])
def discard_dead_letters(
    name: Name, id: Number, actor: Actor, service: DeadLetterServiceDep, request: DiscardRequest
) -> Discarded:
    """Deletes dead letters permanently."""
    if not (request.all or request.ids or request.cause or request.state):
        message = tr("say which dead letters to discard: give ids, cause or state, or all: true")
        raise ApiError(message, code="nothing_chosen")
    with service.editing(name, id, actor) as dead_letters:
        return Discarded(discarded=dead_letters.discard(request))


@router.get("/{letter}", response_model_exclude_unset=True, dependencies=[needs(Action.READ_MESSAGES)])
def get_dead_letter(
    name: Name,
    id: Number,
    letter: DeadLetterIdPath,
    pipelines: PipelinesDep,
    listings: DeadLetterListingsDep,
    response: Response,
) -> ShownDeadLetter:
    """Returns one dead letter, with its `ETag`."""
    shown = ShownDeadLetter.of(*listings.of(pipelines.get(name), id).read_one(letter))
    response.headers["ETag"] = shown.etag
    return shown


@router.patch("/{letter}", response_model_exclude_unset=True, dependencies=[needs(Action.CHANGE_PIPELINE)])
def correct_dead_letter(
    name: Name,
    id: Number,
    letter: DeadLetterIdPath,
    actor: Actor,
    service: DeadLetterServiceDep,
    correction: Correction,
    response: Response,
    if_match: IfMatch = None,
) -> ShownDeadLetter:
    """Edits a dead letter's message. It stays a dead letter until it is redriven.

    It answers 412 if `If-Match` is stale or, without that header, if the edit would replace another token's correction.
    """
    with service.editing(name, id, actor) as dead_letters:
        shown = dead_letters.correct(letter, correction, parse_if_match(if_match))
    response.headers["ETag"] = shown.etag
    return shown


@router.delete("/{letter}", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def discard_dead_letter(
    name: Name, id: Number, letter: DeadLetterIdPath, actor: Actor, service: DeadLetterServiceDep
) -> None:
    """Deletes one dead letter permanently."""
    with service.editing(name, id, actor) as dead_letters:
        dead_letters.discard(Selection(ids=[letter]))
