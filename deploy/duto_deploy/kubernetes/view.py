"""What one Duto has in its namespace, node by node."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from duto_deploy.kubernetes.api import DEPLOYMENT, EVENT, POD, SECRET, STATEFUL_SET, Api, Kind, Object
from duto_deploy.kubernetes.informer import Informer
from duto_deploy.kubernetes.names import OF_ANY_DUTO, STORE, ref_of
from duto_deploy.kubernetes.pods import Pod
from duto_deploy.kubernetes.secrets import mounted_secret, spec_in
from duto_deploy.runner import NodeRef
from duto_runtime.sdk.spec import Spec


@dataclass
class Found:
    """Of one node."""

    objects: dict[tuple[Kind, str], Object] = field(default_factory=dict)
    pods: dict[int, Pod] = field(default_factory=dict)
    """By slot."""

    @property
    def controller(self) -> Object | None:
        """Its StatefulSet or Deployment."""
        return next((each for (kind, _), each in self.objects.items() if kind in (STATEFUL_SET, DEPLOYMENT)), None)

    @property
    def copies(self) -> int:
        return int(self.controller["spec"]["replicas"]) if self.controller else 0

    @property
    def secret(self) -> str | None:
        """The one that a pod made now would start from."""
        return mounted_secret(self.controller["spec"]["template"]) if self.controller else None

    @property
    def secrets_in_use(self) -> set[str | None]:
        return {self.secret, *(pod.secret for pod in self.pods.values())}

    def outdated(self) -> list[Pod]:
        """The pods of its StatefulSet that were made from an earlier template, once the cluster knows which."""
        controller = self.controller or {}
        status = controller.get("status", {})
        if "updateRevision" not in status or status.get("observedGeneration") != controller["metadata"]["generation"]:
            return []
        return [pod for pod in self.pods.values() if pod.revision != status["updateRevision"]]


@dataclass(frozen=True)
class Snapshot:
    changes: int
    nodes: Mapping[NodeRef, Found]
    live: Mapping[NodeRef, Mapping[int, Spec]]


class View:
    def __init__(self, api: Api, kinds: Iterable[Kind], store: str) -> None:
        own = {"labelSelector": f"{OF_ANY_DUTO},{STORE}={store}"}
        self.mirrors = {kind: Informer(api, kind, own) for kind in (*kinds, POD)}
        self.warnings = Informer(api, EVENT, {"fieldSelector": "type=Warning"})
        self._snapshot = Snapshot(-1, {}, {})
        self._specs: dict[str | None, Spec | None] = {}
        self._lock = threading.Lock()

    def now(self) -> Snapshot:
        """The same object for as long as nothing changes."""
        with self._lock:
            if (changes := sum(mirror.changes for mirror in self.mirrors.values())) != self._snapshot.changes:
                nodes = self._nodes()
                self._snapshot = Snapshot(changes, nodes, self._live(nodes))
            return self._snapshot

    def close(self) -> None:
        for mirror in (*self.mirrors.values(), self.warnings):
            mirror.close()

    def _nodes(self) -> dict[NodeRef, Found]:
        nodes: dict[NodeRef, Found] = defaultdict(Found)
        pods = defaultdict(list)
        for kind, mirror in self.mirrors.items():
            for each in mirror.all():
                if (ref := ref_of(each)) is None:
                    continue
                if kind == POD:
                    pods[ref].append(Pod(each))
                elif not _is_derived(each):
                    nodes[ref].objects[kind, each["metadata"]["name"]] = each
        for ref, own in pods.items():
            before = self._snapshot.nodes.get(ref, Found())
            nodes[ref].pods = _by_slot([pod for pod in own if not pod.ended], before.pods)
        return dict(nodes)

    def _live(self, nodes: Mapping[NodeRef, Found]) -> dict[NodeRef, dict[int, Spec]]:
        """A slot that the cluster is about to fill counts too."""
        live, specs = {}, {}
        for ref, found in nodes.items():
            for name in found.secrets_in_use:
                secret = found.objects.get((SECRET, name or ""))
                specs[name] = self._specs.get(name) or (spec_in(secret) if secret else None)
            names = dict.fromkeys(range(found.copies), found.secret) | {n: pod.secret for n, pod in found.pods.items()}
            if slots := {slot: spec for slot, name in names.items() if (spec := specs[name])}:
                live[ref] = slots
        self._specs = specs
        return live


def _is_derived(found: Object) -> bool:
    """KEDA puts a ScaledObject's labels on the autoscaler that it makes of it."""
    return any(owner.get("controller") for owner in found["metadata"].get("ownerReferences", ()))


def _by_slot(pods: list[Pod], before: Mapping[int, Pod]) -> dict[int, Pod]:
    """A Deployment's pod takes the lowest free number, and keeps it."""
    earlier = {pod.uid: slot for slot, pod in before.items()}
    slots = {pod.index: pod for pod in pods if pod.index is not None}
    for pod in sorted((pod for pod in pods if pod.index is None), key=lambda pod: pod.uid not in earlier):
        slot = earlier.get(pod.uid)
        slots[next(n for n in count() if n not in slots) if slot is None or slot in slots else slot] = pod
    return slots
