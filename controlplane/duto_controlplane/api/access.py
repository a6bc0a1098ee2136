"""Tokens and the audit log, for admins."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from duto_controlplane.api.dependencies import ADMINS, Admin, Name, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.store.audit import AuditEntry, audit_entries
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
