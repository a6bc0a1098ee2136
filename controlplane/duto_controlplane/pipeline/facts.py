"""Defines the facts that validation and planning need from the store, the compiler, Kafka and the destinations."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplaySpec, Topic
from duto_runtime import Flaw, Survey
from duto_runtime.sdk.node import Holding


@dataclass(frozen=True)
class TopicFacts:
    """Describes what a topic holds, and how far its published readers have come."""

    id: str
    end_offsets: dict[int, int] = field(default_factory=dict)
    messages: int = 0
    holds_beginning: bool = True
    """Whether the topic still holds the first message that was ever written to it."""
    lags: Mapping[int, int] = field(default_factory=dict)
    """The number of unread messages, by node."""
    start_offsets: dict[int, int] = field(default_factory=dict)
    """The first offset that is retained, by partition."""
    reader_offsets: Mapping[int, dict[int, int]] = field(default_factory=dict)
    """The next offset to read, by node and partition."""
    gapless: bool = False
    """Whether every offset holds a message, so that messages can be counted without reading them."""

    def position(self, node: int) -> dict[int, int]:
        """Returns the offsets at which the node would continue reading, by partition."""
        offsets = self.reader_offsets.get(node, {})
        return {
            partition: max(self.start_offsets.get(partition, 0), offsets.get(partition, 0))
            for partition in self.end_offsets
        }

    def was_read_by(self, node: int) -> bool:
        """Tells whether the node is past offset 0 in any partition."""
        return any(self.reader_offsets.get(node, {}).values())


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Holds everything outside the document that validation and planning depend on, so that they can be pure."""

    published: CompiledPipeline
    """The current version. It is empty if the pipeline was never published."""
    next_version: int = 1
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    secrets: Collection[str] | None = None
    """The names of the secrets that exist, or None if there is no server to ask."""
    builds: Mapping[int, str] = field(default_factory=dict)
    """The key of each compiled node's executable."""
    flaws: Mapping[int, Collection[Flaw]] = field(default_factory=dict)
    """The lint and compile errors, by node."""
    foreign_topics: Collection[str] = ()
    """The topic names that the pipeline needs, but that topics of another owner already have."""
    taken_ports: Mapping[int, str] = field(default_factory=dict)
    """The node of another pipeline that uses each port, like `n1 of orders`."""
    has_services: bool = False
    """Whether each node that listens gets its own Kubernetes Service, which the whole cluster can reach."""
    ports: Mapping[int, int] = field(default_factory=dict)
    """For each node that listens, the port to use if it names none."""
    draft_topics: Collection[str] = ()
    topics: Mapping[str, TopicFacts] = field(default_factory=dict)
    dead_letters: Mapping[int, int] = field(default_factory=dict)
    """The number of dead letters, by node."""
    redriven: Mapping[int, int] = field(default_factory=dict)
    """The number of dead letters that were redriven to a node and that it has not read yet, by node."""
    pending_reloads: Collection[int] = ()
    """The nodes that were replayed from the beginning and have read nothing since."""
    partial_replays: Mapping[int, ReplaySpec] = field(default_factory=dict)
    """The partial replay that is requested, by node."""
    history: Sequence[CompiledPipeline] = ()
    """Every version of the pipeline. It is loaded only when an Input is added."""
    past_feeds: Collection[str] = ()
    """The hashes of the Input and Output pairs through which deleted pipelines of this name have delivered."""
    holdings: Mapping[int, Sequence[Holding]] = field(default_factory=dict)
    """The tables and row counts of each destination that was queried and answered, by Output."""
    new_offsets: Mapping[str, int] = field(default_factory=dict)
    """The number of offsets that each topic gained between reading `topics` and getting `holdings`."""
    destination_errors: Mapping[int, str] = field(default_factory=dict)
    """The error of each destination that was queried and did not answer, by Output."""
    shared_destinations: Mapping[int, Sequence[tuple[str, Node]]] = field(default_factory=dict)
    """For each Output, the other published Outputs with the same destination, each with its pipeline's name.

    It is loaded only when a node replays.
    """
    surveys: Mapping[int, Survey] = field(default_factory=dict)
    """The survey of each Input whose source was asked and answered."""
    survey_errors: Mapping[int, str] = field(default_factory=dict)
    """For each Input that needs a survey and has none, the cause."""
    resources: Mapping[int, str] = field(default_factory=dict)
    """The `Survey.resource` of each published node that is removable, if it is known."""

    @property
    def earlier_topics(self) -> dict[str, Topic]:
        """The topics of the published version, including the retired ones."""
        return self.published.retired_topics | self.published.topics

    def max_messages(self, node: Node) -> int:
        """Returns the most messages that the node's sources can have held when the destinations answered."""
        sources = (name for name in node.sources if name in self.topics)
        return sum(self.topics[name].messages + self.new_offsets.get(name, 0) for name in sources)

    def has_read(self, node: Node) -> bool:
        """Tells whether the published node with this id has read anything from the sources of `node`."""
        return any(self.topics[name].was_read_by(node.id) for name in node.sources if name in self.topics)
