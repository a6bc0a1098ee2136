"""Holds a node back before the bundled broker's disk is full, because Kafka stops when a write fails.

Part of the disk is kept in reserve. The room that a node has is the free space, less its share of that reserve.
"""

import math
import shutil
import time
from collections.abc import Iterable

from duto_i18n import tr
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Message, Result, record_size
from duto_runtime.sdk.spec import Spec

HELD_BACK = tr("held back: Kafka's disk is nearly full")
"""The beginning of the error of a node that waits for room."""

_MIB = 1 << 20
_AMPLE_BYTES = 1024 * _MIB
"""With this much room, the sizes of messages are not measured."""
_FRESH_SECONDS = 0.1
"""How long a measurement of ample room is trusted."""
_FRAMING_BYTES = 16
"""The bytes that Kafka adds to a record."""
_BATCH_SHARE = 0.25
"""The largest share of the room that one batch may take, since other copies see the same room."""


class DiskNearlyFull(Unavailable):
    """The disk has no room for a write, so nothing was written."""


def reserve(capacity: int) -> int:
    """Returns the bytes that Inputs leave free on a disk of this size: a quarter of a tiny one, and at most 1 GiB."""
    return min(capacity // 4, 64 * _MIB + capacity // 50, 1024 * _MIB)


class DiskGuard:
    """Decides whether a copy may write. It always may with an external cluster, whose disks Duto cannot see.

    Each node may use more of the reserve than its upstream nodes, so a backlog can always drain.
    """

    def __init__(self, spec: Spec) -> None:
        self._folder = spec.disk
        self._reserve_share = 0.2 + (0.8 / (1 + spec.depth) if spec.targets else 0)
        """The share of the reserve that this node leaves free: all for an Input, less downstream, a fifth for an
        Output.
        """
        self._reserve = 0
        self._skip_checks_until = 0.0
        self._awaited_room: float | None = None
        """After a write was refused, the room that ends the wait."""
        self._bytes_per_message = 0.0
        """The bytes that the last batch wrote for each message that it read."""

    def size_of(self, messages: Iterable[Message | Result]) -> int:
        """Returns the bytes that these messages take on disk, or 0 while there is ample room."""
        if self._room() >= _AMPLE_BYTES:
            return 0
        return sum(record_size(message.key, message.value, message.headers) + _FRAMING_BYTES for message in messages)

    def require(self, size: int = 0, read: int = 0) -> None:
        """Raises `DiskNearlyFull` unless `size` more bytes fit. `read` is the size of the batch that produced them."""
        room = self._room()
        least_room = self._reserve / 50
        if size and read:
            self._bytes_per_message = size / read
        if not self.is_waiting():
            # A batch of several messages can be tried again in smaller parts. Any other write must fit whole.
            can_be_split = read > 1
            needed = size / _BATCH_SHARE if can_be_split else size
            if room >= max(least_room, needed):
                return
            # Wait for twice the least room, so that the node does not stop again at once.
            needed_to_retry = 0 if can_be_split else min(size, self._reserve)
            self._awaited_room = max(2 * least_room, needed_to_retry)
        raise DiskNearlyFull(
            tr(
                "{problem}, at {folder}. The node continues by itself once there is room. Free some space there, or "
                "resume or delete the nodes that have a backlog",
                problem=HELD_BACK,
                folder=self._folder,
            )
        )

    def is_waiting(self) -> bool:
        """Returns whether a write was refused, and there is still no room for it."""
        if self._awaited_room is not None and self._room() >= self._awaited_room:
            self._awaited_room = None
        return self._awaited_room is not None

    def batch_limit(self, count: int) -> int:
        """Returns how many of `count` messages to handle at once, estimating their size from the last batch."""
        if not self._bytes_per_message or (room := self._room()) >= _AMPLE_BYTES:
            return count
        return min(count, max(1, int(room * _BATCH_SHARE / 2 / self._bytes_per_message)))

    def _room(self) -> float:
        if self._folder is None or time.monotonic() < self._skip_checks_until:
            return math.inf
        usage = shutil.disk_usage(self._folder)
        self._reserve = reserve(usage.total)
        if (room := usage.free - self._reserve * self._reserve_share) >= _AMPLE_BYTES:
            self._skip_checks_until = time.monotonic() + _FRESH_SECONDS
        return room
