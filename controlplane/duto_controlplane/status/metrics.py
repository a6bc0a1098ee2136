"""Collects the Prometheus metrics of all published nodes, each added up over the node's copies."""

# verbatim file: Prometheus help texts are not translated.

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.kafka.unread import UnreadSizes
from duto_controlplane.monitor.samples import Sample
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.publishing.removals import Remover
from duto_controlplane.status.models import NodeStatus
from duto_controlplane.status.pipelines import StatusService
from duto_controlplane.store.pipelines import Pipelines
from duto_runtime.sdk.spec import LATENCY_BOUNDS

_LABELS = ["pipeline", "node"]

_COUNTERS: dict[str, tuple[str, Callable[[Sample], float]]] = {
    "messages_read": ("Messages read from the node's topics and committed.", lambda total: total.read),
    "messages_written": ("Messages written to the node's topics or its destination.", lambda total: total.written),
    "dead_letters": ("Messages rejected.", lambda total: total.dead_letters),
    "failures": ("Attempts that ended in a failure.", lambda total: total.failures),
    "restarts": ("Copies that crashed or hung, and were started again.", lambda total: total.restarts),
    "memory_restarts": ("Copies and functions restarted at the memory limit.", lambda total: total.memory_restarts),
    "cpu_seconds": ("CPU time of the node's own processes, without its function's.", lambda total: total.cpu_seconds),
}
_GAUGES: dict[str, tuple[str, Callable[[NodeStatus], float | None]]] = {
    "lag_messages": ("Messages that the node has yet to commit; see duto_lag_exact.", lambda node: node.lag),
    "lag_exact": ("0 while the lag is an upper bound.", lambda node: None if node.lag is None else node.lag_exact),
    "catch_up_seconds": ("Time until a shrinking backlog will be gone.", lambda node: node.catch_up_seconds),
    "dead_letters_stored": ("Dead letters that are kept.", lambda node: node.dead_letters),
    "copies": ("Copies that are running.", lambda node: sum(each.state == "running" for each in node.replicas)),
    "copies_max": ("The most copies that the node may have.", lambda node: node.scale.max if node.scale else None),
    "node_failing": ("1 while the node is failing, and needs an operator.", lambda node: node.state == "failing"),
    "node_paused": ("1 while the node is paused.", lambda node: node.state == "paused"),
    "node_stalled": ("1 while the node has lag and makes no progress.", lambda node: node.stalled),
    "node_warning": ("1 while the node's status has a warning.", lambda node: bool(node.warning)),
    "source_retained_bytes": ("The log that the node's source keeps because of it.", lambda node: node.retained_bytes),
}


class _NodeMetrics(NamedTuple):
    labels: list[str]
    status: NodeStatus
    total: Sample | None


@dataclass(frozen=True, kw_only=True)
class PipelineMetrics:
    """Collects the metrics of every published node, for Prometheus."""

    pipelines: Pipelines
    kafka: Kafka
    monitor: Monitor
    sizes: UnreadSizes
    disk: DiskGauge | None
    statuses: StatusService
    remover: Remover

    def collect(self) -> Iterator[Metric]:
        pipelines = [each for each in self.pipelines.all() if each.version]
        statuses = self.statuses.for_pipelines(pipelines, "")
        nodes = [
            _NodeMetrics([pipeline.name, str(node.id)], node, self.monitor.observations(pipeline, node.id).last)
            for pipeline, status in zip(pipelines, statuses, strict=True)
            for node in status.nodes
        ]
        unavailable = self.kafka.unavailable or any(status.error for status in statuses)
        yield GaugeMetricFamily("duto_kafka_up", "1 while Kafka answers.", not unavailable)
        help_text = "What nodes have left outside Duto, and is still to be removed."
        yield GaugeMetricFamily("duto_removals_pending", help_text, len(self.remover.pending()))
        yield from _disk_gauges(self.disk)
        yield from _counters(nodes)
        yield from _gauges(nodes)
        yield _latency(nodes)
        help_text = "The size of a topic's unread messages, divided by its max_unread."
        unread_ratio = GaugeMetricFamily("duto_topic_unread_ratio", help_text, labels=["pipeline", "topic"])
        for pipeline in pipelines:
            for name, topic in pipeline.published.topics.items():
                if topic.max_unread and (unread := self.sizes.bytes.get(name)) is not None:
                    unread_ratio.add_metric([pipeline.name, name], unread / topic.max_unread)
        yield unread_ratio


def _disk_gauges(disk: DiskGauge | None) -> Iterator[Metric]:
    for name, help_text, value in (
        ("free_bytes", "Free space on the bundled broker's disk.", disk.free if disk else None),
        ("reserve_bytes", "The free space at which Inputs are held back.", disk.reserve if disk else None),
        ("low", "1 while the bundled broker's disk is filling.", disk.low if disk else None),
    ):
        yield GaugeMetricFamily(f"duto_disk_{name}", help_text, value)


def _counters(nodes: list[_NodeMetrics]) -> Iterator[Metric]:
    for name, (help_text, count) in _COUNTERS.items():
        family = CounterMetricFamily(f"duto_{name}", help_text, labels=_LABELS)
        for node in nodes:
            family.add_metric(node.labels, count(node.total) if node.total else 0)
        yield family


def _gauges(nodes: list[_NodeMetrics]) -> Iterator[Metric]:
    info = GaugeMetricFamily("duto_node_info", "Always 1.", labels=[*_LABELS, "type"])
    for node in nodes:
        info.add_metric([*node.labels, node.status.type], 1)
    yield info
    help_text = "Memory used by the node's largest copy, with its function."
    memory = GaugeMetricFamily("duto_memory_bytes", help_text, labels=_LABELS)
    for node in nodes:
        memory.add_metric(node.labels, node.total.memory_bytes if node.total else 0)
    yield memory
    for name, (help_text, read) in _GAUGES.items():
        family = GaugeMetricFamily(f"duto_{name}", help_text, labels=_LABELS)
        for node in nodes:
            if (value := read(node.status)) is not None:
                family.add_metric(node.labels, value)
        yield family


def _latency(nodes: list[_NodeMetrics]) -> Metric:
    help_text = "For each commit, the time since its first message entered the node's topic."
    family = HistogramMetricFamily("duto_latency_seconds", help_text, labels=_LABELS)
    for labels, status, total in nodes:
        if total and total.latencies and status.group:
            buckets = list(zip(map(floatToGoString, LATENCY_BOUNDS), accumulate(total.latencies), strict=False))
            family.add_metric(labels, buckets, total.latency_seconds)
    return family
