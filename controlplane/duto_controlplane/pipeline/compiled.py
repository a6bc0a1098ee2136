"""Defines a pipeline as a version stores it, with everything that the reconciler needs already worked out.

These structs are a stored format. Where a field has `msgspec.field(name=…)`, that stored name must never change.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec

from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.counts import bounded
from duto_controlplane.pipeline.document import Verify
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.spec import Ordering
from duto_runtime.sdk.survey import SourceTable
from duto_runtime.secrets.redaction import secret_references


class Topic(msgspec.Struct, frozen=True, kw_only=True):
    """Describes the topic to which a node writes one of its routes. The main topic has the empty route."""

    name: str
    node: int
    route: str
    partitions: int
    retention: float | None
    """The retention in seconds, or None to keep messages for ever."""
    compact: bool
    max_unread: int | None = None
    """The bytes of unread messages above which the retention applies to them too."""
    ordering: Ordering = "none"
    key_fields: tuple[str, ...] = ()
    """The fields from which its Input makes keys. It is set only if the order of updates depends on the keys."""


class StartOffsets(msgspec.Struct, frozen=True):
    """Holds the offsets at which a node starts, by partition. They do not apply to a recreated topic's new id."""

    topic_id: str
    offsets: dict[int, int]


class ReplayScope(msgspec.Struct, frozen=True, kw_only=True):
    """Limits a replay to the messages since a time or a version, or to those of one table."""

    from_time: datetime | None = None
    from_version: int | None = None
    table: str | None = None

    @property
    def from_beginning(self) -> bool:
        return self.from_time is None and self.from_version is None


class OffsetRange(msgspec.Struct, frozen=True, kw_only=True):
    """Holds the offsets that a replay reads in one topic, up to the end offsets at the time it was published."""

    topic_id: str
    starts: dict[int, int]
    ends: dict[int, int]
    messages: int
    exact: bool = True
    """False if `messages` is only an upper bound."""


class ReplaySpec(msgspec.Struct, frozen=True, kw_only=True):
    """Describes the replay that began a node's generation."""

    offset_ranges: dict[str, OffsetRange] = msgspec.field(name="stretches")
    """What the replay reads, by topic name."""
    scope: ReplayScope | None = None
    """None for a full replay, which reads every source topic from its beginning."""
    repeated: int | None = None
    """For a replay with a scope, how many of its messages the node had read before."""
    holds_start: bool = True
    """Whether the topics still held every message from the start of the replay on."""

    @property
    def messages(self) -> int:
        return sum(bounded(each.messages, each.exact) for each in self.offset_ranges.values())


class Endpoint(msgspec.Struct, frozen=True):
    """Holds the address on which an Input listens."""

    host: str
    port: int
    path: str
    tls: bool = False


class VerifySpec(msgspec.Struct, frozen=True, kw_only=True):
    """Holds an Output's `verify` settings."""

    schedule: str | None
    timezone: str
    rows_per_second: int | None
    timeout: float

    @classmethod
    def of(cls, settings: Verify) -> "VerifySpec":
        return msgspec.convert(settings.model_dump() | {"timeout": seconds(settings.timeout)}, cls)


class Node(msgspec.Struct, frozen=True, kw_only=True):
    """Describes one node of a version, with what earlier versions have left it to remember."""

    id: int
    type: str
    label: str | None = None
    config: dict[str, Any]
    on_error: Literal["dead_letter", "halt"]
    group_suffix: str
    generation: int
    """The number of the version in which its group suffix last changed, or in which it appeared."""
    reload: bool
    """Whether a replay from the beginning began this generation, so that `on_reload` applies to it."""
    sources: list[str]
    """The names of the topics that it reads."""
    starts: dict[str, StartOffsets]
    """The start offsets that `start: latest` or a partial replay has set, by topic name."""
    lost_source: bool = msgspec.field(name="partial")
    """Whether it has read messages from a topic that it no longer reads, or that was recreated."""
    min_copies: int
    max_copies: int
    build: str | None
    """For a node with compiled code, the key of its executable."""
    endpoint: Endpoint | None
    stalled_after: float = 60.0
    hung_after: float = 600.0
    memory: int | None = None
    """The memory limit of one copy, in bytes."""
    verify: VerifySpec | None = None
    reload_only: list[str] = []
    """For a replay of one table, the sources that are read again. The others continue where they were."""
    replay: ReplaySpec | None = msgspec.field(default=None, name="rerun")
    state_partitions: int = 0
    """For a stateful node, the number of partitions of its changelog and of each source. Otherwise 0."""
    destination: str | None = None
    """For an Output, a hash of where it writes."""
    delivered_topics: list[str] = msgspec.field(default_factory=list, name="seen")
    """For an Output, the topics whose messages have reached it, in this version or an earlier one."""
    destination_changed: bool = msgspec.field(default=False, name="moved")
    """For an Output, whether its destination has changed within this generation."""
    unverified: bool = False
    """For an Output, whether a deleted pipeline of this name may have loaded the same rows: the plan could not ask."""
    surveyed: bool = False
    removable: bool = False
    dedupes: bool = False
    found_tables: list[SourceTable] = []
    """For an Input with patterns, the tables that surveys have found. Each has a topic."""

    @property
    def secrets(self) -> set[str]:
        return set(secret_references(self.config).values())

    @property
    def rereads_all(self) -> bool:
        """Tells whether this generation began with a replay of every source from its beginning."""
        return self.reload and not self.reload_only

    def start(self, topic: str, topic_id: str) -> dict[int, int]:
        """Returns the start offsets in a source topic. There are none if the topic has been recreated since."""
        start = self.starts.get(topic)
        return start.offsets if start and start.topic_id == topic_id else {}


class RemovedOutput(msgspec.Struct, frozen=True, kw_only=True):
    """Records an Output that was removed, because its destination still holds what it delivered."""

    id: int
    type: str
    destination: str
    delivered_topics: list[str] = msgspec.field(name="seen")
    """The topics whose messages reached it."""


class CompiledPipeline(msgspec.Struct, frozen=True, kw_only=True):
    """Holds the nodes and topics of one version."""

    name: str
    nodes: dict[int, Node] = {}
    """The nodes by id, each after the nodes that it reads."""
    topics: dict[str, Topic] = {}
    retired_topics: dict[str, Topic] = msgspec.field(default_factory=dict, name="kept")
    """The topics of earlier versions that this one does not use. They are not deleted while the draft has them."""
    removed_outputs: list[RemovedOutput] = msgspec.field(default_factory=list, name="departed")
    """Each is recorded while a topic that fed it remains, so a plan knows that adding it again repeats messages."""
    positions: dict[int, dict[str, StartOffsets]] = {}
    """The offsets before which this version has handled nothing, by node and source topic."""
    has_orderings: bool = msgspec.field(default=False, name="ordered")
    """Whether its topics have their `ordering`. A version that was stored without them gets them when it is read."""

    def group(self, node: Node) -> str | None:
        """Returns the name of the node's consumer group, or None for an Input."""
        return names.qualified(self.name, node.id, node.group_suffix) if node.sources else None

    def changelog(self, node: Node) -> str | None:
        """Returns the name of the node's changelog topic, or None if it keeps no state."""
        return names.changelog_topic(self.name, node.id, node.generation) if node.state_partitions else None

    def targets(self, node: int) -> list[Topic]:
        """Returns the topics that the node writes."""
        return [topic for topic in self.topics.values() if topic.node == node]

    def readers(self, topic: str) -> list[Node]:
        return [node for node in self.nodes.values() if topic in node.sources]

    def writer(self, topic: str) -> Node:
        return self.nodes[self.topics[topic].node]

    def lineage(self, topic: str) -> set[str]:
        """Returns the topic and every topic upstream of it."""
        lineage, pending = {topic}, [topic]
        while pending:
            new = set(self.writer(pending.pop()).sources) - lineage
            lineage |= new
            pending += new
        return lineage

    def upstream_topics(self, node: Node) -> set[str]:
        """Returns the topics whose messages reach the node, directly or through Transforms."""
        return {topic for source in node.sources for topic in self.lineage(source)}

    def outputs(self) -> list[Node | RemovedOutput]:
        """Returns the Outputs, including the removed ones."""
        return [*(node for node in self.nodes.values() if node.destination), *self.removed_outputs]

    def node_and_downstream(self, id: int) -> Iterator[Node]:
        """Yields the node, and then every node that its messages reach."""
        reached = {id}
        for node in self.nodes.values():
            if node.id == id or any(self.topics[source].node in reached for source in node.sources):
                reached.add(node.id)
                yield node

    def keeps_topic(self, topic: Topic) -> bool:
        """Tells whether this version takes over an earlier version's topic, without deleting or recreating it."""
        return topic.name in self.topics and self.topics[topic.name].partitions == topic.partitions
