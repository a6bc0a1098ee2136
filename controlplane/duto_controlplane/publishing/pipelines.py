"""Takes a pipeline from its draft, through a plan, to a published version."""

import hmac
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from pydantic import BaseModel, ConfigDict, Field

from duto_controlplane.errors import Conflict, Invalid, Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, ReplayScope, Topic
from duto_controlplane.pipeline.document import with_suffixes
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import repartitioned
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.progress import in_words
from duto_controlplane.pipeline.validate import oversized, validate
from duto_controlplane.planning.compile import compile_pipeline
from duto_controlplane.planning.destinations import delivered_feeds, found_empty, questions, with_doubts
from duto_controlplane.planning.plan import Plan, handed_over, plan, removal_losses
from duto_controlplane.planning.replays import replays
from duto_controlplane.publishing.connection_checks import ConnectionChecker
from duto_controlplane.publishing.drain import drained
from duto_controlplane.publishing.facts import FactCollector
from duto_controlplane.publishing.replay_offsets import PartialReplay, ReplayOffsets
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.pipelines import Pipeline, Pipelines, require_node
from duto_controlplane.store.versioned import Document
from duto_deploy.runner import NodeRef
from duto_i18n import tr
from duto_runtime.sdk.nodetype import installed_types


class VersionNote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: str | None = Field(None, max_length=2000, pattern=r"^[^\x00]*$")


class PublishOptions(VersionNote):
    """What goes with a request to publish."""

    allow_data_loss: bool = False
    plan_id: str | None = Field(None, description=tr("Publish only if the plan is still the one that was read."))


@dataclass(frozen=True)
class Proposal:
    document: Document
    compiled: CompiledPipeline
    plan: Plan
    asked: set[int]
    """The Outputs whose destinations were asked what they hold."""
    empty: set[int]
    """Those whose replay needs no consent only for as long as they load nothing."""


@dataclass(frozen=True, kw_only=True)
class PipelineService:
    """Saves, plans, publishes, rolls back, replays and deletes pipelines."""

    store: Store
    pipelines: Pipelines
    processes: ProcessReconciler
    locks: PipelineLocks
    settle: Callable[[str], None]
    facts: FactCollector
    replay_offsets: ReplayOffsets
    connections: ConnectionChecker

    @property
    def stored(self) -> Pipelines:
        return self.pipelines

    def get(self, name: str) -> Pipeline:
        return self.pipelines.get(name)

    def save_draft(self, name: str, document: Document, expected: list[str] | None, actor: str) -> Document:
        draft = _named(name, document)
        self.pipelines.save_draft(name, draft, _draft_topics(draft), expected, actor)
        self.settle(name)
        return draft

    def problems(self, name: str) -> list[Problem]:
        pipeline = self.pipelines.get(name)
        parsed = parse_pipeline(pipeline.draft, installed_types())
        return validate(parsed, self.facts.gather(pipeline, parsed))

    def plan(self, name: str) -> Plan:
        pipeline = self.pipelines.get(name)
        return self._propose(pipeline, pipeline.draft).plan

    def plan_document(self, name: str, document: Document, actor: str) -> Plan:
        """The plan that the draft would have if it were this document."""
        draft = _named(name, document)
        pipeline = self.pipelines.find(name) or Pipeline.blank(name)
        proposal = self._propose(replace(pipeline, draft_topics=_draft_topics(draft)), draft)
        if proposal.asked:
            # Secrets went wherever a document that is stored nowhere says, so this is on record like a check.
            with self.store.write() as connection:
                record(connection, actor, "pipeline.check", name, nodes=sorted(proposal.asked))
        return proposal.plan

    def plan_rollback(self, name: str, number: int) -> Plan:
        pipeline = self.pipelines.get(name)
        return self._propose(pipeline, self._rolled_back(pipeline, number)).plan

    def plan_replay(self, name: str, node: int, suffix: str | None, scope: ReplayScope | None) -> Plan:
        pipeline = self.pipelines.get(name)
        document, _ = self._replayed(pipeline, node, suffix)
        return self._propose(pipeline, document, PartialReplay(node, scope) if scope else None).plan

    def publish(self, name: str, consent: PublishOptions, actor: str) -> Plan:
        with self._changing(name) as pipeline:
            return self._commit(pipeline, pipeline.draft, consent, actor, "pipeline.publish")

    def roll_back(self, name: str, number: int, consent: PublishOptions, actor: str) -> Plan:
        with self._changing(name) as pipeline:
            document = self._rolled_back(pipeline, number)
            return self._commit(
                pipeline,
                document,
                consent,
                actor,
                "pipeline.rollback",
                tr("Roll back to version {number}", number=number),
            )

    def replay(
        self, name: str, node: int, suffix: str | None, scope: ReplayScope | None, consent: PublishOptions, actor: str
    ) -> Plan:
        """Publish the current version again with one node's group suffix changed, in the draft too."""
        with self._changing(name) as pipeline:
            document, suffixes = self._replayed(pipeline, node, suffix)
            note = f"Replay n{node}{f' {in_words(scope)}' if scope else ''} as {suffixes[node]}"
            rewind = PartialReplay(node, scope) if scope else None
            with self._standing_still(pipeline, document, rewind, consent):
                return self._commit(pipeline, document, consent, actor, "pipeline.replay", note, suffixes, rewind)

    def delete(self, name: str, allow_data_loss: bool, actor: str) -> None:
        nothing = CompiledPipeline(name=name)
        with self._changing(name) as pipeline:
            facts = self.facts.data_facts(pipeline) if pipeline.version else Facts(published=nothing)
            losses = list(removal_losses(nothing, facts))
            _require_consent(losses, allow_data_loss)
            with (
                nullcontext(losses)
                if allow_data_loss
                else drained(self.processes, self.facts, pipeline, nothing, []) as losses
            ):
                _require_consent(losses, allow_data_loss)
                self.pipelines.delete(pipeline, list(map(str, losses)), actor, delivered_feeds(facts))

    @contextmanager
    def _changing(self, name: str) -> Iterator[Pipeline]:
        with self.locks.of(name):
            yield self.pipelines.get(name)
        self.settle(name)

    @contextmanager
    def _standing_still(
        self, pipeline: Pipeline, document: Document, rewind: PartialReplay | None, consent: PublishOptions
    ) -> Iterator[None]:
        """For one table, the others must go on exactly where the node stopped. A refused replay stops nothing."""
        if rewind is None or rewind.scope.table is None:
            yield
            return
        _require_agreement(self._propose(pipeline, document, rewind).plan, consent)
        with self.processes.holding([NodeRef(pipeline.name, rewind.node)]) as stopped:
            if not stopped:
                raise Conflict(
                    tr("n{node} must stop for a moment, and has not stopped yet. Try again", node=rewind.node)
                )
            yield

    def _propose(self, pipeline: Pipeline, document: Document, rewind: PartialReplay | None = None) -> Proposal:
        parsed = parse_pipeline(document, installed_types())
        facts = self.facts.gather(pipeline, parsed)
        if problems := validate(parsed, facts):
            raise Invalid(problems)
        if rewind:
            facts = self.replay_offsets.with_rewind(pipeline, parsed, facts, rewind)
        compiled = compile_pipeline(parsed, facts)
        if any(replays(parsed, compiled, facts)):
            facts = self.facts.with_sharers(pipeline, compiled, facts)
        if asked := questions(parsed, compiled, facts):
            facts = self.connections.with_holdings(pipeline, parsed, facts, asked)
            compiled = with_doubts(parsed, compiled, facts)
        planned = plan(document, parsed, compiled, facts)
        # Keyed, or a viewer could test guesses at a password in the document against it.
        planned.plan_id = hmac.new(self.store.identity().encode(), planned.plan_id.encode(), "sha256").hexdigest()[:16]
        return Proposal(document, compiled, planned, asked, found_empty(planned.replays, parsed, compiled, facts))

    def _commit(
        self,
        pipeline: Pipeline,
        document: Document,
        consent: PublishOptions,
        actor: str,
        action: str,
        default_note: str = "",
        draft_suffixes: dict[int, str] | None = None,
        rewind: PartialReplay | None = None,
    ) -> Plan:
        proposal = self._propose(pipeline, document, rewind)
        _require_agreement(proposal.plan, consent)
        losses = proposal.plan.data_loss
        with drained(self.processes, self.facts, pipeline, proposal.compiled, losses, proposal.empty) as new_losses:
            # `start: latest` must be where the old readers ended, and what was empty may have been written to.
            versions = proposal.compiled, pipeline.published
            if new_losses or proposal.empty or handed_over(*versions) or repartitioned(*versions):
                proposal = self._propose(pipeline, document, rewind)
                _require_agreement(proposal.plan, consent)
            self.pipelines.publish(
                pipeline,
                document,
                proposal.compiled,
                actor=actor,
                action=action,
                note=consent.note or default_note,
                losses=list(map(str, proposal.plan.data_loss)),
                draft_suffixes=draft_suffixes or {},
            )
        return proposal.plan

    def _rolled_back(self, pipeline: Pipeline, number: int) -> Document:
        """The old document, with today's suffix wherever it names one."""
        document = self.pipelines.version(pipeline, number).document
        named = {node["id"] for node in document["nodes"] if node.get("group_suffix") is not None}
        today = pipeline.published.nodes.values()
        return with_suffixes(document, {node.id: node.group_suffix for node in today if node.id in named})

    def _replayed(self, pipeline: Pipeline, node: int, suffix: str | None) -> tuple[Document, dict[int, str]]:
        """The published document with a new suffix for this node, and that change alone."""
        require_node(pipeline, node)
        published = pipeline.published.nodes[node]
        if published.endpoint:
            raise Conflict(
                tr(
                    "n{node} is sent its messages, and has nothing to read again. Replay a node that reads it",
                    node=node,
                )
            )
        if suffix == published.group_suffix:
            raise Conflict(
                tr("n{node} already has the suffix {suffix}. Give another, or none", node=node, suffix=suffix)
            )
        suffixes = {node: suffix or self._unused_suffix(pipeline, node)}
        return with_suffixes(self.pipelines.version(pipeline, pipeline.version or 0).document, suffixes), suffixes

    def _unused_suffix(self, pipeline: Pipeline, node: int) -> str:
        used = {
            version.nodes[node].group_suffix for version in self.pipelines.history(pipeline) if node in version.nodes
        }
        numbers = (int(suffix[1:]) for suffix in used if re.fullmatch(r"v\d{1,9}", suffix))
        return f"v{max(numbers, default=1) + 1}"


def named_draft(name: str, document: Document, noun: str, broken_rule: str | None) -> Document:
    """The document with its name first. `broken_rule` is the rule for names, if this one breaks it."""
    if broken_rule:
        raise Invalid(
            [
                Problem(
                    code="invalid_name",
                    path="name",
                    message=tr("this cannot name a {noun}", noun=noun),
                    hint=broken_rule,
                )
            ]
        )
    if document.get("name") is not None and str(document["name"]) != name:
        message, hint = (
            tr('the document names another {noun} than "{name}"', noun=noun, name=name),
            tr("A name never changes: make a new {noun}", noun=noun),
        )
        raise Invalid([Problem(code="invalid_name", path="name", message=message, hint=hint)])
    return {"name": name} | document | {"name": name}


def _named(name: str, document: Document) -> Document:
    return named_draft(name, document, "pipeline", None if names.is_pipeline_name(name) else names.NAME_RULE)


def _draft_topics(draft: Document) -> list[Topic]:
    parsed = parse_pipeline(draft, installed_types())
    return [] if oversized(parsed) else parsed.topics()


def _require_agreement(planned: Plan, consent: PublishOptions) -> None:
    if consent.plan_id not in (None, planned.plan_id):
        raise Conflict(tr("the plan has changed since you read it. Plan again"), code="stale_plan", plan=planned)
    _require_consent(planned.data_loss, consent.allow_data_loss, plan=planned)


def _require_consent(losses: list[Problem], allowed: bool, **details: object) -> None:
    if losses and not allowed:
        message = tr("this would lose or repeat data. To go ahead all the same, set allow_data_loss")
        raise Conflict(message, code="data_loss", data_loss=losses, **details)
