"""Defines the statuses of pipelines, nodes and topics, as the API gives them."""

from typing import Literal

from pydantic import BaseModel

from duto_controlplane.monitor.health import Rates
from duto_controlplane.pipeline.progress import ReplayProgress
from duto_controlplane.store.verifications import LastVerification
from duto_i18n.fields import Translatable

NodeState = Literal["starting", "running", "paused", "failing", "stopped"]


class ReplicaStatus(BaseModel):
    """One copy of a node."""

    id: int
    pid: int | None
    pod: str | None = None
    state: NodeState
    restarts: int


class ScaleStatus(BaseModel):
    min: int
    max: int
    """`scale.max`, or fewer where the partitions or the node's type allow no more."""


class SourceStatus(BaseModel):
    """A topic that a node reads."""

    topic: str
    node: int
    """The node that writes the topic."""
    lag: int | None = None
    """Null while Kafka is unavailable."""
    lag_exact: bool = True


class NodeStatus(BaseModel):
    id: int
    type: str
    label: str | None = None
    state: NodeState
    replicas: list[ReplicaStatus] = []
    group: str | None = None
    generation: int | None = None
    sources: list[SourceStatus] = []
    """The topics that the node reads. The node's own `lag` also counts the dead letters that were redriven to it."""
    lag: int | None = None
    """Null for an Input, and while Kafka is unavailable."""
    lag_exact: bool = True
    """When false, `lag` is an upper bound, which also counts some transaction markers."""
    dead_letters: int | None = None
    endpoint: str | None = None
    error: Translatable | None = None
    """Why the node is failing, or what it is waiting for."""
    warning: Translatable | None = None
    """What a person should know, with one warning on each line."""
    retained_bytes: int | None = None
    """The log that an Input's source keeps because of it, such as the WAL of its replication slot."""
    stalled: bool = False
    """Whether it has had lag and no progress for `health.stalled_after`. `error` is then the last in that time."""
    stalled_seconds: float | None = None
    rates: Rates | None = None
    """Messages a second, over the last half minute."""
    catch_up_seconds: float | None = None
    """The time until its backlog will be gone. Null unless it has a backlog that is shrinking."""
    scale: ScaleStatus | None = None
    replay: ReplayProgress | None = None
    """The progress of the replay that began its generation. Null while Kafka is unavailable."""
    verification: LastVerification | None = None
    """For an Output, the totals of its last verification."""


class Bottleneck(BaseModel):
    """The node that will be the last to catch up."""

    node: int
    catch_up_seconds: float | None
    """Null when it is not catching up."""


class PipelineStatus(BaseModel):
    name: str
    state: Literal["draft", "published"]
    version: int | None
    paused: bool
    nodes: list[NodeStatus]
    bottleneck: Bottleneck | None = None
    error: Translatable | None = None
    """Set while Kafka does not answer."""


class GroupLag(BaseModel):
    """The lag of one consumer group in a topic."""

    name: str
    node: int
    lag: int
    lag_exact: bool = True
    """When false, `lag` is an upper bound, which also counts some transaction markers."""


class TopicStatus(BaseModel):
    name: str
    pipeline: str
    node: int
    partitions: int
    messages: int
    exact: bool
    """When false, `messages` also counts some transaction markers."""
    published: bool
    retention_seconds: float | None
    compact: bool
    groups: list[GroupLag]


class PartitionLag(BaseModel):
    """The position and lag of one consumer group in a partition."""

    group: str
    offset: int
    """The offset at which the group would continue reading."""
    lag: int
    lag_exact: bool = True


class PartitionStatus(BaseModel):
    partition: int
    start: int
    """The oldest retained offset."""
    end: int
    """The offset after the last committed one."""
    messages: int
    exact: bool
    groups: list[PartitionLag]


class TopicDetail(TopicStatus):
    by_partition: list[PartitionStatus]
