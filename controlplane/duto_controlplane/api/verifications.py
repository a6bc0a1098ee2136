"""Serves verifications, which compare a mirror's tables with its source. Their results hold rows' keys."""

from asyncio import sleep

from fastapi import APIRouter, Response
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import Actor, Name, Number, VerificationServiceDep, needs
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action
from duto_controlplane.store.verifications import Verification
from duto_controlplane.verifications.run import VerifyOptions

router = APIRouter(prefix="/pipelines/{name}/verifications", tags=["verifications"])

_POLL_SECONDS = 0.1


@router.post(
    "",
    status_code=201,
    responses={202: {"model": Verification, "description": "It has started."}},  # verbatim
    dependencies=[needs(Action.CHANGE_PIPELINE)],
)
async def verify_pipeline(
    name: Name,
    actor: Actor,
    service: VerificationServiceDep,
    response: Response,
    options: VerifyOptions | None = None,
    wait: bool = True,
) -> Verification:
    """Compares the tables of each direct mirror with their source, and returns the result.

    With `wait=false` it answers at once. Ask for the verification by its `id`, until it has `finished_at`.
    """
    run = await run_in_threadpool(service.start, name, options or VerifyOptions.model_validate({}), actor)
    if not wait:
        response.status_code = 202
    while wait and not run.finished.is_set():
        await sleep(_POLL_SECONDS)
    return run.verification


@router.get("", dependencies=[needs(Action.READ_MESSAGES)])
def list_verifications(name: Name, service: VerificationServiceDep, paging: Paging) -> Page[Verification]:
    """Lists the verifications, newest first, with the first ten examples of each table."""
    found = service.newest(name, paging.numeric_cursor(), paging.limit + 1)
    items, cursor = paging.page_of(found, lambda verification: verification.id)
    return Page(items=items, next=cursor)


@router.get("/{id}", dependencies=[needs(Action.READ_MESSAGES)])
def get_verification(name: Name, id: Number, service: VerificationServiceDep) -> Verification:
    """Returns a verification's progress, or its result with all its examples."""
    return service.get(name, id)


@router.post("/{id}/cancel", dependencies=[needs(Action.CHANGE_PIPELINE)])
def cancel_verification(name: Name, id: Number, service: VerificationServiceDep) -> Verification:
    """Stops a verification. The keys that a repair has already given to the Input are still sent."""
    return service.cancel(name, id)
