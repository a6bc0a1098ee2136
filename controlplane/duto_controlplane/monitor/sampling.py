"""The thread that samples every published node, scales it, and records what it decides."""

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
from duto_controlplane.monitor import health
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
from duto_i18n import tr
from duto_runtime.sdk.memory import in_words

log = structlog.get_logger()

_LOOK_SECONDS = 1.5
"""The least between two looks at a pipeline. Passes come a second apart, so it makes two."""
_QUIET_LOOK_SECONDS = 3.5
_QUIET_SURVEY_SECONDS = 30.0
"""Kafka is not asked about a pipeline that has no lag and has written nothing, but others may write to its topics."""

Lags = dict[tuple[str, int], list[int]]
"""By pipeline id and node, the unread offsets of each partition."""


@dataclass
class Watched:
    totals: Totals = field(default_factory=Totals)
    history: list[Sample] = field(default_factory=list)
    trail: MetricsHistory = field(default_factory=MetricsHistory)
    vitals: health.Vitals = field(default_factory=health.Vitals)
    scaling: Scaling | None = None
    least: int | None = None
    """The `scale.min` that `scaling` began from."""
    config: Mapping[str, Any] | None = None
    """That with which `scaling` measured."""
    warnings: dict[int, list[tuple[str, float]]] = field(default_factory=dict)
    """By slot, those of its copy's last answer, each with the time at which that copy started."""

    @property
    def last(self) -> Sample | None:
        return next(reversed(self.history), None)

    def new_warnings(self, replicas: Sequence[Replica]) -> list[tuple[str, float]]:
        found = []
        for slot, report in ((each.slot, each.report) for each in replicas):
            if report.activity:
                now = [(text, report.activity.started) for text in (*report.earlier_warnings, report.warning) if text]
                found += [each for each in now if each not in self.warnings.get(slot, ())]
                self.warnings[slot] = now
        return found

    def scaling_for(self, node: Node, paused: bool, copies: int) -> Scaling:
        """What still holds of `scaling`. `copies` count only where nothing is remembered."""
        state = self.scaling or Scaling(max(node.min_copies, copies))
        if paused or self.least not in (None, node.min_copies):
            state = Scaling(node.min_copies)
        elif self.config not in (None, node.config):
            state = Scaling(state.copies)
        self.least, self.config = node.min_copies, node.config
        return state


@dataclass
class _Turn:
    look_at: float = 0.0
    survey_at: float = 0.0


class Monitor:
    def __init__(self, store: Store, kafka: Kafka, runner: Runner, processes: ProcessReconciler) -> None:
        self._store = store
        self._events = Events(store)
        self._kafka = kafka
        self._runner = runner
        self._processes = processes
        self._revision: int | None = None
        self._pipelines: dict[str, Pipeline] = {}
        self._owned: Mapping[str, OwnedTopic] = {}
        self._turns: dict[str, _Turn] = {}
        self._nodes: dict[tuple[str, int], Watched] = {}
        self._unrecorded: deque[Callable[[], None]] = deque(maxlen=10_000)
        self.loop = ControlLoop("monitor", self._pass)

    def watched(self, pipeline: Pipeline, node: int) -> Watched:
        return self._nodes.get((pipeline.id, node)) or Watched()

    def _pass(self) -> bool:
        try:
            if (revision := self._store.revision()) != self._revision:
                self._refresh()
                self._revision = revision
        finally:
            # While the store is away, nodes are still scaled, and their events wait.
            now = time.monotonic()
            self._look([self._pipelines[id] for id, turn in self._turns.items() if now >= turn.look_at])
            for spec, slot, cause in self._runner.hangs():
                self._note(spec.pipeline_id, spec.node, "hung", cause, slot=slot)
        while self._unrecorded:
            self.loop.attempt(tr("record an event"), self._unrecorded[0])
            self._unrecorded.popleft()
        return True

    def _refresh(self) -> None:
        pipelines = {each.id: each for each in Pipelines(self._store).all() if each.version}
        self._owned = OwnedResources(self._store).topics()
        self._nodes = {
            (id, node): self.watched(each, node) for id, each in pipelines.items() for node in each.published.nodes
        }
        self._turns = {
            id: self._turns[id] if each == self._pipelines.get(id) else _Turn() for id, each in pipelines.items()
        }
        self._pipelines = pipelines

    def _look(self, pipelines: Sequence[Pipeline]) -> None:
        samples: dict[str, dict[int, Sample]] = {each.id: {} for each in pipelines}
        for each in pipelines:
            for id in each.published.nodes:
                self.loop.attempt(
                    tr("sample {name} n{id}", name=each.name, id=id), self._sample, each, id, samples[each.id]
                )
        now = time.monotonic()
        busy = {each.id for each in pipelines if not self._is_quiet(each, samples[each.id])}
        running = {each.id for each in pipelines if not all(map(each.is_paused, each.published.nodes))}
        asked = {id for id in running if id in busy or now >= self._turns[id].survey_at}
        lags: Lags = {}
        measured = self.loop.attempt(tr("measure lag"), self._measure, [self._pipelines[id] for id in asked], lags)
        for pipeline in pipelines:
            turn = self._turns[pipeline.id]
            pause = _LOOK_SECONDS if pipeline.id in busy else _QUIET_LOOK_SECONDS
            turn.look_at = now + (pause if pipeline.id in running else float("inf"))
            if pipeline.id in asked:
                turn.survey_at = now + _QUIET_SURVEY_SECONDS
            for id, sample in samples[pipeline.id].items():
                node = pipeline.published.nodes[id]
                if node.sources and not pipeline.is_paused(id) and (measured or pipeline.id not in asked):
                    behind = lags.get((pipeline.id, id), [])
                    sample = replace(sample, lag=sum(behind), partitions_behind=sum(map(bool, behind)))
                self.loop.attempt(
                    tr("judge {pipeline} n{id}", pipeline=pipeline.name, id=id), self._judge, pipeline, node, sample
                )

    def _sample(self, pipeline: Pipeline, node: int, into: dict[int, Sample]) -> None:
        ref, watched = NodeRef(pipeline.name, node), self._nodes[pipeline.id, node]
        replicas = [] if pipeline.is_paused(node) else self._runner.replicas(ref)
        copies = self._processes.copies(ref)
        if copies and self._runner.scales:
            copies = max(copies, len(replicas))
        for warning, started in watched.new_warnings(replicas):
            self._unrecorded.append(partial(self._events.warn, pipeline.id, node, warning, since=started))
        into[node] = watched.totals.sample(time.monotonic(), copies, replicas)

    def _is_quiet(self, pipeline: Pipeline, samples: Mapping[int, Sample]) -> bool:
        """No node that runs has lag, and none has done anything since the look before the last."""
        for id, now in samples.items():
            before = self._nodes[pipeline.id, id].history[-2:]
            reads = bool(pipeline.published.nodes[id].sources) and not pipeline.is_paused(id)
            if not before or (reads and before[-1].lag != 0):
                return False
            if any((each.read, each.written, each.ready) != (now.read, now.written, now.ready) for each in before):
                return False
        return True

    def _measure(self, pipelines: Sequence[Pipeline], lags: Lags) -> bool:
        """Fills in `lags`, in offsets, which costs no reading. False while Kafka is away."""
        names = {name for each in pipelines for node in each.published.nodes.values() for name in each.sources(node)}
        with suppress(ServiceUnavailable), kafka_errors():
            for name, topic in (fetch_offsets(self._kafka, pipelines, self._owned, names) if names else {}).items():
                for node, starts in topic.readers.items():
                    lags.setdefault((self._owned[name].pipeline_id, node), []).extend(
                        max(0, span.stop - max(span.start, starts[n])) for n, span in topic.extent.spans.items()
                    )
            return True
        return False

    def _judge(self, pipeline: Pipeline, node: Node, sample: Sample) -> None:
        watched, paused = self._nodes[pipeline.id, node.id], pipeline.is_paused(node.id)
        watched.trail.add(sample)
        if restarts := sample.memory_restarts - (watched.last.memory_restarts if watched.last else 0):
            limit = f"its `memory` of {in_words(node.memory)}" if node.memory else tr("the default memory limit")
            reason = tr("restarted for reaching {limit}. Look for a leak, or raise `memory`", limit=limit)
            self._note(pipeline.id, node.id, "out_of_memory", reason, restarts=restarts)
        ran = sample.copies and watched.last and watched.last.copies
        watched.history = health.trimmed([*watched.history, sample]) if ran else [sample]
        before, watched.vitals = watched.vitals, health.vitals(watched.history, node.stalled_after)
        if (stall := watched.vitals.stall) and not before.stall:
            reason = f"lag and no progress for {stall.seconds:.0f} s" + (f": {stall.error}" if stall.error else "")
            self._note(pipeline.id, node.id, "stalled", reason)
        elif before.stall and not stall and sample.copies and sample.lag is not None:
            self._note(
                pipeline.id, node.id, "recovered", tr("after a stall of {seconds:.0f} s", seconds=before.stall.seconds)
            )
        if self._runner.scales:
            return
        ref = NodeRef(pipeline.name, node.id)
        state, decision = watched.scaling_for(node, paused, self._processes.scaled(ref)), None
        watched.scaling = state
        if not paused:
            bounds = Bounds(node.min_copies, node.max_copies, listens=node.endpoint is not None)
            watched.scaling, decision = decide(state, watched.history, bounds)
        copies = watched.scaling.copies
        self._processes.scale(ref, copies if copies > node.min_copies else None)
        if decision:
            detail = {"cause": decision.cause, "before": state.copies, "copies": copies}
            self._note(pipeline.id, node.id, decision.kind, decision.reason, **detail)

    def _note(self, pipeline_id: str, node: int, kind: Kind, reason: str, **detail: Any) -> None:
        if pipeline := self._pipelines.get(pipeline_id):
            log.info(f"{kind}: {reason}", pipeline=pipeline.name, node=node)
            self._unrecorded.append(partial(self._events.record, pipeline_id, node, kind, reason, **detail))
