"""Starting runs, and following them."""

import asyncio
import time
from collections.abc import AsyncIterator
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Header
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import MEMBER_EDITORS, MEMBERS, MemberEditor, Name, Running
from duto_controlplane.api.medallions.projects import Life
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.errors import NotFound
from duto_controlplane.medallions.records import Records, RunStatus
from duto_controlplane.medallions.run_request import RunRequest
from duto_i18n import tr

router = APIRouter(prefix="/medallions/{name}/runs", tags=[tr("medallion runs")], dependencies=MEMBERS)

_LOOK_SECONDS = 0.2
_SILENCE_SECONDS = 15


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


_EVENT = {"type": "object", "properties": {"event": {"enum": ["step", "end"]}, "data": {"type": "string"}}}
_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {EventStream.media_type: {"schema": _EVENT}}}}


@router.post("", status_code=202, dependencies=MEMBER_EDITORS)
def start_run(name: Name, life: Life, asked: RunRequest | None = None) -> RunStatus:
    """Queue a run of the published version: whole, of one source, a backfill, or a retry."""
    return life.start(name, asked or RunRequest())


@router.get("")
def list_runs(name: Name, life: Life, window: Paged) -> Page[RunStatus]:
    """Newest first, without their events."""
    found = islice(life.records(life.get(name)).newest(window.cursor), window.limit + 1)
    items, cursor = window.cut([run.model_copy(update={"events": []}) for run in found], lambda run: run.id)
    return Page(items=items, next=cursor)


@router.get("/{id}")
def get_run(name: Name, id: Name, life: Life) -> RunStatus:
    return life.records(life.get(name)).get(id)


@router.post("/{id}/retry", status_code=202, dependencies=MEMBER_EDITORS)
def retry_run(name: Name, id: Name, life: Life) -> RunStatus:
    """A new run, which starts from the tasks that failed."""
    return life.start(name, RunRequest(retry_of=life.records(life.get(name)).get(id).id))


@router.post("/{id}/cancel", status_code=204)
def cancel_run(name: Name, id: Name, life: Life, token: MemberEditor, platform: Running) -> None:
    platform.dispatcher.cancel(name, life.records(life.get(name)).get(id).id, token.name)


@router.get("/{id}/events", response_class=EventStream, status_code=200, responses=_STREAM)
def follow_run(
    name: Name, id: Name, life: Life, last_event_id: Annotated[int, Header(ge=0, le=2**31 - 1)] = 0
) -> EventStream:
    """Server-sent events: a `step` for each of the run's `events`, past and to come, then `end` with the run."""
    records = life.records(life.get(name))
    records.get(id)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_events(records, id, last_event_id), headers=headers)


async def _events(records: Records, id: str, sent: int) -> AsyncIterator[str]:
    spoke = time.monotonic()
    while True:
        try:
            run = await run_in_threadpool(records.get, id)
        except NotFound:  # The project was deleted.
            return
        for event in run.events[sent:]:
            sent += 1
            yield f"event: step\nid: {sent}\ndata: {event.model_dump_json(ensure_ascii=True)}\n\n"
        if run.state in ("succeeded", "failed"):
            yield f"event: end\ndata: {run.model_dump_json(ensure_ascii=True)}\n\n"
            return
        if time.monotonic() - spoke > _SILENCE_SECONDS:
            spoke = time.monotonic()
            yield ": waiting\n\n"
        await asyncio.sleep(_LOOK_SECONDS)
