"""The caller."""

from fastapi import APIRouter

from duto_controlplane.api.dependencies import Caller
from duto_controlplane.store.tokens import Token

router = APIRouter(tags=["access"])


@router.get("/me")
def get_me(token: Caller) -> Token:
    """The name, role and workspaces of the token that was sent."""
    return token
