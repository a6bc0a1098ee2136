"""Counts messages. Transaction markers and aborted records take up offsets, so a count of offsets is too high."""

import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from duto_controlplane.kafka.admin import TIMEOUT, TopicAndPartition, TopicRange
from duto_controlplane.pipeline.counts import bounded
from duto_runtime.kafka.clients import Cluster, scan_all

MAX_OFFSETS_TO_READ = 10_000
"""The most offsets of one partition that a count may read."""

_MAX_GAPS = 50_000
_MAX_SCANS_PER_PARTITION = 4
_COMPACTED_SECONDS = 60.0
"""How long the gaps found in a compacted topic are trusted."""
_PARTITIONS_PER_READ = 600
_MAX_CACHED_PARTITIONS = 50_000


class Count(NamedTuple):
    """A number of messages that is never too low. When it is not `exact`, `messages` is an `UpperBound`."""

    messages: int
    exact: bool


@dataclass
class _Scan:
    """A range of offsets that has been read, with its gaps: the offsets that held no message."""

    start: int
    stop: int
    gaps: list[int] = field(default_factory=list)
    created_at: float = field(default_factory=time.monotonic)

    def add_message(self, offset: int) -> None:
        self.advance_to(offset)
        self.stop += 1

    def advance_to(self, offset: int) -> None:
        self.gaps += range(self.stop, offset)
        self.stop = offset

    def gaps_within(self, offsets: range) -> int:
        return bisect_left(self.gaps, offsets.stop) - bisect_left(self.gaps, offsets.start)


_Incomplete = dict[TopicAndPartition, tuple[_Scan, int]]
"""For each partition, a scan and the offset to which it must be extended."""


class MessageCounter:
    """Reads short offset ranges to find their gaps, and caches those, so that no offset is read twice."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._scans: dict[tuple[str, int], list[_Scan]] = {}

    @contextmanager
    def counting(self, seconds: float) -> Iterator["CountingSession"]:
        """Opens a session whose counts share one connection, and read for at most `seconds` in all."""
        with self._lock, ExitStack() as cleanup:
            if len(self._scans) > _MAX_CACHED_PARTITIONS:
                self._scans.clear()
            yield CountingSession(self._cluster, self._scans, time.monotonic() + seconds, cleanup)


@dataclass
class CountingSession:
    """Counts messages until a deadline. After it, a count that would need reading is an upper bound."""

    _cluster: Cluster
    _scans: dict[tuple[str, int], list[_Scan]]
    _deadline: float
    _cleanup: ExitStack
    _scanner: Consumer | None = None

    def read_ahead(self, counts: Iterable[tuple[TopicRange, Mapping[int, int]]]) -> None:
        """Reads what many counts will need in one go, which is far faster than reading for each in turn."""
        incomplete: _Incomplete = {}
        for topic, starts in counts:
            incomplete |= self._incomplete_scans(topic, _ranges_from(topic, starts))
        partitions = list(incomplete)
        for first in range(0, len(partitions), _PARTITIONS_PER_READ):
            batch = partitions[first : first + _PARTITIONS_PER_READ]
            self._read({partition: incomplete[partition] for partition in batch})

    def count(self, topic: TopicRange, starts: Mapping[int, int], *, gapless: bool) -> Count:
        """Counts the messages from `starts` on. A partition that is not in `starts` is counted whole."""
        ranges = _ranges_from(topic, starts)
        total = sum(map(len, ranges.values()))
        if gapless:
            return Count(total, True)
        self._read(self._incomplete_scans(topic, ranges))
        scans = {number: self._scan_for(topic.id, number, offsets) for number, offsets in ranges.items()}
        gaps = sum(scans[number].gaps_within(offsets) for number, offsets in ranges.items())
        exact = all(scans[number].stop >= offsets.stop for number, offsets in ranges.items())
        return Count(bounded(total - gaps, exact), exact)

    def expire_cache(self, topic: TopicRange) -> None:
        """Forgets the old scans of a compacted topic, whose offsets may since have lost their messages."""
        oldest = time.monotonic() - _COMPACTED_SECONDS
        for cached in filter(None, (self._scans.get((topic.id, number)) for number in topic.ranges)):
            cached[:] = [each for each in cached if each.created_at > oldest]

    def _incomplete_scans(self, topic: TopicRange, ranges: Mapping[int, range]) -> _Incomplete:
        """Returns the scans that a short read would extend to the end of their ranges."""
        incomplete = {}
        for number, offsets in ranges.items():
            scanned = self._scan_for(topic.id, number, offsets)
            if 0 < offsets.stop - scanned.stop <= MAX_OFFSETS_TO_READ:
                incomplete[topic.name, number] = scanned, offsets.stop
        return incomplete

    def _scan_for(self, topic_id: str, number: int, offsets: range) -> _Scan:
        """Returns the cached scan that covers most of these offsets from their start, or a new one."""
        cached = self._scans.setdefault((topic_id, number), [])
        if cached and cached[-1].start <= offsets.start and offsets.stop <= cached[-1].stop:
            return cached[-1]
        usable = (each for each in cached if each.start <= offsets.start <= each.stop and len(each.gaps) < _MAX_GAPS)
        scanned = max(usable, key=lambda each: each.stop, default=_Scan(offsets.start, offsets.start))
        cached[:] = [*(each for each in cached if each is not scanned), scanned][-_MAX_SCANS_PER_PARTITION:]
        return scanned

    def _read(self, incomplete: _Incomplete) -> None:
        if not incomplete or time.monotonic() > self._deadline:
            return
        if self._scanner is None:
            self._scanner = self._cleanup.enter_context(self._cluster.scanner())
        # This request fetches the partitions' leaders, for which an assignment would wait half a second.
        self._scanner.offsets_for_times([TopicPartition(*partition, OFFSET_END) for partition in incomplete], TIMEOUT)
        ranges = {partition: range(scanned.stop, stop) for partition, (scanned, stop) in incomplete.items()}
        for record in scan_all(self._scanner, ranges):
            incomplete[record.topic() or "", record.partition() or 0][0].add_message(record.offset() or 0)
            if time.monotonic() > self._deadline:
                return
        for scanned, stop in incomplete.values():
            scanned.advance_to(stop)


def _ranges_from(topic: TopicRange, starts: Mapping[int, int]) -> dict[int, range]:
    """Returns each partition's retained offsets from `starts` on, where there are any."""
    ranges = {n: offsets[max(0, starts.get(n, 0) - offsets.start) :] for n, offsets in topic.ranges.items()}
    return {number: offsets for number, offsets in ranges.items() if offsets}
