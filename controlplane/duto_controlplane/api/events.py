"""What Duto saw of nodes, and did to them by itself."""

from typing import Annotated

from fastapi import APIRouter, Query

from duto_controlplane.api.dependencies import VIEWERS, Name, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.store.events import NodeEvent

router = APIRouter(prefix="/pipelines/{name}", tags=["events"], dependencies=VIEWERS)


@router.get("/events")
def list_events(
    name: Name, platform: Running, window: Paged, node: Annotated[int | None, Query(ge=0, le=2**31 - 1)] = None
) -> Page[NodeEvent]:
    """Scaling decisions, stalls, hung copies and dropped messages, newest first."""
    found = platform.events.newest(platform.pipelines.get(name).id, node, window.number(), window.limit + 1)
    items, cursor = window.cut(found, lambda event: event.id)
    return Page(items=items, next=cursor)
