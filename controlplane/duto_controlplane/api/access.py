"""Tokens and the audit log, for admins."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from duto_controlplane.api.dependencies import ADMINS, Admin, Caller, Name, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.auth.sign_ins import LIFETIME_SECONDS
from duto_controlplane.errors import Forbidden
from duto_controlplane.store.audit import AuditEntry, audit_entries
from duto_controlplane.store.database import record
from duto_controlplane.store.tokens import Role, Token
from duto_i18n import tr
from duto_medallion.model.project import WorkspaceName

router = APIRouter(tags=["access"], dependencies=ADMINS)


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(
        pattern=r"^\w[\w.@-]{0,99}$", description=tr("Stands for its holder in versions and the audit log.")
    )
    role: Role
    workspaces: list[WorkspaceName] | None = Field(
        None,
        min_length=1,
        max_length=100,
        description=tr("It then has only these workspaces' projects, data and secrets."),
    )

    @field_validator("workspaces")
    @classmethod
    def _only_viewers_and_editors(cls, workspaces: list[str] | None, others: ValidationInfo) -> list[str] | None:
        if workspaces and others.data.get("role") == "admin":
            raise ValueError(tr("an admin makes tokens, and so cannot be limited to workspaces. Choose editor"))
        if workspaces and others.data.get("role") == "monitor":
            raise ValueError(tr("a monitor reads the whole platform's status, and no workspace's data. Choose viewer"))
        return workspaces


class NewToken(TokenRequest):
    token: str = Field(description=tr("Shown this once."))


@router.get("/tokens")
def list_tokens(platform: Running, window: Paged) -> Page[Token]:
    items, cursor = window.by_name(platform.tokens.all(), lambda token: token.name)
    return Page(items=items, next=cursor)


@router.post("/tokens", status_code=201)
def create_token(request: TokenRequest, actor: Admin, platform: Running) -> NewToken:
    token = platform.tokens.create(request.name, request.role, actor, request.workspaces)
    return NewToken(**request.model_dump(), token=token)


@router.delete("/tokens/{name}", status_code=204)
def revoke_token(name: Name, actor: Admin, platform: Running) -> None:
    platform.tokens.revoke(name, actor)


@router.get("/audit")
def list_audit(platform: Running, window: Paged) -> Page[AuditEntry]:
    """Newest first."""
    items, cursor = window.cut(audit_entries(platform.store, window.number(), window.limit + 1), lambda entry: entry.id)
    return Page(items=items, next=cursor)


me_router = APIRouter(tags=["access"])


@me_router.get("/me")
def get_me(token: Caller) -> Token:
    """The name, role and workspaces of the token that was sent."""
    return token


sign_in_router = APIRouter(prefix="/sign-in", tags=["access"])
"""Open on purpose: whoever has a code has no token yet."""


class SignInCode(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str = Field(max_length=200)


class NewSignInCode(SignInCode):
    expires_in: int = Field(description="Seconds.")


class SignedIn(BaseModel):
    token: str


@sign_in_router.post("/codes", status_code=201)
def create_sign_in_code(
    _token: Caller, platform: Running, sent: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> NewSignInCode:
    """A code that stands for the caller's token, once. The console takes it as `/sign-in#code=CODE`."""
    return NewSignInCode(code=platform.sign_ins.issue(sent.credentials), expires_in=LIFETIME_SECONDS)


@sign_in_router.post("")
def sign_in(request: SignInCode, platform: Running, response: Response) -> SignedIn:
    """Exchange a code for the token that made it. Needs no token; 403 if the code is unknown, used or expired."""
    token = platform.sign_ins.redeem(request.code)
    if not token or not (holder := platform.tokens.find(token)):
        raise Forbidden(
            tr("this link has been used, or has expired. Get a new one with: duto console"), code="spent_code"
        )
    with platform.store.write(quiet=True) as connection:
        record(connection, holder.name, "token.sign_in", holder.name)
    response.headers["Cache-Control"] = "no-store"
    return SignedIn(token=token)
