"""Pauses and resumes nodes, also a node that has stopped because going on might lose or repeat data."""

import time
from dataclasses import dataclass

from duto_controlplane.background import wait_until
from duto_controlplane.errors import Conflict
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.pipelines import Pipelines, require_node
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_runtime.kafka.state import State
from duto_runtime.sdk.spec import DRAIN_SECONDS

_DRAIN_MARGIN = 0.5


@dataclass(frozen=True, kw_only=True)
class PauseService:
    """Stops and starts the nodes of a published pipeline, without a new version."""

    store: Store
    pipelines: Pipelines
    kafka: Kafka
    runner: Runner
    processes: ProcessReconciler

    def set_paused(self, name: str, node: int | None, paused: bool, actor: str) -> None:
        """A pause returns once the nodes have drained, and raises if one took so long that its drain was cut short."""
        deadline = time.monotonic() + DRAIN_SECONDS
        self.pipelines.set_paused(name, node, paused, actor)
        self.processes.loop.catch_up(DRAIN_SECONDS)
        if not paused:
            return
        refs = [NodeRef(name, id) for id in self.pipelines.get(name).published.nodes if node in (None, id)]

        def running() -> list[NodeRef]:
            live = self.runner.live()
            return [ref for ref in refs if live.get(ref)]

        # A copy gives up only after the deadline, so whichever does is still seen here.
        wait_until(lambda: not running(), deadline - time.monotonic() - _DRAIN_MARGIN)
        if late := running():
            fate = tr("was stopped by force") if self.processes.wait_stopped(late) else tr("has not stopped yet")
            raise Conflict(
                tr(
                    "the pause is in effect, but the drain of {names} timed out after {drain_seconds} s, and "
                    "it {fate}. What it had not committed is read again when it is resumed. See why with: "
                    "duto logs {name} {node}",
                    names=", ".join(f"n{ref.node}" for ref in late),
                    drain_seconds=DRAIN_SECONDS,
                    fate=fate,
                    name=name,
                    node=late[0].node,
                ),
                code="drain_timeout",
            )

    def accept_loss(self, name: str, node: int, actor: str) -> None:
        """Covers what the node's copies ask now, and nothing later. They find it at their next attempt."""
        require_node(self.pipelines.get(name), node)
        ref = NodeRef(name, node)
        asked = {each.report.decision: each.report.error for each in self.runner.replicas(ref) if each.report.decision}
        spec = self.processes.wanted(ref, 0)
        if not asked or spec is None:
            raise Conflict(
                tr(
                    "n{node} is not asking for a decision. Resume it without allow_data_loss, and see: duto "
                    "status {name}",
                    node=node,
                    name=name,
                ),
                code="nothing_to_decide",
            )
        with self.store.write(quiet=True) as connection:
            record(connection, actor, "pipeline.resume", name, node=node, data_loss=list(asked.values()))
        with kafka_errors():
            for decision in asked:
                State(self.kafka.cluster, spec, 0).accept(decision)
