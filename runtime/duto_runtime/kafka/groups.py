"""Joins a node's consumer group, and defines the metadata of its commits. The control plane reads those too."""

from typing import NamedTuple

import msgspec
from confluent_kafka import Consumer, KafkaException, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.sdk.message import Anchor, Position
from duto_runtime.sdk.spec import Spec


class SealPart(msgspec.Struct, frozen=True):
    """One partition's part of a seal: the offsets from the committed one up to `end`."""

    id: str
    time: int
    parts: int
    """How many partitions the seal covers."""
    topics: str
    """The first characters of the id of each topic that the seal covers, joined."""
    end: int
    anchor: Anchor | None = None
    """The anchor of `end`."""


class CommitMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """What Duto stores, as JSON, in the metadata of a committed offset."""

    generation: int
    """The generation that made the commit. A later generation may use the same group name again."""
    sealed: SealPart | None = None
    anchor: Anchor | None = None
    start: int = 0
    """The partition's start offset, as the published version set it, that was already applied to this commit."""
    tracked: bool = False
    """The node's state topic records that the group has an offset for the partition."""
    destination: str | None = None
    """For an Output, a hash of the destination that it was published with."""
    exactly_once: bool = False
    """Whether that destination was seen to store the node's offsets."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class Commit(NamedTuple):
    """A committed offset with its metadata."""

    offset: int
    metadata: CommitMetadata

    @property
    def position(self) -> Position:
        return Position(self.offset, self.metadata.anchor)


def fetch_committed(consumer: Consumer, partitions: list[TopicPartition]) -> list[TopicPartition]:
    """Asks Kafka for the group's committed offsets in these partitions."""
    commits = consumer.committed(partitions, TIMEOUT) if partitions else []
    if error := next((at.error for at in commits if at.error), None):
        raise KafkaException(error)
    return commits


def commit_of(committed: TopicPartition, generation: int) -> Commit | None:
    """Decodes a committed offset. Returns None if there is none, or if another generation committed it.

    An offset that was set with Kafka's own tools has no metadata, and counts as this generation's.
    """
    try:
        metadata = msgspec.json.decode(committed.metadata or "", type=CommitMetadata)
    except msgspec.DecodeError:
        metadata = CommitMetadata(generation)
    return Commit(committed.offset, metadata) if committed.offset >= 0 and metadata.generation == generation else None


def committed_offset(committed: TopicPartition, generation: int) -> int | None:
    commit = commit_of(committed, generation)
    return commit.offset if commit else None


def sealed_part(committed: TopicPartition, generation: int) -> SealPart | None:
    commit = commit_of(committed, generation)
    return commit.metadata.sealed if commit else None


def member(cluster: Cluster, spec: Spec, slot: int) -> Consumer:
    """Makes the copy's consumer. It is a static member, so a killed copy's replacement gets its partitions at once."""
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
