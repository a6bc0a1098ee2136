"""Turning a valid outline into what a version stores."""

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
    Start,
)
from duto_controlplane.pipeline.counts import is_exact
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.ordering import ordered_topics
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.wiring import in_order, sources
from duto_runtime.sdk.duration import seconds

DEFAULT_MAX_COPIES = 4


def compile_pipeline(parsed: ParsedPipeline, facts: Facts) -> CompiledPipeline:
    topics = {topic.name: topic for topic in parsed.topics()}
    earlier = facts.published.kept | facts.published.topics
    kept = {name: topic for name, topic in earlier.items() if name not in topics and name in facts.draft_topics}
    compiled = CompiledPipeline(name=parsed.name, topics=topics, kept=kept, ordered=True)
    for step in in_order(parsed):
        compiled.nodes[step.node.id] = _node(step, sources(parsed, step), compiled, facts)
    compiled.topics.update(ordered_topics(parsed, compiled, facts))
    remaining = {name for name, topic in earlier.items() if name in kept or compiled.survives(topic)}
    for id, step in parsed.steps.items():
        if step.kind == "output":
            compiled.nodes[id] = _with_history(step, compiled, facts, remaining)
    compiled.positions.update({id: _positions(node, facts) for id, node in compiled.nodes.items() if node.sources})
    compiled.departed.extend(_departed(compiled, facts.published, remaining))
    return compiled


def _with_history(step: ParsedNode, compiled: CompiledPipeline, facts: Facts, remaining: set[str]) -> Node:
    node, before = compiled.nodes[step.node.id], facts.published.nodes.get(step.node.id)
    seen = compiled.seen_by(node)
    if before and not (step.traits.truncates and node.generation != before.generation and node.rereads_all):
        seen |= remaining.intersection(before.seen)
    place = json.dumps([node.type, step.traits.destination or node.config], sort_keys=True)
    node = replace(node, destination=hashlib.sha256(place.encode()).hexdigest()[:16], seen=sorted(seen))
    if before is None:
        return node
    if node.generation == before.generation:
        return replace(node, moved=before.moved or before.destination != node.destination, unverified=before.unverified)
    return replace(node, unverified=before.unverified and not step.traits.truncates and not facts.has_read(before))


def _departed(compiled: CompiledPipeline, published: CompiledPipeline, remaining: set[str]) -> Iterator[RemovedOutput]:
    leaving = [
        RemovedOutput(id=id, type=node.type, destination=node.destination, seen=node.seen)
        for id, node in published.nodes.items()
        if id not in compiled.nodes and node.destination
    ]
    for output in published.departed + leaving:
        if seen := [name for name in output.seen if name in remaining]:
            yield replace(output, seen=seen)


def _node(step: ParsedNode, reads: list[str], compiled: CompiledPipeline, facts: Facts) -> Node:
    node, listen = step.node, step.traits.listen
    before = facts.published.nodes.get(node.id)
    suffix = node.group_suffix or (before.group_suffix if before else names.FIRST_SUFFIX)
    # An Input that listens has nothing to read again.
    replays = before is not None and suffix != before.group_suffix and listen is None
    carried = None if replays else before
    part = facts.reruns.get(node.id)
    scope = part.scope if part else None
    reload_only = sorted(part.stretches) if part and len(part.stretches) < len(reads) else []
    most = _most_copies(step, reads, compiled)
    return Node(
        id=node.id,
        type=node.type,
        label=node.label,
        config=node.config,
        on_error=node.on_error,
        group_suffix=suffix,
        generation=carried.generation if carried else facts.next_version,
        reload=carried.reload if carried else replays and (scope is None or scope.from_beginning),
        reload_only=carried.reload_only if carried else reload_only,
        rerun=carried.rerun if carried else part or (_whole(reads, compiled, facts) if replays and reads else None),
        sources=reads,
        starts=_rewound(node.id, reads, part, facts) if replays else _starts(step, reads, before, facts),
        partial=not (replays and not part and step.traits.truncates) and lost_a_source(before, reads, compiled, facts),
        min_copies=min(node.scale.min, most),
        max_copies=min(node.scale.max or max(DEFAULT_MAX_COPIES, node.scale.min), most),
        stalled_after=seconds(node.health.stalled_after),
        hung_after=seconds(node.health.hung_after),
        memory=int(node.memory) if node.memory else None,
        build=facts.builds.get(node.id),
        state_partitions=compiled.topics[reads[0]].partitions if step.traits.stateful else 0,
        endpoint=Endpoint(listen.host, listen.port or facts.ports[node.id], str(listen.path)) if listen else None,
    )


def held(topic: str, compiled: CompiledPipeline, facts: Facts) -> TopicFacts | None:
    """What the topic holds, unless this version makes it anew."""
    earlier = (facts.published.kept | facts.published.topics).get(topic)
    return facts.topics.get(topic) if earlier is None or compiled.survives(earlier) else None


def _whole(reads: list[str], compiled: CompiledPipeline, facts: Facts) -> ReplaySpec:
    topics = {name: known for name in reads if (known := held(name, compiled, facts))}
    return ReplaySpec(
        stretches={
            name: OffsetRange(
                topic_id=known.id,
                starts=known.oldest,
                ends=known.ends,
                messages=known.messages,
                exact=is_exact(known.messages),
            )
            for name, known in topics.items()
        },
        holds_start=all(known.holds_beginning for known in topics.values()),
    )


def _rewound(node: int, reads: list[str], part: ReplaySpec | None, facts: Facts) -> dict[str, Start]:
    """Where a replay starts. The topics that a partial one leaves out go on where they were."""
    if part is None:
        return {}
    starts = {name: Start(facts.topics[name].id, facts.topics[name].readers[node]) for name in reads}
    if part.scope and part.scope.from_beginning:
        return {name: start for name, start in starts.items() if name not in part.stretches}
    return starts | {name: Start(stretch.topic_id, stretch.starts) for name, stretch in part.stretches.items()}


def _positions(node: Node, facts: Facts) -> dict[str, Start]:
    """What the node had committed when the facts were gathered: its old copies may get further, but not less far."""
    before = facts.published.nodes.get(node.id)
    if before is None or before.generation != node.generation:
        return node.starts
    topics = {name: facts.topics[name] for name in node.sources if name in facts.topics}
    read = {name: Start(known.id, known.readers[node.id]) for name, known in topics.items() if node.id in known.readers}
    return node.starts | {name: start for name, start in read.items() if any(start.offsets.values())}


def lost_a_source(before: Node | None, reads: list[str], compiled: CompiledPipeline, facts: Facts) -> bool:
    """Whether the node has ever read something that its topics will not hold."""
    if before is None:
        return False
    relayed = relayed_anew(reads, compiled, facts.published)

    def is_lost(source: str) -> bool:
        known = facts.topics.get(source)
        whole = known is not None and known.holds_beginning
        if known and whole and not any(known.ends.values()):
            return False
        reaches = source in reads or (source in relayed and whole)
        return not (reaches and compiled.survives(facts.published.topics[source]))

    return before.partial or any(map(is_lost, before.sources))


def relayed_anew(reads: list[str], compiled: CompiledPipeline, published: CompiledPipeline) -> set[str]:
    """The topics that new Transforms will pass on to these, from the beginning."""
    found: set[str] = set()
    pending = list(reads)
    while pending:
        writer = compiled.nodes[compiled.topics[pending.pop()].node]
        if writer.id not in published.nodes:
            new = set(writer.sources) - writer.starts.keys() - found
            found |= new
            pending += new
    return found


def _starts(step: ParsedNode, reads: list[str], before: Node | None, facts: Facts) -> dict[str, Start]:
    starts = {}
    for source in reads:
        if before and source in before.sources:
            if source in before.starts:
                starts[source] = before.starts[source]
        elif step.node.start == "latest" and (topic := facts.topics.get(source)) and any(topic.ends.values()):
            starts[source] = Start(topic.id, topic.ends)
    return starts


def _most_copies(step: ParsedNode, reads: list[str], compiled: CompiledPipeline) -> int:
    if step.traits.single_copy:
        return 1
    if step.traits.stateful:
        return compiled.topics[reads[0]].partitions
    return sum(compiled.topics[source].partitions for source in reads) or step.node.topic.partitions
