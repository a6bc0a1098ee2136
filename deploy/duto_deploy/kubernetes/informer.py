"""Caches the objects of one kind, so that the runner asks nothing of the API server while nothing changes."""

import threading
from collections.abc import Mapping

import structlog

from duto_deploy.errors import DeployError
from duto_deploy.kubernetes.api import Api, Kind, Object

log = structlog.get_logger()


class Informer:
    """A cache that is filled at once, and then kept current by a watch.

    It stays as it was while the server is unreachable.
    """

    def __init__(self, api: Api, kind: Kind, query: Mapping[str, str]) -> None:
        self.changes = 0
        self._api, self._kind, self._query = api, kind, query
        self._objects: dict[str, Object] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        threading.Thread(target=self._watch, args=(self._relist(),), name=kind.plural, daemon=True).start()

    def all(self) -> list[Object]:
        with self._lock:
            return list(self._objects.values())

    def put(self, resource: Object) -> None:
        """Stores an object, unless a newer version is cached.

        The reply to a write comes here too, before its watch event.
        """
        metadata = resource["metadata"]
        metadata.pop("managedFields", None)
        with self._lock:
            cached = self._objects.get(metadata["name"])
            if cached is None or int(cached["metadata"]["resourceVersion"]) < int(metadata["resourceVersion"]):
                self._objects[metadata["name"]] = resource
                self.changes += 1

    def close(self) -> None:
        self._closing.set()

    def _drop(self, resource: Object) -> None:
        with self._lock:
            cached = self._objects.get(resource["metadata"]["name"])
            if cached and cached["metadata"]["uid"] == resource["metadata"]["uid"]:
                del self._objects[resource["metadata"]["name"]]
                self.changes += 1

    def _relist(self) -> str:
        objects, version = self._api.read_all(self._kind, self._query)
        for resource in objects:
            resource["metadata"].pop("managedFields", None)
        with self._lock:
            self._objects = {resource["metadata"]["name"]: resource for resource in objects}
            self.changes += 1
        return version

    def _watch(self, version: str | None) -> None:
        failing = False
        while not self._closing.is_set():
            try:
                version = version or self._relist()
                failing = False
                for change, resource in self._api.watch(self._kind, self._query, version):
                    (self._drop if change == "DELETED" else self.put)(resource)
            except Exception as error:
                if not failing and not self._closing.is_set():
                    cause = str(error) if isinstance(error, DeployError) else type(error).__name__
                    log.warning("cannot watch Kubernetes; trying again", kind=self._kind.plural, cause=cause)
                failing = True
            version = None
            self._closing.wait(1)
