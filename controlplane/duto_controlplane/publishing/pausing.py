"""Pauses and resumes nodes, including a node that has stopped because continuing might lose or repeat data."""

import time
from dataclasses import dataclass

from duto_controlplane.background import wait_until
from duto_controlplane.errors import Conflict
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.pipelines import Pipelines, require_node
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import plain, tr
from duto_runtime.kafka.state import State
from duto_runtime.sdk.spec import DRAIN_SECONDS

_DRAIN_MARGIN_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class PauseService:
    """Stops and starts the nodes of a published pipeline, without a new version."""

    store: Store
    pipelines: Pipelines
    kafka: Kafka
    runner: Runner
    processes: ProcessReconciler

    def set_paused(self, name: str, node: int | None, paused: bool, actor: str) -> None:
        """Pauses or resumes one node, or all nodes. A pause waits for them to drain, and raises if that times out."""
        deadline = time.monotonic() + DRAIN_SECONDS
        self.pipelines.set_paused(name, node, paused, actor)
        self.processes.loop.wake_and_wait(DRAIN_SECONDS)
        if not paused:
            return
        refs = [NodeRef(name, id) for id in self.pipelines.get(name).published.nodes if node in (None, id)]

        def running() -> list[NodeRef]:
            live = self.runner.live()
            return [ref for ref in refs if live.get(ref)]

        # A copy abandons its drain only after the deadline. This wait ends just before, so such a copy still runs.
        wait_until(lambda: not running(), deadline - time.monotonic() - _DRAIN_MARGIN_SECONDS)
        if late := running():
            raise self._drain_timeout(name, late)

    def accept_loss(self, name: str, node: int, actor: str) -> None:
        """Gives consent to the losses that the node's copies report now, and to no later ones.

        The consent is written to the node's state topic, where the copies find it at their next attempt.
        """
        require_node(self.pipelines.get(name), node)
        ref = NodeRef(name, node)
        reports = [replica.report for replica in self.runner.replicas(ref)]
        errors_by_decision = {report.decision: report.error for report in reports if report.decision}
        spec = self.processes.wanted(ref, 0)
        if not errors_by_decision or spec is None:
            message = tr(
                "n{node} is not asking for a decision. Resume it without allow_data_loss, "
                "and see: duto status {pipeline}",
                node=node,
                pipeline=name,
            )
            raise Conflict(message, code="nothing_to_decide")
        losses = [error and plain(error) for error in errors_by_decision.values()]
        with self.store.write(quiet=True) as connection:
            record_audit(connection, actor, "pipeline.resume", name, node=node, data_loss=losses)
        with kafka_errors():
            for decision in errors_by_decision:
                State(self.kafka.cluster, spec, 0).accept(decision)

    def _drain_timeout(self, name: str, late: list[NodeRef]) -> Conflict:
        """Waits for the nodes that did not drain in time to be stopped, and returns the error that says so."""
        stopped = self.processes.wait_stopped(late)
        message = tr(
            "the pause is in effect, but the drain of {nodes} timed out after {seconds} s, and {outcome}. "
            "What it had not committed is read again when it is resumed. See why with: duto logs {pipeline} {node}",
            nodes=", ".join(f"n{ref.node}" for ref in late),
            seconds=DRAIN_SECONDS,
            outcome=tr("it was stopped by force") if stopped else tr("it has not stopped yet"),
            pipeline=name,
            node=late[0].node,
        )
        return Conflict(message, code="drain_timeout")
