"""Trying a draft."""

from fastapi import APIRouter

from duto_controlplane.api.dependencies import VIEWERS, Editor, Name, Running
from duto_controlplane.trials.models import Trial, TrialRequest

router = APIRouter(prefix="/pipelines/{name}", tags=["trials"], dependencies=VIEWERS)


@router.post("/try", response_model_exclude_unset=True)
def try_transforms(name: Name, actor: Editor, platform: Running, request: TrialRequest | None = None) -> Trial:
    """Run the draft's Transforms and the published version's on the same messages, and compare their results.

    Nothing is written and no group moves. 422 with `problems` if the draft's Transforms cannot be run.
    """
    return platform.trials.try_draft(name, request or TrialRequest(), actor)
