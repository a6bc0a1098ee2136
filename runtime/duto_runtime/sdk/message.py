"""Messages, and the batches that nodes handle them in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, cast

import msgspec
from confluent_kafka import Message as Record

from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.origin import Origin

MAX_MESSAGE_BYTES = 1024 * 1024
"""The most that a message's value may hold."""

MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 128 * 1024
"""The most that key, value and headers may hold together."""

Headers = list[tuple[str, bytes | None]]
"""As Kafka has them: ordered, a name may repeat, and a value may be null."""

Place = tuple[str, int, int]
"""A topic's name, a partition and an offset."""


class Redrive(msgspec.Struct, frozen=True, gc=False):
    """How a dead letter came back to its node, or what a Transform above made of one, or a correction in a replay."""

    place: Place
    """Where it was read: for the node's own letter, in its redrive topic."""
    origin_id: str
    """The id of the topic that it first came from, which may since have been made anew."""
    count: int
    """1 for its first redrive to this node."""
    corrected: bool
    origin: Origin | None = None
    """None if it is read in its own turn."""
    rejected_at: float = 0.0
    whole: bytes | None = None
    """Its value, if the message has lost the fields that newer ones set."""


class Message(msgspec.Struct, gc=False):
    """Key, value and headers; null differs from empty.

    `route` is set by the node that sends it. The fields after it say where it was read from or, for a dead letter
    that was redriven, where it first came from.
    """

    key: bytes | None = None
    value: bytes | None = None
    headers: Headers | None = None
    route: str = ""
    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp: int = 0
    """Milliseconds since 1970, when the broker took it."""
    redrive: Redrive | None = None

    @property
    def place(self) -> Place:
        """Where it was read this time. Only by this do offsets rise within a partition, and never repeat."""
        return self.redrive.place if self.redrive else (self.topic, self.partition, self.offset)

    def header(self, name: str) -> bytes | None:
        """The last value under this name."""
        return dict(self.headers or ()).get(name)


class Result(msgspec.Struct, array_like=True, gc=False):
    """A message that a Transform made from the one at index `source` of its batch."""

    source: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None
    route: str = ""


class Partition(NamedTuple):
    """A partition of one incarnation of a topic: a topic made anew has another id."""

    topic_id: str
    number: int


Offsets = dict[Partition, int]
"""For each partition, the next offset to read."""


class Anchor(NamedTuple):
    """The last message before an offset. By it, a log that was cut, restored or rewritten since is recognised."""

    offset: int
    timestamp: int
    cut_from: int = 0
    """If the position went back here over a cut, the timestamp of the last message that was lost."""


Anchors = dict[Partition, Anchor]
DEAD_LETTERS = Partition("dead-letters", 0)
"""Among the anchors that a destination stores, that of the node's last dead letter. Only its offset counts."""


class Position(NamedTuple):
    """The next offset to read, with its anchor if the log had any message before it."""

    offset: int
    anchor: Anchor | None = None


Positions = dict[Partition, Position]


def time_suffix(timestamp: int, since: int) -> str:
    """Ends a message's identity, because a log that is cut or restored gives its offsets to other messages.

    Messages from before `since` keep the identity that they had in format 1.
    """
    return f":{timestamp}" if timestamp >= since else ""


def record_size(key: bytes | None, value: bytes | None, headers: Headers | None) -> int:
    """What counts towards `MAX_RECORD_BYTES`, with room for the framing of each header."""
    size = len(key or b"") + len(value or b"")
    for name, content in headers or ():
        size += len(name.encode()) + len(content or b"") + 8
    return size


class Batch:
    """Messages in the order that they were read.

    The columns (`keys`, `values`, …) are the fast way in: they build no object per message.
    """

    def __init__(
        self,
        records: list[Record],
        *,
        halt: bool = False,
        topic: str | None = None,
        redriven: Mapping[int, Message] = {},
    ) -> None:
        """`topic`, where all are known to come from one, saves asking each. `redriven` messages replace records."""
        self._records = list(records) if redriven else records
        for index, message in redriven.items():
            self._records[index] = _record(message)
        self.redrives = {index: message.redrive for index, message in redriven.items() if message.redrive}
        self._topic = topic
        self._halt = halt
        self.rejections: dict[int, str] = {}
        self.handled = len(records)

    @classmethod
    def of(cls, messages: Iterable[Message], *, halt: bool = False) -> "Batch":
        """A batch of given messages, for running a node without Kafka."""
        return cls([_record(message) for message in messages], halt=halt)

    def part(self, indexes: Sequence[int], replaced: Mapping[int, Message]) -> "Batch":
        """A new batch of the messages at these indexes, some of them replaced."""
        changed = {index: self[index] for index in self.redrives} | dict(replaced)
        redriven = {at: changed[index] for at, index in enumerate(indexes) if index in changed}
        records = list(map(self._records.__getitem__, indexes))
        return Batch(records, halt=self._halt, topic=self._topic, redriven=redriven)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Message:
        message = message_of(self._records[index])
        if self.redrives:
            message.redrive = self.redrives.get(index % len(self))
        return message

    def __iter__(self) -> Iterator[Message]:
        return map(self.__getitem__, range(len(self))) if self.redrives else map(message_of, self._records)

    @cached_property
    def keys(self) -> list[bytes | None]:
        return list(map(Record.key, self._records))

    @cached_property
    def values(self) -> list[bytes | None]:
        return list(map(Record.value, self._records))

    @cached_property
    def headers(self) -> list[Headers | None]:
        return cast("list[Headers | None]", list(map(Record.headers, self._records)))

    @cached_property
    def topics(self) -> list[str]:
        if self._topic is not None:
            return [self._topic] * len(self)
        return cast("list[str]", list(map(Record.topic, self._records)))

    @cached_property
    def partitions(self) -> list[int]:
        return cast("list[int]", list(map(Record.partition, self._records)))

    @cached_property
    def offsets(self) -> list[int]:
        return cast("list[int]", list(map(Record.offset, self._records)))

    @cached_property
    def timestamps(self) -> list[int]:
        return list(map(itemgetter(1), map(Record.timestamp, self._records)))

    def reject(self, index: int, reason: str) -> None:
        """Make one message a dead letter; the node goes on with the rest.

        Under `on_error: halt` this raises instead, and the runtime closes the node and resumes from its last commit.
        """
        if self._halt:
            raise Halted(index, reason)
        self.rejections.setdefault(index, reason)

    def rejected(self) -> list[tuple[Message, str]]:
        """The handled messages that were rejected, in order, each with its reason."""
        return [(self[index], reason) for index, reason in sorted(self.rejections.items()) if index < self.handled]

    def stop_at(self, index: int) -> None:
        """Leave the messages from `index` on for the next call, so that slow work is committed as it goes."""
        self.handled = index


def message_of(record: Record) -> Message:
    return Message(
        record.key(),
        record.value(),
        cast("Headers | None", record.headers()),
        "",
        record.topic() or "",
        record.partition() or 0,
        record.offset() or 0,
        record.timestamp()[1],
    )


def _record(message: Message) -> Record:
    return Record(
        topic=message.topic,
        partition=message.partition,
        offset=message.offset,
        key=message.key,
        value=message.value,
        headers=cast("Any", message.headers),
        timestamp=(2, message.timestamp),
    )
