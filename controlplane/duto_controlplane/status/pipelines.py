"""Builds the status of each pipeline and node, from the node's copies, the monitor and Kafka."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.heartbeat import Heartbeat
from duto_controlplane.kafka.message_counts import MessageCounter
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets, read_ahead
from duto_controlplane.kafka.unread import UnreadSizes
from duto_controlplane.monitor.health import Health, bottleneck
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Endpoint, Node
from duto_controlplane.pipeline.counts import is_exact
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.progress import ReplayProgress, replay_progress
from duto_controlplane.planning.workloads import blocking_report
from duto_controlplane.publishing.source_watch import SourceWatch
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
from duto_controlplane.store.verifications import Verifications
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import join, tr, trn
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.spec import Report
from duto_runtime.secrets.credentials import without_credentials

KAFKA_UNAVAILABLE = tr(
    "Kafka does not answer. Messages wait until it is back, and lag and dead letters cannot be counted"
)
_WARNINGS_SHOWN = 10


class _KafkaCounts(NamedTuple):
    """The part of a status that needs Kafka."""

    lags: dict[tuple[str, int], int]
    """Each node's lag, by pipeline name and node."""
    dead_letters: dict[tuple[str, int], int]
    """Each node's dead letters, by pipeline name and node."""
    topic_lags: dict[tuple[str, int], int]
    """Each node's lag in each of its topics, by topic name and node."""
    topics: dict[str, TopicOffsets]


@dataclass(frozen=True, kw_only=True)
class StatusService:
    """Builds the status of pipelines, as the API gives it."""

    owned: OwnedResources
    verifications: Verifications
    kafka: Kafka
    counter: MessageCounter
    dead_letters: DeadLetterReader
    heartbeat: Heartbeat
    runner: Runner
    monitor: Monitor
    sources: SourceWatch
    sizes: UnreadSizes
    disk: DiskGauge | None

    def for_pipelines(self, pipelines: Sequence[Pipeline], request_host: str) -> list[PipelineStatus]:
        """Returns the status of each pipeline. If Kafka does not answer, they have an error in place of the counts.

        `request_host` is the name by which the caller reached this machine, for endpoints that listen on every address.
        """
        owned = self.owned.topics(pipelines[0].name if len(pipelines) == 1 else None)
        counts = kafka_error = None
        unavailable = False
        try:
            with kafka_errors():
                counts = self.heartbeat.call_if_available(self._count, pipelines, owned)
        except ServiceUnavailable as error:
            unavailable = self.kafka.unavailable
            kafka_error = KAFKA_UNAVAILABLE if unavailable else str(error)
        topics = counts.topics if counts else None
        verified = self.verifications.latest([pipeline.id for pipeline in pipelines])
        statuses = []
        for pipeline in pipelines:
            published = pipeline.published.nodes.values()
            nodes = [self._node_status(pipeline, node, owned, topics, request_host) for node in published]
            for node in nodes:
                node.verification = verified.get(pipeline.id, {}).get(node.id)
                if counts:
                    _add_counts(node, pipeline, counts)
                elif unavailable and node.state != "paused":
                    node.error = node.error or kafka_error
            statuses.append(
                PipelineStatus(
                    name=pipeline.name,
                    state="published" if pipeline.version else "draft",
                    version=pipeline.version,
                    paused=pipeline.paused,
                    nodes=sorted(nodes or _draft_nodes(pipeline), key=lambda node: node.id),
                    bottleneck=self._bottleneck(pipeline, nodes),
                    error=kafka_error if pipeline.version else None,
                )
            )
        return statuses

    def _count(self, pipelines: Sequence[Pipeline], owned: Mapping[str, OwnedTopic]) -> _KafkaCounts:
        dead_letter_topics = {names.dead_letter_topic(p.name, id) for p in pipelines for id in p.published.nodes}
        read_by_nodes = ({*pipeline.published.topics, *pipeline.redrive_topics()} for pipeline in pipelines)
        topics = fetch_offsets(self.kafka, pipelines, owned, dead_letter_topics.union(*read_by_nodes))
        dead_letters = {
            (owned[name].pipeline, owned[name].node): self.dead_letters.count(topics[name].retained)
            for name in dead_letter_topics & topics.keys()
        }
        lags: dict[tuple[str, int], int] = {}
        topic_lags = {}
        with self.counter.counting(COUNT_SECONDS) as counting:
            read_ahead(counting, topics.values())
            for name, topic in topics.items():
                for id, lag in topic.lags(counting).items():
                    lags[owned[name].pipeline, id] = lags.get((owned[name].pipeline, id), 0) + lag
                    topic_lags[name, id] = lag
        return _KafkaCounts(lags, dead_letters, topic_lags, topics)

    def _bottleneck(self, pipeline: Pipeline, nodes: Sequence[NodeStatus]) -> Bottleneck | None:
        behind = {node.id: node for node in nodes if node.lag and node.state != "paused"}
        id = bottleneck({id: self.monitor.observations(pipeline, id).health for id in behind})
        return None if id is None else Bottleneck(node=id, catch_up_seconds=behind[id].catch_up_seconds)

    def _node_status(
        self,
        pipeline: Pipeline,
        node: Node,
        owned: Mapping[str, OwnedTopic],
        topics: Mapping[str, TopicOffsets] | None,
        host: str,
    ) -> NodeStatus:
        """Returns the node's status without its counts. Its state is that of its worst copy."""
        ref = NodeRef(pipeline.name, node.id)
        replicas = self.runner.replicas(ref)
        reports = [replica.report for replica in replicas]
        if blocked := blocking_report(pipeline, node, owned):
            reports.append(blocked)
        if len(replicas) < node.min_copies:
            reports.append(Report("starting"))
        worst = min(
            reports, key=lambda report: (("failing", "starting", "running").index(report.state), not report.error)
        )
        paused = pipeline.is_paused(node.id)
        health = Health() if paused else self.monitor.observations(pipeline, node.id).health
        warnings = [self.sizes.warnings.get((pipeline.id, node.id)), *(report.warning for report in reports)]
        if self.disk and (paused or not node.sources):
            warnings.append(self.disk.warning)
        stall_error = health.stall.error if health.stall else None
        error = None if paused else worst.error or stall_error
        source = self.sources.state(pipeline, node.id)
        # A failing node's error already says what is wrong at its source.
        source_warnings = [warning for warning in source.warnings if warning not in (error or "")]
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
            endpoint=_endpoint_url(node.endpoint, self.runner.host(ref), host) if node.endpoint else None,
            error=error,
            warning=_as_lines([next(filter(None, warnings), None), *source_warnings]),
            retained_bytes=source.retained_bytes,
            stalled=health.stall is not None,
            stalled_seconds=health.stall and round(health.stall.seconds),
            rates=health.rates,
            catch_up_seconds=health.backlog and health.backlog.catch_up_seconds,
            scale=ScaleStatus(min=node.min_copies, max=node.max_copies),
            replay=_replay_progress(node, topics, reports) if topics is not None and node.replay else None,
        )


def _as_lines(warnings: list[str | None]) -> str | None:
    lines = list(filter(None, warnings))
    if more := len(lines[_WARNINGS_SHOWN:]):
        rest = trn("{count:,} more warning is in the events", "{count:,} more warnings are in the events", more)
        lines[_WARNINGS_SHOWN:] = [rest]
    return join("\n", lines) if len(lines) > 1 else next(iter(lines), None)


def _add_counts(node: NodeStatus, pipeline: Pipeline, counts: _KafkaCounts) -> None:
    node.dead_letters = counts.dead_letters.get((pipeline.name, node.id), 0)
    for source in node.sources:
        source_lag = counts.topic_lags.get((source.topic, node.id), 0)
        source.lag, source.lag_exact = int(source_lag), is_exact(source_lag)
    lag = counts.lags.get((pipeline.name, node.id), 0)
    node.lag = int(lag) if node.group else None
    node.lag_exact = is_exact(lag)
    if not lag:  # This count is newer than the monitor's last sample.
        node.stalled, node.stalled_seconds, node.catch_up_seconds = False, None, None


def _replay_progress(
    node: Node, topics: Mapping[str, TopicOffsets], reports: Sequence[Report]
) -> ReplayProgress | None:
    positions = {topics[name].retained.id: topics[name].position(node.id) for name in node.sources if name in topics}
    swap_pending = any(report.activity and report.activity.swap_pending for report in reports)
    return replay_progress(node, positions, swap_pending=swap_pending)


def _draft_nodes(pipeline: Pipeline) -> list[NodeStatus]:
    nodes = parse_pipeline(pipeline.draft, installed_types()).nodes
    return [
        NodeStatus(
            id=id,
            type=node.document.type,
            label=node.document.label and without_credentials(node.document.label),
            state="stopped",
        )
        for id, node in nodes.items()
    ]


def _endpoint_url(endpoint: Endpoint, service: str | None, request_host: str) -> str:
    host = service or endpoint.host
    with suppress(ValueError):
        host = request_host if ip_address(host).is_unspecified else host
    if ":" in host:  # an IPv6 address
        host = f"[{host}]"
    return f"{'https' if endpoint.tls else 'http'}://{host}:{endpoint.port}/{endpoint.path.removeprefix('/')}"
