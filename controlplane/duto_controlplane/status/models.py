"""A status, as the API gives it."""

from typing import Literal

from pydantic import BaseModel

from duto_controlplane.monitor.health import Rates
from duto_controlplane.pipeline.progress import ReplayProgress

NodeState = Literal["starting", "running", "paused", "failing", "stopped"]


class ReplicaStatus(BaseModel):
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
    topic: str
    node: int
    """The one that writes it."""
    lag: int | None = None
    """Null while Kafka is away."""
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
    """The topics that it reads. Its own `lag` also counts the dead letters that were redriven to it."""
    lag: int | None = None
    """Null for an Input, and while Kafka is away."""
    lag_exact: bool = True
    """When false, `lag` is an upper bound, which also counts some transaction markers."""
    dead_letters: int | None = None
    endpoint: str | None = None
    error: str | None = None
    """Why it is failing, or what it is waiting for."""
    warning: str | None = None
    stalled: bool = False
    """It has had lag and no progress for `health.stalled_after`. `error` is then the last one in that time."""
    stalled_seconds: float | None = None
    rates: Rates | None = None
    """Messages a second, over the last half minute."""
    catch_up_seconds: float | None = None
    """Set while it has a lasting backlog that shrinks."""
    scale: ScaleStatus | None = None
    replay: ReplayProgress | None = None
    """Of the replay that began its generation. Null while Kafka is away."""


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
    error: str | None = None
    """Set while Kafka does not answer."""


class GroupLag(BaseModel):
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
    group: str
    offset: int
    """Where the group would go on reading."""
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
