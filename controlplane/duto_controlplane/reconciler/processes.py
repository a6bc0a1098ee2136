"""Keeps the nodes' copies running as the store says."""

import json
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from duto_controlplane.background import ControlLoop, wait_until
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.pipeline.resolved import ResolvedNode
from duto_controlplane.planning.workloads import blocking_report, build_spec
from duto_controlplane.reconciler.resource_gate import ResourceGate
from duto_controlplane.store.database import Store
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.resources import Resources
from duto_controlplane.store.secrets import Secrets
from duto_deploy.runner import NodeRef, Runner, Workload
from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.spec import KAFKA_FILE, Spec

DRAIN_SECONDS = 30
"""The longest wait for a copy to stop."""
_INCOMPLETE = object()
"""Equals no real inputs, so the store is read again in the next iteration."""


class ProcessReconciler:
    """Runs the half of the reconciler that gives workloads to the runner. It never waits for Kafka."""

    def __init__(
        self, store: Store, secrets: Secrets, cluster: Cluster, runner: Runner, disk_folder: str | None = None
    ) -> None:
        self._disk_folder = disk_folder
        self._store = store
        self._secrets = secrets
        self._kafka_file = {KAFKA_FILE: json.dumps(dict(cluster.settings))}
        self._runner = runner
        self.gate = ResourceGate(Resources(store, secrets))
        self._kept_stopped: set[NodeRef] = set()
        self._inputs: object = None
        """The store's revision and the stopped nodes that `_workloads` was built from. None before the first read."""
        self._workloads: dict[NodeRef, Workload] = {}
        # Copies that the previous control plane left running stay until the scaling policy removes them.
        self._scaled_copies = {} if runner.scales else {ref: len(slots) for ref, slots in runner.live().items()}
        self._last_seen: dict[tuple[NodeRef, int], Spec] = {}
        self.ended: deque[tuple[Spec, int]] = deque()
        """The spec and slot of each copy that has exited and was not replaced by one with the same spec."""
        self.loop = ControlLoop("processes", self._iterate)

    def wanted(self, ref: NodeRef, slot: int) -> Spec | None:
        """Returns the spec that should run in this slot, if any should."""
        if not (workload := self._workloads.get(ref)):
            return None
        # A runner that scales by itself may have added the slot.
        if self._runner.scales and workload.copies and slot in self._runner.live().get(ref, ()):
            return workload.spec
        return workload.spec if slot < self._with_scaled_copies(workload).copies else None

    def copies(self, ref: NodeRef) -> int:
        """Returns how many copies of the node should run."""
        workload = self._workloads.get(ref)
        return self._with_scaled_copies(workload).copies if workload else 0

    def scaled(self, ref: NodeRef) -> int:
        """Returns the number of copies that `scale` last asked for, or 0."""
        return self._scaled_copies.get(ref, 0)

    def scale(self, ref: NodeRef, copies: int | None) -> None:
        """Runs this many copies, as far as the node's `scale` setting allows. None means its minimum."""
        if copies != self._scaled_copies.get(ref):
            others = {each: count for each, count in self._scaled_copies.items() if each != ref}
            self._scaled_copies = others | ({ref: copies} if copies else {})
            self.loop.wake()

    def topics_in_use(self) -> set[str]:
        """Returns the ids of the topics that running copies read or write."""
        specs = self._live_specs()
        read = {source.id for spec in specs for source in spec.sources}
        internal = {topic.id for spec in specs for topic in (spec.changelog, spec.delivery_ids) if topic}
        return read | internal | {target.id for spec in specs for target in spec.targets.values()}

    def groups_in_use(self) -> set[str | None]:
        return {spec.group for spec in self._live_specs()}

    def wait_stopped(self, refs: Collection[NodeRef]) -> bool:
        self.loop.wake_and_wait(DRAIN_SECONDS)
        return wait_until(lambda: not any(self._runner.live().get(ref) for ref in refs), DRAIN_SECONDS)

    @contextmanager
    def keep_stopped(self, refs: Collection[NodeRef]) -> Iterator[bool]:
        """Keeps these nodes stopped within the block, with their endpoints open. Yields whether they have stopped."""
        self._kept_stopped.update(refs)
        try:
            yield self.wait_stopped(refs)
        finally:
            self._kept_stopped.difference_update(refs)
            self.loop.wake()

    def _with_scaled_copies(self, workload: Workload) -> Workload:
        copies = min(self._scaled_copies.get(workload.ref, 0), workload.max_copies)
        return replace(workload, copies=copies) if 0 < workload.copies < copies else workload

    def _live_specs(self) -> list[Spec]:
        return [spec for slots in self._runner.live().values() for spec in slots.values()]

    def _iterate(self) -> bool:
        try:
            kept_stopped = frozenset(self._kept_stopped)
            inputs = self._store.revision(), kept_stopped
            if inputs != self._inputs:
                self._inputs = inputs if self._refresh(kept_stopped) else _INCOMPLETE
        finally:
            # While the store is unavailable, crashed copies are still restarted from what was last read. Before the
            # first read, an empty list would remove the copies that the previous control plane left running.
            if self._inputs is not None:
                self._store.require_lead()
                workloads = list(map(self._with_scaled_copies, self._workloads.values()))
                self.loop.attempt("run copies", self._runner.apply, workloads)  # verbatim
        self._collect_ended()
        return self._runner.settled()

    def _refresh(self, kept_stopped: frozenset[NodeRef]) -> bool:
        """Builds the workloads from the store. Returns False if that must be done again.

        That is so while a node waits for a removal, and if a workload fails, whose node then continues as it was.
        """
        pipelines, owned = Pipelines(self._store).all(), OwnedResources(self._store).topics()
        nodes = {
            NodeRef(each.name, id): (each, node) for each in pipelines for id, node in each.published.nodes.items()
        }
        secret_values = self._secrets.values({name for _, node in nodes.values() for name in node.secrets})
        gated = self.gate.admit(
            [
                ResolvedNode.of(each.name, each.id, node, secret_values)
                for each, node in nodes.values()
                if node.removable
            ]
        )
        timed_since = self._store.timed_since()
        running = {ref: (pipeline, node) for ref, (pipeline, node) in nodes.items() if not pipeline.is_paused(ref.node)}
        workloads = {ref: self._workloads[ref] for ref in running if ref in self._workloads}

        def build_workload(ref: NodeRef, pipeline: Pipeline, node: Node) -> None:
            is_held = ref in kept_stopped or (pipeline.id, node.id) in gated
            must_wait = is_held or blocking_report(pipeline, node, owned) is not None
            secrets = {name: secret_values[name] for name in node.secrets} | self._kafka_file
            copies = 0 if must_wait else node.min_copies
            spec = structs.replace(build_spec(pipeline, node, owned), timed_since=timed_since, disk=self._disk_folder)
            workloads[ref] = Workload(spec, secrets, copies, node.max_copies)

        built = [
            self.loop.attempt(f"{ref.pipeline} n{ref.node}", build_workload, ref, *running[ref]) for ref in running
        ]
        self._workloads = workloads
        self._scaled_copies = {ref: copies for ref, copies in self._scaled_copies.items() if ref in workloads}
        self._runner.forget(nodes.keys())
        return all(built) and not gated

    def _collect_ended(self) -> None:
        live = {(ref, slot): spec for ref, slots in self._runner.live().items() for slot, spec in slots.items()}
        for (ref, slot), spec in list(self._last_seen.items()):
            if spec != live.get((ref, slot)) and spec != self.wanted(ref, slot):
                self.ended.append((self._last_seen.pop((ref, slot)), slot))
        self._last_seen |= live
