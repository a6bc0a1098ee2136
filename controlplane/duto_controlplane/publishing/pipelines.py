"""Takes a pipeline from its draft, through a plan, to a published version."""

import hmac
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.errors import Conflict, Invalid, Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplayScope, Topic
from duto_controlplane.pipeline.document import with_suffixes
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import repartitioned_topics
from duto_controlplane.pipeline.parsing import ParsedPipeline, parse_pipeline
from duto_controlplane.pipeline.patterns import with_assumed_tables, with_found_tables, with_published_tables
from duto_controlplane.pipeline.progress import describe_scope
from duto_controlplane.pipeline.validate import has_too_many_partitions, validate
from duto_controlplane.planning.compile import compile_pipeline
from duto_controlplane.planning.destinations import (
    delivered_feeds,
    outputs_found_empty,
    outputs_to_query,
    with_unverified_flags,
)
from duto_controlplane.planning.plan import Plan, handovers, plan, removal_losses
from duto_controlplane.planning.replays import find_replays
from duto_controlplane.publishing.connection_checks import ConnectionChecker
from duto_controlplane.publishing.drain import drained
from duto_controlplane.publishing.facts import FactCollector
from duto_controlplane.publishing.replay_offsets import PartialReplay, ReplayOffsets
from duto_controlplane.publishing.surveys import NO_SURVEYS, PlanSurveys, Surveyor
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.pipelines import Pipeline, Pipelines, require_node
from duto_controlplane.store.versioned import Document
from duto_deploy.runner import NodeRef
from duto_i18n import plain, tr
from duto_runtime import SourceTable, Survey
from duto_runtime.sdk.nodetype import installed_types

DUTO = "duto"
"""The author of what Duto does by itself, in versions and in the audit log."""
_TABLES_IN_NOTE = 5
_INVALID_NAME = {"pipeline": tr("this cannot name a pipeline"), "project": tr("this cannot name a project")}


class VersionNote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: str | None = Field(None, max_length=2000, pattern=r"^[^\x00]*$")


class PublishOptions(VersionNote):
    """Holds the options of a request to publish, roll back or replay."""

    allow_data_loss: bool = False
    plan_id: str | None = Field(None, description=tr("Publish only if the plan is still the one that was read."))


@dataclass(frozen=True)
class Proposal:
    """Holds a version that could be published, with its plan."""

    compiled: CompiledPipeline
    plan: Plan
    queried_outputs: set[int]
    """The Outputs whose destinations were asked what they hold."""
    empty_outputs: set[int]
    """The Outputs whose replays are safe only while their destinations stay empty."""


@dataclass(frozen=True, kw_only=True)
class PipelineService:
    """Saves, plans, publishes, rolls back, replays and deletes pipelines."""

    store: Store
    pipelines: Pipelines
    processes: ProcessReconciler
    locks: PipelineLocks
    settle: Callable[[str], None]
    """Waits briefly for the reconciler to act on a change to the named pipeline."""
    facts: FactCollector
    replay_offsets: ReplayOffsets
    connections: ConnectionChecker
    surveyor: Surveyor

    @property
    def stored(self) -> Pipelines:
        """The drafts and versions, under the name that the routes shared with projects use."""
        return self.pipelines

    def get(self, name: str) -> Pipeline:
        return self.pipelines.get(name)

    def save_draft(self, name: str, document: Document, expected: list[str] | None, actor: str) -> Document:
        """Saves the draft, which may be incomplete. `expected` lists the ETags that the old draft may have."""
        draft = _named_pipeline(name, document)
        self.pipelines.save_draft(name, draft, _draft_topics(parse_pipeline(draft, installed_types())), expected, actor)
        self.settle(name)
        return draft

    def outline(self, name: str) -> tuple[list[Topic], list[int]]:
        """Returns the draft's topics that are known without a survey, and the nodes whose patterns may add more."""
        pipeline = self.pipelines.get(name)
        parsed = _parse_draft(pipeline)
        return _draft_topics(parsed), [id for id, node in parsed.nodes.items() if node.traits.patterns]

    def problems(self, name: str) -> list[Problem]:
        """Validates the draft, without connecting to any source."""
        pipeline = self.pipelines.get(name)
        parsed = _parse_draft(pipeline)
        return validate(with_assumed_tables(parsed), self.facts.collect(pipeline, parsed))

    def plan(self, name: str, *, may_survey: bool) -> Plan:
        pipeline = self.pipelines.get(name)
        surveys = self.surveyor.for_plan(pipeline, pipeline.draft, may_connect=may_survey)
        return self._propose(pipeline, pipeline.draft, surveys=surveys).plan

    def plan_document(self, name: str, document: Document, actor: str) -> Plan:
        """Returns the plan that the draft would have if it were this document."""
        draft = _named_pipeline(name, document)
        pipeline = self.pipelines.find(name) or Pipeline.empty(name)
        surveys = self.surveyor.for_plan(pipeline, draft)
        self._audit_connections(name, {*surveys.answers, *surveys.errors}, actor)
        proposal = self._propose(replace(pipeline, draft=draft), draft, surveys=surveys)
        self._audit_connections(name, proposal.queried_outputs, actor)
        return proposal.plan

    def plan_rollback(self, name: str, number: int, *, may_survey: bool) -> Plan:
        pipeline = self.pipelines.get(name)
        document = self._rollback_document(pipeline, number)
        surveys = self.surveyor.for_plan(pipeline, document, may_connect=may_survey)
        return self._propose(pipeline, document, surveys=surveys).plan

    def plan_replay(self, name: str, node: int, suffix: str | None, scope: ReplayScope | None) -> Plan:
        pipeline = self.pipelines.get(name)
        document, _ = self._replay_document(pipeline, node, suffix)
        return self._propose(pipeline, document, PartialReplay(node, scope) if scope else None).plan

    def publish(self, name: str, options: PublishOptions, actor: str) -> Plan:
        with self._locked(name) as pipeline:
            surveys = self.surveyor.for_plan(pipeline, pipeline.draft)
            return self._commit(pipeline, pipeline.draft, options, actor, "pipeline.publish", surveys=surveys)

    def roll_back(self, name: str, number: int, options: PublishOptions, actor: str) -> Plan:
        """Publishes an earlier version's document as a new version."""
        with self._locked(name) as pipeline:
            document = self._rollback_document(pipeline, number)
            note = f"Roll back to version {number}"  # verbatim
            surveys = self.surveyor.for_plan(pipeline, document)
            return self._commit(pipeline, document, options, actor, "pipeline.rollback", note, surveys=surveys)

    def add_tables(self, planned: Pipeline, node: Node, tables: Sequence[SourceTable]) -> None:
        """Publishes the current version again, with topics for more tables that the node's patterns select.

        It does nothing if another version has been published since `planned`, and raises rather than lose data.
        """
        with self._locked(planned.name) as pipeline:
            if (pipeline.id, pipeline.version) != (planned.id, planned.version):
                return
            document = self.pipelines.version(pipeline, pipeline.version or 0).document
            shown = ", ".join(f"{table.schema}.{table.name}" for table in tables[:_TABLES_IN_NOTE])
            more = f" and {len(tables) - _TABLES_IN_NOTE} more" if len(tables) > _TABLES_IN_NOTE else ""  # verbatim
            note = f"Add {shown}{more}, found by a pattern of n{node.id}"  # verbatim
            surveys = PlanSurveys({node.id: Survey(tables=[*node.found_tables, *tables])}, {}, keeps_retired=True)
            self._commit(pipeline, document, PublishOptions(), DUTO, "pipeline.add_tables", note, surveys=surveys)

    def replay(
        self, name: str, node: int, suffix: str | None, scope: ReplayScope | None, options: PublishOptions, actor: str
    ) -> Plan:
        """Publishes the current version again with a new group suffix for one node, and sets that in the draft too."""
        with self._locked(name) as pipeline:
            document, suffixes = self._replay_document(pipeline, node, suffix)
            subject = f"n{node} {describe_scope(scope)}" if scope else f"n{node}"
            note = f"Replay {subject} as {suffixes[node]}"  # verbatim
            partial = PartialReplay(node, scope) if scope else None
            with self._stopped_for_table_replay(pipeline, document, partial, options):
                return self._commit(pipeline, document, options, actor, "pipeline.replay", note, suffixes, partial)

    def delete(self, name: str, allow_data_loss: bool, actor: str) -> None:
        """Deletes the pipeline. The guards treat that as publishing a version with no nodes."""
        empty = CompiledPipeline(name=name)
        with self._locked(name) as pipeline:
            facts = self.facts.read_topic_facts(pipeline) if pipeline.version else Facts(published=empty)
            losses = list(removal_losses(empty, facts))
            _require_consent(losses, allow_data_loss)
            # Without consent, the topics are drained and checked again, since messages may have arrived meanwhile.
            drain = nullcontext(losses) if allow_data_loss else drained(self.processes, self.facts, pipeline, empty, [])
            with drain as final_losses:
                _require_consent(final_losses, allow_data_loss)
                self.pipelines.delete(pipeline, _for_audit_log(final_losses), actor, delivered_feeds(facts))

    def _audit_connections(self, name: str, nodes: set[int], actor: str) -> None:
        """Records, like a check, that secrets were sent to the addresses in an unsaved document."""
        if nodes:
            with self.store.write() as connection:
                record_audit(connection, actor, "pipeline.check", name, nodes=sorted(nodes))

    @contextmanager
    def _locked(self, name: str) -> Iterator[Pipeline]:
        """Yields the pipeline under its lock, and afterwards waits for the reconciler to act on the change."""
        with self.locks.of(name):
            yield self.pipelines.get(name)
        self.settle(name)

    @contextmanager
    def _stopped_for_table_replay(
        self, pipeline: Pipeline, document: Document, partial: PartialReplay | None, options: PublishOptions
    ) -> Iterator[None]:
        """Stops the node for a replay of one table, so that its other tables continue exactly where it stopped."""
        if partial is None or partial.scope.table is None:
            yield
            return
        # The plan is checked first, so that a replay that is refused stops nothing.
        _require_approval(self._propose(pipeline, document, partial).plan, options)
        with self.processes.keep_stopped([NodeRef(pipeline.name, partial.node)]) as stopped:
            if not stopped:
                message = tr("n{node} must stop for a moment, and has not stopped yet. Try again", node=partial.node)
                raise Conflict(message)
            yield

    def _propose(
        self,
        pipeline: Pipeline,
        document: Document,
        partial: PartialReplay | None = None,
        surveys: PlanSurveys = NO_SURVEYS,
    ) -> Proposal:
        """Validates, compiles and plans a document against the current facts. Raises `Invalid`."""
        parsed = with_found_tables(parse_pipeline(document, installed_types()), pipeline.published, surveys.answers)
        retained = _draft_topics(_parse_draft(pipeline))
        retained += pipeline.published.retired_topics.values() if surveys.keeps_retired else ()
        facts = self.facts.collect(replace(pipeline, draft_topics=retained), parsed)
        facts = replace(facts, surveys=surveys.answers, survey_errors=surveys.errors)
        if problems := validate(parsed, facts):
            raise Invalid(problems)
        if partial:
            facts = self.replay_offsets.with_partial_replay(pipeline, parsed, facts, partial)
        compiled = compile_pipeline(parsed, facts)
        if any(find_replays(parsed, compiled, facts)):
            facts = self.facts.with_shared_destinations(pipeline, compiled, facts)
        if queried := outputs_to_query(parsed, compiled, facts):
            facts = self.connections.with_holdings(pipeline, parsed, facts, queried)
            compiled = with_unverified_flags(parsed, compiled, facts)
        planned = plan(document, parsed, compiled, facts)
        # The id hashes the document. Without a key, a viewer could use it to test guesses at a password in there.
        planned.plan_id = hmac.new(self.store.identity().encode(), planned.plan_id.encode(), "sha256").hexdigest()[:16]
        return Proposal(compiled, planned, queried, outputs_found_empty(planned.replays, parsed, compiled, facts))

    def _commit(
        self,
        pipeline: Pipeline,
        document: Document,
        options: PublishOptions,
        actor: str,
        action: str,
        default_note: str = "",
        draft_suffixes: dict[int, str] | None = None,
        partial: PartialReplay | None = None,
        surveys: PlanSurveys = NO_SURVEYS,
    ) -> Plan:
        """Plans the document, drains the topics that need it, and stores the new version if the options allow it."""
        proposal = self._propose(pipeline, document, partial, surveys)
        _require_approval(proposal.plan, options)
        compiled, accepted = proposal.compiled, proposal.plan.data_loss
        with drained(self.processes, self.facts, pipeline, compiled, accepted, proposal.empty_outputs) as new_losses:
            # The nodes ran on between the plan and the drain, so these parts of the plan may be out of date.
            must_plan_again = (
                new_losses  # Some readers did not catch up in time.
                or proposal.empty_outputs  # A destination that was empty may have been written to.
                or handovers(compiled, pipeline.published)  # `start: latest` must be where the old readers ended.
                or repartitioned_topics(compiled, pipeline.published)  # A topic that was empty may hold messages.
            )
            if must_plan_again:
                proposal = self._propose(pipeline, document, partial, surveys)
                _require_approval(proposal.plan, options)
            self.pipelines.publish(
                pipeline,
                document,
                proposal.compiled,
                actor=actor,
                action=action,
                note=options.note or default_note,
                losses=_for_audit_log(proposal.plan.data_loss),
                draft_suffixes=draft_suffixes or {},
            )
        return proposal.plan

    def _rollback_document(self, pipeline: Pipeline, number: int) -> Document:
        """Returns an earlier version's document with the current group suffixes, so that a rollback replays nothing."""
        document = self.pipelines.version(pipeline, number).document
        has_suffix = {node["id"] for node in document["nodes"] if node.get("group_suffix") is not None}
        current = pipeline.published.nodes.values()
        return with_suffixes(document, {node.id: node.group_suffix for node in current if node.id in has_suffix})

    def _replay_document(self, pipeline: Pipeline, node: int, suffix: str | None) -> tuple[Document, dict[int, str]]:
        """Returns the published document with a new group suffix for this node, and that suffix by node id."""
        require_node(pipeline, node)
        published = pipeline.published.nodes[node]
        if published.endpoint:
            message = tr(
                "n{node} is sent its messages, and has nothing to read again. Replay a node that reads it", node=node
            )
            raise Conflict(message)
        if suffix == published.group_suffix:
            message = tr("n{node} already has the suffix {suffix}. Give another, or none", node=node, suffix=suffix)
            raise Conflict(message)
        suffixes = {node: suffix or self._next_suffix(pipeline, node)}
        return with_suffixes(self.pipelines.version(pipeline, pipeline.version or 0).document, suffixes), suffixes

    def _next_suffix(self, pipeline: Pipeline, node: int) -> str:
        """Returns a suffix like `v3`, with a higher number than any that the node has had."""
        used = {
            version.nodes[node].group_suffix for version in self.pipelines.history(pipeline) if node in version.nodes
        }
        numbers = (int(suffix[1:]) for suffix in used if re.fullmatch(r"v\d{1,9}", suffix))
        return f"v{max(numbers, default=1) + 1}"


def named_draft(
    name: str, document: Document, kind: Literal["pipeline", "project"], broken_rule: str | None
) -> Document:
    """Returns the document with `name` as its first key. Raises `Invalid` for a bad name, or for another one inside.

    The caller checks the name itself, and passes the rule for names as `broken_rule` if the name breaks it.
    """
    if broken_rule:
        raise Invalid([Problem(code="invalid_name", path="name", message=_INVALID_NAME[kind], hint=broken_rule)])
    if document.get("name") is not None and str(document["name"]) != name:
        if kind == "pipeline":
            message = tr('the document names another pipeline than "{name}"', name=name)
            hint = tr("A name never changes: make a new pipeline")
        else:
            message = tr('the document names another project than "{name}"', name=name)
            hint = tr("A name never changes: make a new project")
        raise Invalid([Problem(code="invalid_name", path="name", message=message, hint=hint)])
    return {"name": name} | document | {"name": name}


def _named_pipeline(name: str, document: Document) -> Document:
    return named_draft(name, document, "pipeline", None if names.is_pipeline_name(name) else names.NAME_RULE)


def _parse_draft(pipeline: Pipeline) -> ParsedPipeline:
    return with_published_tables(parse_pipeline(pipeline.draft, installed_types()), pipeline.published)


def _draft_topics(parsed: ParsedPipeline) -> list[Topic]:
    """Returns a draft's topics. A draft with too many partitions gets none."""
    return [] if has_too_many_partitions(parsed) else parsed.topics()


def _require_approval(planned: Plan, options: PublishOptions) -> None:
    """Raises unless this is the plan that the user read, and the user has consented to any loss in it."""
    if options.plan_id not in (None, planned.plan_id):
        raise Conflict(tr("the plan has changed since you read it. Plan again"), code="stale_plan", plan=planned)
    _require_consent(planned.data_loss, options.allow_data_loss, plan=planned)


def _require_consent(losses: list[Problem], allow_data_loss: bool, **details: object) -> None:
    if losses and not allow_data_loss:
        message = tr("this would lose or repeat data. To go ahead all the same, set allow_data_loss")
        raise Conflict(message, code="data_loss", data_loss=losses, **details)


def _for_audit_log(losses: list[Problem]) -> list[str]:
    return [plain(str(loss)) for loss in losses]
