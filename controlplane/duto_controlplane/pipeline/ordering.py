"""Chooses how each topic is partitioned, so that an upsert gets the updates of a row in the order that they arrived.

Kafka keeps order only within a partition. So a topic upstream of an upsert is partitioned by key only if that key is
known to identify the row. Any other such topic gets `total` ordering: all its messages go to partition 0.
Readers finish the other partitions before they begin partition 0. So a topic can change to `total` at any time, but
it cannot safely change back while it holds messages.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.parsing import ParsedPipeline, stored_traits
from duto_i18n import tr, trn
from duto_runtime import Traits
from duto_runtime.sdk.spec import Ordering


class OrderingRules:
    """Works out which ordering each topic of a version needs, from the nodes downstream of it."""

    def __init__(self, compiled: CompiledPipeline, traits: Mapping[int, Traits]) -> None:
        self._compiled = compiled
        self._traits = traits

    @classmethod
    def of(cls, parsed: ParsedPipeline, compiled: CompiledPipeline) -> "OrderingRules":
        return cls(compiled, {id: node.traits for id, node in parsed.nodes.items()})

    @cached_property
    def _topics_by_upsert(self) -> dict[int, set[str]]:
        nodes = self._compiled.nodes
        return {id: self._compiled.upstream_topics(node) for id, node in nodes.items() if self._traits[id].upsert}

    def upserts(self, topic: str) -> list[int]:
        """Returns the upserting Outputs that the topic's messages reach."""
        return [id for id, topics in self._topics_by_upsert.items() if topic in topics]

    def stateful_reader(self, topic: str) -> Node | None:
        return next((node for node in self._compiled.readers(topic) if node.state_partitions), None)

    def passes_transform(self, topic: str, upsert: int) -> bool:
        """Tells whether a Transform lies on some path from the topic to that upsert."""
        topics = self._compiled.topics
        writers = {topics[name].node for name in self._topics_by_upsert[upsert]}
        return any(node.id in writers for node in self._compiled.readers(topic))

    def key_identifies_row(self, topic: Topic, upsert: int) -> bool:
        """Tells whether all the messages of one row of the upsert have the same key in this topic."""
        writer, output = self._traits[topic.node], self._traits[upsert]
        if output.row_key:
            # The key must be made only of the row key's fields. A Transform is trusted to keep their meaning.
            return bool(writer.key_fields) and set(writer.key_fields) <= set(output.row_key)
        # Without a row key, the message's key identifies the row.
        if writer.changes:
            return True  # An Input of change events always spells a row's key in the same way.
        if output.mirrors:
            return False  # A table parses the key as JSON, so different bytes can mean the same row.
        # Any other Output uses the key's bytes, which only a Transform can change.
        return not self.passes_transform(topic.name, upsert)

    def required_ordering(self, topic: Topic) -> Ordering:
        """Returns the weakest ordering that keeps the updates of each row in order."""
        writer, upserts = self._traits[topic.node], self.upserts(topic.name)
        if not upserts:
            return "none"
        if writer.keyless:
            return "total"  # Messages without a key would be spread over all partitions.
        if self.stateful_reader(topic.name):
            return "none"  # State belongs to a partition, so each key must stay in the partition that it has.
        if not all(self.key_identifies_row(topic, id) for id in upserts):
            return "total"
        has_row_key = any(self._traits[id].row_key for id in upserts)
        return "key" if has_row_key and not writer.changes else "none"

    def with_ordering(self, topic: Topic, before: Topic | None, requested: Ordering | None = None) -> Topic:
        """Returns the topic with its ordering. `before` is the topic as it was, and None if it holds no messages."""
        topic = replace(topic, ordering=requested or self._default_ordering(topic, before))
        if _order_depends_on_keys(topic, self._compiled):
            return replace(topic, key_fields=self._traits[topic.node].key_fields)
        return topic

    def _default_ordering(self, topic: Topic, before: Topic | None) -> Ordering:
        """Returns the required ordering, unless new messages could then overtake those that the topic holds."""
        required = self.required_ordering(topic)
        if before is None or required == "total":
            return required  # An empty topic has nothing to overtake, and a change to `total` is always safe.
        writer = self._traits[topic.node]
        same_key_fields = before.key_fields == writer.key_fields
        if required == "key":
            # The old messages of a row must be in the partition that its new messages go to.
            partitions_match = before.ordering == "key" and same_key_fields
            return "key" if partitions_match else "total"
        # Nothing requires an ordering, so the topic keeps its own, unless the keys are gone or are other keys now.
        keys_changed = before.ordering == "key" and not same_key_fields
        return "none" if writer.keyless or keys_changed else before.ordering


def ordered_topics(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> dict[str, Topic]:
    """Returns the version's topics, each with its ordering."""
    rules = OrderingRules.of(parsed, compiled)
    topics = {}
    for name, topic in compiled.topics.items():
        requested = parsed.nodes[topic.node].document.topic.ordering
        topics[name] = rules.with_ordering(topic, _earlier_with_messages(name, compiled, facts), requested)
    return topics


def with_orderings(compiled: CompiledPipeline) -> CompiledPipeline:
    """Adds the orderings to a version that was stored without them. Its topics are assumed to hold messages."""
    if compiled.has_orderings:
        return compiled
    rules = OrderingRules(compiled, {id: stored_traits(node) for id, node in compiled.nodes.items()})
    topics = {name: rules.with_ordering(topic, topic) for name, topic in compiled.topics.items()}
    return replace(compiled, topics=topics, has_orderings=True)


def repartitioned_topics(compiled: CompiledPipeline, published: CompiledPipeline) -> list[Topic]:
    """Returns the topics that stay, but in which a row's next message may go to another partition than its last."""
    topics = []
    for name, before in published.topics.items():
        if not compiled.keeps_topic(before):
            continue
        topic = compiled.topics[name]
        ordering_changes = before.ordering != topic.ordering
        keys_change = bool(before.key_fields and topic.key_fields) and before.key_fields != topic.key_fields
        if ordering_changes or keys_change:
            topics.append(topic)
    return topics


def reordering_topics(compiled: CompiledPipeline, published: CompiledPipeline) -> list[Topic]:
    """Returns the repartitioned topics in which a row's new messages could be read before its older ones."""
    return [topic for topic in repartitioned_topics(compiled, published) if _order_depends_on_keys(topic, compiled)]


def order_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each topic whose keys move to other partitions while it has unread messages."""
    for topic in reordering_topics(compiled, facts.published):
        contents = facts.topics.get(topic.name)
        if contents is None:
            continue
        if unread := max((contents.lags.get(node.id, 0) for node in compiled.readers(topic.name)), default=0):
            message = trn(
                "keys move to other partitions, where new messages could overtake {count:,} unread one",
                "keys move to other partitions, where new messages could overtake {count:,} unread ones",
                unread,
            )
            hint = tr("Pause the pipeline's Inputs and let its readers catch up first")
            yield Problem(code="reorders", node=topic.node, path=topic.name, message=message, hint=hint)


def split_state_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each `total` topic that would put one key of a stateful reader in two partitions."""
    for node in compiled.nodes.values():
        if node.state_partitions <= 1:
            continue
        total_sources = [compiled.topics[name] for name in node.sources if compiled.topics[name].ordering == "total"]
        for topic in total_sources:
            if _splits_state(node, topic, compiled, facts):
                message = tr(
                    "it keeps state by partition, and {topic} uses only one partition, so messages of one "
                    "key would meet different state",
                    topic=topic.name,
                )
                hint = tr(
                    "Give n{node} a `key`, and another `topic.suffix`, which creates a new topic", node=topic.node
                )
                yield Problem(code="split_state", node=node.id, path="from", message=message, hint=hint)


def _splits_state(node: Node, topic: Topic, compiled: CompiledPipeline, facts: Facts) -> bool:
    """Tells whether a key that this `total` topic sends to partition 0 can also reach the node in another partition."""
    node_before, topic_before = facts.published.nodes.get(node.id), facts.published.topics.get(topic.name)
    read_it_before = node_before is not None and topic.name in node_before.sources
    was_total = topic_before is not None and topic_before.ordering == "total"
    if read_it_before and was_total:
        return False  # This version changes nothing between the two.
    contents = facts.topics.get(topic.name) if _earlier_with_messages(topic.name, compiled, facts) else None
    # The topic's older messages of the key may be in another partition.
    has_spread_messages = contents is not None and _has_messages_outside_first(contents, contents.start_offsets)
    # The state that the node has built from this topic may be in another partition.
    has_spread_state = _continues_reading(node, topic.name, facts)
    # Another source may put the same key in another partition.
    has_spread_source = any(compiled.topics[name].ordering != "total" for name in node.sources)
    return has_spread_messages or has_spread_state or has_spread_source


def order_warnings(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a warning for each place where the order of a row's updates cannot be guaranteed."""
    rules = OrderingRules.of(parsed, compiled)
    reordering = {topic.name for topic in reordering_topics(compiled, facts.published)}
    for name, topic in compiled.topics.items():
        upserts = rules.upserts(name)
        contents = facts.topics[name] if _earlier_with_messages(name, compiled, facts) else None
        if contents and name in reordering and upserts:
            message = tr(
                "keys move to other partitions of {topic}, so a replay of its messages can end on an older update",
                topic=name,
            )
            hint = tr(
                "Replay only from this version on, or give n{node} another `topic.suffix`, which creates a new topic",
                node=topic.node,
            )
            yield Problem(code="replay_order", node=topic.node, path="topic.ordering", message=message, hint=hint)
        # The Input's keys do not identify the rows, so only messages in partition 0 are in order.
        input_needs_total = rules.required_ordering(topic) == "total" and parsed.nodes[topic.node].kind == "input"
        if contents and input_needs_total and _upsert_gets_spread_messages(topic, contents, upserts, compiled, facts):
            message = tr(
                "older messages of {topic} are spread over its partitions, so if two updates of one row of "
                "n{node} lack a common key, the earlier update can win",
                topic=name,
                node=upserts[0],
            )
            hint = tr("Send the current value of those rows again: new messages win over the older ones")
            yield Problem(code="unordered_backlog", node=topic.node, path=name, message=message, hint=hint)
        if topic.ordering != "total" and (stateful := rules.stateful_reader(name)):
            readers = {node.id for node in compiled.readers(name)}
            for id in (id for id in upserts if id in readers and not rules.key_identifies_row(topic, id)):
                message = tr(
                    "{topic} stays partitioned by key for n{node}'s state, so two updates of one "
                    "row that have different keys can arrive in either order",
                    topic=name,
                    node=stateful.id,
                )
                hint = tr("Key its messages by the fields that identify a row")
                yield Problem(code="key_order", node=id, path="from", message=message, hint=hint)


def order_notes(parsed: ParsedPipeline, compiled: CompiledPipeline) -> dict[int, list[str]]:
    """Returns the plan's notes on how each node's topics keep order, by node and without repeats."""
    rules = OrderingRules.of(parsed, compiled)
    notes: dict[int, dict[str, None]] = {}
    for topic in compiled.topics.values():
        if note := _order_note(topic, rules, parsed, compiled):
            notes.setdefault(topic.node, {})[note] = None
    return {id: list(lines) for id, lines in notes.items()}


def _order_note(topic: Topic, rules: OrderingRules, parsed: ParsedPipeline, compiled: CompiledPipeline) -> str | None:
    if topic.ordering != "total":
        if any(rules.passes_transform(topic.name, id) for id in rules.upserts(topic.name)):
            return tr(
                "order is kept within each key. If a Transform makes one row of messages with different "
                "keys, set `topic.ordering: total`"
            )
        return None
    is_required = rules.required_ordering(topic) == "total"
    is_requested = bool(parsed.nodes[topic.node].document.topic.ordering)
    if not is_required and not is_requested:
        return tr(
            "its messages keep to one partition, in order, behind older ones that were partitioned differently. "
            "To spread them, give it another `topic.suffix`, which creates a new topic"
        )
    if not all(parsed.nodes[node.id].traits.single_copy for node in compiled.readers(topic.name)):
        return tr(
            "its messages keep to one partition, in order, so one copy of each reader does the work. "
            "If one key is one row, set `topic.ordering: key`"
        )
    return tr("its messages keep to one partition, in order")


def _order_depends_on_keys(topic: Topic, compiled: CompiledPipeline) -> bool:
    """Tells whether a reader relies on each key staying in its partition."""
    has_stateful_reader = any(node.state_partitions for node in compiled.readers(topic.name))
    return topic.ordering == "key" or (topic.ordering == "none" and has_stateful_reader)


def _earlier_with_messages(name: str, compiled: CompiledPipeline, facts: Facts) -> Topic | None:
    """Returns the topic as it was, if this version takes it over with messages in it."""
    earlier, contents = facts.earlier_topics.get(name), facts.topics.get(name)
    return earlier if earlier and compiled.keeps_topic(earlier) and contents and contents.messages else None


def _continues_reading(node: Node, topic: str, facts: Facts) -> bool:
    """Tells whether the node already reads the topic, and continues from its committed offsets."""
    before = facts.published.nodes.get(node.id)
    return before is not None and before.generation == node.generation and topic in before.sources


def _has_messages_outside_first(contents: TopicFacts, offsets: Mapping[int, int]) -> bool:
    """Tells whether any partition other than 0 has messages at or after these offsets."""
    return any(end > offsets.get(partition, 0) for partition, end in contents.end_offsets.items() if partition != 0)


def _upsert_gets_spread_messages(
    topic: Topic, contents: TopicFacts, upserts: list[int], compiled: CompiledPipeline, facts: Facts
) -> bool:
    """Tells whether this version sends messages from outside partition 0 towards one of these upserts."""
    before = facts.published.topics.get(topic.name)
    had_ordering = before is not None and before.ordering != "none"
    for reader in compiled.readers(topic.name):
        feeds_upsert = any(node.id in upserts for node in compiled.node_and_downstream(reader.id))
        if not feeds_upsert:
            continue
        continues = _continues_reading(reader, topic.name, facts)
        if continues and had_ordering:
            continue  # Its backlog was written under an ordering, so this version adds no risk.
        if continues:
            offsets = contents.position(reader.id)
        else:
            offsets = contents.start_offsets | reader.start(topic.name, contents.id)
        if _has_messages_outside_first(contents, offsets):
            return True
    return False
