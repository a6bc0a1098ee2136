"""Where a message belongs in the order of updates, which for a redriven one is not where it is read."""

from typing import Literal

import msgspec

ORIGIN_HEADER = "duto-origin"

Slots = dict[str, dict[int, tuple[int, int]]]
"""By the id of a topic that a Transform writes, and by partition: where a rejected message's results would have gone.

What lies from the second offset on came after it. What lies between the two is known to have come before it.
"""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The place at which a message was first rejected. All that Transforms make of its redrive carries this along."""

    topic_id: str
    partition: int
    offset: int
    timestamp: int
    slots: Slots = {}
    ordered: Literal["key", "all"] | None = None
    """Which results come from the same partition as this one, and so in order: those of the same key, or all."""
    noted_at: int = 0
    """When its slots were noted, in milliseconds since 1970."""
    kept_until: int | None = 0
    """No later message is trimmed or compacted before this time, in milliseconds since 1970. None is for ever."""
    forced: bool = False
    """It was redriven with `allow_data_loss`."""

    def follows(self, other: "Origin") -> bool | None:
        """By their places alone. None for two partitions' messages of the same millisecond.

        Also None where offsets and times disagree: the log may have been cut, or the broker's clock set back.
        """
        if (self.topic_id, self.partition) == (other.topic_id, other.partition):
            by_offset = self.offset > other.offset
            return (
                by_offset
                if self.timestamp == other.timestamp or by_offset == (self.timestamp > other.timestamp)
                else None
            )
        return None if self.timestamp == other.timestamp else self.timestamp > other.timestamp

    def slot(self, topic_id: str, partition: int) -> tuple[int, int] | None:
        return self.slots.get(topic_id, {}).get(partition)
