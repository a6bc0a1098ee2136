"""Reads a stateful node's changelog: a compacted topic whose partition N has the state of the sources' partition N."""

import time
from collections.abc import Collection

from confluent_kafka import Consumer, TopicPartition

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.sdk.errors import Unavailable


def read_changelog(cluster: Cluster, topic: str, partitions: Collection[int]) -> dict[int, dict[bytes, bytes]]:
    """Returns the state of each partition, once every transaction begun before this call has ended."""

    def end_offset(scanner: Consumer, partition: int) -> int:
        return scanner.get_watermark_offsets(TopicPartition(topic, partition), TIMEOUT)[1]

    with cluster.scanner(committed=False) as scanner:
        ranges = {partition: range(end_offset(scanner, partition)) for partition in partitions}
    state: dict[int, dict[bytes, bytes]] = {partition: {} for partition in partitions}
    deadline = time.monotonic() + TIMEOUT
    with cluster.scanner() as scanner:
        while any(end_offset(scanner, partition) < offsets.stop for partition, offsets in ranges.items()):
            if time.monotonic() > deadline:
                raise Unavailable(tr("waiting for an earlier copy's transaction to end"))
            time.sleep(0.02)
        for record in scan(scanner, topic, ranges):
            entries, key = state[record.partition() or 0], record.key() or b""
            if (value := record.value()) is None:
                entries.pop(key, None)
            else:
                entries[key] = value
    return state
