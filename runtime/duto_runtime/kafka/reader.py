"""Reading a node's topics as a member of its group."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka import Message as Record

from duto_runtime.errors import Unavailable
from duto_runtime.kafka import groups, librdkafka, seals
from duto_runtime.kafka.barrier import Barrier
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.kafka.ends import confirmed_end
from duto_runtime.kafka.seals import Spans
from duto_runtime.message import Offsets, Partition
from duto_runtime.node import Seal
from duto_runtime.spec import Spec

BATCH_MESSAGES = 20_000
_HELD_BYTES = 8 * 1024 * 1024


class RebalanceListener:
    """What a reader calls on as partitions come and go."""

    fetches = True
    """False to hold the partitions without reading them."""
    seals = False
    """Its commits may hold seals, which `resend` delivers."""

    def stored_offsets(self) -> Offsets:
        """Offsets that outrank the group's."""
        return {}

    def resend(self, seal: Seal, spans: Spans) -> None:
        """Deliver a seal that may not have been delivered."""

    def on_assign(self) -> None:
        """Runs once `done` says where each new partition starts, before any is read."""

    def on_revoke(self) -> None:
        """Commit what is pending, while the partitions are still this copy's."""


class Reader:
    """Serves one attempt. It never seeks back: after a failure a new reader starts from what was committed."""

    def __init__(
        self, cluster: Cluster, spec: Spec, slot: int, warn: Callable[[str], None], *, redrives_first: bool = True
    ) -> None:
        self._cluster = cluster
        self._spec = spec
        self._warn = warn
        self._sources = {source.name: source for source in spec.sources}
        self._names = {source.id: source.name for source in spec.sources}
        self._reached: Offsets = {}
        """Where each assigned partition stands after the records fetched from it."""
        self._committed: dict[Partition, int | None] = {}
        self._held: list[Record] = []
        self._listener: RebalanceListener | None = None
        self.done: Offsets = {}
        """Where each assigned partition stands after all that has been committed."""
        self.assigned = False
        self._has_share = False
        self.consumer = groups.member(cluster, spec, slot)
        self._barrier = Barrier(cluster, self.consumer, spec, redrives_first=redrives_first)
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
        if self._barrier.held:
            self._barrier.check(self.positions())
        # Rebalance callbacks run inside these calls, and one that takes partitions away empties `_held`.
        if not self._held and (first := self.consumer.poll(timeout)) is not None:
            self._held.append(first)
        if self._held:
            before = self._reached
            # What was put back must not grow by another queueful at every fetch.
            room = BATCH_MESSAGES - len(self._held) if sum(map(len, self._held)) < _HELD_BYTES else 0
            more = self.consumer.consume(max(1, room), 0)
            if self._reached is not before and more:
                raise Unavailable("the group rebalanced in mid-read")
            self._held += more
        records, self._held = self._held, []
        if error := next(filter(None, map(Record.error, records)), None):
            raise KafkaException(error)
        self._reached.update((at, offset + 1) for at, offset in self._last_offsets(records).items())
        return records

    def put_back(self, records: list[Record]) -> None:
        """These were not handled: `positions` stays before them, and the next fetch starts with them."""
        self._held = records

    def positions(self) -> Offsets:
        """Where each partition stands after the records that were handed out, past any transaction markers.

        The client is asked only for the sake of those: it forgets its positions at the moment that it is fenced.
        """
        offsets = dict(self._reached)
        for at in self.consumer.position(self.partitions(offsets)):
            partition = self._partition(at.topic, at.partition)
            offsets[partition] = max(at.offset, offsets[partition])
        return offsets | self._last_offsets(self._held[::-1])

    def moved(self, offsets: Offsets) -> bool:
        return offsets != self._committed

    def partitions(self, offsets: Offsets) -> list[TopicPartition]:
        stamp = groups.stamp(self._spec.generation)
        return [TopicPartition(self._names[at.topic_id], at.number, offset, stamp) for at, offset in offsets.items()]

    def group_metadata(self) -> object:
        """For committing offsets in a transaction, which Kafka then refuses to a copy that has lost its partitions."""
        return self.consumer.consumer_group_metadata()

    def commit(self, offsets: Offsets) -> None:
        self._commit(self.partitions(offsets))
        self.committed(offsets)

    def committed(self, offsets: Offsets) -> None:
        self._committed, self.done = dict(offsets), dict(offsets)

    def seal(self, offsets: Offsets, time: int) -> tuple[Seal, Spans]:
        """Fix what lies between `done` and these offsets. It fails for a copy that has lost its partitions."""
        spans = {at: range(self.done[at], end) for at, end in offsets.items() if end > self.done[at]}
        seal, commits = seals.seal(self._spec, spans, time)
        self._commit(commits)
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

    def _last_offsets(self, records: list[Record]) -> Offsets:
        """Of the last record from each partition."""
        places: Iterable[object] = map(Record.partition, records)
        if len(self._sources) > 1:
            places = zip(map(Record.topic, records), places, strict=True)
        last = dict(zip(places, records, strict=True)).values()
        return {self._partition(record.topic(), record.partition()): record.offset() or 0 for record in last}

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Whatever happens below, the client must be told of an assignment, and may not read from offsets of its own.
        consumer.assign([])
        self._has_share = True
        if (listener := self._listener) is None:
            return
        stored = listener.stored_offsets()
        found = seals.committed(consumer, partitions)
        resumed = seals.recover(consumer, self._spec, found, listener.resend, self.commit) if listener.seals else {}
        starts: Offsets = {}
        self._committed = {}
        for at in found:
            partition = self._partition(at.topic, at.partition)
            self._committed[partition] = resumed.get(partition, groups.committed_offset(at, self._spec.generation))
            starts[partition] = self._start(at, stored.get(partition, self._committed[partition]))
        self._reached, self.done = starts, dict(starts)
        listener.on_assign()
        if listener.fetches:
            consumer.assign(self.partitions(starts))
            self._barrier.lower(partitions, starts)
        self.assigned = True

    def _commit(self, partitions: list[TopicPartition]) -> None:
        for result in self.consumer.commit(offsets=partitions, asynchronous=False):
            if result.error:
                raise KafkaException(result.error)

    def _start(self, at: TopicPartition, resume: int | None) -> int:
        low, high = self.consumer.get_watermark_offsets(TopicPartition(at.topic, at.partition), TIMEOUT)
        place = f"{at.topic} partition {at.partition}"
        start = self._sources[at.topic].start.get(at.partition, 0)
        if high < (expected := max(start, resume or 0)):
            high = max(high, confirmed_end(self._cluster, at.topic, at.partition, expected))
        if resume is None or resume < start:
            return min(max(low, start), high)
        if resume < low:
            self._warn(f"{low - resume} offsets of {place} ({resume} to {low - 1}) were deleted before they were read")
        elif resume > high:
            self._warn(
                f"{place} ends at offset {high}, but was read up to {resume}: the broker has lost its newest data. "
                "Messages that arrived since may have been skipped; replay this node to be sure of them. A replay "
                "that empties a table also drops the rows of what the broker lost"
            )
        return min(max(low, resume), high)

    def _on_revoke(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._has_share = False
        if self._listener:
            self._listener.on_revoke()
            self._barrier.lift()
        self._reached, self._committed, self.done, self._held = {}, {}, {}, []

    def _on_lost(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._has_share = False
        if self._listener:
            raise Unavailable("waiting for Kafka: the copy lost its place in the group")
