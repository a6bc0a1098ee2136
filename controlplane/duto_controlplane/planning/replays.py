"""Finds the nodes that will read messages that are already in a topic, and the data that this loses or repeats."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplayScope
from duto_controlplane.pipeline.counts import Counted, bounded
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.pipeline.progress import describe_scope
from duto_controlplane.planning.compile import forwarded_by_new_transforms, has_lost_source, surviving_contents
from duto_i18n import plain, tr, trn
from duto_i18n.fields import Translatable

_FROM_BEGINNING = describe_scope(ReplayScope())


class Replay(Counted):
    """Describes a node that will read old messages, because it has a new group suffix or a new source topic."""

    node: int
    reason: Literal["group_suffix", "new_source"]
    topics: list[str]
    messages: int | None
    """None for an Input, which reads its external source again."""
    holds_beginning: bool
    """Whether the topics still hold every message from the start of the replay on."""
    start: Translatable = plain(_FROM_BEGINNING)  # pydantic cannot put a marked text in a schema as a default.
    repeated: int | None = None
    """For a partial replay, how many of the messages the node has read before."""
    on_reload: Literal["truncate", "swap"] | None = None
    """How the rows in its destination are removed, or None if they stay."""


def find_replays(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Replay]:
    for node in compiled.nodes.values():
        before, traits = facts.published.nodes.get(node.id), parsed.nodes[node.id].traits
        has_new_generation = before is not None and node.generation != before.generation
        rereads = has_new_generation or (before is not None and _changes_pending_reload(node, before, facts))
        on_reload: Literal["truncate", "swap"] | None = None
        if rereads and node.reload and traits.truncates:
            on_reload = "swap" if traits.swaps else "truncate"
        if rereads and node.replay and node.replay.scope:
            yield Replay(
                node=node.id,
                reason="group_suffix",
                topics=list(node.replay.offset_ranges),
                messages=node.replay.messages,
                holds_beginning=node.replay.holds_start,
                start=describe_scope(node.replay.scope),
                repeated=node.replay.repeated,
                on_reload=on_reload,
            )
            continue
        topics = {}
        for name in node.sources:
            is_new_source = before is None or name not in before.sources
            reads_from_beginning = (rereads or is_new_source) and name not in node.starts
            if reads_from_beginning and (contents := surviving_contents(name, compiled, facts)):
                topics[name] = contents
        messages = sum(contents.messages for contents in topics.values())
        if rereads or messages:
            yield Replay(
                node=node.id,
                reason="group_suffix" if rereads else "new_source",
                topics=[name for name, contents in topics.items() if rereads or contents.messages],
                messages=messages if node.sources else None,
                holds_beginning=all(contents.holds_beginning for contents in topics.values()),
                start=_FROM_BEGINNING,
                on_reload=on_reload,
            )


def _changes_pending_reload(node: Node, before: Node, facts: Facts) -> bool:
    """Tells whether an Output's replay, published but not begun, will run under settings that no plan has checked."""
    is_output = node.destination is not None
    return is_output and node.id in facts.pending_reloads and node.config != before.config


def replay_losses(
    replays: Sequence[Replay],
    parsed: ParsedPipeline,
    compiled: CompiledPipeline,
    facts: Facts,
    empty_outputs: Collection[int] = (),
) -> Iterator[Problem]:
    """Yields a problem for each replay that would remove rows that it cannot load again, or deliver messages twice.

    The destinations of `empty_outputs` hold nothing that their own replays could remove or repeat.
    """
    truncating = {replay.node for replay in replays if replay.on_reload}
    replaying = {replay.node for replay in replays}
    for replay in replays:
        if replay.node in empty_outputs:
            continue
        if replay.node in truncating:
            yield from _truncation_losses(replay, compiled, facts)
        elif replay.messages != 0:  # An Input's count is None, and its source may hold anything.
            for output in compiled.node_and_downstream(replay.node):
                if parsed.nodes[output.id].kind != "output" or tolerates_repeats(output, parsed, compiled):
                    continue
                if _delivers_twice(output, replay, compiled, facts, truncating, replaying):
                    yield _repeat_problem(replay, output, parsed)


def tolerates_repeats(output: Node, parsed: ParsedPipeline, compiled: CompiledPipeline) -> bool:
    """Tells whether the Output's destination ends up the same if messages are delivered again."""
    traits = parsed.nodes[output.id].traits
    if traits.on_repeat == "harmless":
        return True
    # Change events are upserted. They count only straight from an Input, since a Transform may make anything of them.
    writers = (parsed.nodes[compiled.topics[source].node] for source in output.sources)
    return traits.mirrors and all(writer.traits.changes for writer in writers)


def _truncation_losses(replay: Replay, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem if the replay empties a table and cannot load all its rows again."""
    node, before = compiled.nodes[replay.node], facts.published.nodes.get(replay.node)
    messages_expired = not replay.holds_beginning
    if messages_expired or has_lost_source(before, node.sources, compiled, facts):
        message = tr("the table would be emptied, and the topics no longer hold all the messages that filled it")
        hint = tr("Use `on_reload: keep`, or add an Output that loads another table")
    elif (other := _other_writer(node, compiled, facts)) is not None:
        message = tr("the table would be emptied, also of any rows that {node} loaded from other topics", node=other)
        hint = tr("Use `on_reload: keep`, or let one Output read all those topics")
    else:
        return
    yield Problem(code="cannot_rebuild", node=node.id, path="group_suffix", message=message, hint=hint)


def _other_writer(node: Node, compiled: CompiledPipeline, facts: Facts) -> str | None:
    """Names another Output that has loaded the same destination from topics that this one does not read."""
    own_topics = compiled.upstream_topics(node)
    same_hash = [(compiled.name, other) for other in compiled.outputs() if other.destination == node.destination]
    for pipeline, other in [*same_hash, *facts.shared_destinations.get(node.id, ())]:
        if own_topics.issuperset(other.delivered_topics):
            continue
        if pipeline == compiled.name:
            return f"n{other.id}"
        return tr("n{node} of {pipeline}", node=other.id, pipeline=pipeline)
    return None


def _delivers_twice(
    output: Node, replay: Replay, compiled: CompiledPipeline, facts: Facts, truncating: set[int], replaying: set[int]
) -> bool:
    """Tells whether the Output's destination also gets the replayed messages, or what was made of them, another way.

    In this publish, the `truncating` Outputs empty their destinations, and the `replaying` nodes read old messages.
    """
    delivered = _delivered_topics(output, facts)
    if replay.reason == "group_suffix":
        has_delivered_before = bool(delivered)
        # An Output that reads old messages gets the results of the first run, and then those of the replay.
        gets_both_runs = output.id in replaying
        return has_delivered_before or gets_both_runs

    # The replaying node has a new source topic.
    is_emptied_first = output.id in truncating
    is_new_node = replay.node not in facts.published.nodes
    # The messages come only through new Transforms, whose topics hold no results of an earlier run.
    arrives_once = forwarded_by_new_transforms(output.sources, compiled, facts.published).issuperset(replay.topics)
    if is_emptied_first and is_new_node and arrives_once:
        return False

    delivered_writers = {compiled.topics[name].node for name in delivered if name in compiled.topics}

    def was_delivered(topic: str) -> bool:
        if topic in delivered:
            return True
        if compiled.topics[topic].node in delivered_writers:
            return False  # Another route of a node that it already reads carries other messages.
        # The topic's messages were made from messages that have reached the destination by another path.
        return not delivered.isdisjoint(compiled.lineage(topic))

    return any(map(was_delivered, replay.topics))


def _delivered_topics(output: Node, facts: Facts) -> set[str]:
    """Returns the topics that have fed the Output's destination before this publish."""
    published = facts.published
    if before := published.nodes.get(output.id):
        return set(before.delivered_topics)
    # A new Output may write where another Output of this pipeline writes, or wrote before it was removed.
    sharing = [other for pipeline, other in facts.shared_destinations.get(output.id, ()) if pipeline == published.name]
    topics: set[str] = set()
    for old in published.outputs():
        has_same_destination = old.destination == output.destination
        has_same_destination_by_secret = old in sharing  # Two secrets may name one database.
        is_added_again = (old.id, old.type) == (output.id, output.type)
        if has_same_destination or has_same_destination_by_secret or is_added_again:
            topics.update(old.delivered_topics)
    return topics


def _repeat_problem(replay: Replay, output: Node, parsed: ParsedPipeline) -> Problem:
    on_repeat = parsed.nodes[output.id].traits.on_repeat
    if replay.messages is None:
        cause = tr("n{node} would read its source {from_start}", node=replay.node, from_start=replay.start)
    else:
        cause = trn(
            "n{node} would read {count:,} message {from_start}",
            "n{node} would read {count:,} messages {from_start}",
            bounded(replay.messages, replay.exact),
            node=replay.node,
            from_start=replay.start,
        )
    if on_repeat == "appends":
        message = tr("{cause}, and n{output} would append the same rows again", cause=cause, output=output.id)
    else:
        message = tr("{cause}, and n{output} would send the same messages again", cause=cause, output=output.id)
    if replay.reason == "new_source":
        hint = tr("Set `start: latest` on n{node} to read only what comes from now on", node=replay.node)
    elif on_repeat == "resends":
        hint = tr("Check that the receiver can take repeats")
    else:
        hint = tr("Use `mode: upsert`, or `on_reload: truncate` and replay the Output alone from the beginning")
    path = "group_suffix" if replay.reason == "group_suffix" else "from"
    return Problem(code="repeats", node=output.id, path=path, message=message, hint=hint)
