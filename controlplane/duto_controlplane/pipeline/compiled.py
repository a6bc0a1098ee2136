"""A pipeline as a version stores it: all that the reconciler needs, with nothing left to derive."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec

from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.counts import bounded
from duto_runtime.sdk.spec import Ordering
from duto_runtime.secrets.redaction import secret_references


class Topic(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    node: int
    route: str
    partitions: int
    retention: float | None
    """Seconds, or None for ever."""
    compact: bool
    max_unread: int | None = None
    """Bytes."""
    ordering: Ordering = "none"
    key_fields: tuple[str, ...] = ()
    """What its Input makes keys from, where order rests on them."""


class Start(msgspec.Struct, frozen=True):
    """Where a node begins in one incarnation of a topic, by partition."""

    topic_id: str
    offsets: dict[int, int]


class ReplayScope(msgspec.Struct, frozen=True, kw_only=True):
    """What a replay is limited to."""

    from_time: datetime | None = None
    from_version: int | None = None
    table: str | None = None

    @property
    def from_beginning(self) -> bool:
        return self.from_time is None and self.from_version is None


class OffsetRange(msgspec.Struct, frozen=True, kw_only=True):
    """What a replay reads of one topic: from its start to where the topic ended when the replay was published."""

    topic_id: str
    starts: dict[int, int]
    ends: dict[int, int]
    messages: int
    exact: bool = True


class ReplaySpec(msgspec.Struct, frozen=True, kw_only=True):
    """The replay that began a node's generation."""

    stretches: dict[str, OffsetRange]
    scope: ReplayScope | None = None
    """None for every topic from its beginning."""
    repeated: int | None = None
    """With a scope, how many of its messages the node had read before."""
    holds_start: bool = True

    @property
    def messages(self) -> int:
        return sum(bounded(stretch.messages, stretch.exact) for stretch in self.stretches.values())


class Endpoint(msgspec.Struct, frozen=True):
    host: str
    port: int
    path: str


class Node(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    type: str
    label: str | None = None
    config: dict[str, Any]
    on_error: Literal["dead_letter", "halt"]
    group_suffix: str
    generation: int
    """The number of the version in which its group suffix last changed, or in which it appeared."""
    reload: bool
    """A change of suffix began this generation, and `on_reload` applies to it."""
    sources: list[str]
    starts: dict[str, Start]
    """Set by `start: latest`, and by a partial replay."""
    partial: bool
    """Some of what it has read came from a topic that it no longer reads, or that was made anew."""
    min_copies: int
    max_copies: int
    build: str | None
    endpoint: Endpoint | None
    stalled_after: float = 60.0
    hung_after: float = 600.0
    memory: int | None = None
    """Bytes."""
    reload_only: list[str] = []
    """For a replay of one table, the sources that are read again. The others go on where they were."""
    rerun: ReplaySpec | None = None
    state_partitions: int = 0
    """For a stateful node, how many partitions its changelog has, as each of its sources does."""
    destination: str | None = None
    """For an Output, a hash of where it writes."""
    seen: list[str] = []
    """For an Output, the topics whose messages have reached it, in this version or an earlier one."""
    moved: bool = False
    """For an Output, its destination has changed within this generation."""
    unverified: bool = False
    """For an Output, a plan could not rule out that an earlier pipeline of this name has loaded the same rows."""

    @property
    def secrets(self) -> set[str]:
        return set(secret_references(self.config).values())

    @property
    def rereads_all(self) -> bool:
        """A replay of every source from its beginning began this generation."""
        return self.reload and not self.reload_only

    def start(self, topic: str, topic_id: str) -> dict[int, int]:
        start = self.starts.get(topic)
        return start.offsets if start and start.topic_id == topic_id else {}


class RemovedOutput(msgspec.Struct, frozen=True, kw_only=True):
    """An Output that was removed. Its destination still has what it delivered."""

    id: int
    type: str
    destination: str
    seen: list[str]
    """The topics whose messages reached it."""


class CompiledPipeline(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    nodes: dict[int, Node] = {}
    """Each after the nodes that it reads."""
    topics: dict[str, Topic] = {}
    kept: dict[str, Topic] = {}
    """Topics of earlier versions that stay, untouched, because the draft still has them."""
    departed: list[RemovedOutput] = []
    """Remembered while a topic that fed them remains, so that bringing one back is known to repeat messages."""
    positions: dict[int, dict[str, Start]] = {}
    """By node and source, the offsets before which this version has handled nothing."""
    ordered: bool = False
    """Its topics were given their `ordering`. A version that was stored without gets them when it is read."""

    def group(self, node: Node) -> str | None:
        return names.qualified(self.name, node.id, node.group_suffix) if node.sources else None

    def changelog(self, node: Node) -> str | None:
        return names.changelog_topic(self.name, node.id, node.generation) if node.state_partitions else None

    def targets(self, node: int) -> list[Topic]:
        return [topic for topic in self.topics.values() if topic.node == node]

    def readers(self, topic: str) -> list[Node]:
        return [node for node in self.nodes.values() if topic in node.sources]

    def lineage(self, topic: str) -> set[str]:
        """The topic, and every topic that feeds it."""
        found, pending = {topic}, [topic]
        while pending:
            new = set(self.nodes[self.topics[pending.pop()].node].sources) - found
            found |= new
            pending += new
        return found

    def seen_by(self, node: Node) -> set[str]:
        """The topics whose messages reach the node."""
        return {topic for source in node.sources for topic in self.lineage(source)}

    def outputs(self) -> list[Node | RemovedOutput]:
        """Those that have departed too."""
        return [*(node for node in self.nodes.values() if node.destination), *self.departed]

    def at_or_below(self, node: int) -> Iterator[Node]:
        reached = {node}
        for each in self.nodes.values():
            if each.id == node or any(self.topics[source].node in reached for source in each.sources):
                reached.add(each.id)
                yield each

    def survives(self, topic: Topic) -> bool:
        """Whether an earlier version's topic is part of this one, with its messages."""
        return topic.name in self.topics and self.topics[topic.name].partitions == topic.partitions
