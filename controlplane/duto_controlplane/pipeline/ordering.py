"""How each topic's messages are partitioned, so that an upsert gets the updates of a row in the order that they came.

Kafka keeps order only within a partition. A topic above an upsert is therefore spread by key only where that key is
known to name the row. Any other keeps to its first partition. Readers finish the other partitions before they begin
that one, so a topic can change to total order at any time, and cannot safely change back while it holds messages.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.parsing import ParsedPipeline, stored_traits
from duto_i18n import tr
from duto_runtime import Traits
from duto_runtime.sdk.spec import Ordering

_REMAKE = tr("another `topic.suffix`, which makes the topic anew")


class Paths:
    """What lies below each topic of a version."""

    def __init__(self, compiled: CompiledPipeline, traits: Mapping[int, Traits]) -> None:
        self._compiled = compiled
        self._traits = traits

    @classmethod
    def of(cls, parsed: ParsedPipeline, compiled: CompiledPipeline) -> "Paths":
        return cls(compiled, {id: step.traits for id, step in parsed.steps.items()})

    @cached_property
    def _lineages(self) -> dict[int, set[str]]:
        nodes = self._compiled.nodes
        return {id: self._compiled.seen_by(node) for id, node in nodes.items() if self._traits[id].upsert}

    def upserts(self, topic: str) -> list[int]:
        """Those that its messages reach."""
        return [id for id, topics in self._lineages.items() if topic in topics]

    def stateful_reader(self, topic: str) -> Node | None:
        return next((node for node in self._compiled.readers(topic) if node.state_partitions), None)

    def transformed(self, topic: str, upsert: int) -> bool:
        """Whether a Transform lies on some path from the topic to that upsert."""
        topics = self._compiled.topics
        writers = {topics[name].node for name in self._lineages[upsert]}
        return any(node.id in writers for node in self._compiled.readers(topic))

    def names_rows(self, topic: Topic, upsert: int) -> bool:
        """Whether all the messages of one row have one key. A Transform is trusted to keep a key field's meaning."""
        writer, output = self._traits[topic.node], self._traits[upsert]
        if output.row_key:
            return bool(writer.key_fields) and set(writer.key_fields) <= set(output.row_key)
        # A table reads the key as JSON, which has many spellings. Another Output takes its bytes.
        return writer.changes or not (output.mirrors or self.transformed(topic.name, upsert))

    def needed(self, topic: Topic) -> Ordering:
        """The least that keeps each row's updates in order. State belongs to a partition, so its keys stay put."""
        writer, upserts = self._traits[topic.node], self.upserts(topic.name)
        if upserts and writer.keyless:
            return "total"
        if not upserts or self.stateful_reader(topic.name):
            return "none"
        if not all(self.names_rows(topic, id) for id in upserts):
            return "total"
        return "key" if any(self._traits[id].row_key for id in upserts) and not writer.changes else "none"

    def placed(self, topic: Topic, filled: Topic | None, asked: Ordering | None = None) -> Topic:
        """The topic with its ordering. `filled` is the topic as it was, if it holds messages."""
        writer = self._traits[topic.node]
        ordering = asked or self.needed(topic)
        if filled and not asked and ordering != "total":
            was = filled.ordering
            rekeyed = filled.key_fields != writer.key_fields
            if ordering == "none":
                ordering = "none" if writer.keyless or (was == "key" and rekeyed) else was
            elif was != "key" or rekeyed:
                ordering = "total"
        topic = replace(topic, ordering=ordering)
        return replace(topic, key_fields=writer.key_fields) if _rests_on_keys(topic, self._compiled) else topic


def ordered_topics(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> dict[str, Topic]:
    paths = Paths.of(parsed, compiled)
    return {
        name: paths.placed(topic, _filled(name, compiled, facts), parsed.steps[topic.node].node.topic.ordering)
        for name, topic in compiled.topics.items()
    }


def with_orderings(compiled: CompiledPipeline) -> CompiledPipeline:
    """For a version from before topics had an ordering. Its topics are taken to hold messages."""
    if compiled.ordered:
        return compiled
    paths = Paths(compiled, {id: stored_traits(node) for id, node in compiled.nodes.items()})
    topics = {name: paths.placed(topic, topic) for name, topic in compiled.topics.items()}
    return replace(compiled, topics=topics, ordered=True)


def repartitioned(compiled: CompiledPipeline, published: CompiledPipeline) -> list[Topic]:
    """The topics that stay, and in which a row's next message may go to another partition than its last."""

    def moves(before: Topic, topic: Topic) -> bool:
        rekeyed = bool(before.key_fields and topic.key_fields) and before.key_fields != topic.key_fields
        return before.ordering != topic.ordering or rekeyed

    staying = ((topic, compiled.topics[name]) for name, topic in published.topics.items() if compiled.survives(topic))
    return [topic for before, topic in staying if moves(before, topic)]


def overtaking(compiled: CompiledPipeline, published: CompiledPipeline) -> list[Topic]:
    """Those of them whose new messages could be read before older ones of the same row."""
    return [topic for topic in repartitioned(compiled, published) if _rests_on_keys(topic, compiled)]


def order_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    for topic in overtaking(compiled, facts.published):
        known = facts.topics.get(topic.name)
        staying = (node.id for node in compiled.readers(topic.name))
        if known and (unread := max((known.lags.get(id, 0) for id in staying), default=0)):
            yield Problem(
                code="reorders",
                node=topic.node,
                path=topic.name,
                message=tr(
                    "keys move to other partitions, where new messages could overtake {unread:,} unread ones",
                    unread=unread,
                ),
                hint=tr("Pause the pipeline's Inputs and let its readers catch up first"),
            )


def split_state(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """A stateful node needs each key in one partition, and in the same one of all its sources."""
    for node in (node for node in compiled.nodes.values() if node.state_partitions > 1):
        before = facts.published.nodes.get(node.id)
        total = [compiled.topics[name] for name in node.sources if compiled.topics[name].ordering == "total"]
        for topic in total:
            was = facts.published.topics.get(topic.name)
            if before and topic.name in before.sources and was and was.ordering == "total":
                continue
            known = facts.topics.get(topic.name) if _filled(topic.name, compiled, facts) else None
            spread = known is not None and any(end > known.oldest.get(n, 0) for n, end in known.ends.items() if n)
            has_state = before is not None and before.generation == node.generation and topic.name in before.sources
            if spread or has_state or len(total) < len(node.sources):
                yield Problem(
                    code="split_state",
                    node=node.id,
                    path="from",
                    message=tr(
                        "it keeps state by partition, and {topic} keeps to one partition, so messages of one "
                        "key would meet different state",
                        topic=topic.name,
                    ),
                    hint=tr("Give n{node} a `key`, and {remake}", node=topic.node, remake=_REMAKE),
                )


def order_warnings(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    paths = Paths.of(parsed, compiled)
    moved = {topic.name for topic in overtaking(compiled, facts.published)}
    for name, topic in compiled.topics.items():
        upserts = paths.upserts(name)
        known = facts.topics[name] if _filled(name, compiled, facts) else None
        if known and name in moved and upserts:
            message = tr(
                "keys move to other partitions of {name}, so a replay of its messages can end on an older update",
                name=name,
            )
            hint = tr("Replay only from this version on, or give n{node} {remake}", node=topic.node, remake=_REMAKE)
            yield Problem(code="replay_order", node=topic.node, path="topic.ordering", message=message, hint=hint)
        unkeyed = paths.needed(topic) == "total" and parsed.steps[topic.node].kind == "input"
        if known and unkeyed and _reads_spread(topic, known, upserts, compiled, facts):
            message = (
                f"older messages of {name} are spread over its partitions, so among those of one row of "
                f"n{upserts[0]} that lack a common key, an earlier update can win"
            )
            hint = tr("Send the current value of those rows again: what comes from now on wins over them")
            yield Problem(code="unordered_backlog", node=topic.node, path=name, message=message, hint=hint)
        if topic.ordering != "total" and (stateful := paths.stateful_reader(name)):
            readers = {node.id for node in compiled.readers(name)}
            for id in (id for id in upserts if id in readers and not paths.names_rows(topic, id)):
                message = tr(
                    "{name} stays partitioned by key for n{stateful_id}'s state, so two updates of one "
                    "row that have different keys can arrive in either order",
                    name=name,
                    stateful_id=stateful.id,
                )
                hint = tr("Key its messages by the row")
                yield Problem(code="key_order", node=id, path="from", message=message, hint=hint)


def order_notes(parsed: ParsedPipeline, compiled: CompiledPipeline) -> dict[int, list[str]]:
    """By node, what its topics do for the upserts below, and what that rests on."""
    paths = Paths.of(parsed, compiled)
    notes: dict[int, dict[str, None]] = {}
    for name, topic in compiled.topics.items():
        upserts = paths.upserts(name)
        if topic.ordering == "total":
            note = tr("its messages keep to one partition, in order")
            if paths.needed(topic) != "total" and not parsed.steps[topic.node].node.topic.ordering:
                note += f", behind older ones that were placed otherwise. To spread them, give it {_REMAKE}"
            elif not all(parsed.steps[node.id].traits.single_copy for node in compiled.readers(name)):
                note += ", so one copy of each reader does the work. If one key is one row, set `topic.ordering: key`"
        elif any(paths.transformed(name, id) for id in upserts):
            note = tr(
                "order is kept within each key. If a Transform makes one row of messages with different "
                "keys, set `topic.ordering: total`"
            )
        else:
            continue
        notes.setdefault(topic.node, {})[note] = None
    return {id: list(lines) for id, lines in notes.items()}


def _rests_on_keys(topic: Topic, compiled: CompiledPipeline) -> bool:
    stateful = any(node.state_partitions for node in compiled.readers(topic.name))
    return topic.ordering == "key" or (topic.ordering == "none" and stateful)


def _filled(name: str, compiled: CompiledPipeline, facts: Facts) -> Topic | None:
    """The topic as it was, if this version takes it over with messages in it."""
    earlier, known = (facts.published.kept | facts.published.topics).get(name), facts.topics.get(name)
    return earlier if earlier and compiled.survives(earlier) and known and known.messages else None


def _reads_spread(
    topic: Topic, known: TopicFacts, upserts: list[int], compiled: CompiledPipeline, facts: Facts
) -> bool:
    """Whether this version sends messages from outside the first partition on their way to one of these upserts."""
    was = facts.published.topics.get(topic.name)
    for node in compiled.readers(topic.name):
        if any(below.id in upserts for below in compiled.at_or_below(node.id)):
            before = facts.published.nodes.get(node.id)
            goes_on = before is not None and before.generation == node.generation and topic.name in before.sources
            if goes_on and was and was.ordering != "none":
                continue
            offsets = known.position(node.id) if goes_on else known.oldest | node.start(topic.name, known.id)
            if any(end > offsets.get(number, 0) for number, end in known.ends.items() if number):
                return True
    return False
