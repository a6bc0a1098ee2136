"""What is gathered from the store, the compiler and Kafka before a pipeline is judged."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplaySpec
from duto_runtime import Flaw
from duto_runtime.sdk.node import Holding


@dataclass(frozen=True)
class TopicFacts:
    id: str
    ends: dict[int, int] = field(default_factory=dict)
    messages: int = 0
    holds_beginning: bool = True
    lags: Mapping[int, int] = field(default_factory=dict)
    """For each published reader, by node."""
    oldest: dict[int, int] = field(default_factory=dict)
    """By partition, the first offset that is retained."""
    readers: Mapping[int, dict[int, int]] = field(default_factory=dict)
    """The next offsets of each published reader, by node and partition."""
    gapless: bool = False

    def position(self, node: int) -> dict[int, int]:
        """By partition, where the node would go on reading."""
        offsets = self.readers.get(node, {})
        return {number: max(self.oldest.get(number, 0), offsets.get(number, 0)) for number in self.ends}


@dataclass(frozen=True, kw_only=True)
class Facts:
    published: CompiledPipeline
    """Empty for a pipeline that has no version."""
    next_version: int = 1
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    secrets: Collection[str] | None = None
    """None where there is no server to ask."""
    builds: Mapping[int, str] = field(default_factory=dict)
    flaws: Mapping[int, Collection[Flaw]] = field(default_factory=dict)
    foreign_topics: Collection[str] = ()
    """Names that the pipeline needs and that somebody else's topics have."""
    taken_ports: Mapping[int, str] = field(default_factory=dict)
    """Who has each."""
    services: bool = False
    """Each node that listens gets an address of its own, which the whole cluster reaches."""
    ports: Mapping[int, int] = field(default_factory=dict)
    """For each node that listens, the port to use if it names none."""
    draft_topics: Collection[str] = ()
    topics: Mapping[str, TopicFacts] = field(default_factory=dict)
    dead_letters: Mapping[int, int] = field(default_factory=dict)
    redriven: Mapping[int, int] = field(default_factory=dict)
    """By node, the dead letters that were redriven to it and that it has not read yet."""
    reloads_to_come: Collection[int] = ()
    """Nodes that were replayed and have read nothing since."""
    reruns: Mapping[int, ReplaySpec] = field(default_factory=dict)
    """The partial replay that is asked for, by node."""
    history: Sequence[CompiledPipeline] = ()
    """Every version, gathered only when an Input is added."""
    past_feeds: Collection[str] = ()
    """What deleted pipelines of this name have delivered to destinations that cannot be asked."""
    holdings: Mapping[int, Sequence[Holding]] = field(default_factory=dict)
    """By Output, what its destination holds, where a guard has asked."""
    arrived: Mapping[str, int] = field(default_factory=dict)
    """By topic, the offsets that it gained until those answers came."""
    unanswered: Mapping[int, str] = field(default_factory=dict)
    """By Output, why its destination gave no answer."""
    sharers: Mapping[int, Sequence[tuple[str, Node]]] = field(default_factory=dict)
    """Where something replays: by Output, the other published ones that write there too, each with its pipeline."""

    def most_messages(self, node: Node) -> int:
        """The most that its sources held when the destinations answered."""
        known = (name for name in node.sources if name in self.topics)
        return sum(self.topics[name].messages + self.arrived.get(name, 0) for name in known)

    def has_read(self, node: Node) -> bool:
        """Whether the published node of this id is past the beginning of any of these sources."""
        topics = (self.topics[name] for name in node.sources if name in self.topics)
        return any(any(topic.readers.get(node.id, {}).values()) for topic in topics)
