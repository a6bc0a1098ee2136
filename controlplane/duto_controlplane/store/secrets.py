"""Stores secrets, encrypted at rest.

The column `sealed` holds a format byte, a 12-byte nonce, and the value in AES-256-GCM with its name as associated data.
The key is the SHA-256 of the master key's text.
"""

import hashlib
import os
import time
from collections.abc import Collection
from datetime import datetime

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel
from sqlalchemy import Connection, func, select

from duto_controlplane.errors import CannotStart, Conflict, NotFound, PreconditionFailed
from duto_controlplane.store.database import Store, open_engine, record_audit, startup_errors
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.schema import installation, resources, secrets
from duto_i18n import tr

_FORMAT = b"\x01"


class Secret(BaseModel):
    """A secret as the API lists it, without its value."""

    name: str
    updated_by: str
    updated_at: datetime
    used_by: list[str]
    """The pipelines, and the projects as `medallion NAME`, whose published version refers to it."""


class Secrets:
    """Reads and writes secrets. Creating one checks the master key, and stores a value by which to check the next."""

    def __init__(self, store: Store, master_key: str) -> None:
        self._store = store
        self._cipher = _cipher(master_key)
        with store.write() as connection:
            require_key(connection, master_key)
            connection.execute(installation.update().values(key_check=self.seal("", "")))

    def names(self) -> set[str]:
        with self._store.read() as connection:
            return set(connection.scalars(select(secrets.c.name)))

    def all(self) -> list[Secret]:
        with self._store.read() as connection:
            users = _users_by_secret(connection)
            rows = connection.execute(select(secrets.c.name, secrets.c.updated_by, secrets.c.updated_at)).mappings()
            listed = [Secret.model_validate({**row, "used_by": users.get(row["name"], [])}) for row in rows]
        return sorted(listed, key=lambda secret: secret.name)

    def values(self, names: Collection[str]) -> dict[str, str]:
        with self._store.read() as connection:
            rows = connection.execute(secrets.select().where(secrets.c.name.in_(names)))
            return {row.name: self.unseal(row.name, row.sealed) for row in rows}

    def put(self, name: str, value: str, actor: str, *, replace: bool = True) -> None:
        row = {"name": name, "sealed": self.seal(name, value), "updated_by": actor, "updated_at": time.time()}
        with self._store.write() as connection:
            if connection.execute(secrets.delete().where(secrets.c.name == name)).rowcount and not replace:
                raise PreconditionFailed(
                    tr('secret "{name}" exists. Rotate it, or choose another name', name=name), code="secret_exists"
                )
            connection.execute(secrets.insert().values(row))
            record_audit(connection, actor, "secret.set", name)

    def delete(self, name: str, actor: str) -> None:
        with self._store.write() as connection:
            if users := _users_by_secret(connection).get(name):
                message = tr(
                    'secret "{name}" is used by {users}. Publish a version without it first',
                    name=name,
                    users=", ".join(users),
                )
                raise Conflict(message, code="secret_in_use")
            if not connection.execute(secrets.delete().where(secrets.c.name == name)).rowcount:
                raise NotFound(tr('there is no secret "{name}". See them with: duto secret list', name=name))
            record_audit(connection, actor, "secret.delete", name)

    def unseal(self, name: str, sealed: bytes) -> str:
        return _decrypt(self._cipher, name, sealed)

    def seal(self, name: str, value: str) -> bytes:
        """Encrypts a value under the master key. `require_key` must know every table that stores the result."""
        nonce = os.urandom(12)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, value.encode(), name.encode())


def require_key(connection: Connection, master_key: str) -> None:
    """Raises `CannotStart` if the secrets were encrypted with another key. A store with no secrets accepts any."""
    if any(connection.scalar(select(func.count()).select_from(table)) for table in (secrets, resources)):
        try:
            _decrypt(_cipher(master_key), "", connection.execute(select(installation.c.key_check)).scalar_one())
        except InvalidTag:
            raise CannotStart(
                tr(
                    "the store's secrets were encrypted with another master key. Put the original master.key "
                    "back in DUTO_HOME, or set DUTO_MASTER_KEY to its content"
                )
            ) from None


def read_secret(database: str, master_key: str, name: str) -> str | None:
    """Reads one secret from a store that this process does not lead, and that a server may be using."""
    engine = open_engine(database)
    try:
        with startup_errors(), engine.connect() as connection:
            require_key(connection, master_key)
            encrypted = connection.scalar(select(secrets.c.sealed).where(secrets.c.name == name))
    finally:
        engine.dispose()
    return _decrypt(_cipher(master_key), name, encrypted) if encrypted else None


def _users_by_secret(connection: Connection) -> dict[str, list[str]]:
    needs = {pipeline.name: pipeline.secrets() for pipeline in Pipelines.all_in(connection)}
    needs |= {f"medallion {project.name}": project.secrets() for project in Medallions.all_in(connection)}  # verbatim
    users: dict[str, list[str]] = {}
    for user, names in needs.items():
        for name in names:
            users.setdefault(name, []).append(user)
    return users


def _cipher(master_key: str) -> AESGCM:
    return AESGCM(hashlib.sha256(master_key.encode()).digest())


def _decrypt(cipher: AESGCM, name: str, encrypted: bytes) -> str:
    return cipher.decrypt(encrypted[1:13], encrypted[13:], name.encode()).decode()
