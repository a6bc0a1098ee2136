"""Serves the tables, profiles and dashboards that runs have built. None of these routes waits for a run."""

import threading
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import Actor, Caller, DispatcherDep, Name, ProjectsDep, ProjectServiceDep, needs
from duto_controlplane.api.drafts import MAY_TAKE_DOCUMENT, OptionalDocumentBody
from duto_controlplane.api.paging import Paging
from duto_controlplane.auth.policy import Action, InWorkspace, allows
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.medallions.queries import QueryRequest, run_query
from duto_controlplane.medallions.results import AcceptedBaselines, DriftList, ProjectResults, TableList
from duto_i18n import trn
from duto_medallion.dashboard.snapshot import Dashboard
from duto_medallion.model.project import prefix_of
from duto_medallion.profiles.profile import Profile
from duto_medallion.profiles.rejected import RejectedRows
from duto_medallion.run.comparison import MAX_COMPARISON_ROWS, Comparison
from duto_medallion.run.query import QueryResult
from duto_medallion.warehouses.workspace import Workspace

router = APIRouter(prefix="/medallions", tags=["medallion results"])  # verbatim

_MAX_QUERIES = 4
_query_permits = threading.Semaphore(_MAX_QUERIES)


def _hold_query_permit() -> Iterator[None]:
    """Limits how many queries run at once, since each has a DuckDB of its own in the server's memory."""
    if not _query_permits.acquire(timeout=10):
        raise ServiceUnavailable(
            trn(
                "{count} query is running already. Try again",
                "{count} queries are running already. Try again",
                _MAX_QUERIES,
            )
        )
    try:
        yield
    finally:
        _query_permits.release()


def _project_results(name: Name, service: ProjectServiceDep, dispatcher: DispatcherDep) -> ProjectResults:
    _, published = service.get_published(name)
    return ProjectResults(Workspace(dispatcher.root, prefix_of(published.workspace)), name, dispatcher.secret)


_QUERY_PERMIT = Depends(_hold_query_permit, scope="function")
ResultsDep = Annotated[ProjectResults, Depends(_project_results)]

ReasonFilter = Annotated[  # verbatim
    str | None, Query(max_length=1000, description="Returns only the rows whose reason contains this text.")
]
RowFilter = Annotated[  # verbatim
    int | None, Query(ge=0, lt=2**63, description="Returns only the row with this `_row` in Bronze.")
]


class RejectedPage(RejectedRows):
    next: str | None


class AcceptBaselineRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    table: str | None = Field(  # verbatim
        None, max_length=255, pattern=r"^[^\x00]*$", description="One Bronze table. By default, all are accepted."
    )


@router.post("/query", response_model=QueryResult, dependencies=[needs(Action.READ_PROJECT), _QUERY_PERMIT])
def query_workspace(request: QueryRequest, token: Caller, dispatcher: DispatcherDep) -> Response:
    """Runs a SELECT on one workspace. A decimal is returned as a JSON number, with all its digits.

    For a viewer, PII is masked and hidden columns are left out.
    """
    result = run_query(
        request,
        dispatcher.root,
        dispatcher.secret,
        masked=not allows(token, Action.READ_UNMASKED_DATA),
        may_read=lambda workspace: allows(token, Action.READ_PROJECT, InWorkspace(workspace)),
    )
    return Response(result, media_type="application/json")


@router.get("/{name}/tables", dependencies=[needs(Action.READ_PROJECT)])
def list_tables(results: ResultsDep) -> TableList:
    """Lists the tables that the project has built, with their row counts, staleness and drift."""
    return results.tables()


@router.get("/{name}/sources", dependencies=[needs(Action.READ_PROJECT)])
def list_sources(results: ResultsDep) -> TableList:
    """Lists the project's Bronze tables, each with the time of its last sync."""
    return results.sources()


@router.get("/{name}/tables/{table}/profile", dependencies=[needs(Action.READ_PROJECT), _QUERY_PERMIT])
def get_profile(table: Name, results: ResultsDep) -> Profile:
    """Describes each column of a table, from a sample of its rows."""
    return results.profile(table)


@router.get("/{name}/tables/{table}/rejected", dependencies=[needs(Action.READ_PROJECT), _QUERY_PERMIT])
def list_rejected_rows(
    table: Name, results: ResultsDep, paging: Paging, reason: ReasonFilter = None, row: RowFilter = None
) -> RejectedPage:
    """Lists the rows that a Silver table rejected in its last attempt, with PII masked."""
    offset = paging.numeric_cursor() or 0
    rejected = results.rejected(table, reason, row, offset, paging.limit)
    end = offset + paging.limit
    return RejectedPage(**dict(rejected), next=str(end) if end < rejected.total else None)


@router.get("/{name}/drift", dependencies=[needs(Action.READ_PROJECT)])
def list_drift(results: ResultsDep) -> DriftList:
    """Lists the tables whose schema drift is not `ok`."""
    return results.drift()


@router.post("/{name}/drift/accept", dependencies=[needs(Action.CHANGE_PROJECT)])
def accept_baseline(
    name: Name,
    actor: Actor,
    service: ProjectServiceDep,
    dispatcher: DispatcherDep,
    projects: ProjectsDep,
    body: AcceptBaselineRequest | None = None,
) -> AcceptedBaselines:
    """Makes the current columns the baseline for drift, which clears the severities `atencao` and `quebra`."""
    baselines = _project_results(name, service, dispatcher).accept_baseline(body.table if body else None)
    projects.audit(actor, "medallion.baseline", name, tables=baselines.accepted)
    return baselines


@router.get("/{name}/dashboard", dependencies=[needs(Action.READ_PROJECT)])
def get_dashboard(results: ResultsDep) -> Dashboard:
    """Returns the dashboard as a run last published it."""
    return results.dashboard()


@router.post(
    "/{name}/compare", openapi_extra=MAY_TAKE_DOCUMENT, dependencies=[needs(Action.CHANGE_PROJECT), _QUERY_PERMIT]
)
def compare_draft(
    name: Name,
    document: OptionalDocumentBody,
    service: ProjectServiceDep,
    rows: Annotated[int, Query(ge=0, le=MAX_COMPARISON_ROWS)] = 20,
) -> Comparison:
    """Builds this document, or else the draft, and the published version, and returns the rows that differ.

    Both are built from the stored Bronze tables, and nothing is kept.
    """
    return service.compare(name, document, rows)
