"""Serves one node of a published pipeline: pausing it, replaying it, and reading its logs."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import (
    Actor,
    Name,
    Number,
    PauseServiceDep,
    PipelinesDep,
    PipelineServiceDep,
    RunnerDep,
    needs,
)
from duto_controlplane.api.paging import Page
from duto_controlplane.api.pipelines import Published
from duto_controlplane.auth.policy import Action
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.compiled import ReplayScope
from duto_controlplane.pipeline.times import parse_time
from duto_controlplane.planning.plan import Plan
from duto_controlplane.publishing.pipelines import PublishOptions
from duto_controlplane.store.pipelines import require_node
from duto_deploy.runner import NodeRef
from duto_i18n import tr
from duto_runtime import Suffix

router = APIRouter(prefix="/pipelines/{name}/nodes/{id}", tags=["nodes"])

LogCursor = Annotated[  # verbatim
    float, Query(ge=0, allow_inf_nan=False, description="The `next` of an earlier answer.")
]


class ReplayOptions(BaseModel):
    """What a replay reads again. By default it reads everything, from the beginning."""

    model_config = ConfigDict(extra="forbid")

    group_suffix: Suffix | None = Field(  # verbatim
        None, description="The suffix of the new consumer group. By default it is the next unused one of v2, v3, …"
    )
    from_time: str | None = Field(  # verbatim
        None,
        max_length=100,
        description="Starts at this time: ISO 8601, in UTC unless it names a zone, or how long ago, like `2h`.",
    )
    from_version: int | None = Field(  # verbatim
        None, ge=1, lt=2**31, description="Replays what the node has handled since this version went live."
    )
    table: str | None = Field(  # verbatim
        None,
        min_length=1,
        max_length=300,
        description="Replays only this table, like `dbo.pedidos`, or this route or topic.",
    )

    def scope(self) -> ReplayScope | None:
        """Returns None for a full replay."""
        if self.from_time is not None and self.from_version is not None:
            raise ApiError(tr("a replay starts from a time or from a version. Give one of the two"))
        start = None if self.from_time is None else parse_time(self.from_time, datetime.now(UTC), UTC)
        scope = ReplayScope(from_time=start, from_version=self.from_version, table=self.table)
        return None if scope == ReplayScope() else scope


class ReplayRequest(ReplayOptions, PublishOptions):
    pass


@router.post("/pause", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def pause_node(name: Name, id: Number, actor: Actor, pauses: PauseServiceDep) -> None:
    """Stops one node. Its messages wait in their topics."""
    pauses.set_paused(name, id, True, actor)


@router.post("/resume", status_code=204, dependencies=[needs(Action.CHANGE_PIPELINE)])
def resume_node(name: Name, id: Number, actor: Actor, pauses: PauseServiceDep, allow_data_loss: bool = False) -> None:
    """Starts a paused node again, where it stopped.

    With `allow_data_loss`, a node that stopped to ask for consent continues, and loses the data that its error names.
    """
    if allow_data_loss:
        pauses.accept_loss(name, id, actor)
    else:
        pauses.set_paused(name, id, False, actor)


@router.get("/replay/plan", dependencies=[needs(Action.READ_PIPELINE)])
def plan_replay(
    name: Name, id: Number, service: PipelineServiceDep, options: Annotated[ReplayOptions, Query()]
) -> Plan:
    """Returns what this replay would do."""
    return service.plan_replay(name, id, options.group_suffix, options.scope())


@router.post("/replay", status_code=201, dependencies=[needs(Action.CHANGE_PIPELINE)])
def replay_node(
    name: Name, id: Number, actor: Actor, service: PipelineServiceDep, request: ReplayRequest | None = None
) -> Published:
    """Makes a node read its messages again, by publishing a version that changes only that node's group suffix."""
    request = request or ReplayRequest()
    return Published.of(service.replay(name, id, request.group_suffix, request.scope(), request, actor))


@router.get("/logs", dependencies=[needs(Action.READ_PIPELINE)])
def list_logs(
    name: Name,
    id: Number,
    pipelines: PipelinesDep,
    runner: RunnerDep,
    limit: Annotated[int, Query(ge=1, le=5000)] = 100,
    cursor: LogCursor = 0,
) -> Page[dict[str, Any]]:
    """Lists a node's latest log records, oldest first. `next` is always set, and leads to what is logged later."""
    require_node(pipelines.get(name), id)
    records = runner.logs(NodeRef(name, id), limit, cursor)
    return Page(items=records, next=repr(max((record["time"] for record in records), default=cursor)))
