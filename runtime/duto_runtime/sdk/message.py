"""Defines messages, their positions in Kafka, and the batches in which nodes handle them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, cast

import msgspec
from confluent_kafka import Message as Record

from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.origin import Origin

MAX_MESSAGE_BYTES = 1024 * 1024
"""The largest size of a message's value."""

MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 128 * 1024
"""The largest size of a message's key, value and headers together."""

Headers = list[tuple[str, bytes | None]]
"""A message's headers, as Kafka has them: they are ordered, a name may repeat, and a value may be null."""

Place = tuple[str, int, int]
"""Where a message is in Kafka: a topic's name, a partition and an offset."""


class Redrive(msgspec.Struct, frozen=True, gc=False):
    """Describes a message that is not being read for the first time in its normal order.

    It is a dead letter that was redriven, a result that an upstream Transform made from one, or a corrected dead letter
    that a replay reads in place of the original.
    """

    place: Place
    """Where the message was read. For the node's own dead letter, that is in its redrive topic."""
    origin_id: str
    """The id of the topic that the message first came from. That topic may since have been recreated."""
    count: int
    """How often it has been redriven to this node: 1 the first time, and 0 if it came from a source topic."""
    corrected: bool
    """Whether an operator has edited the message."""
    origin: Origin | None = None
    """Where it belongs in the order of updates. None if it is read in its normal order."""
    rejected_at: float = 0.0
    """When its dead letter was made, in seconds since 1970."""
    whole: bytes | None = None
    """The original value, if fields were removed from the message because newer messages have set them."""


class Message(msgspec.Struct, gc=False):
    """One Kafka message. A null key or value (None) is different from an empty one.

    An Input sets `key`, `value`, `headers` and `route` on a message that it sends. The runtime sets the other fields on
    a message that it gives to a node. They say where the message was read or, for a redriven dead letter, where it
    first came from.
    """

    key: bytes | None = None
    value: bytes | None = None
    headers: Headers | None = None
    route: str = ""
    """The route whose topic gets the message. The empty name means the node's main topic."""
    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp: int = 0
    """When the broker appended the message, in milliseconds since 1970."""
    redrive: Redrive | None = None

    @property
    def place(self) -> Place:
        """Where the message was read this time.

        Use this to track progress: its offsets rise within a partition and never repeat, even after a redrive.
        """
        return self.redrive.place if self.redrive else (self.topic, self.partition, self.offset)

    def header(self, name: str) -> bytes | None:
        """Returns the last value of the header with this name, or None."""
        return dict(self.headers or ()).get(name)


class Delivery(NamedTuple):
    """Says that the next `size` messages of a request came together, and identifies them.

    They are dropped as a repeat if every one of `ids` has come before. With no id they are never dropped.
    """

    ids: Sequence[bytes]
    size: int


class Result(msgspec.Struct, array_like=True, gc=False):
    """A message that a Transform sends. `source` is the index, in the batch, of the message that it was made from."""

    source: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None
    route: str = ""


class Partition(NamedTuple):
    """A partition of a topic. The topic is named by its id, which changes when the topic is recreated."""

    topic_id: str
    number: int


Offsets = dict[Partition, int]
"""For each partition, the next offset to read."""


class Anchor(NamedTuple):
    """The offset and timestamp of the last message before a stored offset.

    Comparing it with the log reveals whether the log has since been truncated, restored or rewritten.
    """

    offset: int
    timestamp: int
    cut_from: int = 0
    """If the position moved back to here because the log was truncated: the timestamp of the last lost message."""


Anchors = dict[Partition, Anchor]
DEAD_LETTERS = Partition("dead-letters", 0)
"""The key, among the anchors that a destination stores, of the node's last dead letter. Only its offset is used."""


class Position(NamedTuple):
    """The next offset to read, with its anchor if the log had any message before it."""

    offset: int
    anchor: Anchor | None = None


Positions = dict[Partition, Position]


def time_suffix(timestamp: int, since: int) -> str:
    """Returns the ending of a message's identity: its timestamp.

    The offset alone is not enough, because a log that is truncated or restored gives its offsets to other messages.
    Messages from before `since` get no ending, and so keep the identity that they had in format 1.
    """
    return f":{timestamp}" if timestamp >= since else ""


def record_size(key: bytes | None, value: bytes | None, headers: Headers | None) -> int:
    """Returns the size that counts towards `MAX_RECORD_BYTES`, including the framing of each header."""
    size = len(key or b"") + len(value or b"")
    for name, content in headers or ():
        size += len(name.encode()) + len(content or b"") + 8
    return size


class Batch:
    """The messages that a Transform or an Output gets in one call, in the order in which they were read.

    Iterate or index it to get `Message` objects. The columns (`keys`, `values`, …) are faster, because they build no
    object per message. Call `reject` for a message that can never be handled, and `stop_at` to handle only the first
    part.
    """

    def __init__(
        self,
        records: list[Record],
        *,
        halt: bool = False,
        topic: str | None = None,
        redriven: Mapping[int, Message] = {},
    ) -> None:
        """Wraps Kafka's records. To test a node, use `Batch.of` instead.

        `topic` names the topic of all the records, if they have only one, which saves asking each record. `redriven`
        holds, by index, the messages that replace records.
        """
        self._records = list(records) if redriven else records
        for index, message in redriven.items():
            self._records[index] = _record(message)
        self.redrives = {index: message.redrive for index, message in redriven.items() if message.redrive}
        self._topic = topic
        self._halt = halt
        self.rejections: dict[int, str] = {}
        """The reason for each rejection, by index."""
        self.handled = len(records)
        """How many messages, from the first, the node has handled. `stop_at` lowers it."""

    @classmethod
    def of(cls, messages: Iterable[Message], *, halt: bool = False) -> "Batch":
        """Makes a batch of these messages, for running a node without Kafka."""
        return cls([_record(message) for message in messages], halt=halt)

    def part(self, indexes: Sequence[int], replaced: Mapping[int, Message]) -> "Batch":
        """Makes a new batch of the messages at these indexes, with some of them `replaced`."""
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
        """Makes one message a dead letter, with a reason for the user. The node continues with the other messages.

        Under `on_error: halt` this raises instead, and the runtime closes the node and resumes from its last commit.
        """
        if self._halt:
            raise Halted(index, reason)
        self.rejections.setdefault(index, reason)

    def rejected(self) -> list[tuple[Message, str]]:
        """Returns the handled messages that were rejected, in order, each with its reason."""
        return [(self[index], reason) for index, reason in sorted(self.rejections.items()) if index < self.handled]

    def stop_at(self, index: int) -> None:
        """Leaves the messages from `index` on for the next call, so that slow work is committed in parts."""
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
