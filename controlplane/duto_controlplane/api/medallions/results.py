"""What runs have built. None of these routes waits for a run."""

import threading
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import MEMBER_EDITORS, MEMBERS, Member, MemberEditor, Name, Running
from duto_controlplane.api.drafts import MAY_TAKE_DOCUMENT, OptionalBody
from duto_controlplane.api.medallions.projects import Life
from duto_controlplane.api.paging import Paged
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.medallions.queries import Question, answer
from duto_controlplane.medallions.results import Accepted, Drifts, Results, Tables
from duto_i18n import tr
from duto_medallion.dashboard.snapshot import Dashboard
from duto_medallion.model.project import prefix_of
from duto_medallion.profiles.profile import Profile
from duto_medallion.profiles.rejected import RejectedRows
from duto_medallion.run.comparison import MOST_ROWS, Comparison
from duto_medallion.run.query import QueryResult
from duto_medallion.warehouses.workspace import Workspace

router = APIRouter(prefix="/medallions", tags=[tr("medallion results")], dependencies=MEMBERS)

_AT_ONCE = 4
_turns = threading.Semaphore(_AT_ONCE)


def _turn() -> Iterator[None]:
    """Each query has a DuckDB of its own in the server's memory."""
    if not _turns.acquire(timeout=10):
        raise ServiceUnavailable(tr("{at_once} queries are running already. Try again", at_once=_AT_ONCE))
    try:
        yield
    finally:
        _turns.release()


def _results(name: Name, life: Life, platform: Running) -> Results:
    _, published = life.published(name)
    return Results(
        Workspace(platform.dispatcher.root, prefix_of(published.workspace)), name, platform.dispatcher.secret
    )


_IN_TURN = [Depends(_turn, scope="function")]
Built = Annotated[Results, Depends(_results)]


class RejectedPage(RejectedRows):
    next: str | None


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    table: str | None = Field(None, max_length=255, pattern=r"^[^\x00]*$", description=tr("A Bronze; by default, all."))


@router.post("/query", response_model=QueryResult, dependencies=_IN_TURN)
def query_workspace(question: Question, token: Member, platform: Running) -> Response:
    """For a viewer, PII is masked and hidden columns are absent. Here a decimal is a number, with all its digits."""
    host = platform.dispatcher
    found = answer(question, host.root, host.secret, masked=not token.may("editor"), reaches=token.reaches)
    return Response(found, media_type="application/json")


@router.get("/{name}/tables")
def list_tables(results: Built) -> Tables:
    return results.tables()


@router.get("/{name}/sources")
def list_sources(results: Built) -> Tables:
    """The Bronze tables, each with the time of its last sync."""
    return results.sources()


@router.get("/{name}/tables/{table}/profile", dependencies=_IN_TURN)
def get_profile(table: Name, results: Built) -> Profile:
    return results.profile(table)


@router.get("/{name}/tables/{table}/rejected", dependencies=_IN_TURN)
def list_rejected_rows(
    table: Name,
    results: Built,
    window: Paged,
    reason: Annotated[str | None, Query(max_length=1000, description=tr("Any part of the reason."))] = None,
    row: Annotated[int | None, Query(ge=0, lt=2**63, description="A `_row` of Bronze.")] = None,
) -> RejectedPage:
    """Of a Silver's last attempt, masked."""
    offset = window.number() or 0
    found = results.rejected(table, reason, row, offset, window.limit)
    return RejectedPage(**dict(found), next=str(end) if (end := offset + window.limit) < found.total else None)


@router.get("/{name}/drift")
def list_drift(results: Built) -> Drifts:
    """The tables whose drift is not `ok`."""
    return results.drift()


@router.post("/{name}/drift/accept")
def accept_baseline(
    name: Name, token: MemberEditor, life: Life, platform: Running, body: Baseline | None = None
) -> Accepted:
    """Today's columns become the baseline, which clears `atencao` and `quebra`."""
    accepted = _results(name, life, platform).accept(body.table if body else None)
    platform.medallions.audit(token.name, "medallion.baseline", name, tables=accepted.accepted)
    return accepted


@router.get("/{name}/dashboard")
def get_dashboard(results: Built) -> Dashboard:
    return results.dashboard()


@router.post("/{name}/compare", dependencies=MEMBER_EDITORS + _IN_TURN, openapi_extra=MAY_TAKE_DOCUMENT)
def compare_draft(
    name: Name, document: OptionalBody, life: Life, rows: Annotated[int, Query(ge=0, le=MOST_ROWS)] = 20
) -> Comparison:
    """Build the document sent, or the draft, beside the published version, on the stored Bronze. Nothing is kept."""
    return life.compare(name, document, rows)
