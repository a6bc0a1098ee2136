"""Correcting, discarding and redriving one node's dead letters."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from msgspec.structs import replace
from pydantic import BaseModel

from duto_controlplane.background import wait_until
from duto_controlplane.dead_letters.checks import RedriveChecks
from duto_controlplane.dead_letters.correction import Correction
from duto_controlplane.dead_letters.listing import Listings, Selection, ShownDeadLetter
from duto_controlplane.dead_letters.writer import DeadLetterWriter
from duto_controlplane.errors import Conflict, ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader, Entry
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.pipeline.parsing import unresolved
from duto_controlplane.planning.workloads import spec_of
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_runtime import Traits
from duto_runtime.kafka.dead_letters import DeadLetter, Skip, Verdict
from duto_runtime.redrive.conflicts import Arrival, ConflictChecker
from duto_runtime.redrive.history import taken_since
from duto_runtime.redrive.rows import is_upserted
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.spec import DRAIN_SECONDS

_NAMED = 100
"""The most letters that an answer or an audit entry names."""
_ROUND = 100_000
"""Letters that are judged together. Each round searches the topics anew, and keeps its letters' keys in memory."""


class Skipped(BaseModel):
    id: str
    state: Verdict
    reason: str


class Redriven(BaseModel):
    redriven: int
    superseded: int
    uncertain: int
    skipped: list[Skipped]
    """The first 100. All of them stay among the dead letters, each with its state."""


class _Letter(NamedTuple):
    entry: Entry
    origin: Origin
    skip: Skip | None
    """What holds whatever the topics have."""
    arrival: Arrival | None
    """If the node itself is an upsert, and the letter names a row."""
    spool: IO[bytes]
    start: int
    size: int

    @property
    def id(self) -> str:
        return self.entry.id

    def load(self) -> DeadLetter:
        self.spool.seek(self.start)
        return DeadLetter.decode(self.spool.read(self.size))


@dataclass(frozen=True, kw_only=True)
class DeadLetterService:
    """Gives one caller at a time an editor of a node's dead letters."""

    store: Store
    pipelines: Pipelines
    owned: OwnedResources
    kafka: Kafka
    dead_letters: DeadLetterReader
    runner: Runner
    processes: ProcessReconciler
    locks: PipelineLocks
    settle: Callable[[str], None]
    listings: Listings

    @contextmanager
    def editing(self, name: str, node: int, actor: str) -> Iterator["DeadLetterEditor"]:
        """Holds the pipeline's lock, so that no publish, trim or other redrive comes between a check and its action."""
        with self.locks.of(name), kafka_errors():
            yield DeadLetterEditor(self, self.pipelines.get(name), node, actor)


class DeadLetterEditor:
    def __init__(self, service: DeadLetterService, pipeline: Pipeline, node: int, actor: str) -> None:
        self._service = service
        self._pipeline = pipeline
        self._actor = actor
        self._listing = service.listings.of(pipeline, node)
        self._node = pipeline.published.nodes[node]
        if topic := self._listing.topic:
            id = names.qualified(pipeline.name, node, f"{pipeline.id[:8]}-dead-letters")
            self._mover = DeadLetterWriter(service.kafka.cluster, id, topic.name)
            self._listing = service.listings.of(pipeline, node)

    def correct(self, id: str, correction: Correction, expected: Sequence[str] | None) -> ShownDeadLetter:
        """`expected` are the ETags of `If-Match`."""
        self._require_reader()
        entry, letter = self._listing.one(id)
        correction.require_unchanged(letter, expected, self._actor)
        # Once a replay has come to the original, the correction can no longer take its place.
        withholds = letter.withholds or self._checks.replay_of(letter) is None
        letter = replace(correction.applied(letter, self._actor), withholds=withholds)
        self._audit("correct", [id], parts=correction.parts())
        self._mover.keep(letter)
        self._mover.finish()
        return ShownDeadLetter.of(entry._replace(state="rejected"), letter)

    def discard(self, selection: Selection) -> int:
        if entries := self._listing.choose(selection):
            self._audit("discard", [entry.id for entry in entries])
            for _, letter in self._read(entries):
                self._mover.keep(letter.discarded(self._node.generation))
            self._mover.finish()
        return len(entries)

    def redrive(self, selection: Selection, allow_data_loss: bool) -> Redriven:
        """In the order in which their messages first came."""
        self._require_reader()
        entries = sorted(self._listing.choose(selection), key=attrgetter("origin_time", "origin_offset"))
        counts: Counter[Verdict] = Counter()
        skipped: list[Skipped] = []
        for start in range(0, len(entries), _ROUND):
            for id, skip in self._redrive(entries[start : start + _ROUND], allow_data_loss).items():
                counts[skip.verdict] += 1
                if len(skipped) < _NAMED:
                    skipped.append(Skipped(id=id, state=skip.verdict, reason=skip.reason))
        return Redriven(
            redriven=len(entries) - counts.total(),
            superseded=counts["superseded"],
            uncertain=counts["uncertain"],
            skipped=skipped,
        )

    def _redrive(self, entries: Sequence[Entry], allow_data_loss: bool) -> dict[str, Skip]:
        """Returns those that stay, by id."""
        checker = ConflictChecker(self._traits[self._node.id])
        with self._admitted(entries, checker) as letters:
            verdicts = self._verdicts(letters, checker)
            skips = {id: skip for id, skip in verdicts.items() if _stays(skip, allow_data_loss)}
            if sent := [letter for letter in letters if letter.id not in skips]:
                topic, forced = self._redrive_topic(), len(verdicts) - len(skips)
                self._await_readers()
                self._audit("redrive", [letter.id for letter in sent], **({"data_loss": forced} if forced else {}))
                for letter in sent:
                    origin = replace(letter.origin, forced=allow_data_loss)
                    stored = replace(letter.load(), skip=None, origin=origin, generation=self._node.generation)
                    self._mover.redrive(stored, topic.name, topic.partitions)
                self._mover.finish()
            self._mark([letter for letter in letters if letter.id in skips], skips)
        return skips

    def _verdicts(self, letters: Sequence[_Letter], checker: ConflictChecker) -> dict[str, Skip]:
        """By id. An upsert judges its own letters again when it reads them; this says now which would stay whole."""
        verdicts = {letter.id: letter.skip for letter in letters if letter.skip}
        if not (arrivals := {letter.id: letter.arrival for letter in letters if letter.arrival}):
            return verdicts
        for arrival in arrivals.values():
            checker.watch(arrival)
        spec = spec_of(self._pipeline, self._node, self._service.owned.topics())
        if not all(source.id for source in spec.sources):
            raise ServiceUnavailable(
                tr("nothing was redriven, because a topic of n{node} has not been made yet. Try again", node=spec.node)
            )
        since = min(arrival.origin.timestamp for arrival in arrivals.values())
        cluster = self._service.kafka.cluster
        history = taken_since(cluster, spec.sources, spec.dead_letter_topic, spec.redrive_topic, spec.generation, since)
        for message, topic_id in history.advance({}):
            checker.see(message, topic_id)
        for id, arrival in arrivals.items():
            decision = checker.decide(arrival, history.firsts)
            if arrival.place.topic_id not in {source.id for source in spec.sources}:
                verdicts[id] = Skip(
                    "uncertain", tr("the node no longer reads the {topic} that it came from", topic=arrival.topic)
                )
            if decision.skip and not decision.writes and (id not in verdicts or decision.skip.verdict == "superseded"):
                verdicts[id] = decision.skip
        return verdicts

    def _mark(self, letters: Sequence[_Letter], skips: dict[str, Skip]) -> None:
        """Store each verdict, except on a letter that the node has rejected anew since it was read."""
        if not letters:
            return
        with ExitStack() as held:
            # A replay could renew a letter between the look below and the verdict that would then replace it.
            if any(each.skip and each.skip.verdict == "superseded" != each.entry.state for each in letters):
                ref = NodeRef(self._pipeline.name, self._node.id)
                if not held.enter_context(self._service.processes.holding([ref])):
                    raise Conflict(
                        tr("n{node} must stop for a moment, and has not stopped yet. Try again", node=ref.node)
                    )
            current = set(self._service.listings.of(self._pipeline, self._node.id).entries)
            for letter in letters:
                if letter.entry in current and (stored := letter.load()).skip != skips[letter.id]:
                    self._mover.keep(replace(stored, skip=skips[letter.id]))
            self._mover.finish()

    def _require_reader(self) -> None:
        if not self._node.sources:
            name, id = self._pipeline.name, self._node.id
            raise Conflict(
                tr(
                    "n{id} is an Input, and takes messages only from its source. Mend them there or send them "
                    "again, and then: duto discard {name} {id} --all",
                    id=id,
                    name=name,
                ),
                code="input_letters",
            )

    @cached_property
    def _traits(self) -> Mapping[int, Traits]:
        return {node.id: _traits(node) for node in self._pipeline.published.at_or_below(self._node.id)}

    @cached_property
    def _checks(self) -> RedriveChecks:
        store = self._service.pipelines
        versions = list(store.history(self._pipeline))
        times = [int(each.created_at.timestamp() * 1000) for each in store.versions(self._pipeline)]
        owned = self._service.owned.topics(self._pipeline.name)
        trimmed_early = {name: int((topic.trimmed_early_at or 0) * 1000) for name, topic in owned.items()}
        dated = list(zip(versions, times[-len(versions) :], strict=True))
        return RedriveChecks(self._node.id, dated, self._traits, trimmed_early)

    @contextmanager
    def _admitted(self, entries: Sequence[Entry], checker: ConflictChecker) -> Iterator[list[_Letter]]:
        """In order of origin. The messages wait on disk."""
        letters = []
        with TemporaryFile() as spool:
            for entry, letter in self._read(entries):
                origin, superseded = self._checks.origin(letter), self._checks.superseded(letter)
                message = replace(letter, origin=origin).redriven(("", 0, 0))
                arrival = None if superseded else checker.arrival(message, letter.topic_id)
                skip = superseded or self._checks.doubt(letter)
                if not (skip or arrival or letter.key) and is_upserted(message, self._traits[self._node.id]):
                    skip = Skip("uncertain", tr("it has no key that tells its row"))
                place = spool.tell(), spool.write(letter.record()[1])
                letters.append(_Letter(entry, origin, skip, arrival, spool, *place))
            yield sorted(letters, key=attrgetter("origin.timestamp", "origin.offset"))

    def _redrive_topic(self) -> OwnedTopic:
        service, pipeline = self._service, self._pipeline
        name = names.redrive_topic(pipeline.name, self._node.id, self._node.generation)
        if pipeline.redrive_topic(self._node.id) is None:
            service.pipelines.open_redrives(pipeline, self._node)
            self._pipeline = service.pipelines.get(pipeline.name)
        service.settle(pipeline.name)
        topic = service.owned.topics().get(name)
        if topic and topic.error:
            raise Conflict(tr("nothing was redriven: {error}", error=topic.error))
        if topic is None or topic.pipeline_id != pipeline.id or not service.kafka.extents({name: topic.topic_id}):
            raise ServiceUnavailable(
                tr("nothing was redriven, because {name} has not been made yet. Try again", name=name)
            )
        return topic

    def _await_readers(self) -> None:
        """The nodes below restart at a Transform's first redrive, to look for the origins in its results."""
        pipeline, runner = self._pipeline, self._service.runner
        below = [NodeRef(pipeline.name, node.id) for node in pipeline.published.at_or_below(self._node.id)][1:]

        def are_ready() -> bool:
            live = runner.live()
            return all(spec.reads_origins for ref in below for spec in live.get(ref, {}).values())

        if not wait_until(are_ready, 2 * DRAIN_SECONDS):
            raise ServiceUnavailable(
                tr(
                    "nothing was redriven, because the nodes below n{node} are restarting. Try again",
                    node=self._node.id,
                )
            )

    def _read(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, DeadLetter]]:
        topic = self._listing.topic
        return self._service.dead_letters.read(topic, entries) if topic else iter(())

    def _audit(self, action: str, ids: Sequence[str], **detail: Any) -> None:
        """Before the deed, so that none goes unrecorded. It also fails on a server that no longer leads."""
        about = {"node": self._node.id, "count": len(ids), "ids": ids[:_NAMED]}
        with self._service.store.write(quiet=True) as connection:
            record(connection, self._actor, f"dead_letters.{action}", self._pipeline.name, **about, **detail)


def _stays(skip: Skip | None, allow_data_loss: bool) -> bool:
    return skip is not None and not (allow_data_loss and skip.verdict == "uncertain")


def _traits(node: Node) -> Traits:
    if (declared := installed_types().get(node.type)) is None:
        raise Conflict(
            tr(
                "the type of n{node}, {type}, is no longer installed. Install it, or remove the node",
                node=node.id,
                type=node.type,
            )
        )
    return declared.config.model_validate(unresolved(node.config)).traits()
