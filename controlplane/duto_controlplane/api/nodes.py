"""One node of a published pipeline."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import VIEWERS, Editor, Name, Number, Publisher, Running
from duto_controlplane.api.paging import Page
from duto_controlplane.api.pipelines import Published
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.compiled import ReplayScope
from duto_controlplane.pipeline.times import read_time
from duto_controlplane.planning.plan import Plan
from duto_controlplane.publishing.pipelines import PublishOptions
from duto_controlplane.store.pipelines import require_node
from duto_deploy.runner import NodeRef
from duto_i18n import tr
from duto_runtime import Suffix

router = APIRouter(prefix="/pipelines/{name}/nodes/{id}", tags=["nodes"], dependencies=VIEWERS)


class ReplayChoice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    group_suffix: Suffix | None = Field(None, description=tr("By default the next unused one of v2, v3, …"))
    from_time: str | None = Field(
        None, max_length=100, description=tr("ISO 8601, in UTC unless it names a zone; or how long ago, like `2h`.")
    )
    from_version: int | None = Field(None, ge=1, lt=2**31, description=tr("Redo all since this version went live."))
    table: str | None = Field(
        None,
        min_length=1,
        max_length=300,
        description=tr("Only this table, like `dbo.pedidos`, or this route or topic."),
    )

    def scope(self) -> ReplayScope | None:
        if self.from_time is not None and self.from_version is not None:
            raise ApiError(tr("a replay starts from a time or from a version. Give one of the two"))
        start = None if self.from_time is None else read_time(self.from_time, datetime.now(UTC), UTC)
        scope = ReplayScope(from_time=start, from_version=self.from_version, table=self.table)
        return None if scope == ReplayScope() else scope


class ReplayRequest(ReplayChoice, PublishOptions):
    pass


@router.post("/pause", status_code=204)
def pause_node(name: Name, id: Number, actor: Editor, platform: Running) -> None:
    platform.pauses.set_paused(name, id, True, actor)


@router.post("/resume", status_code=204)
def resume_node(name: Name, id: Number, actor: Editor, platform: Running, allow_data_loss: bool = False) -> None:
    """With `allow_data_loss`, a node that has stopped to ask goes on, at the cost that its error states."""
    if allow_data_loss:
        platform.pauses.accept_loss(name, id, actor)
    else:
        platform.pauses.set_paused(name, id, False, actor)


@router.get("/replay/plan")
def plan_replay(name: Name, id: Number, publisher: Publisher, choice: Annotated[ReplayChoice, Query()]) -> Plan:
    """What this replay would do."""
    return publisher.plan_replay(name, id, choice.group_suffix, choice.scope())


@router.post("/replay", status_code=201)
def replay_node(
    name: Name, id: Number, actor: Editor, publisher: Publisher, request: ReplayRequest | None = None
) -> Published:
    """Publish a new group suffix for this node, and no other edit, so that it reads its messages again."""
    request = request or ReplayRequest()
    return Published.of(publisher.replay(name, id, request.group_suffix, request.scope(), request, actor))


@router.get("/logs")
def list_logs(
    name: Name,
    id: Number,
    platform: Running,
    limit: Annotated[int, Query(ge=1, le=5000)] = 100,
    cursor: Annotated[float, Query(ge=0, allow_inf_nan=False, description=tr("`next` of an earlier answer."))] = 0,
) -> Page[dict[str, Any]]:
    """The last records, oldest first. `next` is always set, and leads to what is logged later."""
    require_node(platform.pipelines.get(name), id)
    records = platform.runner.logs(NodeRef(name, id), limit, cursor)
    return Page(items=records, next=repr(max((record["time"] for record in records), default=cursor)))
