"""Serves a project's runs: starting, listing, following and cancelling them."""
# verbatim file: its only texts are an OpenAPI tag and the protocol of server-sent events.

import asyncio
import time
from collections.abc import AsyncIterator
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Header
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import Actor, DispatcherDep, Name, ProjectServiceDep, needs
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action
from duto_controlplane.errors import NotFound
from duto_controlplane.medallions.records import RunRecords, RunStatus
from duto_controlplane.medallions.run_request import RunRequest

router = APIRouter(prefix="/medallions/{name}/runs", tags=["medallion runs"])

_POLL_SECONDS = 0.2
_KEEP_ALIVE_SECONDS = 15


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


_EVENT = {"type": "object", "properties": {"event": {"enum": ["step", "end"]}, "data": {"type": "string"}}}
_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {EventStream.media_type: {"schema": _EVENT}}}}


@router.post("", status_code=202, dependencies=[needs(Action.CHANGE_PROJECT)])
def start_run(name: Name, service: ProjectServiceDep, request: RunRequest | None = None) -> RunStatus:
    """Queues a run of the published version: a full run, one source's ingestion, a backfill or a retry."""
    return service.start_run(name, request or RunRequest())


@router.get("", dependencies=[needs(Action.READ_PROJECT)])
def list_runs(name: Name, service: ProjectServiceDep, paging: Paging) -> Page[RunStatus]:
    """Lists a project's runs, newest first, without their events."""
    runs = islice(service.run_records(service.get(name)).newest(paging.cursor), paging.limit + 1)
    items, cursor = paging.page_of([run.model_copy(update={"events": []}) for run in runs], lambda run: run.id)
    return Page(items=items, next=cursor)


@router.get("/{id}", dependencies=[needs(Action.READ_PROJECT)])
def get_run(name: Name, id: Name, service: ProjectServiceDep) -> RunStatus:
    """Returns a run, with its tasks and events."""
    return service.run_records(service.get(name)).get(id)


@router.post("/{id}/retry", status_code=202, dependencies=[needs(Action.CHANGE_PROJECT)])
def retry_run(name: Name, id: Name, service: ProjectServiceDep) -> RunStatus:
    """Queues a new run that starts from the tasks that failed in this one."""
    run = service.run_records(service.get(name)).get(id)
    return service.start_run(name, RunRequest(retry_of=run.id))


@router.post("/{id}/cancel", status_code=204, dependencies=[needs(Action.CHANGE_PROJECT)])
def cancel_run(name: Name, id: Name, service: ProjectServiceDep, actor: Actor, dispatcher: DispatcherDep) -> None:
    """Stops a run, or takes it out of the queue. The run fails, and is not retried."""
    run = service.run_records(service.get(name)).get(id)
    dispatcher.cancel(name, run.id, actor)


@router.get(
    "/{id}/events",
    response_class=EventStream,
    status_code=200,
    responses=_STREAM,
    dependencies=[needs(Action.READ_PROJECT)],
)
def follow_run(
    name: Name, id: Name, service: ProjectServiceDep, last_event_id: Annotated[int, Header(ge=0, le=2**31 - 1)] = 0
) -> EventStream:
    """Streams server-sent events: a `step` for each of the run's past and future `events`, then `end` with the run."""
    records = service.run_records(service.get(name))
    records.get(id)  # An unknown run must answer 404 before the stream starts.
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_stream_events(records, id, last_event_id), headers=headers)


async def _stream_events(records: RunRecords, id: str, sent: int) -> AsyncIterator[str]:
    last_keep_alive = time.monotonic()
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
        if time.monotonic() - last_keep_alive > _KEEP_ALIVE_SECONDS:
            last_keep_alive = time.monotonic()
            yield ": waiting\n\n"
        await asyncio.sleep(_POLL_SECONDS)
