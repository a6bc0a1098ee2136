"""Keeps a recent survey of each published Input's source, records its new warnings, and publishes its new tables.

A running copy reports its own surveys. For any other node they are made in threads, so a silent source delays nothing.
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from duto_controlplane.background import ControlLoop, Workers
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.pipeline.resolved import NodeKey, ResolvedNode
from duto_controlplane.publishing.pipelines import PipelineService
from duto_controlplane.publishing.surveys import Answer, Surveyor
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import join, tr
from duto_runtime import SourceTable, Survey

SURVEY_SECONDS = 15.0
"""The time between two surveys of a node that reports none, and between two attempts to publish its tables."""
_MAX_WORKERS = 8
_REPEAT_SECONDS = 86_400.0
"""A warning that Duto finds when it starts is no new event if the node has had it within this time."""


class SourceState(NamedTuple):
    warnings: list[str]
    retained_bytes: int | None = None


@dataclass
class _Watch:
    """Holds what is remembered about one published Input."""

    pipeline: Pipeline
    node: Node
    resolved: ResolvedNode
    recorded: set[str] | None = None
    """The warnings that are true and have had their event. None until the first survey."""
    publish_error: str | None = None
    publish_at: float = 0.0


class SourceWatch:
    def __init__(
        self, store: Store, secrets: Secrets, runner: Runner, surveyor: Surveyor, publisher: PipelineService
    ) -> None:
        self._store = store
        self._events = Events(store)
        self._secrets = secrets
        self._runner = runner
        self._surveyor = surveyor
        self._publisher = publisher
        self._revision: int | None = None
        self._watches: dict[NodeKey, _Watch] = {}
        self._surveys = Workers("survey", _MAX_WORKERS)
        self._publishes = Workers("add tables", _MAX_WORKERS)  # verbatim
        self.loop = ControlLoop("sources", self._iterate)

    def state(self, pipeline: Pipeline, node: int) -> SourceState:
        """Returns what the node's status shows of its source."""
        watch = self._watches.get((pipeline.id, node))
        answer = watch and self._surveyor.latest(watch.resolved)
        if not watch or not answer:
            return SourceState([])
        if answer.survey:
            return SourceState(_warnings(watch, answer.survey), answer.survey.retained_bytes)
        # A node that is not paused shows by its own state whether it reaches its source.
        unreachable = tr("its source could not be surveyed: {cause}", cause=answer.error)
        return SourceState([unreachable] if pipeline.is_paused(node) else [])

    def _iterate(self) -> bool:
        if (revision := self._store.revision()) != self._revision:
            self._refresh()
            self._revision = revision
        # The oldest answers come first, so that silent sources cannot keep the workers from the others.
        for watch in sorted(self._watches.values(), key=self._answer_time):
            self.loop.attempt(f"survey {watch.pipeline.name} n{watch.node.id}", self._step, watch)  # verbatim
        return True

    def _refresh(self) -> None:
        pipelines = Pipelines(self._store).all()
        nodes = [(each, node) for each in pipelines for node in each.published.nodes.values() if node.surveyed]
        secrets = self._secrets.values({name for _, node in nodes for name in node.secrets})
        watches = {}
        for pipeline, node in nodes:
            resolved = ResolvedNode.of(pipeline.name, pipeline.id, node, secrets)
            watch = watches[resolved.key] = self._watches.get(resolved.key) or _Watch(pipeline, node, resolved)
            if watch.pipeline.version != pipeline.version:
                watch.publish_at = 0.0
            watch.pipeline, watch.node, watch.resolved = pipeline, node, resolved
        self._watches = watches

    def _answer_time(self, watch: _Watch) -> float:
        answer = self._surveyor.latest(watch.resolved)
        return answer.time if answer else float("-inf")

    def _step(self, watch: _Watch) -> None:
        if reported := self._reported_survey(watch):
            self._surveyor.remember(watch.resolved, Answer(reported))
        elif time.monotonic() >= self._answer_time(watch) + SURVEY_SECONDS:
            self._surveys.start(watch.resolved.key, partial(self._surveyor.ask, watch.resolved))
        answer = self._surveyor.latest(watch.resolved)
        if answer and answer.survey:
            self._add_new_tables(watch, answer.survey)
            self._record_new_warnings(watch, answer.survey)

    def _reported_survey(self, watch: _Watch) -> Survey | None:
        """Returns a copy's survey, unless that copy still runs with earlier settings."""
        if watch.pipeline.is_paused(watch.node.id):
            return None
        reports = (each.report for each in self._runner.replicas(NodeRef(watch.pipeline.name, watch.node.id)))
        return next((each.survey for each in reports if each.settings_digest == watch.resolved.digest), None)

    def _add_new_tables(self, watch: _Watch, survey: Survey) -> None:
        routes = {topic.route for topic in watch.pipeline.published.targets(watch.node.id)}
        if not (tables := [table for table in survey.tables if table.route not in routes]):
            watch.publish_error = None
        elif time.monotonic() >= watch.publish_at:
            publish = partial(self._publish, watch, watch.pipeline, watch.node, tables)
            if self._publishes.start(watch.pipeline.id, publish):
                watch.publish_at = time.monotonic() + SURVEY_SECONDS

    def _publish(self, watch: _Watch, pipeline: Pipeline, node: Node, tables: list[SourceTable]) -> None:
        try:
            self._publisher.add_tables(pipeline, node, tables)
        except ApiError as error:
            causes = error.details.get("problems") or error.details.get("data_loss") or [error]
            watch.publish_error = tr(
                "new tables match its patterns, and Duto cannot publish their topics: {causes}",
                causes=join("; ", causes),
            )

    def _record_new_warnings(self, watch: _Watch, survey: Survey) -> None:
        warnings = _warnings(watch, survey)
        since = time.time() - (_REPEAT_SECONDS if watch.recorded is None else 0)
        for warning in warnings:
            if warning not in (watch.recorded or ()):
                self._events.warn(watch.pipeline.id, watch.node.id, warning, since)
        watch.recorded = set(warnings)


def _warnings(watch: _Watch, survey: Survey) -> list[str]:
    return [watch.publish_error, *survey.warnings] if watch.publish_error else survey.warnings
