"""Runs one verification of a pipeline: it compares each direct mirror, and may then repair them all."""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.pipeline.compiled import Node, VerifySpec
from duto_controlplane.pipeline.document import Verify
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.mirrors import TypedNode, why_not_verifiable
from duto_controlplane.pipeline.parsing import stored_traits
from duto_controlplane.planning.workloads import blocking_report, build_spec
from duto_controlplane.publishing.facts import FactCollector
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.verifications import OutputResult, TableResult, Verification
from duto_controlplane.verifications.process import ComparisonProcess
from duto_controlplane.verifications.writers import topics_without_deletes
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.duration import Duration, seconds
from duto_runtime.sdk.spec import KAFKA_FILE
from duto_runtime.verification.protocol import MAX_EXAMPLES, MAX_REPAIRS, Command, Request, TableReport


class VerifyOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    node: int | None = Field(None, ge=0, lt=2**31, description="Verifies only this Output.")  # verbatim
    repair: bool = Field(False, description="Sends the keys that differ through the Input again.")  # verbatim
    examples: int = Field(  # verbatim
        1000, ge=0, le=MAX_EXAMPLES, description="The most rows to name for each table."
    )
    rows_per_second: int | None = Field(  # verbatim
        None, ge=1, lt=2**31, description="Limits the load on the source, in place of the Output's own setting."
    )
    timeout: Duration | None = Field(  # verbatim
        None, description="The longest wait for the nodes to catch up, in place of the Output's own setting."
    )


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The parts of the platform that a run uses."""

    store: Store
    pipelines: Pipelines
    secrets: Secrets
    owned: OwnedResources
    cluster: Cluster
    runner: Runner
    processes: ProcessReconciler
    locks: PipelineLocks
    facts: FactCollector
    node_environment: Mapping[str, str]


def refusal(pipeline: Pipeline, node: Node) -> str | None:
    """Returns why a published node cannot be verified, or None if it is a direct mirror."""
    output, *inputs = (TypedNode(each.id, each.type, stored_traits(each)) for each in _path(pipeline, node))
    return why_not_verifiable(output, inputs)


def _path(pipeline: Pipeline, output: Node) -> list[Node]:
    """Returns the Output, and then the nodes that it reads."""
    published = pipeline.published
    return [output, *(published.nodes[id] for id in sorted({published.topics[name].node for name in output.sources}))]


class Run:
    """Its `verification` is replaced whenever it advances, so another thread may read it."""

    def __init__(
        self, environment: Environment, pipeline: Pipeline, options: VerifyOptions, verification: Verification
    ) -> None:
        self._env, self._options = environment, options
        self.pipeline, self.verification = pipeline, verification
        self.cancelled = threading.Event()
        self.finished = threading.Event()
        nodes = pipeline.published.nodes
        chosen = (
            [node for node in nodes.values() if node.destination] if options.node is None else [nodes[options.node]]
        )
        self.refusals = {node.id: reason for node in chosen if (reason := refusal(pipeline, node))}
        self.mirrors = [node for node in chosen if node.id not in self.refusals]
        self._tables: dict[int, list[TableReport]] = {}
        self._errors: dict[int, str] = {}
        self._no_deletes: dict[str, str] = {}
        self._children: dict[int, ComparisonProcess] = {}

    def execute(self) -> None:
        with ExitStack() as stack:
            for node in self.mirrors:
                if reason := self._obstacle(node):
                    self._errors[node.id] = reason
                    continue
                child = self._children[node.id] = ComparisonProcess(self._env.node_environment)
                stack.enter_context(closing(child))
                self._step(node, self._request(node), partial(self._obstacle, node))
                if not self._needs_repair(node):
                    child.close()
            self._no_deletes = self._find_other_writers()
            if damaged := list(filter(self._needs_repair, self.mirrors)):
                self._repair(damaged)

    def fail(self, reason: str) -> None:
        self._errors = dict.fromkeys((node.id for node in self.mirrors), reason)

    def result(self) -> Verification:
        tables = [self._table_result(table) for reports in self._tables.values() for table in reports]
        outputs = [
            *(OutputResult(node=id, state="refused", reason=reason) for id, reason in self.refusals.items()),
            *(OutputResult(node=id, state="failed", reason=reason) for id, reason in self._errors.items()),
            *(OutputResult(node=node.id, state="compared") for node in self.mirrors if node.id not in self._errors),
        ]
        return self.verification.model_copy(
            update={
                "ok": not self._errors and not any(table.error or table.differences for table in tables),
                "tables": sorted(tables, key=lambda table: (table.node, table.table)),
                "outputs": sorted(outputs, key=lambda output: output.node),
                "progress": None,
            }
        )

    def _table_result(self, report: TableReport) -> TableResult:
        result = TableResult.model_validate(report, from_attributes=True)
        if report.extra and (reason := self._no_deletes.get(report.topic)):
            result.note = tr("a repair deletes no extra row, because {reason}", reason=reason)
        elif result.differences and sum(each.resent for each in self._tables[report.node]) >= MAX_REPAIRS:
            result.note = tr("one repair sends at most {limit:,} keys. Repair again", limit=MAX_REPAIRS)
        return result

    def _request(self, output: Node) -> Request:
        env, options, settings = self._env, self._options, output.verify or VerifySpec.of(Verify.model_validate({}))
        path, owned = _path(self.pipeline, output), env.owned.topics(self.pipeline.name)
        output_spec, *input_specs = (build_spec(self.pipeline, node, owned) for node in path)
        secrets = env.secrets.values({name for node in path for name in node.secrets})
        return Request(
            output=output_spec,
            inputs=input_specs,
            secrets=secrets | {KAFKA_FILE: json.dumps(dict(env.cluster.settings))},
            examples=options.examples,
            rows_per_second=options.rows_per_second or settings.rows_per_second,
            timeout=seconds(options.timeout) if options.timeout else settings.timeout,
        )

    def _step(self, node: Node, step: Request | Command, obstacle: Callable[[], str | None]) -> None:
        show = partial(self._show, node)
        update = self._children[node.id].run(step, show, obstacle)
        if update.done:
            self._tables[node.id] = update.tables
        # A node that stopped or was replaced at the last moment may have made the result wrong.
        if error := obstacle() or update.error:
            self._errors[node.id] = error

    def _show(self, node: Node, progress: str) -> None:
        text = tr("n{node}: {progress}", node=node.id, progress=progress)
        self.verification = self.verification.model_copy(update={"progress": text})

    def _obstacle(self, output: Node) -> str | None:
        """Returns why the comparison can give no answer now, if something shows that."""
        if self.cancelled.is_set():
            return tr("the verification was stopped")
        name, pipeline = self.pipeline.name, self._env.pipelines.find(self.pipeline.name)
        if pipeline is None or pipeline.id != self.pipeline.id:
            return tr("the pipeline was deleted")
        owned = self._env.owned.topics(name)
        for node in _path(self.pipeline, output):
            current = pipeline.published.nodes.get(node.id)
            if current is None or (current.config, current.generation) != (node.config, node.generation):
                return tr("a new version has changed n{node}. Verify again", node=node.id)
            if pipeline.is_paused(node.id):
                return tr("n{node} is paused. Start it with: duto resume {name} {node}", node=node.id, name=name)
            reports = [replica.report for replica in self._env.runner.replicas(NodeRef(name, node.id))]
            blocking = blocking_report(self.pipeline, node, owned)
            for report in filter(None, [*reports, blocking]):
                if report.state == "failing":
                    return tr("n{node} is failing: {error}", node=node.id, error=report.error or "")
                if report.activity and report.activity.swap_pending:
                    return tr("n{node} is reloading its tables. Verify it after the swap", node=node.id)
            if blocking:
                return tr("n{node} is waiting for its topics. Verify again in a moment", node=node.id)
        return None

    def _needs_repair(self, node: Node) -> bool:
        differs = any(table.differences for table in self._tables.get(node.id, ()))
        return self._options.repair and differs and node.id not in self._errors

    def _find_other_writers(self) -> dict[str, str]:
        tables = [table for reports in self._tables.values() for table in reports]
        if not any(table.extra for table in tables):
            return {}
        pipeline, own = self.pipeline, self.pipeline.published
        facts = self._env.facts.with_shared_destinations(pipeline, own, Facts(published=own))
        published = {each.name: each.published for each in self._env.pipelines.all()} | {pipeline.name: own}
        mirrors = [node.id for node in own.nodes.values() if not refusal(pipeline, node)]
        return topics_without_deletes(pipeline.name, published, facts.shared_destinations, tables, mirrors)

    def _repair(self, outputs: list[Node]) -> None:
        env, name = self._env, self.pipeline.name
        tables = [table for node in outputs for table in self._tables[node.id]]
        repairable = [t for t in tables if t.missing or t.different or (t.extra and t.topic not in self._no_deletes)]
        outputs = [node for node in outputs if any(table.node == node.id for table in repairable)]
        if not outputs:
            return
        self._show(outputs[0], tr("stopping its Input for a moment, to give it the keys"))
        # The lock keeps a new version from changing the generation that the requests are written for.
        inputs = {NodeRef(name, table.input) for table in repairable}
        with env.locks.of(name), env.processes.keep_stopped(inputs) as stopped:
            with env.store.write(quiet=True) as connection:
                counts = [
                    {field: getattr(table, field) for field in ("node", "table", "missing", "extra", "different")}
                    for table in repairable
                ]
                actor = self.verification.started_by or ""
                record_audit(
                    connection, actor, "pipeline.repair", name, verification=self.verification.id, tables=counts
                )
            for node in outputs:
                not_stopped = None if stopped else tr("its Input must stop for a moment, and has not. Repair again")
                if reason := self._obstacle(node) or not_stopped:
                    self._errors[node.id] = reason
                else:
                    self._step(node, Command("repair", list(self._no_deletes)), lambda: None)
        for node in outputs:
            if node.id not in self._errors:
                self._step(node, Command("recheck"), partial(self._obstacle, node))
