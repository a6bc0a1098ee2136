"""Keeps a removable node from starting until its settings are recorded, and while something of its is being removed."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from duto_controlplane.pipeline.resolved import NodeKey, ResolvedNode
from duto_controlplane.store.resources import Resource, Resources


class ResourceGate:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._lock = threading.Lock()
        self._removing: dict[NodeKey, set[str]] = {}
        """For each node with a removal in progress, the ids of the resources that were held when it began."""

    def admit(self, published: Collection[ResolvedNode]) -> set[NodeKey]:
        """Records the settings of all published removable nodes, and returns those that must not run yet.

        Those got their settings during a removal, as by a rollback, which might remove what they are about to use.
        """
        with self._lock:
            held = self._resources.record(published)
            return {each.owner.key for each in held if each.id not in self._removing.get(each.owner.key, {each.id})}

    @contextmanager
    def removing(self, node: NodeKey) -> Iterator[list[Resource]]:
        """Yields the resources that published nodes hold. Within the block, this node starts with no other."""
        with self._lock:
            held = [each for each in self._resources.all() if each.released_at is None]
            self._removing[node] = {each.id for each in held}
        try:
            yield held
        finally:
            with self._lock:
                del self._removing[node]
