"""Where a node's sources end."""

from collections.abc import Sequence

from confluent_kafka import TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.spec import Source


def source_ends(cluster: Cluster, sources: Sequence[Source], *, committed: bool = True) -> Offsets:
    ends: Offsets = {}
    with cluster.scanner(committed=committed) as scanner:
        for source in sources:
            for number in scanner.list_topics(source.name, TIMEOUT).topics[source.name].partitions:
                low, high = scanner.get_watermark_offsets(TopicPartition(source.name, number), TIMEOUT)
                if high > low:
                    ends[Partition(source.id, number)] = high
    return ends


def confirmed_end(cluster: Cluster, topic: str, partition: int, expected: int) -> int:
    """A second opinion on a partition that seemed to end before `expected`.

    A deposed leader that has not yet heard of it still answers, with the end that it last knew. So the question is put
    through each broker in turn, until one leads to a leader that has got that far.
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
