"""How full the bundled broker's disk is, and what follows from that."""

import shutil
import time
from collections import Counter
from pathlib import Path

from pydantic import ByteSize

from duto_controlplane.disk.segments import segments
from duto_runtime.process.disk import reserve

# In reserves of free space: where a shortage begins, where it ends, and what is aimed for meanwhile.
_SHORT, _ENOUGH, _AIM = 2, 2.5, 3
# Of the space that topics could have, the share at which the warning begins, and ends.
_LOW, _NOT_LOW = 0.75, 0.7
_WEIGHING_SHARE = 0.005
"""Of a core, the most that adding up Kafka's files takes."""


class DiskGauge:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.capacity = self.free = self.reserve = 0
        self.short = False
        """What has been read is deleted early."""
        self.low = False
        """It is short, or topics have taken most of what they can, whatever else the disk holds."""
        self._topics = Counter[str]()
        self._weigh_at = 0.0
        self.look()

    def look(self) -> None:
        self.capacity, used, self.free = shutil.disk_usage(self.folder)
        self.reserve = reserve(self.capacity)
        self.short = self.free < self.reserve * (_ENOUGH if self.short else _SHORT)
        share = _NOT_LOW if self.low else _LOW
        most = (self.free - self.reserve) * share / (1 - share)
        if (self.short or used > most) and time.monotonic() >= self._weigh_at:
            self._weigh()
        self.low = self.short or min(used, self._topics.total()) > most

    @property
    def lacking(self) -> int:
        """The bytes to free."""
        return self.reserve * _AIM - shutil.disk_usage(self.folder).free if self.short else 0

    @property
    def largest_segment(self) -> int:
        """A partition's newest segment stays even once it is read, so together they must be small beside the room."""
        return max(1, self.reserve // 512 if self.short else self.capacity // 256)

    @property
    def warning(self) -> str | None:
        if not self.low:
            return None
        largest = "".join(f" Its largest topic is {n}, with {_size(size)}." for n, size in self._topics.most_common(1))
        return (
            f"Kafka's disk is filling: {_size(self.free)} of {_size(self.capacity)} is free at {self.folder}, and at "
            f"{_size(self.reserve)} Inputs are held back.{largest} Free some space there, resume or delete the nodes "
            "that have a backlog, or shorten a retention"
        )

    def _weigh(self) -> None:
        began, topics = time.thread_time(), Counter[str]()
        for segment in segments(self.folder):
            if segment.place:
                topics[segment.place[0]] += segment.size
        self._topics = topics
        self._weigh_at = time.monotonic() + (time.thread_time() - began) / _WEIGHING_SHARE


def _size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")
