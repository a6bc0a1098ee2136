"""What a plan asks of destinations, which remember more than the store does, and what it makes of their answers."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline, stored_traits
from duto_controlplane.planning.replays import Replay, replay_losses, replays, takes_repeats
from duto_controlplane.wording import counted
from duto_i18n import tr
from duto_runtime.sdk.node import Holding

_START_OVER = tr("Empty the table, use `mode: upsert`, or set `start: latest` on the Input")


def questions(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> set[int]:
    """The Outputs whose destinations a guard needs to ask."""
    replayed = list(replays(parsed, compiled, facts))
    losses = list(replay_losses(replayed, parsed, compiled, facts))
    refused = {loss.node for loss in losses}
    emptying = {replay.node for replay in replayed if replay.on_reload}
    emptying -= {loss.node for loss in losses if loss.code == "cannot_rebuild"}
    filling = {replay.node for replay in replayed if _may_be_empty(replay, parsed)}
    return emptying | (filling & refused) | {node.id for node, _ in _refed(parsed, compiled, facts)}


def found_empty(
    replayed: Sequence[Replay], parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> set[int]:
    """The Outputs that replay into a table that is gone, or is new and has no rows, and so repeat and remove none."""

    def is_empty(node: Node) -> bool:
        before, holdings = facts.published.nodes[node.id], facts.holdings[node.id]
        moved = before.moved or before.destination != node.destination
        return not holdings or (moved and not any(each.rows for each in holdings))

    asked = (replay.node for replay in replayed if _may_be_empty(replay, parsed))
    return {id for id in asked if id in facts.holdings and is_empty(compiled.nodes[id])}


def with_doubts(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> CompiledPipeline:
    """A new Output whose destination did not answer asks it again before it loads, unless it has consent."""
    nodes = dict(compiled.nodes)
    for node, _ in _refed(parsed, compiled, facts):
        if node.id in facts.unanswered and node.id not in facts.published.nodes:
            nodes[node.id] = replace(node, unverified=True)
        elif _loaded_earlier(node, facts):
            nodes[node.id] = replace(node, unverified=False)
    return replace(compiled, nodes=nodes)


def destination_losses(
    replayed: Sequence[Replay], parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> Iterator[Problem]:
    for node in (compiled.nodes[replay.node] for replay in replayed if replay.on_reload):
        hint = tr("Use `on_reload: keep`, or add an Output that loads another table")
        if foreign := _irreplaceable(node, facts):
            message = f"it would empty {_tables(foreign)}, and the topics cannot bring all of those back"
            yield Problem(code="cannot_rebuild", node=node.id, path="group_suffix", message=message, hint=hint)
        elif node.id in facts.unanswered:
            yield _unanswered(node, tr("the table would be emptied, and may hold rows that the topics lack"), facts)
    for node, source in _refed(parsed, compiled, facts):
        again = f"n{source.id} would read its source from the beginning, and n{node.id} append the same rows again"
        if earlier := _loaded_earlier(node, facts):
            message = f"an earlier pipeline of this name has loaded {_tables(earlier)}: {again}"
            yield Problem(code="repeats", node=node.id, path="config", message=message, hint=_START_OVER)
        elif node.id in facts.unanswered and not node.unverified:
            yield _unanswered(
                node, tr("if an earlier pipeline of this name has loaded the table, {again}", again=again), facts
            )
    yield from _inputs_brought_back(parsed, compiled, facts)
    yield from _feeds_brought_back(parsed, compiled, facts)


def delivered_feeds(facts: Facts) -> set[str]:
    """To remember when a pipeline is deleted: each Input with each Output that has delivered, and keeps no ledger."""
    published = facts.published
    return {
        _feed(source, node)
        for node in published.nodes.values()
        if _keeps_no_ledger(node) and facts.has_read(node)
        for name in published.seen_by(node)
        if name in published.topics and not (source := published.nodes[published.topics[name].node]).sources
    }


def destination_warnings(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    for id, node in compiled.nodes.items():
        before = facts.published.nodes.get(id)
        if node.unverified and id in facts.unanswered:
            message = f"its destination did not answer: {facts.unanswered[id]}"
            hint = tr(
                "The node asks again before it loads, and stops if an earlier pipeline of this name has left rows"
            )
            yield Problem(code="unverified", node=id, path="config", message=message, hint=hint)
        goes_on = before is not None and before.generation == node.generation and facts.has_read(node)
        if before and goes_on and (sure := _has_moved(before, node, parsed)) is not False:
            yield from _left_out(node, bool(sure), parsed, compiled, facts)


def _has_moved(before: Node, node: Node, parsed: ParsedPipeline) -> bool | None:
    """None for an Output whose settings have changed, and whose type does not say which of them name a place."""
    step = parsed.steps[node.id]
    if step.kind != "output" or before.config == node.config:
        return False
    if step.traits.destination:
        return step.traits.destination != stored_traits(before).destination
    names = step.traits.destination_settings
    return any(before.config.get(name) != node.config.get(name) for name in names) if names else None


def _left_out(
    node: Node, sure: bool, parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> Iterator[Problem]:
    topics = [facts.topics[name] for name in node.sources if name in facts.topics]
    message = tr("only later messages go to its new destination")
    if not sure:
        message = tr("if these settings move it, {message}", message=message)
    message += ", and not those that it has already delivered"
    if not all(topic.holds_beginning for topic in topics):
        message += ", the oldest of which its topics no longer hold"
    hint = tr("To send what its topics hold, run: duto replay {compiled} {node}", compiled=compiled.name, node=node.id)
    traits = parsed.steps[node.id].traits
    if not traits.truncates and not takes_repeats(node, parsed, compiled):
        hint = tr(
            "A later replay repeats what arrives until then, and a new `group_suffix` now does not. {hint}", hint=hint
        )
    yield Problem(code="new_destination", node=node.id, path="config", message=message, hint=hint)


def _may_be_empty(replay: Replay, parsed: ParsedPipeline) -> bool:
    """A template may name tables that the node has never heard of, so only a fixed table can be found empty."""
    traits = parsed.steps[replay.node].traits
    return replay.reason == "group_suffix" and traits.destination is not None and not traits.row_scope


def _rereading(node: Node, parsed: ParsedPipeline, compiled: CompiledPipeline) -> Iterator[tuple[str, Node]]:
    """The topics above the node whose Inputs begin with all that their source holds, each with its Input."""
    for name in sorted(compiled.seen_by(node)):
        writer = compiled.nodes[compiled.topics[name].node]
        if not (writer.sources or writer.endpoint or parsed.steps[writer.id].traits.only_new):
            yield name, writer


def _refed(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[tuple[Node, Node]]:
    """The Outputs that will begin to append what an Input reads from the beginning, each with such an Input."""
    for node in compiled.nodes.values():
        traits, before = parsed.steps[node.id].traits, facts.published.nodes.get(node.id)
        empties = traits.truncates and before is not None and before.generation != node.generation
        if traits.on_repeat != "appends" or empties or takes_repeats(node, parsed, compiled):
            continue
        if source := next(_newly_read(node, parsed, compiled, facts), None):
            yield node, source


def _newly_read(node: Node, parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Node]:
    """The Inputs whose sources will reach the node from their beginning, for the first time in this pipeline."""
    before = facts.published.nodes.get(node.id)
    waits = before is not None and before.unverified and not facts.has_read(node)
    seen = {topic.node for name, topic in facts.published.topics.items() if before and name in before.seen}
    for name, source in _rereading(node, parsed, compiled):
        if name not in node.starts and (waits or source.id not in seen):
            yield source


def _feeds_brought_back(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    for node in filter(_keeps_no_ledger, compiled.nodes.values()) if facts.past_feeds else ():
        sources = _newly_read(node, parsed, compiled, facts)
        if source := next((each for each in sources if _feed(each, node) in facts.past_feeds), None):
            yield _read_again(source, node, tr("an earlier pipeline of this name"), tr("to the same destination again"))


def _keeps_no_ledger(node: Node) -> bool:
    """An Output in which a source that is read again shows twice, and which cannot say what it holds."""
    return node.destination is not None and (traits := stored_traits(node)).destination is None and not traits.upsert


def _feed(source: Node, output: Node) -> str:
    """A stored format. It outlives the pipeline, so it is a hash that holds none of the settings."""
    names = stored_traits(output).destination_settings or output.config
    place = {name: output.config.get(name) for name in names}
    pair = json.dumps([source.type, source.config, output.type, place], sort_keys=True)
    return hashlib.sha256(pair.encode()).hexdigest()


def _inputs_brought_back(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """A new Input has no checkpoints, even if an Input with the same settings has fed the same Output before."""
    for node in compiled.nodes.values():
        if node.destination is None or takes_repeats(node, parsed, compiled):
            continue
        before = facts.published.nodes.get(node.id)
        if parsed.steps[node.id].traits.truncates and before and before.generation != node.generation:
            continue
        new = {each.id: each for _, each in _rereading(node, parsed, compiled) if each.id not in facts.published.nodes}
        fed = [
            version.nodes[version.topics[name].node]
            for version in facts.history
            for output in version.nodes.values()
            if new and output.destination == node.destination
            for name in version.seen_by(output)
        ]
        for source in new.values():
            if old := next((each for each in fed if (each.type, each.config) == (source.type, source.config)), None):
                yield _read_again(source, node, tr("n{old_id} of an earlier version", old_id=old.id), "again")


def _read_again(source: Node, output: Node, earlier_reader: str, again: str) -> Problem:
    return Problem(
        code="repeats",
        node=output.id,
        path="from",
        message=f"n{source.id} would read from the beginning what {earlier_reader} has read, "
        f"and n{output.id} would deliver it {again}",
        hint=tr("Set `start: latest` on n{node} to read only what comes from now on", node=source.id),
    )


def _loaded_earlier(node: Node, facts: Facts) -> list[Holding]:
    return [each for each in facts.holdings.get(node.id, ()) if each.earlier and each.rows]


def _irreplaceable(node: Node, facts: Facts) -> list[Holding]:
    """A message makes at most one row, so tables with more rows than there are messages have had another writer."""
    filled = [each for each in _reloaded(node, facts) if each.rows]
    outnumbered = not node.reload_only and sum(each.rows for each in filled) > facts.most_messages(node)
    return [each for each in filled if each.foreign or outnumbered]


def _reloaded(node: Node, facts: Facts) -> Sequence[Holding]:
    """For a replay of one table, the tables of that name; if there is none, any may be meant."""
    holdings = facts.holdings.get(node.id, ())
    table = node.rerun.scope.table if node.reload_only and node.rerun and node.rerun.scope else None
    return [each for each in holdings if table and _bare(each.table) == _bare(table)] or holdings


def _bare(table: str) -> str:
    return table.rpartition(".")[2].strip('"').casefold()


def _tables(holdings: Sequence[Holding]) -> str:
    more = f" and {counted(len(holdings) - 1, 'more table')}" if len(holdings) > 1 else ""
    return f"{holdings[0].table}{more} ({counted(sum(each.rows for each in holdings), 'row')})"


def _unanswered(node: Node, risk: str, facts: Facts) -> Problem:
    message = f"{risk}. Its destination could not be asked: {facts.unanswered[node.id]}"
    return Problem(
        code="unverified", node=node.id, path="config", message=message, hint=tr("Plan again once it answers")
    )
