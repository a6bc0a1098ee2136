"""Finds the offsets of a window of time, by when the broker appended each message."""

from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.spec import Spec


class Windows:
    """Looks up offsets and times in a node's source topics."""

    def __init__(self, cluster: Cluster, spec: Spec, scanner: Consumer) -> None:
        self._cluster = cluster
        self._names = {source.id: source.name for source in spec.sources}
        self._scanner = scanner

    def end_offsets(self, offsets: Offsets) -> Offsets:
        """Returns the end of the committed messages in each of these partitions."""
        return {at: self._end(self._scanner, at) for at in offsets}

    def first_time(self, starts: Offsets, ends: Offsets) -> int | None:
        """Returns the timestamp of the oldest message between these offsets, if there is one."""
        times = []
        for at, start in starts.items():
            with closing(scan(self._scanner, self._names[at.topic_id], {at.number: range(start, ends[at])})) as records:
                if (record := next(records, None)) is not None:
                    times.append(record.timestamp()[1])
        return min(times, default=None)

    def offsets_before(self, starts: Offsets, time: int) -> Offsets | None:
        """Returns the offsets before which every message is older than `time`.

        Returns None while one of those messages is in an open transaction.
        """
        with self._cluster.scanner(committed=False) as scanner:
            offsets = {at: self._end(scanner, at) for at in starts}
            for at in starts:
                (later,) = scanner.offsets_for_times(
                    [TopicPartition(self._names[at.topic_id], at.number, time)], TIMEOUT
                )
                offsets[at] = max(starts[at], offsets[at] if later.offset < 0 else later.offset)
        return offsets if all(offsets[at] <= end for at, end in self.end_offsets(starts).items()) else None

    def _end(self, scanner: Consumer, at: Partition) -> int:
        return scanner.get_watermark_offsets(TopicPartition(self._names[at.topic_id], at.number), TIMEOUT)[1]
