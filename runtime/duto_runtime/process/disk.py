"""Holding a node back before the bundled broker's disk is full. Kafka itself stops when a write fails."""

import math
import shutil
import time
from collections.abc import Iterable

from duto_i18n import tr
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Message, Result, record_size
from duto_runtime.sdk.spec import Spec

HELD_BACK = tr("held back: Kafka's disk is nearly full")
"""How the error of a node that waits for room begins."""

_MIB = 1 << 20
_AMPLE = 1024 * _MIB
"""With this much room, nothing is weighed."""
_FRESH_SECONDS = 0.1
_FRAMING = 16
"""Bytes that Kafka adds to a record."""
_BATCH_SHARE = 0.25
"""Of the room, the most that one batch may take, since other copies see the same room."""


class DiskShort(Unavailable):
    """Nothing was written."""


def reserve(capacity: int) -> int:
    """The bytes that Inputs leave free on a disk of this size: a quarter of a tiny one, and 1 GiB of a large one."""
    return min(capacity // 4, 64 * _MIB + capacity // 50, 1024 * _MIB)


class DiskGuard:
    """Says whether a copy may write. With your own cluster, whose disks Duto cannot see, it always may.

    Each node may use more of the reserve than the nodes that feed it, so a backlog can always move on.
    """

    def __init__(self, spec: Spec) -> None:
        self._folder = spec.disk
        self._share = 0.2 + (0.8 / (1 + spec.depth) if spec.targets else 0)
        self._reserve = 0
        self._ample_until = 0.0
        self._awaited: float | None = None
        """After a refusal, the room that ends the wait."""
        self._bytes_each = 0.0
        """What the last batch wrote for each message that it read."""

    def weigh(self, messages: Iterable[Message | Result]) -> int:
        """Their bytes on disk, or 0 while that does not matter."""
        if self._room() >= _AMPLE:
            return 0
        return sum(record_size(each.key, each.value, each.headers) + _FRAMING for each in messages)

    def require(self, size: int = 0, read: int = 0) -> None:
        """Raise `DiskShort` unless `size` more bytes fit. `read` counts the messages of a batch that made them."""
        room, least = self._room(), self._reserve / 50
        self._bytes_each = size / read if size and read else self._bytes_each
        if not self.is_waiting():
            if room >= max(least, size / _BATCH_SHARE if read > 1 else size):
                return
            self._awaited = max(2 * least, 0 if read > 1 else min(size, self._reserve))
        raise DiskShort(
            tr(
                "{held_back}, at {folder}. It goes on by itself once there is room. Free some space there, or "
                "resume or delete the nodes that have a backlog",
                held_back=HELD_BACK,
                folder=self._folder,
            )
        )

    def is_waiting(self) -> bool:
        """A write was refused, and there is no room for it yet."""
        if self._awaited is not None and self._room() >= self._awaited:
            self._awaited = None
        return self._awaited is not None

    def fitting(self, count: int) -> int:
        """Of this many messages, how many to handle at once, judging by the last batch."""
        if not self._bytes_each or (room := self._room()) >= _AMPLE:
            return count
        return min(count, max(1, int(room * _BATCH_SHARE / 2 / self._bytes_each)))

    def _room(self) -> float:
        if self._folder is None or time.monotonic() < self._ample_until:
            return math.inf
        usage = shutil.disk_usage(self._folder)
        self._reserve = reserve(usage.total)
        if (room := usage.free - self._reserve * self._share) >= _AMPLE:
            self._ample_until = time.monotonic() + _FRESH_SECONDS
        return room
