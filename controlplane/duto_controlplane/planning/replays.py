"""Which nodes will read messages that are already in a topic, and what that does to destinations."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplayScope
from duto_controlplane.pipeline.counts import Counted, bounded
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.pipeline.progress import in_words
from duto_controlplane.planning.compile import held, lost_a_source, relayed_anew
from duto_i18n import tr


class Replay(Counted):
    node: int
    reason: Literal["group_suffix", "new_source"]
    topics: list[str]
    messages: int | None
    """Unknown for an Input, which reads its own source again."""
    holds_beginning: bool
    """Whether those topics still have every message that they were given, from its start on."""
    start: str = in_words(ReplayScope())
    repeated: int | None = None
    """For a partial replay, how many of the messages the node has read before."""
    on_reload: Literal["truncate", "swap"] | None = None
    """How the rows that are in its destination go, if they do."""


def replays(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Replay]:
    for node in compiled.nodes.values():
        before = facts.published.nodes.get(node.id)
        again = before is not None and (node.generation != before.generation or _reloads_otherwise(node, facts))
        traits = parsed.steps[node.id].traits
        removes: Literal["truncate", "swap"] = "swap" if traits.swaps else "truncate"
        on_reload = removes if again and node.reload and traits.truncates else None
        if again and node.rerun and node.rerun.scope:
            yield Replay(
                node=node.id,
                reason="group_suffix",
                topics=list(node.rerun.stretches),
                messages=node.rerun.messages,
                holds_beginning=node.rerun.holds_start,
                start=in_words(node.rerun.scope),
                repeated=node.rerun.repeated,
                on_reload=on_reload,
            )
            continue
        new = [name for name in node.sources if again or not (before and name in before.sources)]
        topics = {name: known for name in new if name not in node.starts and (known := held(name, compiled, facts))}
        messages = sum(known.messages for known in topics.values())
        if again or messages:
            yield Replay(
                node=node.id,
                reason="group_suffix" if again else "new_source",
                topics=[name for name, known in topics.items() if again or known.messages],
                messages=messages if node.sources else None,
                holds_beginning=all(known.holds_beginning for known in topics.values()),
                on_reload=on_reload,
            )


def _reloads_otherwise(node: Node, facts: Facts) -> bool:
    """An Output that has yet to begin its replay will do so under its new settings, which no plan has judged."""
    waits = node.destination is not None and node.id in facts.reloads_to_come
    return waits and node.config != facts.published.nodes[node.id].config


def replay_losses(
    replayed: Sequence[Replay],
    parsed: ParsedPipeline,
    compiled: CompiledPipeline,
    facts: Facts,
    empty: Collection[int] = (),
) -> Iterator[Problem]:
    """The destinations of the `empty` Outputs hold nothing that their own replays could remove or repeat."""
    emptied = {replay.node for replay in replayed if replay.on_reload}
    reading = {replay.node for replay in replayed}
    for replay in (replay for replay in replayed if replay.node not in empty):
        node = compiled.nodes[replay.node]
        truncates = node.id in emptied
        before = facts.published.nodes.get(node.id)
        if truncates and (not replay.holds_beginning or lost_a_source(before, node.sources, compiled, facts)):
            yield Problem(
                code="cannot_rebuild",
                node=node.id,
                path="group_suffix",
                message=tr("the table would be emptied, and the topics no longer hold all the messages that filled it"),
                hint=tr("Use `on_reload: keep`, or add an Output that loads another table"),
            )
        elif truncates and (other := _shares_destination(node, compiled, facts)) is not None:
            yield Problem(
                code="cannot_rebuild",
                node=node.id,
                path="group_suffix",
                message=tr(
                    "the table would be emptied, also of any rows that {other} loaded from other topics", other=other
                ),
                hint=tr("Use `on_reload: keep`, or let one Output read all those topics"),
            )
        if replay.messages != 0 and not truncates:
            twice = (
                output
                for output in compiled.at_or_below(replay.node)
                if parsed.steps[output.id].kind == "output"
                and not takes_repeats(output, parsed, compiled)
                and _gets_twice(output, replay, compiled, facts, emptied, reading)
            )
            yield from _repeats(replay, twice, parsed)


def takes_repeats(output: Node, parsed: ParsedPipeline, compiled: CompiledPipeline) -> bool:
    """What a Transform makes of change events is unknown, so only those straight from an Input count."""
    traits = parsed.steps[output.id].traits
    writers = (parsed.steps[compiled.topics[source].node] for source in output.sources)
    return traits.on_repeat == "harmless" or (traits.mirrors and all(step.traits.changes for step in writers))


def _shares_destination(node: Node, compiled: CompiledPipeline, facts: Facts) -> str | None:
    """Another Output that has put there what this one will not."""
    own = compiled.seen_by(node)
    sharing = [(compiled.name, other) for other in compiled.outputs() if other.destination == node.destination]
    for pipeline, other in [*sharing, *facts.sharers.get(node.id, ())]:
        if not own.issuperset(other.seen):
            return (
                f"n{other.id}"
                if pipeline == compiled.name
                else tr("n{node} of {pipeline}", node=other.id, pipeline=pipeline)
            )
    return None


def _repeats(replay: Replay, outputs: Iterable[Node], parsed: ParsedPipeline) -> Iterator[Problem]:
    for output in outputs:
        effect = parsed.steps[output.id].traits.on_repeat
        what = tr("append the same rows again") if effect == "appends" else tr("send the same messages again")
        count = tr("its source") if replay.messages is None else f"{bounded(replay.messages, replay.exact):,} messages"
        remedy = tr("Use `mode: upsert`, or `on_reload: truncate` and replay the Output alone from the beginning")
        if replay.reason == "new_source":
            remedy = tr("Set `start: latest` on n{node} to read only what comes from now on", node=replay.node)
        elif effect == "resends":
            remedy = tr("Check that the receiver can take repeats")
        yield Problem(
            code="repeats",
            node=output.id,
            path="group_suffix" if replay.reason == "group_suffix" else "from",
            message=f"n{replay.node} would read {count} {replay.start}, and n{output.id} would {what}",
            hint=remedy,
        )


def _gets_twice(
    output: Node, replay: Replay, compiled: CompiledPipeline, facts: Facts, emptied: set[int], reading: set[int]
) -> bool:
    """Whether the Output's destination has had, by any path, messages of the same origin as those replayed.

    `emptied` nodes truncate in this publish, and `reading` ones go through what their topics already hold.
    """
    published = facts.published
    seen = _delivered(output, facts)
    if replay.reason == "group_suffix":
        return bool(seen) or output.id in reading
    relayed = relayed_anew(output.sources, compiled, published)
    if output.id in emptied and replay.node not in published.nodes and relayed.issuperset(replay.topics):
        return False

    def reaches(topic: str) -> bool:
        if topic in seen:
            return True
        writer = compiled.topics[topic].node
        # Another route of a node that it already reads carries other messages.
        if any(compiled.topics[name].node == writer for name in seen if name in compiled.topics):
            return False
        return any(name in seen for name in compiled.lineage(topic))

    return any(map(reaches, replay.topics))


def _delivered(output: Node, facts: Facts) -> set[str]:
    """The topics that have fed its destination. A new Output may be an old one brought back, or under a new id."""
    published = facts.published
    if before := published.nodes.get(output.id):
        return set(before.seen)
    aliases = [other for pipeline, other in facts.sharers.get(output.id, ()) if pipeline == published.name]
    return {
        topic
        for old in published.outputs()
        if old.destination == output.destination or old in aliases or (old.id, old.type) == (output.id, output.type)
        for topic in old.seen
    }
