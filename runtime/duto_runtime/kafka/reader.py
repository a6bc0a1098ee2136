"""Reads a node's topics as a member of its consumer group, and commits its offsets."""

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
from duto_runtime.kafka.groups import Commit, CommitMetadata, SealPart
from duto_runtime.kafka.log import Log
from duto_runtime.kafka.resuming import Resumer
from duto_runtime.kafka.seals import OffsetRanges
from duto_runtime.kafka.starts import Start
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Anchor, Anchors, Offsets, Partition, Positions
from duto_runtime.sdk.node import Seal
from duto_runtime.sdk.spec import Spec

BATCH_MESSAGES = 20_000
_BUFFER_BYTES = 8 * 1024 * 1024
"""Once this many bytes are buffered, a fetch adds only one more record."""


class RebalanceListener:
    """The calls that a `Reader` makes as it gains and loses partitions."""

    fetches = True
    """False to keep the partitions assigned without reading them."""
    seals = False
    """Whether commits may hold seals, which `resend` delivers."""

    def stored_positions(self) -> Positions:
        """Returns the positions that the destination stores. They are used in preference to the group's."""
        return {}

    def has_lost_dead_letters(self) -> bool:
        """Returns whether dead letters are gone for messages that the destination's offsets have passed."""
        return False

    def tolerates_repeats(self, start: Start) -> bool:
        """Returns whether it is harmless if an upstream node, which started this way, sends messages again."""
        return False

    def on_truncation(self) -> None:
        """Is called, before `on_assign`, if a log has lost messages that were delivered."""

    def resend(self, seal: Seal, ranges: OffsetRanges) -> None:
        """Delivers a seal that may not have been delivered."""

    def on_assign(self) -> None:
        """Is called once `Reader.done` says where each new partition starts, and before any of them is read."""

    def on_revoke(self) -> None:
        """Commits what is pending, while the partitions are still this copy's."""


class Reader:
    """The consumer of one attempt. It never seeks back: after a failure, a new reader starts from the last commit."""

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
        """Whether the destination was seen to store the node's offsets."""
        self._sources = {source.name: source for source in spec.sources}
        self._names = {source.id: source.name for source in spec.sources}
        self._reached: Offsets = {}
        """The position of each assigned partition after the records that `fetch` has returned."""
        self._fetched: list[Record] = []
        """The records of the last fetch that `_reached` does not count yet."""
        self._reached_anchors: dict[Partition, Anchor | None] = {}
        """The anchor of each offset in `_reached`."""
        self._anchors: dict[tuple[Partition, int], Anchor | None] = {}
        """The anchors of the offsets that `positions` has returned, and that may still be committed."""
        self._rebalances = 0
        self._committed: dict[Partition, int | None] = {}
        """The group's offsets. None means that a partition must be committed even if it does not move."""
        self._buffered: list[Record] = []
        """The records that the next fetch returns first."""
        self._listener: RebalanceListener | None = None
        self.done: Offsets = {}
        """The position of each assigned partition after everything that has been committed."""
        self.assigned = False
        self._has_assignment = False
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
        """Returns the records that have arrived, and waits only if there are none.

        The fetch queue bounds their size.
        """
        self._count_fetched()
        if self._barrier.paused:
            self._barrier.check(self.positions())
        # Rebalance callbacks run inside these calls, and one that takes partitions away empties `_buffered`.
        if not self._buffered and (first := self.consumer.poll(timeout)) is not None:
            self._buffered.append(first)
        if self._buffered:
            before = self._rebalances
            # Records that were put back must not grow by another full queue at every fetch.
            room = BATCH_MESSAGES - len(self._buffered) if sum(map(len, self._buffered)) < _BUFFER_BYTES else 0
            more = self.consumer.consume(max(1, room), 0)
            if self._rebalances != before and more:
                raise Unavailable(tr("the consumer group rebalanced during a fetch"))
            self._buffered += more
        records, self._buffered = self._buffered, []
        if error := next(filter(None, map(Record.error, records)), None):
            raise KafkaException(error)
        self._fetched = records
        return records

    def put_back(self, records: list[Record]) -> None:
        """Takes back records that were not handled: `positions` stays before them, and the next fetch returns them."""
        self._buffered = records
        if records:
            self._fetched = self._fetched[: -len(records)]

    def positions(self) -> Offsets:
        """Returns each partition's position after the fetched records, and past any transaction markers.

        The client's own position is used only to pass markers, because the client forgets it when it is fenced.
        """
        self._count_fetched()
        offsets = dict(self._reached)
        for at in self.consumer.position(self._topic_partitions(offsets)):
            partition = self._partition(at.topic, at.partition)
            offsets[partition] = max(at.offset, offsets[partition])
        # A partition with records that were put back stays at the first of them.
        offsets |= {at: first.offset for at, first in self._last_records(self._buffered[::-1]).items()}
        self._anchors |= {(at, offset): self._reached_anchors[at] for at, offset in offsets.items()}
        return offsets

    def anchors(self, offsets: Offsets) -> Anchors:
        """Returns the anchors of these offsets. The log is read only for an offset that was reached without a fetch."""
        if unknown := [place for place in offsets.items() if place not in self._anchors]:
            with self._log() as log:
                self._anchors |= {place: log.anchor_before(*place) for place in unknown}
        return {at: anchor for at, offset in offsets.items() if (anchor := self._anchors[at, offset])}

    def oldest_unread(self) -> int | None:
        """Returns the timestamp of the oldest message after `done`."""
        with self._log() as log:
            return log.oldest_after(self.done)

    def has_delivered(self) -> bool:
        """Returns whether this generation has committed any message to the destination that it is published with."""
        return any(
            commit and commit.offset and commit.metadata.destination in (None, self._destination)
            for commit in self._all_commits().values()
        )

    def confirm_loss(self, subject: str, problem: str) -> None:
        """Implements `Context.confirm_loss`."""
        with self._log() as log:
            self._resumer.confirm_loss(log, self._all_commits(), subject, problem)

    def has_moved(self, offsets: Offsets) -> bool:
        """Returns whether these offsets differ from the committed ones."""
        return offsets != self._committed

    def commit_entries(self, offsets: Offsets, sealed: dict[Partition, SealPart] | None = None) -> list[TopicPartition]:
        """Returns the offsets with their metadata, in the form that Kafka's client commits."""
        anchors, entries = self.anchors(offsets), []
        for at, offset in offsets.items():
            metadata = replace(self._commit_metadata(at, anchors.get(at)), sealed=sealed and sealed[at])
            entries.append(TopicPartition(self._names[at.topic_id], at.number, offset, metadata.encode()))
        return entries

    def group_metadata(self) -> object:
        """Returns what a transaction needs to commit offsets. Kafka refuses it if the copy has lost its partitions."""
        return self.consumer.consumer_group_metadata()

    def commit(self, offsets: Offsets) -> None:
        self._commit(self.commit_entries(offsets))
        self.mark_committed(offsets)

    def mark_committed(self, offsets: Offsets) -> None:
        """Records that these offsets were committed, by `commit` or in a transaction."""
        self._committed, self.done = dict(offsets), dict(offsets)
        self._anchors = {(at, n): anchor for (at, n), anchor in self._anchors.items() if n >= offsets.get(at, 0)}

    def seal(self, offsets: Offsets, time: int) -> tuple[Seal, OffsetRanges]:
        """Seals the messages between `done` and these offsets. It fails if the copy has lost its partitions."""
        ranges = {at: range(self.done[at], end) for at, end in offsets.items() if end > self.done[at]}
        seal, parts = seals.seal(self._spec, ranges, self.anchors({at: offsets[at] for at in ranges}), time)
        self._commit(self.commit_entries({at: offset_range.start for at, offset_range in ranges.items()}, parts))
        return seal, ranges

    def idle(self, timeout: float) -> None:
        """Stays in the group without reading. After this the reader can only be closed."""
        self._listener = None
        self.consumer.pause(self.consumer.assignment())
        self.consumer.poll(timeout)

    def close(self, *, leave: bool) -> None:
        """Closes the consumer.

        Unless it is told to `leave`, the group keeps its partitions for the slot's next reader.
        """
        self._listener = None
        if leave or not self._has_assignment:
            with suppress(KafkaException):
                librdkafka.leave(self.consumer)
        with suppress(KafkaException):
            self.consumer.close()

    def _partition(self, topic: str | None, number: int | None) -> Partition:
        return Partition(self._sources[topic or ""].id, number or 0)

    def _log(self) -> Log:
        return Log(self._cluster, self.consumer, self._spec.sources)

    def _topic_partitions(
        self, offsets: Offsets, commit_metadata: CommitMetadata | None = None
    ) -> list[TopicPartition]:
        metadata = commit_metadata.encode() if commit_metadata else ""
        return [TopicPartition(self._names[at.topic_id], at.number, n, metadata) for at, n in offsets.items()]

    def _commit_metadata(self, at: Partition, anchor: Anchor | None) -> CommitMetadata:
        return CommitMetadata(
            self._spec.generation,
            anchor=anchor,
            start=self._resumer.start_of(at),
            tracked=True,
            destination=self._destination,
            exactly_once=self.exactly_once,
        )

    def _count_fetched(self) -> None:
        last, self._fetched = self._last_records(self._fetched), []
        self._reached_anchors |= last
        self._reached |= {at: anchor.offset + 1 for at, anchor in last.items()}

    def _last_records(self, records: list[Record]) -> Anchors:
        """Returns the offset and timestamp of the last record from each partition."""
        places: Iterable[object] = map(Record.partition, records)
        if len(self._sources) > 1:
            places = zip(map(Record.topic, records), places, strict=True)
        return {
            self._partition(record.topic(), record.partition()): Anchor(record.offset() or 0, record.timestamp()[1])
            for record in dict(zip(places, records, strict=True)).values()
        }

    def _decode_commits(self, committed: list[TopicPartition]) -> dict[Partition, Commit | None]:
        """Decodes the group's commits. `exactly_once` is cleared in one that was made for another destination."""
        commits: dict[Partition, Commit | None] = {}
        for at in committed:
            commit = groups.commit_of(at, self._spec.generation)
            if commit and commit.metadata.destination != self._destination:
                commit = commit._replace(metadata=replace(commit.metadata, exactly_once=False))
            commits[self._partition(at.topic, at.partition)] = commit
        return commits

    def _all_commits(self) -> dict[Partition, Commit | None]:
        topics = (self.consumer.list_topics(name, TIMEOUT).topics[name] for name in self._sources)
        every = [TopicPartition(topic.topic, number) for topic in topics for number in topic.partitions]
        return self._decode_commits(groups.fetch_committed(self.consumer, every))

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Resends unfinished seals, decides where each partition resumes, and only then starts to fetch."""
        # The client must get an assignment even if this fails, and must never read from offsets that it chose itself.
        consumer.assign([])
        self._has_assignment = True
        self._rebalances += 1
        if (listener := self._listener) is None:
            return
        committed = groups.fetch_committed(consumer, partitions)
        with self._log() as log:
            if listener.seals and seals.recover(consumer, log, self._spec, committed, listener.resend, self.commit):
                committed = groups.fetch_committed(consumer, partitions)
            commits, stored = self._decode_commits(committed), listener.stored_positions()
            resumed = self._resumer.resume(log, commits, stored, listener.tolerates_repeats)
        if stored and listener.has_lost_dead_letters():
            self._resumer.confirm_lost_dead_letters(commits, resumed.positions)
        self.exactly_once = bool(stored)
        self._begin_at(resumed.positions, commits)
        if resumed.has_lost_messages:
            listener.on_truncation()
        listener.on_assign()
        if listener.fetches:
            consumer.assign(self._topic_partitions(self.done))
            self._barrier.on_assign(partitions, self.done)
        self.assigned = True

    def _begin_at(self, positions: Positions, commits: dict[Partition, Commit | None]) -> None:
        """Sets the starting positions, and records in the state topic that the group has offsets."""
        self.done = {at: position.offset for at, position in positions.items()}
        self._reached = dict(self.done)
        self._reached_anchors = {at: position.anchor for at, position in positions.items()}
        self._anchors = {(at, position.offset): position.anchor for at, position in positions.items()}
        # A commit whose offset or metadata is out of date is made again.
        current = {at: Commit(offset, self._commit_metadata(at, anchor)) for at, (offset, anchor) in positions.items()}
        self._committed = {at: commit.offset if commit == commits[at] else None for at, commit in current.items()}
        untracked = [at for at, commit in commits.items() if not (commit and commit.metadata.tracked)]
        if untracked and not self.exactly_once:
            # Commit first. A tracked partition without an offset would look like one whose offset was lost.
            if missing := {at: self.done[at] for at in untracked if commits[at] is None}:
                self._commit(
                    self._topic_partitions(
                        missing, CommitMetadata(self._spec.generation, destination=self._destination)
                    )
                )
            self._resumer.track(untracked)

    def _commit(self, partitions: list[TopicPartition]) -> None:
        for result in self.consumer.commit(offsets=partitions, asynchronous=False):
            if result.error:
                raise KafkaException(result.error)

    def _on_revoke(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._has_assignment = False
        if self._listener:
            self._listener.on_revoke()
            self._barrier.on_revoke()
        self._rebalances += 1
        self._reached, self._committed, self.done, self._buffered, self._fetched = {}, {}, {}, [], []

    def _on_lost(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._has_assignment = False
        if self._listener:
            raise Unavailable(tr("waiting for Kafka: the copy lost its place in the group"))
