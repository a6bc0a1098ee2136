"""The half of the reconciler that keeps processes running. It never waits for Kafka."""

import json
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from duto_controlplane.background import ControlLoop, wait_until
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.planning.workloads import obstacle, spec_of
from duto_controlplane.store.database import Store
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_deploy.runner import NodeRef, Runner, Workload
from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.spec import KAFKA_FILE, Spec

DRAIN_SECONDS = 30


class ProcessReconciler:
    def __init__(
        self, store: Store, secrets: Secrets, cluster: Cluster, runner: Runner, disk: str | None = None
    ) -> None:
        self._disk = disk
        self._store = store
        self._secrets = secrets
        self._kafka_file = {KAFKA_FILE: json.dumps(dict(cluster.settings))}
        self._runner = runner
        self._held: set[NodeRef] = set()
        self._basis: object = None
        self._workloads: dict[NodeRef, Workload] = {}
        # Copies that have outlived the last control plane stay until the policy lets them go.
        self._scaled = {} if runner.scales else {ref: len(slots) for ref, slots in runner.live().items()}
        self._ran: dict[tuple[NodeRef, int], Spec] = {}
        self.ended: deque[tuple[Spec, int]] = deque()
        """Copies that have exited, and were not replaced by their like, with their slots."""
        self.loop = ControlLoop("processes", self._pass)

    def wanted(self, ref: NodeRef, slot: int) -> Spec | None:
        workload = self._workloads.get(ref)
        if workload and self._runner.scales and workload.copies and slot in self._runner.live().get(ref, ()):
            return workload.spec
        return workload.spec if workload and slot < self._sized(workload).copies else None

    def copies(self, ref: NodeRef) -> int:
        workload = self._workloads.get(ref)
        return self._sized(workload).copies if workload else 0

    def scaled(self, ref: NodeRef) -> int:
        return self._scaled.get(ref, 0)

    def scale(self, ref: NodeRef, copies: int | None) -> None:
        """Run this many copies, as far as the node's `scale` allows. None is its least."""
        if copies != self._scaled.get(ref):
            others = {each: count for each, count in self._scaled.items() if each != ref}
            self._scaled = others | ({ref: copies} if copies else {})
            self.loop.wake()

    def topics_in_use(self) -> set[str]:
        specs = self._live_specs()
        read = {source.id for spec in specs for source in spec.sources}
        changelogs = {spec.changelog.id for spec in specs if spec.changelog}
        return read | changelogs | {target.id for spec in specs for target in spec.targets.values()}

    def groups_in_use(self) -> set[str | None]:
        return {spec.group for spec in self._live_specs()}

    def wait_stopped(self, refs: Collection[NodeRef]) -> bool:
        self.loop.catch_up(DRAIN_SECONDS)
        return wait_until(lambda: not any(self._runner.live().get(ref) for ref in refs), DRAIN_SECONDS)

    @contextmanager
    def holding(self, refs: Collection[NodeRef]) -> Iterator[bool]:
        """Keep these nodes stopped for a moment, with their endpoints open. Yields whether they have stopped."""
        self._held.update(refs)
        try:
            yield self.wait_stopped(refs)
        finally:
            self._held.difference_update(refs)
            self.loop.wake()

    def _sized(self, workload: Workload) -> Workload:
        copies = min(self._scaled.get(workload.ref, 0), workload.max_copies)
        return replace(workload, copies=copies) if 0 < workload.copies < copies else workload

    def _live_specs(self) -> list[Spec]:
        return [spec for slots in self._runner.live().values() for spec in slots.values()]

    def _pass(self) -> bool:
        try:
            held = frozenset(self._held)
            if (basis := (self._store.revision(), held)) != self._basis:
                self._basis = basis if self._refresh(held) else tr("to be read again")
        finally:
            # While the store is away, crashed copies are still restarted from what was last read. Before the first
            # read, an empty list would remove the nodes that have outlived the last control plane.
            if self._basis is not None:
                self._store.require_lead()
                self.loop.attempt(
                    tr("run copies"), self._runner.apply, list(map(self._sized, self._workloads.values()))
                )
        self._note_ended()
        return self._runner.settled()

    def _refresh(self, held: frozenset[NodeRef]) -> bool:
        """False if some node could not be worked out. That one goes on as it was."""
        pipelines, owned = Pipelines(self._store).all(), OwnedResources(self._store).topics()
        nodes = {
            NodeRef(each.name, id): (each, node) for each in pipelines for id, node in each.published.nodes.items()
        }
        values = self._secrets.values({name for _, node in nodes.values() for name in node.secrets})
        timed_since = self._store.timed_since()
        running = {ref: each for ref, each in nodes.items() if not each[0].is_paused(ref.node)}
        workloads = {ref: self._workloads[ref] for ref in running if ref in self._workloads}

        def work_out(ref: NodeRef, pipeline: Pipeline, node: Node) -> None:
            waits = ref in held or obstacle(pipeline, node, owned) is not None
            secrets = {name: values[name] for name in node.secrets} | self._kafka_file
            copies = 0 if waits else node.min_copies
            spec = structs.replace(spec_of(pipeline, node, owned), timed_since=timed_since, disk=self._disk)
            workloads[ref] = Workload(spec, secrets, copies, node.max_copies)

        done = [self.loop.attempt(f"{ref.pipeline} n{ref.node}", work_out, ref, *running[ref]) for ref in running]
        self._workloads = workloads
        self._scaled = {ref: copies for ref, copies in self._scaled.items() if ref in workloads}
        self._runner.forget(nodes.keys())
        return all(done)

    def _note_ended(self) -> None:
        live = {(ref, slot): spec for ref, slots in self._runner.live().items() for slot, spec in slots.items()}
        for place, spec in list(self._ran.items()):
            if spec != live.get(place) and spec != self.wanted(*place):
                self.ended.append((self._ran.pop(place), place[1]))
        self._ran |= live
