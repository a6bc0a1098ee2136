"""Corrects, discards and redrives the dead letters of one node."""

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
from duto_controlplane.dead_letters.listing import ListingService, Selection, ShownDeadLetter
from duto_controlplane.dead_letters.writer import DeadLetterWriter
from duto_controlplane.errors import Conflict, ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader, IndexEntry
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.pipeline.parsing import with_secret_placeholders
from duto_controlplane.planning.workloads import build_spec
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import plain, tr
from duto_i18n.fields import Translatable
from duto_runtime import Traits
from duto_runtime.kafka.dead_letters import DeadLetter, Skip, Verdict
from duto_runtime.redrive.conflicts import Arrival, ConflictChecker
from duto_runtime.redrive.history import history_since
from duto_runtime.redrive.rows import is_upserted
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.spec import DRAIN_SECONDS

_MAX_LISTED = 100
"""The most dead letters that an answer or an audit entry lists."""
_BATCH_SIZE = 100_000
"""The number of dead letters that are checked together. Each batch searches the topics, with its keys in memory."""


class Skipped(BaseModel):
    """A dead letter that a redrive did not send, and why."""

    id: str
    state: Verdict
    reason: Translatable


class Redriven(BaseModel):
    """The result of a redrive: how many dead letters were sent, and how many were skipped."""

    redriven: int
    superseded: int
    uncertain: int
    skipped: list[Skipped]
    """The first 100 that were skipped. All of them remain dead letters, each with its state."""


class _Candidate(NamedTuple):
    """A dead letter that is being redriven. Its message waits in the temporary file `spool`."""

    entry: IndexEntry
    origin: Origin
    skip: Skip | None
    """The reason to skip it, if that is known without searching the topics."""
    arrival: Arrival | None
    """What the conflict checker needs, if the node itself is an upsert and the message identifies a row."""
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
    """Waits for the reconciler to act on a change to the named pipeline."""
    listings: ListingService

    @contextmanager
    def editing(self, name: str, node: int, actor: str) -> Iterator["DeadLetterEditor"]:
        """Holds the pipeline's lock, so that no publish, trim or other redrive comes between a check and its action."""
        with self.locks.of(name), kafka_errors():
            yield DeadLetterEditor(self, self.pipelines.get(name), node, actor)


class DeadLetterEditor:
    """Changes one node's dead letters on behalf of one actor, and records each change in the audit log."""

    def __init__(self, service: DeadLetterService, pipeline: Pipeline, node: int, actor: str) -> None:
        self._service = service
        self._pipeline = pipeline
        self._actor = actor
        self._listing = service.listings.of(pipeline, node)
        self._node = pipeline.published.nodes[node]
        if topic := self._listing.topic:
            id = names.qualified(pipeline.name, node, f"{pipeline.id[:8]}-dead-letters")
            self._writer = DeadLetterWriter(service.kafka.cluster, id, topic.name)
            # Creating the writer has ended any open transaction, which may have changed the dead letters.
            self._listing = service.listings.of(pipeline, node)

    def correct(self, id: str, correction: Correction, expected: Sequence[str] | None) -> ShownDeadLetter:
        """Stores a correction. `expected` are the ETags of `If-Match`."""
        self._require_not_input()
        entry, dead_letter = self._listing.read_one(id)
        correction.require_unchanged(dead_letter, expected, self._actor)
        # A correction takes the place of the original in replays, unless a replay already covers the original.
        withholds = dead_letter.withholds or self._checks.replayed_by(dead_letter) is None
        dead_letter = replace(correction.apply(dead_letter, self._actor), withholds=withholds)
        self._audit("correct", [id], parts=correction.changed_parts())
        self._writer.put(dead_letter)
        self._writer.flush()
        return ShownDeadLetter.of(entry._replace(state="rejected"), dead_letter)

    def discard(self, selection: Selection) -> int:
        """Deletes the selected dead letters for good, and returns their number."""
        if entries := self._listing.select(selection):
            self._audit("discard", [entry.id for entry in entries])
            for _, dead_letter in self._read(entries):
                self._writer.put(dead_letter.discarded(self._node.generation))
            self._writer.flush()
        return len(entries)

    def redrive(self, selection: Selection, allow_data_loss: bool) -> Redriven:
        """Sends the selected dead letters to the node again, in the order in which their messages first arrived."""
        self._require_not_input()
        entries = sorted(self._listing.select(selection), key=attrgetter("origin_time", "origin_offset"))
        counts: Counter[Verdict] = Counter()
        skipped: list[Skipped] = []
        for start in range(0, len(entries), _BATCH_SIZE):
            for id, skip in self._redrive_batch(entries[start : start + _BATCH_SIZE], allow_data_loss).items():
                counts[skip.verdict] += 1
                if len(skipped) < _MAX_LISTED:
                    skipped.append(Skipped(id=id, state=skip.verdict, reason=skip.reason))
        return Redriven(
            redriven=len(entries) - counts.total(),
            superseded=counts["superseded"],
            uncertain=counts["uncertain"],
            skipped=skipped,
        )

    def _redrive_batch(self, entries: Sequence[IndexEntry], allow_data_loss: bool) -> dict[str, Skip]:
        """Sends those that may be sent. Returns the reasons for skipping the others, by id."""
        checker = ConflictChecker(self._traits[self._node.id])
        with self._spooled_candidates(entries, checker) as candidates:
            objections = self._find_skips(candidates, checker)
            skips = {id: skip for id, skip in objections.items() if not _is_overridden(skip, allow_data_loss)}
            if sent := [candidate for candidate in candidates if candidate.id not in skips]:
                topic = self._ensure_redrive_topic()
                self._wait_for_downstream()
                forced = len(objections) - len(skips)
                self._audit("redrive", [each.id for each in sent], **({"data_loss": forced} if forced else {}))
                for candidate in sent:
                    origin = replace(candidate.origin, forced=allow_data_loss)
                    dead_letter = replace(candidate.load(), skip=None, origin=origin, generation=self._node.generation)
                    self._writer.redrive(dead_letter, topic.name, topic.partitions)
                self._writer.flush()
            self._store_skips([candidate for candidate in candidates if candidate.id in skips], skips)
        return skips

    def _find_skips(self, candidates: Sequence[_Candidate], checker: ConflictChecker) -> dict[str, Skip]:
        """Returns the reasons to skip dead letters, by id.

        An upsert checks its redriven messages again when it reads them. This finds out now which it would skip
        entirely.
        """
        skips = {candidate.id: candidate.skip for candidate in candidates if candidate.skip}
        if not (arrivals := {candidate.id: candidate.arrival for candidate in candidates if candidate.arrival}):
            return skips
        for arrival in arrivals.values():
            checker.watch(arrival)
        spec = build_spec(self._pipeline, self._node, self._service.owned.topics())
        if not all(source.id for source in spec.sources):
            raise ServiceUnavailable(
                tr("nothing was redriven, because a topic of n{node} does not exist yet. Try again", node=spec.node)
            )
        since = min(arrival.origin.timestamp for arrival in arrivals.values())
        cluster = self._service.kafka.cluster
        history = history_since(
            cluster, spec.sources, spec.dead_letter_topic, spec.redrive_topic, spec.generation, since
        )
        for message, topic_id in history.advance({}):
            checker.observe(message, topic_id)
        for id, arrival in arrivals.items():
            decision = checker.decide(arrival, history.start_offsets)
            if arrival.place.topic_id not in {source.id for source in spec.sources}:
                skips[id] = Skip(
                    "uncertain", tr("the node no longer reads the {topic} that it came from", topic=arrival.topic)
                )
            # A message that would still write some of its rows is sent, and the upsert skips the rest.
            skip = None if decision.writes else decision.skip
            # Superseded outranks uncertain, because `allow_data_loss` sends only the uncertain.
            if skip and (id not in skips or skip.verdict == "superseded"):
                skips[id] = skip
        return skips

    def _store_skips(self, candidates: Sequence[_Candidate], skips: dict[str, Skip]) -> None:
        """Stores each reason with its dead letter, unless the node has rejected the message again since it was read."""
        if not candidates:
            return
        with ExitStack() as stack:
            # A replay could reject such a message again between the listing below and the write, which would then
            # overwrite the new dead letter. So the node is stopped meanwhile.
            if any(map(_is_newly_superseded, candidates)):
                ref = NodeRef(self._pipeline.name, self._node.id)
                if not stack.enter_context(self._service.processes.keep_stopped([ref])):
                    raise Conflict(
                        tr("n{node} must stop for a moment, and has not stopped yet. Try again", node=ref.node)
                    )
            current = set(self._service.listings.of(self._pipeline, self._node.id).entries)
            for candidate in candidates:
                if candidate.entry not in current:
                    continue
                stored, skip = candidate.load(), skips[candidate.id]
                if stored.skip != skip:
                    self._writer.put(replace(stored, skip=replace(skip, reason=plain(skip.reason))))
            self._writer.flush()

    def _require_not_input(self) -> None:
        if not self._node.sources:
            message = tr(
                "n{node} is an Input, and takes messages only from its source. Fix them there or send them "
                "again, and then run: duto discard {pipeline} {node} --all",
                node=self._node.id,
                pipeline=self._pipeline.name,
            )
            raise Conflict(message, code="input_letters")

    @cached_property
    def _traits(self) -> Mapping[int, Traits]:
        return {node.id: _traits(node) for node in self._pipeline.published.node_and_downstream(self._node.id)}

    @cached_property
    def _checks(self) -> RedriveChecks:
        pipelines = self._service.pipelines
        versions = list(pipelines.history(self._pipeline))
        published_at = [int(each.created_at.timestamp() * 1000) for each in pipelines.versions(self._pipeline)]
        owned = self._service.owned.topics(self._pipeline.name)
        trimmed_early = {name: int((topic.trimmed_early_at or 0) * 1000) for name, topic in owned.items()}
        dated_versions = list(zip(versions, published_at[-len(versions) :], strict=True))
        return RedriveChecks(self._node.id, dated_versions, self._traits, trimmed_early)

    @contextmanager
    def _spooled_candidates(
        self, entries: Sequence[IndexEntry], checker: ConflictChecker
    ) -> Iterator[list[_Candidate]]:
        """Reads the dead letters into a temporary file, and yields them in the order of their origins."""
        candidates = []
        with TemporaryFile() as spool:
            for entry, dead_letter in self._read(entries):
                origin = self._checks.origin(dead_letter)
                superseded = self._checks.check_superseded(dead_letter)
                message = replace(dead_letter, origin=origin).redriven(("", 0, 0))
                arrival = None if superseded else checker.arrival(message, dead_letter.topic_id)
                skip = superseded or self._checks.check_uncertain(dead_letter)
                row_is_unknown = not arrival and not dead_letter.key
                if not skip and row_is_unknown and is_upserted(message, self._traits[self._node.id]):
                    skip = Skip("uncertain", tr("it has no key that identifies its row"))
                start = spool.tell()
                size = spool.write(dead_letter.record()[1])
                candidates.append(_Candidate(entry, origin, skip, arrival, spool, start, size))
            yield sorted(candidates, key=attrgetter("origin.timestamp", "origin.offset"))

    def _ensure_redrive_topic(self) -> OwnedTopic:
        """Returns the node's redrive topic, which the reconciler creates at the first redrive of a generation."""
        service, pipeline = self._service, self._pipeline
        name = names.redrive_topic(pipeline.name, self._node.id, self._node.generation)
        if pipeline.redrive_topic(self._node.id) is None:
            service.pipelines.open_redrives(pipeline, self._node)
            self._pipeline = service.pipelines.get(pipeline.name)
        service.settle(pipeline.name)
        topic = service.owned.topics().get(name)
        if topic and topic.error:
            raise Conflict(tr("nothing was redriven: {error}", error=topic.error))
        if topic is None or topic.pipeline_id != pipeline.id or not service.kafka.fetch_ranges({name: topic.topic_id}):
            raise ServiceUnavailable(
                tr("nothing was redriven, because {topic} does not exist yet. Try again", topic=name)
            )
        return topic

    def _wait_for_downstream(self) -> None:
        """Waits for the downstream nodes, which restart at a Transform's first redrive to read its results' origins."""
        pipeline, runner = self._pipeline, self._service.runner
        downstream = [
            NodeRef(pipeline.name, node.id) for node in pipeline.published.node_and_downstream(self._node.id)
        ][1:]

        def are_ready() -> bool:
            live = runner.live()
            return all(spec.reads_origins for ref in downstream for spec in live.get(ref, {}).values())

        if not wait_until(are_ready, 2 * DRAIN_SECONDS):
            raise ServiceUnavailable(
                tr(
                    "nothing was redriven, because the nodes downstream of n{node} are restarting. Try again",
                    node=self._node.id,
                )
            )

    def _read(self, entries: Sequence[IndexEntry]) -> Iterator[tuple[IndexEntry, DeadLetter]]:
        topic = self._listing.topic
        return self._service.dead_letters.read(topic, entries) if topic else iter(())

    def _audit(self, action: str, ids: Sequence[str], **detail: Any) -> None:
        """Records an action before it is done, so that none goes unrecorded. This fails on a former leader."""
        about = {"node": self._node.id, "count": len(ids), "ids": ids[:_MAX_LISTED]}
        with self._service.store.write(quiet=True) as connection:
            record_audit(connection, self._actor, f"dead_letters.{action}", self._pipeline.name, **about, **detail)


def _is_overridden(skip: Skip, allow_data_loss: bool) -> bool:
    """Returns whether the dead letter is sent all the same. A superseded one never is."""
    return allow_data_loss and skip.verdict == "uncertain"


def _is_newly_superseded(candidate: _Candidate) -> bool:
    """Returns whether a replay has superseded the dead letter since its state was stored."""
    is_superseded = candidate.skip is not None and candidate.skip.verdict == "superseded"
    return is_superseded and candidate.entry.state != "superseded"


def _traits(node: Node) -> Traits:
    if (declared := installed_types().get(node.type)) is None:
        raise Conflict(
            tr(
                "the type of n{node}, {type}, is no longer installed. Install it, or remove the node",
                node=node.id,
                type=node.type,
            )
        )
    return declared.config.model_validate(with_secret_placeholders(node.config)).traits()
