"""Defines the stored form of a dead letter: MessagePack, in a compacted topic, keyed by where its message came from.

A node's redrive topic holds the dead letters that are to be tried again, in the same form.
"""

import time
from typing import Literal

import msgspec
from confluent_kafka import Message as Record
from msgspec.structs import replace

from duto_i18n import plain, tr
from duto_runtime.sdk.message import Headers, Message, Place, Redrive, time_suffix
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.spec import Spec

_LONGEST_REASON = 4000

Verdict = Literal["superseded", "uncertain"]
"""Whether a newer message has surely replaced a dead letter's update, or only may have."""


class Skip(msgspec.Struct, frozen=True):
    """The reason why a redrive left a dead letter where it is."""

    verdict: Verdict
    reason: str


class DeadLetter(msgspec.Struct, frozen=True, kw_only=True):
    """A message that a node rejected, with the error and the place that it came from.

    When it is redriven or discarded, a `closed` record replaces it. Closed records are not listed.
    """

    key: bytes | None
    value: bytes | None
    headers: Headers
    error: str
    topic: str
    topic_id: str
    partition: int
    offset: int
    timestamp: int
    generation: int
    rejected_at: float
    redrives: int = 0
    """How often it has been redriven, and rejected again."""
    corrected: bool = False
    skip: Skip | None = None
    suffix: str = ""
    """The end of its key. It tells this message from another that had the same offset before the log was truncated."""
    origin: Origin | None = None
    judged: bool = False
    """The node did not reject the message. It was redriven, and all or part of it was held back: see `skip`."""
    withholds: bool = False
    """It is corrected, and a replay must skip the original message too, because this dead letter replaces it."""
    corrected_by: dict[str, str] = {}
    """For each part that was corrected since the last rejection, the name of the token that corrected it."""
    closed: Literal["redriven", "discarded"] | None = None

    @classmethod
    def of(cls, message: Message, topic_id: str, generation: int, reason: str, timed_since: int = 0) -> "DeadLetter":
        """Makes the dead letter of a rejected message."""
        redrive = message.redrive
        corrected = bool(redrive and redrive.corrected)
        return cls(
            key=message.key,
            value=redrive.whole if redrive and redrive.whole else message.value,
            headers=message.headers or [],
            error=reason[:_LONGEST_REASON].encode(errors="backslashreplace").decode(),
            topic=message.topic,
            topic_id=redrive.origin_id if redrive else topic_id,
            partition=message.partition,
            offset=message.offset,
            timestamp=message.timestamp,
            generation=generation,
            rejected_at=time.time(),
            redrives=redrive.count if redrive else 0,
            corrected=corrected,
            suffix=time_suffix(message.timestamp, timed_since),
            origin=redrive.origin if redrive else None,
            withholds=corrected,
        )

    @classmethod
    def held_back(cls, message: Message, skip: Skip, spec: Spec) -> "DeadLetter":
        """Makes the dead letter of a redriven message that would, or might, overwrite a newer one."""
        if skip.verdict == "superseded":
            error = tr("a redriven message was held back as superseded")
        else:
            error = tr("a redriven message was held back as uncertain")
        return replace(cls.of(message, "", spec.generation, error, spec.timed_since), skip=skip, judged=True)

    @classmethod
    def decode(cls, value: bytes) -> "DeadLetter":
        return msgspec.msgpack.decode(value, type=cls)

    def message(self) -> Message:
        place = self.topic, self.partition, self.offset
        return Message(self.key, self.value, self.headers or None, "", *place, self.timestamp)

    def first_origin(self) -> Origin:
        """Returns the place at which its message, or the upstream source of that message, was first rejected."""
        return self.origin or Origin(self.topic_id, self.partition, self.offset, self.timestamp, kept_until=None)

    def redriven(self, place: Place) -> Message:
        """Returns its message as the node reads it, at this place in the redrive topic."""
        message, count = self.message(), self.redrives + 1
        message.redrive = Redrive(place, self.topic_id, count, self.corrected, self.first_origin(), self.rejected_at)
        return message

    def sent(self) -> "DeadLetter":
        """Returns the record that stays after a redrive.

        A correction is kept, for replays to read in the original's place.
        """
        kept = self if self.corrected else replace(self, key=None, value=None, headers=[])
        return replace(kept, error="", origin=None, withholds=False, closed="redriven")

    def discarded(self, generation: int) -> "DeadLetter":
        """Returns the record that stays after a discard. It says only that the node never took the message.

        `generation` is the node's current generation.
        """
        emptied = replace(self, key=None, value=None, headers=[], error="", skip=None, origin=None, corrected=False)
        generation = generation if self.withholds else self.generation
        return replace(emptied, generation=generation, withholds=False, corrected_by={}, closed="discarded")

    def record(self) -> tuple[bytes, bytes]:
        """Returns its key and value in Kafka.

        A message that is rejected twice has the same key, so repeats collapse.
        """
        origin = f"{self.topic}:{self.topic_id}:{self.partition}:{self.offset}{self.suffix}"
        return origin.encode(), msgspec.msgpack.encode(self, enc_hook=plain)


def redriven(records: list[Record], topic: str) -> dict[int, Message]:
    """Returns, by index, the messages that the records from this redrive topic stand for."""
    return {at: redriven_message(records[at]) for at, name in enumerate(map(Record.topic, records)) if name == topic}


def redriven_message(record: Record) -> Message:
    """Decodes one record of a redrive topic."""
    place = record.topic() or "", record.partition() or 0, record.offset() or 0
    return DeadLetter.decode(record.value() or b"").redriven(place)
