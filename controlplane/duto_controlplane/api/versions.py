"""Publishing a pipeline, and rolling it back."""

from fastapi import APIRouter
from pydantic import BaseModel

from duto_controlplane.api.dependencies import VIEWERS, Editor, Name, Number, Publisher
from duto_controlplane.planning.plan import Plan
from duto_controlplane.publishing.pipelines import PublishOptions

router = APIRouter(prefix="/pipelines/{name}", tags=["versions"], dependencies=VIEWERS)


class Published(BaseModel):
    version: int
    plan: Plan

    @classmethod
    def of(cls, plan: Plan) -> "Published":
        return cls(version=plan.version, plan=plan)


@router.post("/publish", status_code=201)
def publish_draft(name: Name, actor: Editor, publisher: Publisher, consent: PublishOptions | None = None) -> Published:
    """422 with `problems`; 409 when it needs `allow_data_loss`, or the plan is stale."""
    return Published.of(publisher.publish(name, consent or PublishOptions(), actor))


@router.get("/versions/{n}/plan")
def plan_rollback(name: Name, n: Number, publisher: Publisher) -> Plan:
    return publisher.plan_rollback(name, n)


@router.post("/versions/{n}/publish", status_code=201)
def roll_back(
    name: Name, n: Number, actor: Editor, publisher: Publisher, consent: PublishOptions | None = None
) -> Published:
    """Publish an old version again as a new one, with today's group suffixes. The draft is left alone."""
    return Published.of(publisher.roll_back(name, n, consent or PublishOptions(), actor))
