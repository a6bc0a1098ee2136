"""Measures how full the bundled broker's disk is."""

import shutil
import time
from collections import Counter
from pathlib import Path

from pydantic import ByteSize

from duto_controlplane.disk.segments import list_segments
from duto_i18n import join, tr
from duto_runtime.process.disk import reserve

# The free space, in reserves, at which a shortage begins, at which it ends, and that is aimed for during it.
_SHORT_BELOW, _SHORT_UNTIL, _TARGET_FREE = 2, 2.5, 3
# The part of the space available to topics at which the warning begins, and at which it ends.
_LOW_ABOVE, _LOW_UNTIL = 0.75, 0.7
_MEASURING_CPU_RATIO = 0.005
"""The largest part of a core that adding up the sizes of Kafka's files may use."""


class DiskGauge:
    """The state of the disk at the last `refresh`. Its `reserve` is the free space at which Inputs are held back."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.capacity = self.free = self.reserve = 0
        self.short = False
        """Whether so little is free that messages which have been read are deleted before their retention ends."""
        self.low = False
        """Whether to warn: the disk is short, or topics have taken most of the space that is available to them."""
        self._topic_bytes = Counter[str]()
        self._measure_at = 0.0
        self.refresh()

    def refresh(self) -> None:
        self.capacity, used, self.free = shutil.disk_usage(self.folder)
        self.reserve = reserve(self.capacity)
        self.short = self.free < self.reserve * (_SHORT_UNTIL if self.short else _SHORT_BELOW)
        ratio = _LOW_UNTIL if self.low else _LOW_ABOVE
        allowed = (self.free - self.reserve) * ratio / (1 - ratio)
        if (self.short or used > allowed) and time.monotonic() >= self._measure_at:
            self._measure_topics()
        self.low = self.short or min(used, self._topic_bytes.total()) > allowed

    @property
    def bytes_to_free(self) -> int:
        return self.reserve * _TARGET_FREE - shutil.disk_usage(self.folder).free if self.short else 0

    @property
    def largest_segment(self) -> int:
        """Returns the largest segment size to use.

        A partition's newest segment stays even after it is read, so together these must be small compared with the
        disk.
        """
        return max(1, self.reserve // 512 if self.short else self.capacity // 256)

    @property
    def warning(self) -> str | None:
        if not self.low:
            return None
        state = tr(
            "Kafka's disk is filling: {free} of {capacity} is free at {folder}, and at {reserve} Inputs are held back",
            free=_format_size(self.free),
            capacity=_format_size(self.capacity),
            folder=self.folder,
            reserve=_format_size(self.reserve),
        )
        largest = [
            tr("Its largest topic is {topic}, with {size}", topic=topic, size=_format_size(size))
            for topic, size in self._topic_bytes.most_common(1)
        ]
        fix = tr("Free some space there, resume or delete the nodes that have a backlog, or shorten a retention")
        return join(". ", [state, *largest, fix])

    def _measure_topics(self) -> None:
        cpu_before, topics = time.thread_time(), Counter[str]()
        for segment in list_segments(self.folder):
            if segment.partition:
                topics[segment.partition[0]] += segment.size
        self._topic_bytes = topics
        self._measure_at = time.monotonic() + (time.thread_time() - cpu_before) / _MEASURING_CPU_RATIO


def _format_size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")
