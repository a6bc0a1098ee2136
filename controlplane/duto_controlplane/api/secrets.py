"""Secrets. No route returns a value."""

from typing import Annotated

from fastapi import APIRouter, Header, Path
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import MEMBERS, Member, MemberEditor, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.errors import Forbidden
from duto_controlplane.pipeline.names import SECRET_NAME
from duto_controlplane.platform import Platform
from duto_controlplane.store.secrets import Secret
from duto_controlplane.store.tokens import Token
from duto_i18n import tr

router = APIRouter(prefix="/secrets", tags=["secrets"], dependencies=MEMBERS)

SecretName = Annotated[str, Path(pattern=SECRET_NAME)]


class SecretValue(BaseModel):
    model_config = ConfigDict(extra="forbid")

    value: str = Field(min_length=1, max_length=65_536, pattern=r"^[^\x00]*$", repr=False)


@router.get("")
def list_secrets(platform: Running, token: Member, window: Paged) -> Page[Secret]:
    seen = (secret for secret in platform.secrets.all() if token.reaches_secret(secret.name))
    items, cursor = window.by_name(seen, lambda secret: secret.name)
    return Page(items=items, next=cursor)


@router.put("/{name}", status_code=204)
def put_secret(
    name: SecretName,
    token: MemberEditor,
    body: SecretValue,
    platform: Running,
    if_none_match: Annotated[str | None, Header(description=tr("`*` refuses a name that is taken, with 412."))] = None,
) -> None:
    """A new value restarts the nodes that use the secret."""
    _require_own(platform, token, name)
    platform.secrets.put(name, body.value, token.name, replace=if_none_match != "*")
    platform.processes.loop.catch_up(5)


@router.delete("/{name}", status_code=204)
def delete_secret(name: SecretName, token: MemberEditor, platform: Running) -> None:
    """409 while the published version of a pipeline or a project uses it."""
    _require_own(platform, token, name)
    platform.secrets.delete(name, token.name)


def _require_own(platform: Platform, token: Token, name: str) -> None:
    """A limited token could otherwise point what is not its own at a server of its choice."""
    if token.workspaces is None:
        return
    if not token.reaches_secret(name):
        raise Forbidden(f'the token "{token.name}" has only the secrets named like {token.workspaces[0]}.NAME')
    others = [*platform.pipelines.all(), *(p for p in platform.medallions.all() if not token.reaches(p.workspace))]
    if any(name in other.secrets() for other in others):
        raise Forbidden(tr('secret "{name}" is used outside the token\'s workspaces. Choose another name', name=name))
