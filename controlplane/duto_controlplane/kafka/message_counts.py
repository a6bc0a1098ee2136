"""Counting messages. Transaction markers and aborted records take up offsets, so offsets alone count too many."""

import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from duto_controlplane.kafka.admin import TIMEOUT, Place, TopicRange
from duto_controlplane.pipeline.counts import bounded
from duto_runtime.kafka.clients import Cluster, scan_all

MOST_TO_READ = 10_000
"""Offsets of one partition that a count may read."""

_MOST_GAPS = 50_000
_STRETCHES = 4
_COMPACTED_SECONDS = 60.0
_AT_ONCE = 600
_PARTITIONS = 50_000


class Count(NamedTuple):
    """Never too low. When not `exact`, `messages` is an `UpperBound`."""

    messages: int
    exact: bool


@dataclass
class _Stretch:
    """Offsets that have been read, and those among them that held no message."""

    start: int
    stop: int
    gaps: list[int] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)

    def saw(self, offset: int) -> None:
        self.reach(offset)
        self.stop += 1

    def reach(self, offset: int) -> None:
        self.gaps += range(self.stop, offset)
        self.stop = offset

    def gaps_within(self, span: range) -> int:
        return bisect_left(self.gaps, span.stop) - bisect_left(self.gaps, span.start)


class MessageCounter:
    """Reads short spans to find their gaps, and remembers them, so that no offset is read twice."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._stretches: dict[tuple[str, int], list[_Stretch]] = {}

    @contextmanager
    def counting(self, seconds: float) -> Iterator["Counting"]:
        """Counts made within share one connection, and read for at most this long in all."""
        with self._lock, ExitStack() as cleanup:
            if len(self._stretches) > _PARTITIONS:
                self._stretches.clear()
            yield Counting(self._cluster, self._stretches, time.monotonic() + seconds, cleanup)


@dataclass
class Counting:
    _cluster: Cluster
    _stretches: dict[tuple[str, int], list[_Stretch]]
    _deadline: float
    _cleanup: ExitStack
    _scanner: Consumer | None = None

    def read_ahead(self, counts: Iterable[tuple[TopicRange, Mapping[int, int]]]) -> None:
        """Read for many counts in one go, which is far quicker than for each in turn."""
        unread: dict[Place, tuple[_Stretch, int]] = {}
        for topic, starts in counts:
            unread |= self._unread(topic, _rest(topic, starts))
        places = list(unread)
        for first in range(0, len(places), _AT_ONCE):
            self._read({place: unread[place] for place in places[first : first + _AT_ONCE]})

    def count(self, topic: TopicRange, starts: Mapping[int, int], *, gapless: bool) -> Count:
        """The messages from `starts` on; a partition that has none is counted from its beginning."""
        spans = _rest(topic, starts)
        offsets = sum(map(len, spans.values()))
        if gapless:
            return Count(offsets, True)
        self._read(self._unread(topic, spans))
        stretches = {number: self._stretch(topic.id, number, span) for number, span in spans.items()}
        gaps = sum(stretches[number].gaps_within(span) for number, span in spans.items())
        exact = all(stretches[number].stop >= span.stop for number, span in spans.items())
        return Count(bounded(offsets - gaps, exact), exact)

    def expire(self, topic: TopicRange) -> None:
        """For a compacted topic, where offsets that were read may since have lost their messages."""
        oldest = time.monotonic() - _COMPACTED_SECONDS
        for known in filter(None, (self._stretches.get((topic.id, number)) for number in topic.spans)):
            known[:] = [each for each in known if each.began > oldest]

    def _unread(self, topic: TopicRange, spans: Mapping[int, range]) -> dict[Place, tuple[_Stretch, int]]:
        """Each stretch that a short read would complete, with where it should end."""
        stretches = ((number, self._stretch(topic.id, number, span), span.stop) for number, span in spans.items())
        return {(topic.name, n): (each, stop) for n, each, stop in stretches if 0 < stop - each.stop <= MOST_TO_READ}

    def _stretch(self, topic_id: str, number: int, span: range) -> _Stretch:
        known = self._stretches.setdefault((topic_id, number), [])
        if known and known[-1].start <= span.start and span.stop <= known[-1].stop:
            return known[-1]
        usable = (each for each in known if each.start <= span.start <= each.stop and len(each.gaps) < _MOST_GAPS)
        stretch = max(usable, key=lambda each: each.stop, default=_Stretch(span.start, span.start))
        known[:] = [*(each for each in known if each is not stretch), stretch][-_STRETCHES:]
        return stretch

    def _read(self, unread: Mapping[Place, tuple[_Stretch, int]]) -> None:
        if not unread or time.monotonic() > self._deadline:
            return
        if self._scanner is None:
            self._scanner = self._cleanup.enter_context(self._cluster.scanner())
        # Asking first gets it the topics' leaders, for which an assignment would wait half a second.
        self._scanner.offsets_for_times([TopicPartition(*place, OFFSET_END) for place in unread], TIMEOUT)
        spans = {place: range(stretch.stop, stop) for place, (stretch, stop) in unread.items()}
        for record in scan_all(self._scanner, spans):
            unread[record.topic() or "", record.partition() or 0][0].saw(record.offset() or 0)
            if time.monotonic() > self._deadline:
                return
        for stretch, stop in unread.values():
            stretch.reach(stop)


def _rest(topic: TopicRange, starts: Mapping[int, int]) -> dict[int, range]:
    return {n: rest for n, span in topic.spans.items() if (rest := span[max(0, starts.get(n, 0) - span.start) :])}
