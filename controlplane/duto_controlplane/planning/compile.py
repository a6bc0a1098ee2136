"""Compiles a valid pipeline into what a version stores, carrying over what its nodes must remember from the last."""

import hashlib
import json
from collections.abc import Iterator

from msgspec.structs import replace

from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import (
    CompiledPipeline,
    Endpoint,
    Node,
    OffsetRange,
    RemovedOutput,
    ReplaySpec,
    StartOffsets,
    VerifySpec,
)
from duto_controlplane.pipeline.counts import is_exact
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.ordering import ordered_topics
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.wiring import source_topics, topological_order
from duto_runtime.sdk.duration import seconds

DEFAULT_MAX_COPIES = 4


def compile_pipeline(parsed: ParsedPipeline, facts: Facts) -> CompiledPipeline:
    topics = {topic.name: topic for topic in parsed.topics()}
    earlier = facts.earlier_topics
    retired = {name: topic for name, topic in earlier.items() if name not in topics and name in facts.draft_topics}
    compiled = CompiledPipeline(name=parsed.name, topics=topics, retired_topics=retired, has_orderings=True)
    for node in topological_order(parsed):
        compiled.nodes[node.id] = _compile_node(node, source_topics(parsed, node), compiled, facts)
    compiled.topics.update(ordered_topics(parsed, compiled, facts))
    # These earlier topics keep their messages, so it still matters which Outputs have delivered them.
    surviving = {name for name, topic in earlier.items() if name in retired or compiled.keeps_topic(topic)}
    for id, node in parsed.nodes.items():
        if node.kind == "output":
            compiled.nodes[id] = _with_delivery_history(node, compiled, facts, surviving)
    compiled.positions.update({id: _positions(node, facts) for id, node in compiled.nodes.items() if node.sources})
    compiled.removed_outputs.extend(_removed_outputs(compiled, facts.published, surviving))
    return compiled


def surviving_contents(topic: str, compiled: CompiledPipeline, facts: Facts) -> TopicFacts | None:
    """Returns what the topic holds now, or None if it does not exist yet or this version recreates it."""
    earlier = facts.earlier_topics.get(topic)
    return facts.topics.get(topic) if earlier is None or compiled.keeps_topic(earlier) else None


def has_lost_source(before: Node | None, sources: list[str], compiled: CompiledPipeline, facts: Facts) -> bool:
    """Tells whether the published node `before` has ever read messages that it could not read again from `sources`."""
    if before is None:
        return False
    forwarded = forwarded_by_new_transforms(sources, compiled, facts.published)

    def is_lost(source: str) -> bool:
        contents = facts.topics.get(source)
        holds_beginning = contents is not None and contents.holds_beginning
        if contents and holds_beginning and not any(contents.end_offsets.values()):
            return False  # The topic has never held a message, so there is nothing to lose.
        read_directly = source in sources
        # A new Transform passes on all of the topic's messages only if none has expired.
        read_through_transform = source in forwarded and holds_beginning
        keeps_messages = compiled.keeps_topic(facts.published.topics[source])
        return not (keeps_messages and (read_directly or read_through_transform))

    return before.lost_source or any(map(is_lost, before.sources))


def forwarded_by_new_transforms(
    sources: list[str], compiled: CompiledPipeline, published: CompiledPipeline
) -> set[str]:
    """Returns the topics that new Transforms will read from the beginning and pass on into `sources`."""
    forwarded: set[str] = set()
    pending = list(sources)
    while pending:
        writer = compiled.writer(pending.pop())
        if writer.id not in published.nodes:
            new = set(writer.sources) - writer.starts.keys() - forwarded
            forwarded |= new
            pending += new
    return forwarded


def _compile_node(node: ParsedNode, sources: list[str], compiled: CompiledPipeline, facts: Facts) -> Node:
    document, traits, listen = node.document, node.traits, node.traits.listen
    before = facts.published.nodes.get(node.id)
    suffix = document.group_suffix or (before.group_suffix if before else names.FIRST_SUFFIX)
    # A new group suffix starts a replay, except on an Input that listens, which has nothing to read again.
    is_replay = before is not None and suffix != before.group_suffix and listen is None
    partial_replay = facts.partial_replays.get(node.id)

    if before and not is_replay:
        # The generation continues, with everything that began it.
        generation, reload, reload_only, replay = before.generation, before.reload, before.reload_only, before.replay
    else:
        generation = facts.next_version
        scope = partial_replay.scope if partial_replay else None
        # `on_reload` may empty the destination, which is right only for a replay from the beginning.
        reload = is_replay and (scope is None or scope.from_beginning)
        replayed_topics = sorted(partial_replay.offset_ranges) if partial_replay else []
        reload_only = replayed_topics if len(replayed_topics) < len(sources) else []
        replay = partial_replay or (_full_replay(sources, compiled, facts) if is_replay and sources else None)

    if is_replay:
        starts = _replay_starts(node.id, sources, partial_replay, facts)
    else:
        starts = _latest_starts(node, sources, before, facts)

    # A full replay that empties the destination leaves nothing there that came from a lost source.
    rebuilds_destination = is_replay and partial_replay is None and traits.truncates
    lost_source = not rebuilds_destination and has_lost_source(before, sources, compiled, facts)

    copy_limit = _copy_limit(node, sources, compiled)
    return Node(
        id=node.id,
        type=document.type,
        label=document.label,
        config=document.config,
        on_error=document.on_error,
        group_suffix=suffix,
        generation=generation,
        reload=reload,
        reload_only=reload_only,
        replay=replay,
        sources=sources,
        starts=starts,
        lost_source=lost_source,
        min_copies=min(document.scale.min, copy_limit),
        max_copies=min(document.scale.max or max(DEFAULT_MAX_COPIES, document.scale.min), copy_limit),
        stalled_after=seconds(document.health.stalled_after),
        hung_after=seconds(document.health.hung_after),
        memory=int(document.memory) if document.memory else None,
        surveyed=traits.surveyed,
        dedupes=traits.dedupes,
        removable=traits.removable,
        found_tables=list(node.found_tables),
        verify=VerifySpec.of(document.verify) if document.verify else None,
        build=facts.builds.get(node.id),
        state_partitions=compiled.topics[sources[0]].partitions if traits.stateful else 0,
        endpoint=Endpoint(listen.host, listen.port or facts.ports[node.id], str(listen.path), listen.tls)
        if listen
        else None,
    )


def _full_replay(sources: list[str], compiled: CompiledPipeline, facts: Facts) -> ReplaySpec:
    """Returns a replay of everything that the source topics hold."""
    offset_ranges, holds_start = {}, True
    for name in sources:
        if contents := surviving_contents(name, compiled, facts):
            offset_ranges[name] = OffsetRange(
                topic_id=contents.id,
                starts=contents.start_offsets,
                ends=contents.end_offsets,
                messages=contents.messages,
                exact=is_exact(contents.messages),
            )
            holds_start = holds_start and contents.holds_beginning
    return ReplaySpec(offset_ranges=offset_ranges, holds_start=holds_start)


def _replay_starts(
    node: int, sources: list[str], partial_replay: ReplaySpec | None, facts: Facts
) -> dict[str, StartOffsets]:
    """Returns where a replay starts in each source. A source without start offsets is read from its beginning."""
    if partial_replay is None:
        return {}
    replayed = partial_replay.offset_ranges
    # The sources that the replay leaves out continue from the offsets that the old group has committed.
    committed = {name: StartOffsets(facts.topics[name].id, facts.topics[name].reader_offsets[node]) for name in sources}
    if partial_replay.scope and partial_replay.scope.from_beginning:
        return {name: start for name, start in committed.items() if name not in replayed}
    return committed | {name: StartOffsets(offsets.topic_id, offsets.starts) for name, offsets in replayed.items()}


def _latest_starts(node: ParsedNode, sources: list[str], before: Node | None, facts: Facts) -> dict[str, StartOffsets]:
    """Keeps the start offsets of the sources that the node already reads, and applies `start: latest` to new ones."""
    starts = {}
    for source in sources:
        contents = facts.topics.get(source)
        if before and source in before.sources:
            if source in before.starts:
                starts[source] = before.starts[source]
        elif node.document.start == "latest" and contents and any(contents.end_offsets.values()):
            starts[source] = StartOffsets(contents.id, contents.end_offsets)
    return starts


def _copy_limit(node: ParsedNode, sources: list[str], compiled: CompiledPipeline) -> int:
    """Returns the most copies that can work at once, which is usually one for each partition."""
    if node.traits.single_copy:
        return 1
    if node.traits.stateful:
        return compiled.topics[sources[0]].partitions
    return sum(compiled.topics[source].partitions for source in sources) or node.document.topic.partitions


def _positions(node: Node, facts: Facts) -> dict[str, StartOffsets]:
    """Returns the offsets that the node had committed when the facts were read, or else its start offsets.

    The copies of the old version may still commit more, so the new version begins at these offsets or later.
    """
    before = facts.published.nodes.get(node.id)
    if before is None or before.generation != node.generation:
        return node.starts
    positions = dict(node.starts)
    for name in node.sources:
        contents = facts.topics.get(name)
        if contents and contents.was_read_by(node.id):
            positions[name] = StartOffsets(contents.id, contents.reader_offsets[node.id])
    return positions


def _with_delivery_history(output: ParsedNode, compiled: CompiledPipeline, facts: Facts, surviving: set[str]) -> Node:
    """Returns the compiled Output with where it writes, and with what is known to be there already."""
    node, before = compiled.nodes[output.id], facts.published.nodes.get(output.id)
    # The hash is stored and compared across versions, so its input must never change.
    identity = json.dumps([node.type, output.traits.destination or node.config], sort_keys=True)
    node = replace(node, destination=hashlib.sha256(identity.encode()).hexdigest()[:16])
    delivered = compiled.upstream_topics(node)
    if before is None:
        return replace(node, delivered_topics=sorted(delivered))

    is_replay = node.generation != before.generation
    # The destination still holds what earlier versions delivered, unless this replay empties all of it.
    empties_destination = is_replay and output.traits.truncates and node.rereads_all
    if not empties_destination:
        delivered |= surviving.intersection(before.delivered_topics)
    node = replace(node, delivered_topics=sorted(delivered))

    if not is_replay:
        destination_changed = before.destination_changed or before.destination != node.destination
        return replace(node, destination_changed=destination_changed, unverified=before.unverified)
    # A deleted pipeline's rows no longer matter if the replay truncates them, or if the node has passed its own check
    # and begun to load.
    still_unverified = before.unverified and not output.traits.truncates and not facts.has_read(before)
    return replace(node, unverified=still_unverified)


def _removed_outputs(
    compiled: CompiledPipeline, published: CompiledPipeline, surviving: set[str]
) -> Iterator[RemovedOutput]:
    """Yields the Outputs that this version or an earlier one removed, while a topic that fed them survives."""
    removed_now = [
        RemovedOutput(id=id, type=node.type, destination=node.destination, delivered_topics=node.delivered_topics)
        for id, node in published.nodes.items()
        if id not in compiled.nodes and node.destination
    ]
    for output in published.removed_outputs + removed_now:
        if topics := [name for name in output.delivered_topics if name in surviving]:
            yield replace(output, delivered_topics=topics)
