"""Fetches the end offsets of a node's topics."""

import time
from collections.abc import Collection, Sequence

from confluent_kafka import Consumer, TopicPartition

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.spec import Source


def fetch_end_offsets(cluster: Cluster, sources: Sequence[Source], *, committed: bool = True) -> Offsets:
    """Returns the end offset of each partition that is not empty. With `committed`, open transactions do not count."""
    ends: Offsets = {}
    with cluster.scanner(committed=committed) as scanner:
        for source in sources:
            for number in scanner.list_topics(source.name, TIMEOUT).topics[source.name].partitions:
                low, high = scanner.get_watermark_offsets(TopicPartition(source.name, number), TIMEOUT)
                if high > low:
                    ends[Partition(source.id, number)] = high
    return ends


def confirm_end_offset(cluster: Cluster, topic: str, partition: int, expected: int) -> int:
    """Fetches again the end offset of a partition that seemed to end before `expected`.

    A broker that does not yet know that it has lost the leadership still answers, with an outdated end offset. So this
    asks through each broker in turn, until one answer reaches `expected`, and returns the highest answer.
    """
    with cluster.scanner() as scanner:
        brokers = scanner.list_topics(topic, TIMEOUT).brokers.values()
    end = 0
    for broker in brokers:
        address = f"[{broker.host}]:{broker.port}" if ":" in str(broker.host) else f"{broker.host}:{broker.port}"
        with Cluster({**cluster.settings, "bootstrap.servers": address}).scanner() as scanner:
            end = max(end, scanner.get_watermark_offsets(TopicPartition(topic, partition), TIMEOUT)[1])
        if end >= expected:
            break
    return end


def wait_until_decided(cluster: Cluster, topic: str, partitions: Collection[int]) -> dict[int, range]:
    """Waits until every transaction begun before this call has ended. Returns each partition's offsets up to there."""

    def end_offset(scanner: Consumer, partition: int) -> int:
        return scanner.get_watermark_offsets(TopicPartition(topic, partition), TIMEOUT)[1]

    with cluster.scanner(committed=False) as scanner:
        ranges = {partition: range(end_offset(scanner, partition)) for partition in partitions}
    deadline = time.monotonic() + TIMEOUT
    with cluster.scanner() as scanner:
        while any(end_offset(scanner, partition) < offsets.stop for partition, offsets in ranges.items()):
            if time.monotonic() > deadline:
                raise Unavailable(tr("waiting for an earlier copy's transaction to end"))
            time.sleep(0.02)
    return ranges
