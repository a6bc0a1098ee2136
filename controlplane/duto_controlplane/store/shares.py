"""Stores the keys that open a project's dashboard without a token. Only their hashes are stored."""

import hashlib
import secrets
import time
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import select

from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.medallions import Medallion, Medallions
from duto_controlplane.store.schema import medallions, shares


class Sharing(BaseModel):
    """Whether a project's dashboard is shared, and by whom."""

    shared: bool
    shared_by: str | None = None
    shared_at: datetime | None = None


class Shares:
    """Creates, finds and revokes sharing keys. A project has at most one."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, project: Medallion) -> Sharing:
        with self._store.read() as connection:
            row = connection.execute(shares.select().where(shares.c.project_id == project.id)).first()
        return Sharing(shared=True, shared_by=row.shared_by, shared_at=row.shared_at) if row else Sharing(shared=False)

    def project_for_key(self, key: str) -> str | None:
        """Returns the name of the project that this key opens."""
        query = select(medallions.c.name).join(shares, shares.c.project_id == medallions.c.id)
        with self._store.read() as connection:
            name: str | None = connection.scalar(query.where(shares.c.hash == _hash(key)))
        return name

    def share(self, project: Medallion, actor: str) -> str:
        """Returns a new key, which replaces any earlier one."""
        key = secrets.token_urlsafe(32)
        with self._store.write(quiet=True) as connection:
            if connection.scalar(select(medallions.c.id).where(medallions.c.id == project.id)) is None:
                raise Medallions.missing(project.name)
            connection.execute(shares.delete().where(shares.c.project_id == project.id))
            row = {"project_id": project.id, "hash": _hash(key), "shared_by": actor, "shared_at": time.time()}
            connection.execute(shares.insert().values(row))
            record_audit(connection, actor, "medallion.share", project.name)
        return key

    def unshare(self, project: Medallion, actor: str) -> None:
        with self._store.write(quiet=True) as connection:
            if connection.execute(shares.delete().where(shares.c.project_id == project.id)).rowcount:
                record_audit(connection, actor, "medallion.unshare", project.name)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
