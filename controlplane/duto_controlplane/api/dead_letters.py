"""A node's dead letters."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Response
from pydantic import BaseModel, Field

from duto_controlplane.api.dependencies import VIEWERS, Editor, Name, Number, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.dead_letters.correction import Correction
from duto_controlplane.dead_letters.listing import Id, Selection, ShownCause, ShownDeadLetter
from duto_controlplane.dead_letters.service import Redriven
from duto_controlplane.errors import ApiError
from duto_controlplane.kafka.dead_letters import State
from duto_i18n import tr

router = APIRouter(prefix="/pipelines/{name}/nodes/{id}/dead-letters", tags=[tr("dead letters")], dependencies=VIEWERS)

Letter = Annotated[Id, Path(description=tr("The letter's `id`."))]


class RedriveRequest(Selection):
    allow_data_loss: bool = Field(
        False, description=tr("Also send the `uncertain` ones, which may overwrite newer rows.")
    )


class DiscardRequest(Selection):
    all: bool = Field(False, description=tr("Needed when no condition is given."))


class Discarded(BaseModel):
    discarded: int


@router.get("", response_model_exclude_unset=True)
def list_dead_letters(
    name: Name, id: Number, platform: Running, window: Paged, cause: Id | None = None, state: State | None = None
) -> Page[ShownDeadLetter]:
    """Oldest first. One that is corrected, skipped or rejected again moves to the end."""
    listing = platform.listings.of(platform.pipelines.get(name), id)
    letters, start = listing.page(Selection(cause=cause, state=state), window.number() or 0, window.limit)
    return Page(items=letters, next=None if start is None else str(start))


@router.get("/causes")
def list_dead_letter_causes(name: Name, id: Number, platform: Running, window: Paged) -> Page[ShownCause]:
    """The most frequent first."""
    causes, start = platform.listings.of(platform.pipelines.get(name), id).causes(window.number() or 0, window.limit)
    return Page(items=causes, next=None if start is None else str(start))


@router.post("/redrive")
def redrive_dead_letters(
    name: Name, id: Number, actor: Editor, platform: Running, request: RedriveRequest | None = None
) -> Redriven:
    """Send letters to this node again, and to no other. An empty body redrives all."""
    request = request or RedriveRequest()
    with platform.dead_letter_service.editing(name, id, actor) as letters:
        return letters.redrive(request, request.allow_data_loss)


@router.post("/discard")
def discard_dead_letters(
    name: Name, id: Number, actor: Editor, platform: Running, request: DiscardRequest
) -> Discarded:
    """Delete letters for good."""
    if not (request.all or request.ids or request.cause or request.state):
        raise ApiError(
            tr("say which letters to discard: give ids, cause or state, or all: true"), code="nothing_chosen"
        )
    with platform.dead_letter_service.editing(name, id, actor) as letters:
        return Discarded(discarded=letters.discard(request))


@router.get("/{letter}", response_model_exclude_unset=True)
def get_dead_letter(name: Name, id: Number, letter: Letter, platform: Running, response: Response) -> ShownDeadLetter:
    shown = ShownDeadLetter.of(*platform.listings.of(platform.pipelines.get(name), id).one(letter))
    response.headers["ETag"] = shown.etag
    return shown


@router.patch("/{letter}", response_model_exclude_unset=True)
def correct_dead_letter(
    name: Name,
    id: Number,
    letter: Letter,
    actor: Editor,
    platform: Running,
    correction: Correction,
    response: Response,
    if_match: Annotated[str | None, Header(description=tr("Only if the letter still has this `etag`."))] = None,
) -> ShownDeadLetter:
    """Edit its message. It stays a dead letter until it is redriven.

    412 if `If-Match` is stale or, without it, if the edit would replace a correction that another token has made.
    """
    expected = None if if_match is None else [tag.strip().removeprefix("W/") for tag in if_match.split(",")]
    with platform.dead_letter_service.editing(name, id, actor) as letters:
        shown = letters.correct(letter, correction, expected)
    response.headers["ETag"] = shown.etag
    return shown


@router.delete("/{letter}", status_code=204)
def discard_dead_letter(name: Name, id: Number, letter: Letter, actor: Editor, platform: Running) -> None:
    with platform.dead_letter_service.editing(name, id, actor) as letters:
        letters.discard(Selection(ids=[letter]))
