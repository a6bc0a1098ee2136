"""Serves tokens, sign-in links and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from duto_controlplane.api.dependencies import PUBLIC, Actor, Caller, Name, SignInCodesDep, StoreDep, TokensDep, needs
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action, can_be_limited
from duto_controlplane.auth.sign_ins import LIFETIME_SECONDS
from duto_controlplane.errors import Forbidden
from duto_controlplane.store.audit import AuditEntry, audit_entries
from duto_controlplane.store.database import record_audit
from duto_controlplane.store.tokens import Role, Token
from duto_i18n import tr
from duto_medallion.model.project import WorkspaceName

router = APIRouter(tags=["access"])


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(  # verbatim
        pattern=r"^\w[\w.@-]{0,99}$", description="The name of its holder, as versions and the audit log show it."
    )
    role: Role
    workspaces: list[WorkspaceName] | None = Field(  # verbatim
        None,
        min_length=1,
        max_length=100,
        description="Limits a viewer or an editor to the medallion projects, data and secrets of these workspaces.",
    )

    @field_validator("workspaces")
    @classmethod
    def _check_role(cls, workspaces: list[str] | None, info: ValidationInfo) -> list[str] | None:
        role = info.data.get("role")
        if not workspaces or role is None or can_be_limited(role):
            return workspaces
        reasons = {
            "admin": tr("an admin makes tokens, and so cannot be limited to workspaces. Choose editor"),
            "monitor": tr("a monitor reads the whole platform's status, and no workspace's data. Choose viewer"),
        }
        raise ValueError(reasons[role])


class NewToken(TokenRequest):
    token: str = Field(description="The token's value. It is shown only in this answer.")  # verbatim


class SignInCode(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str = Field(max_length=200)


class NewSignInCode(SignInCode):
    expires_in: int = Field(description="The number of seconds for which the code is valid.")  # verbatim


class SignedIn(BaseModel):
    token: str


@router.get("/tokens", dependencies=[needs(Action.MANAGE_TOKENS)])
def list_tokens(tokens: TokensDep, paging: Paging) -> Page[Token]:
    """Lists the tokens that have not been revoked, without their values."""
    items, cursor = paging.page_by_name(tokens.all(), lambda token: token.name)
    return Page(items=items, next=cursor)


@router.post("/tokens", status_code=201, dependencies=[needs(Action.MANAGE_TOKENS)])
def create_token(request: TokenRequest, actor: Actor, tokens: TokensDep) -> NewToken:
    """Creates a token and returns its value, which cannot be read again."""
    token = tokens.create(request.name, request.role, actor, request.workspaces)
    return NewToken(**request.model_dump(), token=token)


@router.delete("/tokens/{name}", status_code=204, dependencies=[needs(Action.MANAGE_TOKENS)])
def revoke_token(name: Name, actor: Actor, tokens: TokensDep) -> None:
    """Revokes a token. It answers 409 for the last admin token."""
    tokens.revoke(name, actor)


@router.get("/audit", dependencies=[needs(Action.READ_AUDIT_LOG)])
def list_audit(store: StoreDep, paging: Paging) -> Page[AuditEntry]:
    """Lists the entries of the audit log, newest first."""
    entries = audit_entries(store, paging.numeric_cursor(), paging.limit + 1)
    items, cursor = paging.page_of(entries, lambda entry: entry.id)
    return Page(items=items, next=cursor)


@router.get("/me", dependencies=[needs(Action.USE_OWN_TOKEN)])
def get_me(token: Caller) -> Token:
    """Returns the name, role and workspaces of the token that was sent."""
    return token


@router.post("/sign-in/codes", status_code=201, dependencies=[needs(Action.USE_OWN_TOKEN)])
def create_sign_in_code(
    codes: SignInCodesDep, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> NewSignInCode:
    """Creates a one-time code for the caller's token. The console takes it as `/sign-in#code=CODE`."""
    return NewSignInCode(code=codes.issue(bearer.credentials), expires_in=LIFETIME_SECONDS)


@router.post("/sign-in", dependencies=[PUBLIC])
def sign_in(
    request: SignInCode, codes: SignInCodesDep, tokens: TokensDep, store: StoreDep, response: Response
) -> SignedIn:
    """Exchanges a one-time code for its token. It needs no token, and answers 403 for an unknown or spent code."""
    token = codes.redeem(request.code)
    if not token or not (holder := tokens.find(token)):
        message = tr("this link has been used, or has expired. Get a new one with: duto console")
        raise Forbidden(message, code="spent_code")
    with store.write(quiet=True) as connection:
        record_audit(connection, holder.name, "token.sign_in", holder.name)
    response.headers["Cache-Control"] = "no-store"
    return SignedIn(token=token)
