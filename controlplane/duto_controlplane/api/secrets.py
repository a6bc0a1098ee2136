"""Serves secrets. No route returns a secret's value."""

from typing import Annotated

from fastapi import APIRouter, Header, Path
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import (
    Caller,
    PipelinesDep,
    ProcessReconcilerDep,
    ProjectsDep,
    SecretsDep,
    needs,
)
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action, InWorkspace, SecretNamed, allows, require
from duto_controlplane.errors import Forbidden
from duto_controlplane.pipeline.names import SECRET_NAME
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secret
from duto_controlplane.store.tokens import Token
from duto_i18n import tr

router = APIRouter(prefix="/secrets", tags=["secrets"])

SecretName = Annotated[str, Path(pattern=SECRET_NAME)]
IfNoneMatch = Annotated[str | None, Header(description="With `*`, answers 412 if the name is taken.")]  # verbatim


class SecretValue(BaseModel):
    model_config = ConfigDict(extra="forbid")

    value: str = Field(min_length=1, max_length=65_536, pattern=r"^[^\x00]*$", repr=False)


@router.get("", dependencies=[needs(Action.USE_SECRET)])
def list_secrets(secrets: SecretsDep, token: Caller, paging: Paging) -> Page[Secret]:
    """Lists the secrets that the caller may use, without their values."""
    usable = (secret for secret in secrets.all() if allows(token, Action.USE_SECRET, SecretNamed(secret.name)))
    items, cursor = paging.page_by_name(usable, lambda secret: secret.name)
    return Page(items=items, next=cursor)


@router.put("/{name}", status_code=204, dependencies=[needs(Action.CHANGE_SECRET)])
def put_secret(
    name: SecretName,
    token: Caller,
    body: SecretValue,
    secrets: SecretsDep,
    pipelines: PipelinesDep,
    projects: ProjectsDep,
    processes: ProcessReconcilerDep,
    if_none_match: IfNoneMatch = None,
) -> None:
    """Creates or replaces a secret. A new value restarts the nodes that use it."""
    _require_may_change(token, name, pipelines, projects)
    secrets.put(name, body.value, token.name, replace=if_none_match != "*")
    processes.loop.wake_and_wait(5)


@router.delete("/{name}", status_code=204, dependencies=[needs(Action.CHANGE_SECRET)])
def delete_secret(
    name: SecretName, token: Caller, secrets: SecretsDep, pipelines: PipelinesDep, projects: ProjectsDep
) -> None:
    """Deletes a secret. It answers 409 while the published version of a pipeline or a project uses it."""
    _require_may_change(token, name, pipelines, projects)
    secrets.delete(name, token.name)


def _require_may_change(token: Token, name: str, pipelines: Pipelines, projects: Medallions) -> None:
    """Keeps a limited token from pointing someone else's pipeline or project at a server of its choice."""
    require(token, Action.CHANGE_SECRET, SecretNamed(name))
    if allows(token, Action.CHANGE_SHARED_SECRET):
        return
    outside = [
        *pipelines.all(),
        *(each for each in projects.all() if not allows(token, Action.CHANGE_PROJECT, InWorkspace(each.workspace))),
    ]
    if any(name in each.secrets() for each in outside):
        raise Forbidden(tr('secret "{name}" is used outside the token\'s workspaces. Choose another name', name=name))
