"""What a node's consumer group looks like, to its members and to the control plane."""

from typing import NamedTuple

import msgspec
from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.message import Anchor, Position
from duto_runtime.sdk.spec import Spec


class Sealed(msgspec.Struct, frozen=True):
    """A partition's share of a seal: from the committed offset up to `end`."""

    id: str
    time: int
    parts: int
    """How many partitions the seal spans."""
    topics: str
    """The start of the id of each topic that it spans."""
    end: int
    anchor: Anchor | None = None
    """Of `end`."""


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """The metadata of a commit."""

    generation: int
    """A group's name can come back, so this says whose offset it is."""
    sealed: Sealed | None = None
    anchor: Anchor | None = None
    start: int = 0
    """The offset that the version had the partition start at, which this commit has taken account of."""
    tracked: bool = False
    """The node's state topic knows that the partition has an offset."""
    destination: str | None = None
    """For an Output, a hash of where it was published to write."""
    exactly_once: bool = False
    """That destination was seen to hold the node's offsets."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class Commit(NamedTuple):
    offset: int
    stamp: Stamp

    @property
    def position(self) -> Position:
        return Position(self.offset, self.stamp.anchor)


def commit_of(committed: TopicPartition, generation: int) -> Commit | None:
    """None also if another generation made it. An offset set with Kafka's own tools has no stamp, and counts."""
    try:
        stamp = msgspec.json.decode(committed.metadata or "", type=Stamp)
    except msgspec.DecodeError:
        stamp = Stamp(generation)
    return Commit(committed.offset, stamp) if committed.offset >= 0 and stamp.generation == generation else None


def committed_offset(committed: TopicPartition, generation: int) -> int | None:
    commit = commit_of(committed, generation)
    return commit.offset if commit else None


def sealed_part(committed: TopicPartition, generation: int) -> Sealed | None:
    commit = commit_of(committed, generation)
    return commit.stamp.sealed if commit else None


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
