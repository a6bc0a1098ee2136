"""Indexes and reads a node's dead letters.

A dead-letter topic is compacted. A record's key is the origin of the rejected message: its topic, partition and offset.
"""

import hashlib
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from sys import intern
from typing import Literal, NamedTuple

from confluent_kafka import Message as Record

from duto_controlplane.kafka.admin import TopicRange
from duto_controlplane.kafka.dead_letter_causes import Cause, error_cause
from duto_runtime.kafka.clients import Cluster, scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message, Partition

DeadLetterState = Literal["rejected", "superseded", "uncertain"]

COMPACTION_LAG_MS = 6 * 3_600_000
"""The `max.compaction.lag.ms` of a dead-letter topic. It is the lowest that Confluent Cloud accepts."""
ROLL_KEY = b"roll"
"""The key of a tombstone that is written only to make Kafka roll a new segment."""


class IndexEntry(NamedTuple):
    """What the index keeps of a dead letter: everything needed to list it, but not its message."""

    id: str
    offset: int
    """Its offset in the dead-letter topic."""
    cause: Cause
    state: DeadLetterState
    rejected_at: float
    origin_time: int
    """The timestamp of the rejected message."""
    origin_offset: int

    @classmethod
    def of(cls, origin: bytes, offset: int, dead_letter: DeadLetter) -> "IndexEntry":
        state: DeadLetterState = dead_letter.skip.verdict if dead_letter.skip else "rejected"
        return cls(
            _dead_letter_id(origin),
            offset,
            error_cause(dead_letter.error),
            state,
            dead_letter.rejected_at,
            dead_letter.timestamp,
            dead_letter.offset,
        )


class ClosedEntry(NamedTuple):
    """What the index keeps of a dead letter that was redriven or discarded."""

    key: bytes
    offset: int
    """The offset of the closing record in the dead-letter topic."""
    time: int
    """The broker's timestamp of that record."""
    redriven_rejected_at: float | None
    """The `rejected_at` of the dead letter that was redriven. None if it was discarded."""
    origin: tuple[Partition, int]


@dataclass
class _Index:
    """The latest record of each key, in the topic's order. Kafka may not have compacted the older ones yet."""

    topic_id: str
    stop: int = 0
    """The offset up to which the topic has been read."""
    entries: dict[str, IndexEntry] = field(default_factory=dict)
    closed: dict[str, ClosedEntry] = field(default_factory=dict)
    replaced_at: int | None = None
    """The broker's timestamp of the first record that replaced another and may still be in the active segment."""
    last_replaced_at: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, record: Record) -> None:
        key, value, offset, time = record.key() or b"", record.value(), record.offset() or 0, record.timestamp()[1]
        id = _dead_letter_id(key)
        was_listed = self.entries.pop(id, None)
        was_closed = self.closed.pop(id, None)
        if key == ROLL_KEY:
            # Kafka rolls only an old segment, so a recent replacement may still be in the active one.
            is_recent = self.last_replaced_at > time - COMPACTION_LAG_MS
            self.replaced_at = self.last_replaced_at if is_recent else None
        elif was_listed or was_closed:
            self.replaced_at = self.replaced_at or time
            self.last_replaced_at = time
        if value is None:
            return
        dead_letter = DeadLetter.decode(value)
        if dead_letter.closed:
            rejected_at = dead_letter.rejected_at if dead_letter.closed == "redriven" else None
            origin = Partition(intern(dead_letter.topic_id), dead_letter.partition), dead_letter.offset
            self.closed[id] = ClosedEntry(key, offset, time, rejected_at, origin)
        else:
            self.entries[id] = IndexEntry.of(key, offset, dead_letter)


class DeadLetterReader:
    """Keeps an index of each dead-letter topic in memory, and brings it up to date before each answer."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._indexes: dict[str, _Index] = {}

    def count(self, topic: TopicRange) -> int:
        return len(self._index(topic).entries)

    def entries(self, topic: TopicRange) -> list[IndexEntry]:
        """Lists the open dead letters, in the order in which they last changed."""
        index = self._index(topic)
        with index.lock:
            return list(index.entries.values())

    def read(self, topic: TopicRange, entries: Sequence[IndexEntry]) -> Iterator[tuple[IndexEntry, DeadLetter]]:
        """Reads these entries' dead letters, in the topic's order. One that has since changed may be left out."""
        if not entries:
            return
        wanted = {entry.offset: entry for entry in entries}
        with self._cluster.scanner() as scanner:
            for record in scan(scanner, topic.name, {0: range(min(wanted), max(wanted) + 1)}):
                if entry := wanted.get(record.offset() or 0):
                    yield entry, DeadLetter.decode(record.value() or b"")

    def closed(self, topic: TopicRange) -> list[ClosedEntry]:
        index = self._index(topic)
        with index.lock:
            return list(index.closed.values())

    def replaced_at(self, topic: TopicRange) -> int | None:
        """Returns the time of the first replacement that Kafka may not be able to compact yet, if there is one."""
        return self._index(topic).replaced_at

    def current(self, topic: TopicRange, messages: Iterable[Message]) -> list[Message]:
        """Keeps those messages of the dead-letter topic, or of the node's redrive topic, that nothing has replaced.

        The others hold payloads that were corrected or discarded. Kafka keeps them until it compacts or trims the
        topic.
        """
        index = self._index(topic)

        def is_current(message: Message) -> bool:
            if message.value is None:
                return True
            if message.topic == topic.name:
                id = _dead_letter_id(message.key or b"")
                latest = index.entries.get(id) or index.closed.get(id)
                return latest is not None and latest.offset == message.offset
            # A record of the redrive topic is current only if it is the dead letter's last redrive.
            dead_letter = DeadLetter.decode(message.value)
            closed = index.closed.get(_dead_letter_id(dead_letter.record()[0]))
            return closed is not None and closed.redriven_rejected_at == dead_letter.rejected_at

        with index.lock:
            return list(filter(is_current, messages))

    def keep_only(self, topics: Collection[str]) -> None:
        """Drops the indexes of all other topics."""
        with self._lock:
            self._indexes = {name: index for name, index in self._indexes.items() if name in topics}

    def _index(self, topic: TopicRange) -> _Index:
        with self._lock:
            index = self._indexes.get(topic.name)
            if index is None or index.topic_id != topic.id:
                index = self._indexes[topic.name] = _Index(topic.id)
        with index.lock:
            if unread := range(index.stop, topic.ranges[0].stop):
                with self._cluster.scanner() as scanner:
                    for record in scan(scanner, topic.name, {0: unread}):
                        index.add(record)
                index.stop = unread.stop
        return index


def _dead_letter_id(origin: bytes) -> str:
    return hashlib.sha256(origin).hexdigest()[:16]
