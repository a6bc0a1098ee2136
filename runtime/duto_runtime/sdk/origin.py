"""Records where a message belongs in the order of updates. For a redriven message, that is not where it is read."""

from typing import Literal

import msgspec

ORIGIN_HEADER = "duto-origin"

Slots = dict[str, dict[int, tuple[int, int]]]
"""Where a rejected message's results would have gone in a Transform's topics, by topic id and partition.

Each value is a pair of offsets. Messages from the second offset on came after the rejected message. Messages between
the two offsets are known to have come before it. These are not the slots of a node's copies.
"""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The place at which a message was first rejected. Every result that Transforms make of its redrive carries it."""

    topic_id: str
    partition: int
    offset: int
    timestamp: int
    slots: Slots = {}
    ordered: Literal["key", "all"] | None = None
    """Which other results come from the same source partition, and so are in order: those of the same key, or all."""
    noted_at: int = 0
    """When `slots` was recorded, in milliseconds since 1970."""
    kept_until: int | None = 0
    """No later message is trimmed or compacted before this time, in milliseconds since 1970. None means never."""
    forced: bool = False
    """Whether it was redriven with `allow_data_loss`."""

    def follows(self, other: "Origin") -> bool | None:
        """Returns whether this message is newer than the other, or None if their places cannot tell."""
        is_later_by_time = self.timestamp > other.timestamp
        if (self.topic_id, self.partition) != (other.topic_id, other.partition):
            # Only the time orders two partitions' messages.
            return None if self.timestamp == other.timestamp else is_later_by_time
        is_later_by_offset = self.offset > other.offset
        if self.timestamp == other.timestamp or is_later_by_offset == is_later_by_time:
            return is_later_by_offset
        return None  # The log may have been truncated, or the broker's clock set back.

    def slot(self, topic_id: str, partition: int) -> tuple[int, int] | None:
        return self.slots.get(topic_id, {}).get(partition)
