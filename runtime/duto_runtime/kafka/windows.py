"""Finding the offsets of a window of time, by when the broker took each message."""

from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.spec import Spec


class Windows:
    def __init__(self, cluster: Cluster, spec: Spec, scanner: Consumer) -> None:
        self._cluster = cluster
        self._names = {source.id: source.name for source in spec.sources}
        self._scanner = scanner

    def ends(self, offsets: Offsets) -> Offsets:
        """Of what is committed, in each of these partitions."""
        return {at: self._end(self._scanner, at) for at in offsets}

    def first_time(self, starts: Offsets, ends: Offsets) -> int | None:
        """When the oldest message between these offsets came, if there is one."""
        times = []
        for at, start in starts.items():
            with closing(scan(self._scanner, self._names[at.topic_id], {at.number: range(start, ends[at])})) as records:
                if (record := next(records, None)) is not None:
                    times.append(record.timestamp()[1])
        return min(times, default=None)

    def cut(self, starts: Offsets, time: int) -> Offsets | None:
        """The offsets before which all came earlier than `time`; None while one of those is in an open transaction."""
        with self._cluster.scanner(committed=False) as scanner:
            cut = {at: self._end(scanner, at) for at in starts}
            for at in starts:
                (later,) = scanner.offsets_for_times(
                    [TopicPartition(self._names[at.topic_id], at.number, time)], TIMEOUT
                )
                cut[at] = max(starts[at], cut[at] if later.offset < 0 else later.offset)
        return cut if all(cut[at] <= end for at, end in self.ends(starts).items()) else None

    def _end(self, scanner: Consumer, at: Partition) -> int:
        return scanner.get_watermark_offsets(TopicPartition(self._names[at.topic_id], at.number), TIMEOUT)[1]
