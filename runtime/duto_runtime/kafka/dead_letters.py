"""A dead letter as it is stored: MessagePack, in a compacted topic, under a key that is its origin."""

import time
from typing import Literal

import msgspec

from duto_runtime.message import Headers, Message, time_suffix

_LONGEST_REASON = 4000

Verdict = Literal["superseded", "uncertain"]


class Skip(msgspec.Struct, frozen=True):
    """Why a redrive left a letter where it is."""

    verdict: Verdict
    reason: str


class DeadLetter(msgspec.Struct, frozen=True, kw_only=True):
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

    @classmethod
    def of(cls, message: Message, topic_id: str, generation: int, reason: str, timed_since: int = 0) -> "DeadLetter":
        redrive = message.redrive
        return cls(
            key=message.key,
            value=message.value,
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
            corrected=bool(redrive and redrive.corrected),
            suffix=time_suffix(message.timestamp, timed_since),
        )

    @classmethod
    def decode(cls, value: bytes) -> "DeadLetter":
        return msgspec.msgpack.decode(value, type=cls)

    def message(self) -> Message:
        place = self.topic, self.partition, self.offset
        return Message(self.key, self.value, self.headers or None, "", *place, self.timestamp)

    def record(self) -> tuple[bytes, bytes]:
        """Its key and value. A message rejected twice has the same key, so repeats collapse."""
        origin = f"{self.topic}:{self.topic_id}:{self.partition}:{self.offset}{self.suffix}"
        return origin.encode(), msgspec.msgpack.encode(self)
