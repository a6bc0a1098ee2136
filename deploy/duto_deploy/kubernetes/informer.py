"""A copy in memory of the objects of one kind, so that a pass at rest asks nothing of the API server."""

import threading
from collections.abc import Mapping

import structlog

from duto_deploy.errors import DeployError
from duto_deploy.kubernetes.api import Api, Kind, Object

log = structlog.get_logger()


class Informer:
    """Filled before it is returned, and then kept current by a watch. While the server is away it stays as it was."""

    def __init__(self, api: Api, kind: Kind, query: Mapping[str, str]) -> None:
        self.changes = 0
        self._api, self._kind, self._query = api, kind, query
        self._objects: dict[str, Object] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        threading.Thread(target=self._follow, args=(self._fill(),), name=kind.plural, daemon=True).start()

    def all(self) -> list[Object]:
        with self._lock:
            return list(self._objects.values())

    def put(self, found: Object) -> None:
        """Also for the answer to a write, which comes ahead of the watch's word of it."""
        metadata = found["metadata"]
        metadata.pop("managedFields", None)
        with self._lock:
            known = self._objects.get(metadata["name"])
            if known is None or int(known["metadata"]["resourceVersion"]) < int(metadata["resourceVersion"]):
                self._objects[metadata["name"]] = found
                self.changes += 1

    def close(self) -> None:
        self._closing.set()

    def _drop(self, found: Object) -> None:
        with self._lock:
            known = self._objects.get(found["metadata"]["name"])
            if known and known["metadata"]["uid"] == found["metadata"]["uid"]:
                del self._objects[found["metadata"]["name"]]
                self.changes += 1

    def _fill(self) -> str:
        objects, version = self._api.read_all(self._kind, self._query)
        for each in objects:
            each["metadata"].pop("managedFields", None)
        with self._lock:
            self._objects = {each["metadata"]["name"]: each for each in objects}
            self.changes += 1
        return version

    def _follow(self, version: str | None) -> None:
        failing = False
        while not self._closing.is_set():
            try:
                version = version or self._fill()
                failing = False
                for change, found in self._api.watch(self._kind, self._query, version):
                    (self._drop if change == "DELETED" else self.put)(found)
            except Exception as error:
                if not failing and not self._closing.is_set():
                    cause = str(error) if isinstance(error, DeployError) else type(error).__name__
                    log.warning("lost sight of Kubernetes; trying again", kind=self._kind.plural, cause=cause)
                failing = True
            version = None
            self._closing.wait(1)
