"""Each node's state, from its copies, the monitor and Kafka."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.heartbeat import Heartbeat
from duto_controlplane.kafka.message_counts import MessageCounter
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets, read_ahead
from duto_controlplane.kafka.unread import UnreadSizes
from duto_controlplane.monitor.health import Vitals, bottleneck
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Endpoint, Node
from duto_controlplane.pipeline.counts import is_exact
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.progress import ReplayProgress, replay_progress
from duto_controlplane.planning.workloads import obstacle
from duto_controlplane.status import COUNT_SECONDS
from duto_controlplane.status.models import (
    Bottleneck,
    NodeStatus,
    PipelineStatus,
    ReplicaStatus,
    ScaleStatus,
    SourceStatus,
)
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.spec import Report
from duto_runtime.secrets.credentials import without_credentials

KAFKA_AWAY = tr("Kafka does not answer. Messages wait until it is back, and lag and dead letters cannot be counted")

Counts = dict[tuple[str, int], int]
"""By pipeline or topic, and node."""


@dataclass(frozen=True, kw_only=True)
class StatusService:
    """Builds the status of pipelines, as the API gives it."""

    owned: OwnedResources
    kafka: Kafka
    counter: MessageCounter
    dead_letters: DeadLetterReader
    heartbeat: Heartbeat
    runner: Runner
    monitor: Monitor
    sizes: UnreadSizes
    disk: DiskGauge | None

    def pipeline_statuses(self, pipelines: Sequence[Pipeline], own_host: str) -> list[PipelineStatus]:
        """`own_host` is how the caller reached this machine, for endpoints that listen on every address."""
        owned = self.owned.topics(pipelines[0].name if len(pipelines) == 1 else None)
        counts: tuple[Counts, Counts, Counts] | None = None
        found: Mapping[str, TopicOffsets] | None = None
        trouble = None
        try:
            with kafka_errors():
                counts, found = self.heartbeat.unless_away(self._counts, pipelines, owned)
        except ServiceUnavailable as error:
            trouble = KAFKA_AWAY if self.kafka.away else str(error)
        statuses = []
        for pipeline in pipelines:
            nodes = [self._node(pipeline, node, owned, found, own_host) for node in pipeline.published.nodes.values()]
            if counts:
                lags, letters, unread = counts
                for node in nodes:
                    lag, node.dead_letters = (each.get((pipeline.name, node.id), 0) for each in (lags, letters))
                    for source in node.sources:
                        behind = unread.get((source.topic, node.id), 0)
                        source.lag, source.lag_exact = int(behind), is_exact(behind)
                    node.lag, node.lag_exact = int(lag) if node.group else None, is_exact(lag)
                    if not lag:  # newer than the monitor's last look
                        node.stalled, node.stalled_seconds, node.catch_up_seconds = False, None, None
            elif trouble == KAFKA_AWAY:
                for node in (each for each in nodes if each.state != "paused"):
                    node.error = node.error or trouble
            statuses.append(
                PipelineStatus(
                    name=pipeline.name,
                    state="published" if pipeline.version else "draft",
                    version=pipeline.version,
                    paused=pipeline.paused,
                    nodes=sorted(nodes or _draft_nodes(pipeline), key=lambda node: node.id),
                    bottleneck=self._bottleneck(pipeline, nodes),
                    error=trouble if pipeline.version else None,
                )
            )
        return statuses

    def _counts(
        self, pipelines: Sequence[Pipeline], owned: Mapping[str, OwnedTopic]
    ) -> tuple[tuple[Counts, Counts, Counts], dict[str, TopicOffsets]]:
        """Each node's lag, its dead letters and its lag in each topic, and the topics that they were counted in."""
        letters = {names.dead_letter_topic(each.name, id) for each in pipelines for id in each.published.nodes}
        read = ({*each.published.topics, *each.redrive_topics()} for each in pipelines)
        found = fetch_offsets(self.kafka, pipelines, owned, letters.union(*read))
        dead = {
            (owned[name].pipeline, owned[name].node): self.dead_letters.count(found[name].extent)
            for name in letters & found.keys()
        }
        lags: Counts = {}
        unread: Counts = {}
        with self.counter.counting(COUNT_SECONDS) as counting:
            read_ahead(counting, found.values())
            for name, topic in found.items():
                for id, lag in topic.lags(counting).items():
                    lags[owned[name].pipeline, id] = lags.get((owned[name].pipeline, id), 0) + lag
                    unread[name, id] = lag
        return (lags, dead, unread), found

    def _bottleneck(self, pipeline: Pipeline, nodes: Sequence[NodeStatus]) -> Bottleneck | None:
        behind = {node.id: node for node in nodes if node.lag and node.state != "paused"}
        id = bottleneck({id: self.monitor.watched(pipeline, id).vitals for id in behind})
        return None if id is None else Bottleneck(node=id, catch_up_seconds=behind[id].catch_up_seconds)

    def _node(
        self,
        pipeline: Pipeline,
        node: Node,
        owned: Mapping[str, OwnedTopic],
        found: Mapping[str, TopicOffsets] | None,
        host: str,
    ) -> NodeStatus:
        ref = NodeRef(pipeline.name, node.id)
        replicas = self.runner.replicas(ref)
        reports = [replica.report for replica in replicas]
        if hindrance := obstacle(pipeline, node, owned):
            reports.append(hindrance)
        if len(replicas) < node.min_copies:
            reports.append(Report("starting"))
        worst = min(
            reports, key=lambda report: (("failing", "starting", "running").index(report.state), not report.error)
        )
        paused = pipeline.is_paused(node.id)
        vitals = Vitals() if paused else self.monitor.watched(pipeline, node.id).vitals
        warnings = [self.sizes.warnings.get((pipeline.id, node.id)), *(report.warning for report in reports)]
        if self.disk and (paused or not node.sources):
            warnings.append(self.disk.warning)
        return NodeStatus(
            id=node.id,
            type=node.type,
            label=node.label and without_credentials(node.label),
            state="paused" if paused else worst.state,
            replicas=[
                ReplicaStatus(id=r.slot, pid=r.pid, pod=r.pod, state=r.report.state, restarts=r.restarts)
                for r in replicas
            ],
            group=pipeline.published.group(node),
            generation=node.generation,
            sources=[SourceStatus(topic=name, node=pipeline.published.topics[name].node) for name in node.sources],
            endpoint=_url(node.endpoint, self.runner.host(ref), host) if node.endpoint else None,
            error=None if paused else worst.error or (vitals.stall.error if vitals.stall else None),
            warning=next(filter(None, warnings), None),
            stalled=vitals.stall is not None,
            stalled_seconds=vitals.stall and round(vitals.stall.seconds),
            rates=vitals.rates,
            catch_up_seconds=vitals.backlog and vitals.backlog.catch_up_seconds,
            scale=ScaleStatus(min=node.min_copies, max=node.max_copies),
            replay=_replay(node, found, reports) if found is not None and node.rerun else None,
        )


def _replay(node: Node, found: Mapping[str, TopicOffsets], reports: Sequence[Report]) -> ReplayProgress | None:
    positions = {found[name].extent.id: found[name].position(node.id) for name in node.sources if name in found}
    swap_pending = any(report.activity and report.activity.swap_pending for report in reports)
    return replay_progress(node, positions, swap_pending=swap_pending)


def _draft_nodes(pipeline: Pipeline) -> list[NodeStatus]:
    steps = parse_pipeline(pipeline.draft, installed_types()).steps
    return [
        NodeStatus(
            id=id, type=step.node.type, label=step.node.label and without_credentials(step.node.label), state="stopped"
        )
        for id, step in steps.items()
    ]


def _url(endpoint: Endpoint, service: str | None, own_host: str) -> str:
    host = service or endpoint.host
    with suppress(ValueError):
        host = own_host if ip_address(host).is_unspecified else host
    return f"http://{f'[{host}]' if ':' in host else host}:{endpoint.port}/{endpoint.path.removeprefix('/')}"
