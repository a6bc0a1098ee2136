"""API tokens. Only their hashes are stored."""

import hashlib
import secrets
import time
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel
from sqlalchemy import Connection

from duto_controlplane.errors import Conflict, NotFound
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.schema import tokens
from duto_i18n import tr
from duto_medallion.model.project import prefix_of

Role = Literal["monitor", "viewer", "editor", "admin"]
"""Each may do all that those before it may."""
FIRST_ADMIN = "admin"
_VALID = tokens.c.revoked_at.is_(None)


class Token(BaseModel):
    name: str
    role: Role
    created_at: datetime
    workspaces: list[str] | None = None
    """Null for a token without limits."""

    def may(self, role: Role) -> bool:
        return get_args(Role).index(self.role) >= get_args(Role).index(role)

    def reaches(self, workspace: object) -> bool:
        """`a-b` and `a_b` have the same datasets, and so are one workspace."""
        if self.workspaces is None:
            return True
        return isinstance(workspace, str) and prefix_of(workspace) in map(prefix_of, self.workspaces)

    def reaches_secret(self, name: str) -> bool:
        """A workspace's secrets are named like `acme.NAME`."""
        return self.reaches(name.partition(".")[0] if "." in name else None)


def new_token() -> str:
    return f"duto_{secrets.token_urlsafe(32)}"


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, token: str) -> Token | None:
        with self._store.read() as connection:
            row = connection.execute(tokens.select().where(tokens.c.hash == _hash(token), _VALID)).mappings().first()
        return Token.model_validate(dict(row)) if row else None

    def all(self) -> list[Token]:
        with self._store.read() as connection:
            return _all(connection)

    def create(self, name: str, role: Role, actor: str, workspaces: list[str] | None = None) -> str:
        token = new_token()
        with self._store.write() as connection:
            if name == FIRST_ADMIN or any(each.name == name for each in _all(connection)):
                raise Conflict(
                    tr('the token name "{name}" is taken. Revoke that token, or choose another name', name=name)
                )
            _insert(connection, token, name, role, actor, workspaces)
        return token

    def revoke(self, name: str, actor: str) -> None:
        with self._store.write() as connection:
            if not _revoke(connection, name):
                raise NotFound(tr('there is no token "{name}". See them with: duto token list', name=name))
            if not any(each.role == "admin" for each in _all(connection)):
                raise Conflict(tr("this is the last admin token. Create another first"))
            record(connection, actor, "token.revoke", name)

    def set_first_admin(self, token: str) -> None:
        """Make this the token named `admin`. One that the store knows keeps its role, or stays revoked."""
        with self._store.write() as connection:
            if connection.execute(tokens.select().where(tokens.c.hash == _hash(token))).first() is None:
                _revoke(connection, FIRST_ADMIN)
                _insert(connection, token, FIRST_ADMIN, "admin", tr("duto up"))


def _all(connection: Connection) -> list[Token]:
    rows = connection.execute(tokens.select().where(_VALID)).mappings()
    return sorted((Token.model_validate(dict(row)) for row in rows), key=lambda token: token.name)


def _insert(
    connection: Connection, token: str, name: str, role: Role, actor: str, workspaces: list[str] | None = None
) -> None:
    grant = {"role": role, **({} if workspaces is None else {"workspaces": workspaces})}
    connection.execute(tokens.insert().values(hash=_hash(token), name=name, created_at=time.time(), **grant))
    record(connection, actor, "token.create", name, **grant)


def _revoke(connection: Connection, name: str) -> int:
    revoked = tokens.update().where(tokens.c.name == name, _VALID).values(revoked_at=time.time())
    return connection.execute(revoked).rowcount
