"""Serves the removals that Duto still owes: what nodes that are gone have left outside it."""

from fastapi import APIRouter

from duto_controlplane.api.dependencies import Actor, Caller, Name, RemoverDep, needs
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action, allows
from duto_controlplane.publishing.removals import Removal
from duto_controlplane.status.monitor_role import removal_for_monitor

router = APIRouter(prefix="/removals", tags=["removals"])


@router.get("", dependencies=[needs(Action.READ_STATUS)])
def list_removals(remover: RemoverDep, token: Caller, paging: Paging, pipeline: str | None = None) -> Page[Removal]:
    """Lists what Duto has yet to remove outside itself, such as a replication slot whose server does not answer."""
    matching = (each for each in remover.pending() if pipeline in (None, each.pipeline))
    items, cursor = paging.page_by_name(matching, lambda each: each.id)
    shown = items if allows(token, Action.READ_ERROR_DETAILS) else list(map(removal_for_monitor, items))
    return Page(items=shown, next=cursor)


@router.delete("/{id}", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def give_up_removal(id: Name, actor: Actor, remover: RemoverDep) -> None:
    """Gives up a removal, and deletes the secrets' values that were kept for it. What the node has made stays."""
    remover.give_up(id, actor)
