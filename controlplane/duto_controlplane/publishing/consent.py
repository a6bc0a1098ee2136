"""An operator's consent for a node that has stopped, because going on might lose or repeat data."""

from duto_controlplane.errors import Conflict
from duto_controlplane.kafka.admin import kafka_errors
from duto_controlplane.platform import Platform
from duto_controlplane.store.database import record
from duto_controlplane.store.pipelines import require_node
from duto_deploy.runner import NodeRef
from duto_runtime.kafka.state import State


def accept_loss(platform: Platform, name: str, node: int, actor: str) -> None:
    """Covers what the node's copies ask now, and nothing later. They find it at their next attempt."""
    require_node(platform.pipelines.get(name), node)
    ref = NodeRef(name, node)
    asked = {each.report.decision: each.report.error for each in platform.runner.replicas(ref) if each.report.decision}
    spec = platform.processes.wanted(ref, 0)
    if not asked or spec is None:
        raise Conflict(
            f"n{node} is not asking for a decision. Resume it without allow_data_loss, and see: duto status {name}",
            code="nothing_to_decide",
        )
    with platform.store.write(quiet=True) as connection:
        record(connection, actor, "pipeline.resume", name, node=node, data_loss=list(asked.values()))
    with kafka_errors():
        for decision in asked:
            State(platform.kafka.cluster, spec, 0).accept(decision)
