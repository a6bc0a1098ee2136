"""Reading a node's topics as a member of its group."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka import Message as Record
from msgspec.structs import replace

from duto_i18n import tr
from duto_runtime.kafka import groups, librdkafka, seals
from duto_runtime.kafka.barrier import Barrier
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.kafka.groups import Commit, Sealed, Stamp
from duto_runtime.kafka.log import Log
from duto_runtime.kafka.resuming import Resumer
from duto_runtime.kafka.seals import Spans
from duto_runtime.kafka.starts import Start
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Anchor, Anchors, Offsets, Partition, Positions
from duto_runtime.sdk.node import Seal
from duto_runtime.sdk.spec import Spec

BATCH_MESSAGES = 20_000
_HELD_BYTES = 8 * 1024 * 1024


class RebalanceListener:
    """What a reader calls on as partitions come and go."""

    fetches = True
    """False to hold the partitions without reading them."""
    seals = False
    """Its commits may hold seals, which `resend` delivers."""

    def stored_positions(self) -> Positions:
        """The destination's, which outrank the group's."""
        return {}

    def has_lost_letters(self) -> bool:
        """Whether dead letters are gone that the destination's offsets have passed over."""
        return False

    def takes_repeats(self, start: Start) -> bool:
        """Whether it does no harm if the node that began so makes messages again."""
        return False

    def on_cut(self) -> None:
        """A log has lost messages that were delivered. Comes before `on_assign`."""

    def resend(self, seal: Seal, spans: Spans) -> None:
        """Deliver a seal that may not have been delivered."""

    def on_assign(self) -> None:
        """Runs once `done` says where each new partition starts, before any is read."""

    def on_revoke(self) -> None:
        """Commit what is pending, while the partitions are still this copy's."""


class Reader:
    """Serves one attempt. It never seeks back: after a failure a new reader starts from what was committed."""

    def __init__(
        self,
        cluster: Cluster,
        spec: Spec,
        slot: int,
        warn: Callable[[str], None],
        *,
        destination: str | None = None,
    ) -> None:
        self._cluster = cluster
        self._spec = spec
        self._resumer = Resumer(cluster, spec, slot, warn)
        self._destination = destination
        self.exactly_once = False
        """The destination was seen to hold the node's offsets."""
        self._sources = {source.name: source for source in spec.sources}
        self._names = {source.id: source.name for source in spec.sources}
        self._reached: Offsets = {}
        """Where each assigned partition stands after the records that were handed out."""
        self._handed: list[Record] = []
        """Those of the last fetch that `_reached` does not count yet."""
        self._last: dict[Partition, Anchor | None] = {}
        """The anchor of `_reached`."""
        self._anchors: dict[tuple[Partition, int], Anchor | None] = {}
        """Of the offsets that were handed out, and may yet be committed."""
        self._assignments = 0
        self._committed: dict[Partition, int | None] = {}
        self._held: list[Record] = []
        self._listener: RebalanceListener | None = None
        self.done: Offsets = {}
        """Where each assigned partition stands after all that has been committed."""
        self.assigned = False
        self._has_share = False
        self.consumer = groups.member(cluster, spec, slot)
        self._barrier = Barrier(cluster, self.consumer, spec)
        self.consumer.subscribe(
            list(self._sources),
            on_assign=partial(librdkafka.call_back, self._on_assign),
            on_revoke=partial(librdkafka.call_back, self._on_revoke),
            on_lost=self._on_lost,
        )

    def begin(self, listener: RebalanceListener) -> None:
        self._listener = listener

    def fetch(self, timeout: float) -> list[Record]:
        """What has arrived, waiting only if that is nothing. The fetch queue's bounds are the batch's."""
        self._count_handed()
        if self._barrier.held:
            self._barrier.check(self.positions())
        # Rebalance callbacks run inside these calls, and one that takes partitions away empties `_held`.
        if not self._held and (first := self.consumer.poll(timeout)) is not None:
            self._held.append(first)
        if self._held:
            before = self._assignments
            # What was put back must not grow by another queueful at every fetch.
            room = BATCH_MESSAGES - len(self._held) if sum(map(len, self._held)) < _HELD_BYTES else 0
            more = self.consumer.consume(max(1, room), 0)
            if self._assignments != before and more:
                raise Unavailable(tr("the group rebalanced in mid-read"))
            self._held += more
        records, self._held = self._held, []
        if error := next(filter(None, map(Record.error, records)), None):
            raise KafkaException(error)
        self._handed = records
        return records

    def put_back(self, records: list[Record]) -> None:
        """These were not handled: `positions` stays before them, and the next fetch starts with them."""
        self._held = records
        if records:
            self._handed = self._handed[: -len(records)]

    def positions(self) -> Offsets:
        """Where each partition stands after the records that were handed out, past any transaction markers.

        The client is asked only for the sake of those: it forgets its positions at the moment that it is fenced.
        """
        self._count_handed()
        offsets = dict(self._reached)
        for at in self.consumer.position(self._places(offsets)):
            partition = self._partition(at.topic, at.partition)
            offsets[partition] = max(at.offset, offsets[partition])
        offsets |= {at: first.offset for at, first in self._last_of(self._held[::-1]).items()}
        self._anchors |= {(at, offset): self._last[at] for at, offset in offsets.items()}
        return offsets

    def anchors(self, offsets: Offsets) -> Anchors:
        """Only for an offset that was reached without fetching is the log asked."""
        if unknown := [place for place in offsets.items() if place not in self._anchors]:
            with self._log() as log:
                self._anchors |= {place: log.anchor_before(*place) for place in unknown}
        return {at: anchor for at, offset in offsets.items() if (anchor := self._anchors[at, offset])}

    def oldest_unread(self) -> int | None:
        """The timestamp of the oldest message after `done`."""
        with self._log() as log:
            return log.oldest_after(self.done)

    def has_delivered(self) -> bool:
        """Whether this generation has committed any message to the destination that it is published with."""
        return any(
            commit and commit.offset and commit.stamp.destination in (None, self._destination)
            for commit in self._all_commits().values()
        )

    def confirm_loss(self, subject: str, problem: str) -> None:
        with self._log() as log:
            self._resumer.confirm_loss(log, self._all_commits(), subject, problem)

    def moved(self, offsets: Offsets) -> bool:
        return offsets != self._committed

    def partitions(self, offsets: Offsets, sealed: dict[Partition, Sealed] | None = None) -> list[TopicPartition]:
        """The offsets as they are committed."""
        anchors, found = self.anchors(offsets), []
        for at, offset in offsets.items():
            stamp = replace(self._stamp(at, anchors.get(at)), sealed=sealed and sealed[at])
            found.append(TopicPartition(self._names[at.topic_id], at.number, offset, stamp.encode()))
        return found

    def group_metadata(self) -> object:
        """For committing offsets in a transaction, which Kafka then refuses to a copy that has lost its partitions."""
        return self.consumer.consumer_group_metadata()

    def commit(self, offsets: Offsets) -> None:
        self._commit(self.partitions(offsets))
        self.committed(offsets)

    def committed(self, offsets: Offsets) -> None:
        self._committed, self.done = dict(offsets), dict(offsets)
        self._anchors = {(at, n): anchor for (at, n), anchor in self._anchors.items() if n >= offsets.get(at, 0)}

    def seal(self, offsets: Offsets, time: int) -> tuple[Seal, Spans]:
        """Fix what lies between `done` and these offsets. It fails for a copy that has lost its partitions."""
        spans = {at: range(self.done[at], end) for at, end in offsets.items() if end > self.done[at]}
        seal, shares = seals.seal(self._spec, spans, self.anchors({at: offsets[at] for at in spans}), time)
        self._commit(self.partitions({at: span.start for at, span in spans.items()}, shares))
        return seal, spans

    def idle(self, timeout: float) -> None:
        """Stay in the group without reading. The reader is spent."""
        self._listener = None
        self.consumer.pause(self.consumer.assignment())
        self.consumer.poll(timeout)

    def close(self, *, leave: bool) -> None:
        self._listener = None
        if leave or not self._has_share:
            with suppress(KafkaException):
                librdkafka.leave(self.consumer)
        with suppress(KafkaException):
            self.consumer.close()

    def _partition(self, topic: str | None, number: int | None) -> Partition:
        return Partition(self._sources[topic or ""].id, number or 0)

    def _log(self) -> Log:
        return Log(self._cluster, self.consumer, self._spec.sources)

    def _places(self, offsets: Offsets, stamp: Stamp | None = None) -> list[TopicPartition]:
        metadata = stamp.encode() if stamp else ""
        return [TopicPartition(self._names[at.topic_id], at.number, n, metadata) for at, n in offsets.items()]

    def _stamp(self, at: Partition, anchor: Anchor | None) -> Stamp:
        return Stamp(
            self._spec.generation,
            anchor=anchor,
            start=self._resumer.start_of(at),
            tracked=True,
            destination=self._destination,
            exactly_once=self.exactly_once,
        )

    def _count_handed(self) -> None:
        last, self._handed = self._last_of(self._handed), []
        self._last |= last
        self._reached |= {at: anchor.offset + 1 for at, anchor in last.items()}

    def _last_of(self, records: list[Record]) -> Anchors:
        """The last record from each partition."""
        places: Iterable[object] = map(Record.partition, records)
        if len(self._sources) > 1:
            places = zip(map(Record.topic, records), places, strict=True)
        return {
            self._partition(record.topic(), record.partition()): Anchor(record.offset() or 0, record.timestamp()[1])
            for record in dict(zip(places, records, strict=True)).values()
        }

    def _commits(self, found: list[TopicPartition]) -> dict[Partition, Commit | None]:
        """What a commit says of another destination does not hold for this one."""
        commits: dict[Partition, Commit | None] = {}
        for at in found:
            commit = groups.commit_of(at, self._spec.generation)
            if commit and commit.stamp.destination != self._destination:
                commit = commit._replace(stamp=replace(commit.stamp, exactly_once=False))
            commits[self._partition(at.topic, at.partition)] = commit
        return commits

    def _all_commits(self) -> dict[Partition, Commit | None]:
        topics = (self.consumer.list_topics(name, TIMEOUT).topics[name] for name in self._sources)
        every = [TopicPartition(topic.topic, number) for topic in topics for number in topic.partitions]
        return self._commits(seals.committed(self.consumer, every))

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Whatever happens below, the client must be told of an assignment, and may not read from offsets of its own.
        consumer.assign([])
        self._has_share = True
        self._assignments += 1
        if (listener := self._listener) is None:
            return
        found = seals.committed(consumer, partitions)
        with self._log() as log:
            if listener.seals and seals.recover(consumer, log, self._spec, found, listener.resend, self.commit):
                found = seals.committed(consumer, partitions)
            commits, stored = self._commits(found), listener.stored_positions()
            resumed = self._resumer.resume(log, commits, stored, listener.takes_repeats)
        if stored and listener.has_lost_letters():
            self._resumer.confirm_lost_letters(commits, resumed.positions)
        self.exactly_once = bool(stored)
        self._begin_at(resumed.positions, commits)
        if resumed.cut:
            listener.on_cut()
        listener.on_assign()
        if listener.fetches:
            consumer.assign(self._places(self.done))
            self._barrier.lower(partitions, self.done)
        self.assigned = True

    def _begin_at(self, positions: Positions, commits: dict[Partition, Commit | None]) -> None:
        self.done = {at: position.offset for at, position in positions.items()}
        self._reached = dict(self.done)
        self._last = {at: position.anchor for at, position in positions.items()}
        self._anchors = {(at, position.offset): position.anchor for at, position in positions.items()}
        # A commit that does not say all that it now would is made again.
        current = {at: Commit(offset, self._stamp(at, anchor)) for at, (offset, anchor) in positions.items()}
        self._committed = {at: commit.offset if commit == commits[at] else None for at, commit in current.items()}
        untracked = [at for at, commit in commits.items() if not (commit and commit.stamp.tracked)]
        if untracked and not self.exactly_once:
            if missing := {at: self.done[at] for at in untracked if commits[at] is None}:
                self._commit(self._places(missing, Stamp(self._spec.generation, destination=self._destination)))
            self._resumer.track(untracked)

    def _commit(self, partitions: list[TopicPartition]) -> None:
        for result in self.consumer.commit(offsets=partitions, asynchronous=False):
            if result.error:
                raise KafkaException(result.error)

    def _on_revoke(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._has_share = False
        if self._listener:
            self._listener.on_revoke()
            self._barrier.lift()
        self._assignments += 1
        self._reached, self._committed, self.done, self._held, self._handed = {}, {}, {}, [], []

    def _on_lost(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._has_share = False
        if self._listener:
            raise Unavailable(tr("waiting for Kafka: the copy lost its place in the group"))
