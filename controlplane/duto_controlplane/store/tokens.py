"""Stores API tokens, by their hashes alone. `auth.policy` decides what each may do."""

import hashlib
import secrets
import time
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection

from duto_controlplane.errors import Conflict, NotFound
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.schema import tokens
from duto_i18n import tr

Role = Literal["monitor", "viewer", "editor", "admin"]
"""The roles, from least to most privileged. Each may do all that those before it may."""
FIRST_ADMIN = "admin"
"""The name of the token that `duto up` creates. No other token may take it."""
_NOT_REVOKED = tokens.c.revoked_at.is_(None)


class Token(BaseModel):
    name: str
    role: Role
    created_at: datetime
    workspaces: list[str] | None = None
    """The workspaces to which it is limited, or null for a token without limits."""


def new_token() -> str:
    return f"duto_{secrets.token_urlsafe(32)}"


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Tokens:
    """Creates, finds and revokes tokens. A revoked token keeps its row, so that its value never works again."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, token: str) -> Token | None:
        """Looks a token up by its value. Returns None if it is unknown or revoked."""
        with self._store.read() as connection:
            row = (
                connection.execute(tokens.select().where(tokens.c.hash == _hash(token), _NOT_REVOKED))
                .mappings()
                .first()
            )
        return Token.model_validate(dict(row)) if row else None

    def all(self) -> list[Token]:
        with self._store.read() as connection:
            return _active_tokens(connection)

    def create(self, name: str, role: Role, actor: str, workspaces: list[str] | None = None) -> str:
        """Returns the new token's value, which cannot be read again."""
        token = new_token()
        with self._store.write() as connection:
            if name == FIRST_ADMIN or any(each.name == name for each in _active_tokens(connection)):
                raise Conflict(
                    tr('the token name "{name}" is taken. Revoke that token, or choose another name', name=name)
                )
            _insert(connection, token, name, role, actor, workspaces)
        return token

    def revoke(self, name: str, actor: str) -> None:
        with self._store.write() as connection:
            if not _revoke(connection, name):
                raise NotFound(tr('there is no token "{name}". See them with: duto token list', name=name))
            if not any(each.role == "admin" for each in _active_tokens(connection)):
                raise Conflict(tr("this is the last admin token. Create another first"))
            record_audit(connection, actor, "token.revoke", name)

    def set_first_admin(self, token: str) -> None:
        """Makes this value the token named `admin`. A value that the store knows keeps its role, or stays revoked."""
        with self._store.write() as connection:
            if connection.execute(tokens.select().where(tokens.c.hash == _hash(token))).first() is None:
                _revoke(connection, FIRST_ADMIN)
                _insert(connection, token, FIRST_ADMIN, "admin", actor="duto up")  # verbatim


def _active_tokens(connection: Connection) -> list[Token]:
    rows = connection.execute(tokens.select().where(_NOT_REVOKED)).mappings()
    return sorted((Token.model_validate(dict(row)) for row in rows), key=lambda token: token.name)


def _insert(
    connection: Connection, token: str, name: str, role: Role, actor: str, workspaces: list[str] | None = None
) -> None:
    grant = {"role": role, **({} if workspaces is None else {"workspaces": workspaces})}
    connection.execute(tokens.insert().values(hash=_hash(token), name=name, created_at=time.time(), **grant))
    record_audit(connection, actor, "token.create", name, **grant)


def _revoke(connection: Connection, name: str) -> int:
    """Returns how many tokens it revoked."""
    revoked = tokens.update().where(tokens.c.name == name, _NOT_REVOKED).values(revoked_at=time.time())
    return connection.execute(revoked).rowcount
