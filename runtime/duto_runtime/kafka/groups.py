"""What a node's consumer group looks like, to its members and to the control plane."""

import msgspec
from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka.clients import Cluster
from duto_runtime.spec import Spec


class Sealed(msgspec.Struct, frozen=True):
    """A partition's share of a seal: from the committed offset up to `end`."""

    id: str
    time: int
    parts: int
    """How many partitions the seal spans."""
    topics: str
    """The start of the id of each topic that it spans."""
    end: int


class _Stamp(msgspec.Struct, omit_defaults=True):
    generation: int
    sealed: Sealed | None = None


def stamp(generation: int, sealed: Sealed | None = None) -> str:
    """The metadata of a commit. A group's name can come back, so the generation says whose offset it is."""
    return msgspec.json.encode(_Stamp(generation, sealed)).decode()


def committed_offset(committed: TopicPartition, generation: int) -> int | None:
    """The offset, unless another generation committed it. One set with Kafka's own tools has no stamp, and counts."""
    found = _stamp_of(committed)
    return committed.offset if committed.offset >= 0 and (found is None or found.generation == generation) else None


def sealed_part(committed: TopicPartition, generation: int) -> Sealed | None:
    found = _stamp_of(committed)
    return found.sealed if found and found.generation == generation else None


def _stamp_of(committed: TopicPartition) -> _Stamp | None:
    try:
        return msgspec.json.decode(committed.metadata or "", type=_Stamp)
    except msgspec.DecodeError:
        return None


def member(cluster: Cluster, spec: Spec, slot: int) -> Consumer:
    """A static member, so that a killed copy's replacement gets its partitions at once."""
    return cluster.consumer(
        {
            "group.id": spec.group,
            "group.instance.id": spec.instance_id(slot),
            "group.protocol": "classic",
            # `range` gives one copy the same partition numbers of every topic.
            "partition.assignment.strategy": "range" if spec.changelog else "roundrobin",
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 1000,
            "max.poll.interval.ms": 3_600_000,
            "fetch.wait.max.ms": 250,
        }
    )
