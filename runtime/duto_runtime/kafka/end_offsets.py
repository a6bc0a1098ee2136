"""Fetches the end offsets of a node's sources."""

from collections.abc import Sequence

from confluent_kafka import TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster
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
