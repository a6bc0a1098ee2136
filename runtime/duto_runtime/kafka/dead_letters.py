"""A dead letter as it is stored: MessagePack, in a compacted topic, under a key that is its origin."""

import time
from typing import Literal

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_runtime.sdk.message import Headers, Message, Place, Redrive, time_suffix
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.spec import Spec

_LONGEST_REASON = 4000

Verdict = Literal["superseded", "uncertain"]


class Skip(msgspec.Struct, frozen=True):
    """Why a redrive left a letter where it is."""

    verdict: Verdict
    reason: str


class DeadLetter(msgspec.Struct, frozen=True, kw_only=True):
    """One that is redriven or discarded is replaced by a `closed` one, which is not listed."""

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
    """Ends its key, to tell it from another message that had the same offset before the log was cut."""
    origin: Origin | None = None
    judged: bool = False
    """The node did not refuse it: it was redriven, and all or part of it was held back, for the reason in `skip`."""
    withholds: bool = False
    """It is corrected, and stands for its message even in a replay, which passes over the original."""
    corrected_by: dict[str, str] = {}
    """For each part that was corrected since it was last rejected, the name of the token that did it."""
    closed: Literal["redriven", "discarded"] | None = None

    @classmethod
    def of(cls, message: Message, topic_id: str, generation: int, reason: str, timed_since: int = 0) -> "DeadLetter":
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
        """Of a redriven message that would, or might, overwrite a newer one."""
        error = tr("a redriven message was held back as {verdict}", verdict=skip.verdict)
        return replace(cls.of(message, "", spec.generation, error, spec.timed_since), skip=skip, judged=True)

    @classmethod
    def decode(cls, value: bytes) -> "DeadLetter":
        return msgspec.msgpack.decode(value, type=cls)

    def message(self) -> Message:
        place = self.topic, self.partition, self.offset
        return Message(self.key, self.value, self.headers or None, "", *place, self.timestamp)

    def first_origin(self) -> Origin:
        return self.origin or Origin(self.topic_id, self.partition, self.offset, self.timestamp, kept_until=None)

    def redriven(self, place: Place) -> Message:
        """Its message, as read at this place in the redrive topic."""
        message, count = self.message(), self.redrives + 1
        message.redrive = Redrive(place, self.topic_id, count, self.corrected, self.first_origin(), self.rejected_at)
        return message

    def sent(self) -> "DeadLetter":
        """What stays once it is redriven. A correction stays whole, for replays to read in place of the original."""
        kept = self if self.corrected else replace(self, key=None, value=None, headers=[])
        return replace(kept, error="", origin=None, withholds=False, closed="redriven")

    def discarded(self, generation: int) -> "DeadLetter":
        """What stays once it is discarded: that the node, now in this generation, has never taken its message."""
        blank = replace(self, key=None, value=None, headers=[], error="", skip=None, origin=None, corrected=False)
        generation = generation if self.withholds else self.generation
        return replace(blank, generation=generation, withholds=False, corrected_by={}, closed="discarded")

    def record(self) -> tuple[bytes, bytes]:
        """Its key and value. A message rejected twice has the same key, so repeats collapse."""
        origin = f"{self.topic}:{self.topic_id}:{self.partition}:{self.offset}{self.suffix}"
        return origin.encode(), msgspec.msgpack.encode(self)
