"""Finding and reading a node's dead letters."""

import hashlib
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from sys import intern
from typing import Literal, NamedTuple

from confluent_kafka import Message as Record

from duto_controlplane.kafka.admin import TopicRange
from duto_controlplane.kafka.dead_letter_causes import Cause, cause_of
from duto_runtime.kafka.clients import Cluster, scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message, Partition

State = Literal["rejected", "superseded", "uncertain"]

COMPACTION_LAG_MS = 6 * 3_600_000
"""`max.compaction.lag.ms` of a dead-letter topic: the least that Confluent Cloud takes."""
ROLL = b"roll"
"""The key of a tombstone that is written only to make Kafka begin a new segment."""


class Entry(NamedTuple):
    """A dead letter without its message."""

    id: str
    offset: int
    """In the dead-letter topic."""
    cause: Cause
    state: State
    rejected_at: float
    origin_time: int
    origin_offset: int

    @classmethod
    def of(cls, origin: bytes, offset: int, letter: DeadLetter) -> "Entry":
        state: State = letter.skip.verdict if letter.skip else "rejected"
        return cls(
            _id(origin), offset, cause_of(letter.error), state, letter.rejected_at, letter.timestamp, letter.offset
        )


class Closed(NamedTuple):
    """What is kept of a letter that was redriven or discarded."""

    key: bytes
    offset: int
    """In the dead-letter topic."""
    time: int
    """When the broker took that record."""
    sent: float | None
    """If it was redriven, the `rejected_at` of the letter that went."""
    origin: tuple[Partition, int]


@dataclass
class _Index:
    """The latest record of each origin, in the topic's order, since compaction collapses repeats only in time."""

    topic_id: str
    stop: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)
    closed: dict[str, Closed] = field(default_factory=dict)
    replaced_at: int | None = None
    """The broker's time of the first record that has replaced a letter and may be in the open segment."""
    last_replaced_at: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, record: Record) -> None:
        key, value, offset, time = record.key() or b"", record.value(), record.offset() or 0, record.timestamp()[1]
        listed, closed = self.entries.pop(id := _id(key), None), self.closed.pop(id, None)
        if key == ROLL:
            self.replaced_at = self.last_replaced_at if self.last_replaced_at > time - COMPACTION_LAG_MS else None
        elif listed or closed:
            self.replaced_at, self.last_replaced_at = self.replaced_at or time, time
        if value is None:
            return
        letter = DeadLetter.decode(value)
        if letter.closed:
            sent = letter.rejected_at if letter.closed == "redriven" else None
            origin = Partition(intern(letter.topic_id), letter.partition), letter.offset
            self.closed[id] = Closed(key, offset, time, sent, origin)
        else:
            self.entries[id] = Entry.of(key, offset, letter)


class DeadLetterReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._indexes: dict[str, _Index] = {}

    def count(self, topic: TopicRange) -> int:
        return len(self._index(topic).entries)

    def entries(self, topic: TopicRange) -> list[Entry]:
        """In the order in which they last changed."""
        index = self._index(topic)
        with index.lock:
            return list(index.entries.values())

    def read(self, topic: TopicRange, entries: Sequence[Entry]) -> Iterator[tuple[Entry, DeadLetter]]:
        """The letters of these entries, in the topic's order. One that has changed since may be left out."""
        if not entries:
            return
        wanted = {entry.offset: entry for entry in entries}
        with self._cluster.scanner() as scanner:
            for record in scan(scanner, topic.name, {0: range(min(wanted), max(wanted) + 1)}):
                if entry := wanted.get(record.offset() or 0):
                    yield entry, DeadLetter.decode(record.value() or b"")

    def closed(self, topic: TopicRange) -> list[Closed]:
        index = self._index(topic)
        with index.lock:
            return list(index.closed.values())

    def replaced_at(self, topic: TopicRange) -> int | None:
        return self._index(topic).replaced_at

    def current(self, topic: TopicRange, messages: Iterable[Message]) -> list[Message]:
        """Of messages from the dead-letter topic or the node's redrive topic, those that nothing has replaced.

        Kafka keeps the others, with payloads that were corrected or discarded, until it compacts or trims them.
        """
        index = self._index(topic)

        def is_current(message: Message) -> bool:
            if message.value is None:
                return True
            if message.topic == topic.name:
                latest = index.entries.get(id := _id(message.key or b"")) or index.closed.get(id)
                return latest is not None and latest.offset == message.offset
            letter = DeadLetter.decode(message.value)
            closed = index.closed.get(_id(letter.record()[0]))
            return closed is not None and closed.sent == letter.rejected_at

        with index.lock:
            return list(filter(is_current, messages))

    def keep_only(self, topics: Collection[str]) -> None:
        with self._lock:
            self._indexes = {name: index for name, index in self._indexes.items() if name in topics}

    def _index(self, topic: TopicRange) -> _Index:
        with self._lock:
            index = self._indexes.get(topic.name)
            if index is None or index.topic_id != topic.id:
                index = self._indexes[topic.name] = _Index(topic.id)
        with index.lock:
            if unread := range(index.stop, topic.spans[0].stop):
                with self._cluster.scanner() as scanner:
                    for record in scan(scanner, topic.name, {0: unread}):
                        index.add(record)
                index.stop = unread.stop
        return index


def _id(origin: bytes) -> str:
    return hashlib.sha256(origin).hexdigest()[:16]
