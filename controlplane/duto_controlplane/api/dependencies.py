"""What routes ask for: the platform, the caller, and checked parts of the request."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from duto_controlplane.errors import Forbidden, Unauthenticated
from duto_controlplane.platform import Platform
from duto_controlplane.publishing.pipelines import PipelineService
from duto_controlplane.store.tokens import Role, Token
from duto_i18n import tr

Name = Annotated[str, Path(max_length=255, pattern=r"^[^\x00]*$")]
Number = Annotated[int, Path(ge=0, le=2**31 - 1)]


async def _platform(request: Request) -> Platform:
    platform: Platform = request.app.state.platform
    return platform


Running = Annotated[Platform, Depends(_platform)]


async def publishing(platform: Running) -> PipelineService:
    return platform.publisher


Publisher = Annotated[PipelineService, Depends(publishing)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _token(platform: Running, credentials: _Bearer) -> Token:
    token = credentials and platform.tokens.find(credentials.credentials)
    if not token:
        cause = tr("the token is unknown or revoked") if credentials else tr("no token was sent")
        raise Unauthenticated(f"{cause}. Send `Authorization: Bearer TOKEN`; the CLI takes DUTO_TOKEN")
    return token


def _member(role: Role) -> Callable[..., Awaitable[Token]]:
    async def check(token: Annotated[Token, Depends(_token)]) -> Token:
        if not token.may(role):
            raise Forbidden(f'this needs the role {role}, and the token "{token.name}" has the role {token.role}')
        return token

    return check


def _caller(role: Role) -> Callable[..., Awaitable[str]]:
    async def name(token: Annotated[Token, Depends(_member(role))]) -> str:
        if token.workspaces is not None:
            raise Forbidden(
                tr(
                    'the token "{token}" is limited to the medallion projects and secrets of {workspaces}. '
                    "This needs a token without --workspace",
                    token=token.name,
                    workspaces=", ".join(token.workspaces),
                )
            )
        return token.name

    return name


VIEWERS: list[Any] = [Depends(_caller("viewer"))]
"""The usual for a router. Only shared dashboards and signing in have none, so that no route is open by omission."""

MONITORS: list[Any] = [Depends(_caller("monitor"))]
"""Only for answers that hold no message, log, document or secret."""

Caller = Annotated[Token, Depends(_token)]
"""Any valid token, whatever its role and its workspaces."""

EDITORS: list[Any] = [Depends(_caller("editor"))]
ADMINS: list[Any] = [Depends(_caller("admin"))]
Editor = Annotated[str, EDITORS[0]]
Admin = Annotated[str, ADMINS[0]]

MEMBERS: list[Any] = [Depends(_member("viewer"))]
"""Lets in a token that is limited to workspaces too. Each route must then keep it to those."""

MEMBER_EDITORS: list[Any] = [Depends(_member("editor"))]
Member = Annotated[Token, MEMBERS[0]]
MemberEditor = Annotated[Token, MEMBER_EDITORS[0]]
