"""Signing a browser in by a link."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.api.dependencies import Caller, Running
from duto_controlplane.auth.sign_ins import LIFETIME_SECONDS
from duto_controlplane.errors import Forbidden
from duto_controlplane.store.database import record
from duto_i18n import tr

router = APIRouter(prefix="/sign-in", tags=["access"])
"""Open on purpose: whoever has a code has no token yet."""


class SignInCode(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str = Field(max_length=200)


class NewSignInCode(SignInCode):
    expires_in: int = Field(description="Seconds.")


class SignedIn(BaseModel):
    token: str


@router.post("/codes", status_code=201)
def create_sign_in_code(
    _token: Caller, platform: Running, sent: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> NewSignInCode:
    """A code that stands for the caller's token, once. The console takes it as `/sign-in#code=CODE`."""
    return NewSignInCode(code=platform.sign_ins.issue(sent.credentials), expires_in=LIFETIME_SECONDS)


@router.post("")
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
