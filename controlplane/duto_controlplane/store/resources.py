"""Stores what nodes may have made outside Duto, such as replication slots, with the settings that can remove it.

The column `sealed` holds a `ResolvedNode` as JSON, encrypted like a secret whose name is the row's id.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from secrets import token_hex

import msgspec

from duto_controlplane.pipeline.resolved import ResolvedNode
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.schema import resources
from duto_controlplane.store.secrets import Secrets


@dataclass(frozen=True)
class Resource:
    """Stands for whatever a removable node makes with one set of settings and secrets' values."""

    id: str
    owner: ResolvedNode
    identity: str | None
    """Its `Survey.resource`, once a survey with these settings has answered."""
    released_at: float | None
    """When the node went, or got other settings. None while it is published with these."""


class Resources:
    def __init__(self, store: Store, secrets: Secrets) -> None:
        self._store = store
        self._secrets = secrets

    def all(self) -> list[Resource]:
        """Returns the resources, oldest first."""
        with self._store.read() as connection:
            rows = connection.execute(resources.select().order_by(resources.c.created_at)).all()
        return [Resource(row.id, self._unseal(row.id, row.sealed), row.identity, row.released_at) for row in rows]

    def record(self, published: Collection[ResolvedNode]) -> list[Resource]:
        """Gives each of these nodes a resource, and releases all others. Returns those of the nodes."""
        held = [resource for resource in self.all() if resource.released_at is None]
        wanted = {(node.key, node.type, node.digest): node for node in published}
        kept = [each for each in held if wanted.pop((each.owner.key, each.owner.type, each.owner.digest), None)]
        released = {each.id for each in held} - {each.id for each in kept}
        added = [Resource(token_hex(4), node, None, None) for node in wanted.values()]
        if added or released:
            with self._store.write(quiet=True) as connection:
                now = time.time()
                connection.execute(resources.update().where(resources.c.id.in_(released)).values(released_at=now))
                for each in added:
                    sealed = self._secrets.seal(each.id, msgspec.json.encode(each.owner).decode())
                    connection.execute(resources.insert().values(id=each.id, sealed=sealed, created_at=now))
        return kept + added

    def identify(self, id: str, identity: str) -> None:
        with self._store.write(quiet=True) as connection:
            connection.execute(resources.update().where(resources.c.id == id).values(identity=identity))

    def forget(self, resource: Resource, actor: str | None = None, action: str = "") -> None:
        """Deletes the record with its secrets' values. With an `actor`, that goes in the audit log."""
        owner = resource.owner
        with self._store.write(quiet=True) as connection:
            connection.execute(resources.delete().where(resources.c.id == resource.id))
            if actor:
                record_audit(connection, actor, action, owner.pipeline, node=owner.node, resource=resource.identity)

    def _unseal(self, id: str, sealed: bytes) -> ResolvedNode:
        return msgspec.json.decode(self._secrets.unseal(id, sealed), type=ResolvedNode)
