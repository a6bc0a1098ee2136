"""Groups the objects that one Duto has in its namespace by node."""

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
class NodeObjects:
    """The objects and pods of one node."""

    objects: dict[tuple[Kind, str], Object] = field(default_factory=dict)
    pods: dict[int, Pod] = field(default_factory=dict)
    """Its pods, by slot."""

    @property
    def controller(self) -> Object | None:
        """Its StatefulSet or Deployment."""
        return next((each for (kind, _), each in self.objects.items() if kind in (STATEFUL_SET, DEPLOYMENT)), None)

    @property
    def copies(self) -> int:
        return int(self.controller["spec"]["replicas"]) if self.controller else 0

    @property
    def secret(self) -> str | None:
        """The name of the Secret that a new pod would start from."""
        return mounted_secret(self.controller["spec"]["template"]) if self.controller else None

    @property
    def secrets_in_use(self) -> set[str | None]:
        return {self.secret, *(pod.secret for pod in self.pods.values())}

    def outdated(self) -> list[Pod]:
        """Returns the pods of its StatefulSet that were made from an earlier template, once the cluster knows which."""
        controller = self.controller or {}
        status = controller.get("status", {})
        if "updateRevision" not in status or status.get("observedGeneration") != controller["metadata"]["generation"]:
            return []
        return [pod for pod in self.pods.values() if pod.revision != status["updateRevision"]]


@dataclass(frozen=True)
class Snapshot:
    changes: int
    nodes: Mapping[NodeRef, NodeObjects]
    live: Mapping[NodeRef, Mapping[int, Spec]]


class View:
    """Watches the namespace, and gives snapshots of it."""

    def __init__(self, api: Api, kinds: Iterable[Kind], store: str) -> None:
        query = {"labelSelector": f"{OF_ANY_DUTO},{STORE}={store}"}
        self.informers = {kind: Informer(api, kind, query) for kind in (*kinds, POD)}
        self.warnings = Informer(api, EVENT, {"fieldSelector": "type=Warning"})
        self._snapshot = Snapshot(-1, {}, {})
        self._specs: dict[str | None, Spec | None] = {}
        self._lock = threading.Lock()

    def now(self) -> Snapshot:
        """Returns the current snapshot. It is the same object for as long as nothing changes."""
        with self._lock:
            if (changes := sum(informer.changes for informer in self.informers.values())) != self._snapshot.changes:
                nodes = self._nodes()
                self._snapshot = Snapshot(changes, nodes, self._live(nodes))
            return self._snapshot

    def close(self) -> None:
        for informer in (*self.informers.values(), self.warnings):
            informer.close()

    def _nodes(self) -> dict[NodeRef, NodeObjects]:
        nodes: dict[NodeRef, NodeObjects] = defaultdict(NodeObjects)
        pods = defaultdict(list)
        for kind, informer in self.informers.items():
            for resource in informer.all():
                if (ref := ref_of(resource)) is None:
                    continue
                if kind == POD:
                    pods[ref].append(Pod(resource))
                elif not _is_derived(resource):
                    nodes[ref].objects[kind, resource["metadata"]["name"]] = resource
        for ref, node_pods in pods.items():
            before = self._snapshot.nodes.get(ref, NodeObjects())
            nodes[ref].pods = _by_slot([pod for pod in node_pods if not pod.ended], before.pods)
        return dict(nodes)

    def _live(self, nodes: Mapping[NodeRef, NodeObjects]) -> dict[NodeRef, dict[int, Spec]]:
        """Returns the spec in each slot of each node. A slot that the cluster is about to fill counts too."""
        live, specs = {}, {}
        for ref, node in nodes.items():
            for name in node.secrets_in_use:
                secret = node.objects.get((SECRET, name or ""))
                specs[name] = self._specs.get(name) or (spec_in(secret) if secret else None)
            names = dict.fromkeys(range(node.copies), node.secret) | {n: pod.secret for n, pod in node.pods.items()}
            if slots := {slot: spec for slot, name in names.items() if (spec := specs[name])}:
                live[ref] = slots
        self._specs = specs
        return live


def _is_derived(resource: Object) -> bool:
    """Returns whether another object owns this one.

    KEDA puts a ScaledObject's labels on the autoscaler that it makes.
    """
    return any(owner.get("controller") for owner in resource["metadata"].get("ownerReferences", ()))


def _by_slot(pods: list[Pod], before: Mapping[int, Pod]) -> dict[int, Pod]:
    """Gives each pod a slot. A Deployment's pod takes the lowest free number, and keeps it."""
    earlier = {pod.uid: slot for slot, pod in before.items()}
    slots = {pod.index: pod for pod in pods if pod.index is not None}
    for pod in sorted((pod for pod in pods if pod.index is None), key=lambda pod: pod.uid not in earlier):
        slot = earlier.get(pod.uid)
        if slot is None or slot in slots:
            slot = next(number for number in count() if number not in slots)
        slots[slot] = pod
    return slots
