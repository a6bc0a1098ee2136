"""Samples every published node in a thread, scales it, and records its decisions as events."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import structlog

from duto_controlplane.background import ControlLoop
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.offsets import fetch_offsets
from duto_controlplane.monitor.health import Health, assess, compacted
from duto_controlplane.monitor.history import MetricsHistory
from duto_controlplane.monitor.samples import Sample, Totals
from duto_controlplane.monitor.scaling import Bounds, Scaling, decide
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events, Kind
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_deploy.runner import NodeRef, Replica, Runner
from duto_i18n import join, tr
from duto_runtime.sdk.memory import format_size

log = structlog.get_logger()

_SAMPLE_SECONDS = 1.5
"""The shortest time between two samples of a pipeline. Iterations are a second apart, so in practice it is 2."""
_QUIET_SAMPLE_SECONDS = 3.5
_QUIET_LAG_SECONDS = 30.0
"""The time between two lag measurements of a quiet pipeline. Others may write to its topics, so it needs some."""

Lags = dict[tuple[str, int], list[int]]
"""The unread offsets of each partition, by pipeline id and node."""


@dataclass
class NodeObservations:
    """Everything that the monitor remembers about one node."""

    totals: Totals = field(default_factory=Totals)
    history: list[Sample] = field(default_factory=list)
    """The samples that health and scaling are worked out from, oldest first."""
    metrics: MetricsHistory = field(default_factory=MetricsHistory)
    health: Health = field(default_factory=Health)
    scaling: Scaling | None = None
    min_copies: int | None = None
    """The `scale.min` that `scaling` started from."""
    config: Mapping[str, Any] | None = None
    """The node's config while `scaling` took its measurements."""
    warnings: dict[int, list[tuple[str, float]]] = field(default_factory=dict)
    """For each slot, the warnings in its copy's last report, each with the time at which that copy started."""

    @property
    def last(self) -> Sample | None:
        return next(reversed(self.history), None)

    def new_warnings(self, replicas: Sequence[Replica]) -> list[tuple[str, float]]:
        """Remembers the copies' warnings, and returns those that were not in their previous reports."""
        new = []
        for replica in replicas:
            slot, report = replica.slot, replica.report
            if report.activity:
                texts = (*report.earlier_warnings, report.warning)
                current = [(text, report.activity.started) for text in texts if text]
                new += [warning for warning in current if warning not in self.warnings.get(slot, ())]
                self.warnings[slot] = current
        return new

    def scaling_for(self, node: Node, paused: bool, copies: int) -> Scaling:
        """Returns the part of `scaling` that is still valid. `copies` is used only if nothing is remembered."""
        state = self.scaling or Scaling(max(node.min_copies, copies))
        if paused or self.min_copies not in (None, node.min_copies):
            state = Scaling(node.min_copies)
        elif self.config not in (None, node.config):
            state = Scaling(state.copies)
        self.min_copies, self.config = node.min_copies, node.config
        return state


@dataclass
class _Schedule:
    """The times at which a pipeline is next sampled, and at which its lag is next measured even if it is quiet."""

    sample_at: float = 0.0
    measure_lag_at: float = 0.0


class Monitor:
    """Watches the health of every published node, and scales it unless the runner does."""

    def __init__(self, store: Store, kafka: Kafka, runner: Runner, processes: ProcessReconciler) -> None:
        self._store = store
        self._events = Events(store)
        self._kafka = kafka
        self._runner = runner
        self._processes = processes
        self._revision: int | None = None
        self._pipelines: dict[str, Pipeline] = {}
        self._owned: Mapping[str, OwnedTopic] = {}
        self._schedules: dict[str, _Schedule] = {}
        self._nodes: dict[tuple[str, int], NodeObservations] = {}
        self._pending_events: deque[Callable[[], None]] = deque(maxlen=10_000)
        self.loop = ControlLoop("monitor", self._iterate)

    def observations(self, pipeline: Pipeline, node: int) -> NodeObservations:
        return self._nodes.get((pipeline.id, node)) or NodeObservations()

    def _iterate(self) -> bool:
        try:
            if (revision := self._store.revision()) != self._revision:
                self._refresh()
                self._revision = revision
        finally:
            # While the store is unavailable, nodes are still scaled, and their events wait.
            now = time.monotonic()
            self._sample_pipelines(
                [self._pipelines[id] for id, schedule in self._schedules.items() if now >= schedule.sample_at]
            )
            for spec, slot, cause in self._runner.hangs():
                self._queue_event(spec.pipeline_id, spec.node, "hung", cause, slot=slot)
        while self._pending_events:
            self.loop.attempt("record an event", self._pending_events[0])  # verbatim
            self._pending_events.popleft()
        return True

    def _refresh(self) -> None:
        pipelines = {each.id: each for each in Pipelines(self._store).all() if each.version}
        self._owned = OwnedResources(self._store).topics()
        self._nodes = {
            (id, node): self.observations(each, node) for id, each in pipelines.items() for node in each.published.nodes
        }
        self._schedules = {
            id: self._schedules[id] if each == self._pipelines.get(id) else _Schedule()
            for id, each in pipelines.items()
        }
        self._pipelines = pipelines

    def _sample_pipelines(self, pipelines: Sequence[Pipeline]) -> None:
        """Samples the nodes of these pipelines, adds their lag, and evaluates each."""
        samples: dict[str, dict[int, Sample]] = {pipeline.id: {} for pipeline in pipelines}
        for pipeline in pipelines:
            for id in pipeline.published.nodes:
                step = f"sample {pipeline.name} n{id}"  # verbatim
                self.loop.attempt(step, self._sample_node, pipeline, id, samples[pipeline.id])
        now = time.monotonic()
        busy = {each.id for each in pipelines if not self._is_quiet(each, samples[each.id])}
        running = {each.id for each in pipelines if not all(map(each.is_paused, each.published.nodes))}
        due = {id for id in running if id in busy or now >= self._schedules[id].measure_lag_at}
        lags: Lags = {}
        to_measure = [self._pipelines[id] for id in due]
        measured = self.loop.attempt("measure lag", self._measure_lag, to_measure, lags)  # verbatim
        for pipeline in pipelines:
            schedule = self._schedules[pipeline.id]
            pause = _SAMPLE_SECONDS if pipeline.id in busy else _QUIET_SAMPLE_SECONDS
            schedule.sample_at = now + (pause if pipeline.id in running else float("inf"))
            if pipeline.id in due:
                schedule.measure_lag_at = now + _QUIET_LAG_SECONDS
            # A running pipeline that was not due is quiet, so its lag is still 0.
            lag_is_known = measured or pipeline.id not in due
            for id, sample in samples[pipeline.id].items():
                node = pipeline.published.nodes[id]
                if node.sources and not pipeline.is_paused(id) and lag_is_known:
                    behind = lags.get((pipeline.id, id), [])
                    sample = replace(sample, lag=sum(behind), partitions_behind=sum(map(bool, behind)))
                self.loop.attempt(f"evaluate {pipeline.name} n{id}", self._evaluate, pipeline, node, sample)  # verbatim

    def _sample_node(self, pipeline: Pipeline, node: int, into: dict[int, Sample]) -> None:
        ref, observed = NodeRef(pipeline.name, node), self._nodes[pipeline.id, node]
        replicas = [] if pipeline.is_paused(node) else self._runner.replicas(ref)
        copies = self._processes.copies(ref)
        if copies and self._runner.scales:
            copies = max(copies, len(replicas))
        for warning, started in observed.new_warnings(replicas):
            self._pending_events.append(partial(self._events.warn, pipeline.id, node, warning, since=started))
        into[node] = observed.totals.sample(time.monotonic(), copies, replicas)

    def _is_quiet(self, pipeline: Pipeline, samples: Mapping[int, Sample]) -> bool:
        """Returns whether no running node has lag, and none has done anything since the sample before the last."""
        for id, now in samples.items():
            before = self._nodes[pipeline.id, id].history[-2:]
            reads = bool(pipeline.published.nodes[id].sources) and not pipeline.is_paused(id)
            if not before or (reads and before[-1].lag != 0):
                return False
            if any((each.read, each.written, each.ready) != (now.read, now.written, now.ready) for each in before):
                return False
        return True

    def _measure_lag(self, pipelines: Sequence[Pipeline], lags: Lags) -> bool:
        """Fills in `lags`, in offsets, which needs no reading. Returns False while Kafka is unavailable."""
        names = {name for each in pipelines for node in each.published.nodes.values() for name in each.sources(node)}
        with suppress(ServiceUnavailable), kafka_errors():
            topics = fetch_offsets(self._kafka, pipelines, self._owned, names) if names else {}
            for name, topic in topics.items():
                for node, starts in topic.readers.items():
                    lags.setdefault((self._owned[name].pipeline_id, node), []).extend(
                        max(0, offsets.stop - max(offsets.start, starts[n]))
                        for n, offsets in topic.retained.ranges.items()
                    )
            return True
        return False

    def _evaluate(self, pipeline: Pipeline, node: Node, sample: Sample) -> None:
        """Adds the sample to the node's history, and updates the node's health and its number of copies."""
        observed = self._nodes[pipeline.id, node.id]
        observed.metrics.add(sample)
        if restarts := sample.memory_restarts - (observed.last.memory_restarts if observed.last else 0):
            self._queue_event(pipeline.id, node.id, "out_of_memory", _out_of_memory(node), restarts=restarts)
        kept_running = sample.copies and observed.last and observed.last.copies
        observed.history = compacted([*observed.history, sample]) if kept_running else [sample]
        earlier_stall = observed.health.stall
        observed.health = assess(observed.history, node.stalled_after)
        stall = observed.health.stall
        if stall and not earlier_stall:
            reason = tr("lag and no progress for {seconds:.0f} s", seconds=stall.seconds)
            self._queue_event(pipeline.id, node.id, "stalled", join(": ", filter(None, [reason, stall.error])))
        elif earlier_stall and not stall and sample.copies and sample.lag is not None:
            reason = tr("after a stall of {seconds:.0f} s", seconds=earlier_stall.seconds)
            self._queue_event(pipeline.id, node.id, "recovered", reason)
        if not self._runner.scales:
            self._scale(pipeline, node, observed)

    def _scale(self, pipeline: Pipeline, node: Node, observed: NodeObservations) -> None:
        ref, paused = NodeRef(pipeline.name, node.id), pipeline.is_paused(node.id)
        before = observed.scaling = observed.scaling_for(node, paused, self._processes.scaled(ref))
        decision = None
        if not paused:
            bounds = Bounds(node.min_copies, node.max_copies, listens=node.endpoint is not None)
            observed.scaling, decision = decide(before, observed.history, bounds)
        copies = observed.scaling.copies
        self._processes.scale(ref, copies if copies > node.min_copies else None)
        if decision:
            detail = {"cause": decision.cause, "before": before.copies, "copies": copies}
            self._queue_event(pipeline.id, node.id, decision.kind, decision.reason, **detail)

    def _queue_event(self, pipeline_id: str, node: int, kind: Kind, reason: str, **detail: Any) -> None:
        if pipeline := self._pipelines.get(pipeline_id):
            log.info(f"{kind}: {reason}", pipeline=pipeline.name, node=node)
            self._pending_events.append(partial(self._events.record, pipeline_id, node, kind, reason, **detail))


def _out_of_memory(node: Node) -> str:
    if node.memory:
        size = format_size(node.memory)
        return tr("restarted for reaching its `memory` of {size}. Look for a leak, or raise `memory`", size=size)
    return tr("restarted for reaching the default memory limit. Look for a leak, or raise `memory`")
