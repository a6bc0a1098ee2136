"""Reads a stateful node's changelog: a compacted topic whose partition N has the state of the sources' partition N."""

from collections.abc import Collection

from duto_runtime.kafka.clients import Cluster, scan
from duto_runtime.kafka.end_offsets import wait_until_decided


def read_changelog(cluster: Cluster, topic: str, partitions: Collection[int]) -> dict[int, dict[bytes, bytes]]:
    """Returns the state of each partition, once every transaction begun before this call has ended."""
    ranges = wait_until_decided(cluster, topic, partitions)
    state: dict[int, dict[bytes, bytes]] = {partition: {} for partition in partitions}
    with cluster.scanner() as scanner:
        for record in scan(scanner, topic, ranges):
            entries, key = state[record.partition() or 0], record.key() or b""
            if (value := record.value()) is None:
                entries.pop(key, None)
            else:
                entries[key] = value
    return state
