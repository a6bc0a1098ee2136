"""Guards against losing or repeating data that a destination already holds.

A destination outlives versions, and even its pipeline. An Output with `Traits.destination`, such as PostgreSQL, can be
queried for its tables and row counts (`Holding`). For the other Outputs, the guards rely on what the store recorded.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline, stored_traits
from duto_controlplane.planning.replays import Replay, find_replays, replay_losses, tolerates_repeats
from duto_i18n import tr, trn
from duto_runtime.sdk.node import Holding


def outputs_to_query(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> set[int]:
    """Returns the Outputs whose destinations must be asked what they hold, because the answer can change the plan."""
    replays = list(find_replays(parsed, compiled, facts))
    losses = list(replay_losses(replays, parsed, compiled, facts))
    # A table that will be emptied may hold rows that the topics lack. There is no need to ask if that is already known.
    truncating = {replay.node for replay in replays if replay.on_reload}
    truncating -= {loss.node for loss in losses if loss.code == "cannot_rebuild"}
    # A replay that seems to lose or repeat rows does neither if its table is empty.
    safe_if_empty = {replay.node for replay in replays if _can_be_found_empty(replay, parsed)}
    safe_if_empty &= {loss.node for loss in losses}
    # A deleted pipeline of this name may have loaded the rows that these are about to append.
    appending = {output.id for output, _ in _outputs_appending_whole_source(parsed, compiled, facts)}
    return truncating | safe_if_empty | appending


def outputs_found_empty(
    replays: Sequence[Replay], parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> set[int]:
    """Returns the replaying Outputs whose destinations answered that they hold no rows to repeat or remove."""

    def is_empty(output: Node) -> bool:
        before, holdings = facts.published.nodes[output.id], facts.holdings[output.id]
        table_is_missing = not holdings
        # An existing table counts only if the Output has just been pointed at it.
        destination_is_new = before.destination_changed or before.destination != output.destination
        has_rows = any(holding.rows for holding in holdings)
        return table_is_missing or (destination_is_new and not has_rows)

    candidates = (replay.node for replay in replays if _can_be_found_empty(replay, parsed))
    return {id for id in candidates if id in facts.holdings and is_empty(compiled.nodes[id])}


def with_unverified_flags(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> CompiledPipeline:
    """Sets `unverified` on each new Output whose destination did not answer, so that it asks again before it loads."""
    nodes = dict(compiled.nodes)
    for output, _ in _outputs_appending_whole_source(parsed, compiled, facts):
        is_new = output.id not in facts.published.nodes
        if is_new and output.id in facts.destination_errors:
            nodes[output.id] = replace(output, unverified=True)
        elif _loaded_by_deleted_pipeline(output, facts):
            # The plan reports these rows, so the version is published only with consent to repeat them.
            nodes[output.id] = replace(output, unverified=False)
    return replace(compiled, nodes=nodes)


def destination_losses(
    replays: Sequence[Replay], parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> Iterator[Problem]:
    """Yields a problem for each destination that would lose rows, or get an Input's whole source a second time."""
    yield from _truncation_losses(replays, compiled, facts)
    yield from _repeats_by_queried_rows(parsed, compiled, facts)
    yield from _repeats_by_version_history(parsed, compiled, facts)
    yield from _repeats_by_past_feeds(parsed, compiled, facts)


def delivered_feeds(facts: Facts) -> set[str]:
    """Returns the feeds to record when the published pipeline is deleted, for `_repeats_by_past_feeds`.

    A feed is an Input together with an Output that has delivered, and whose destination cannot be queried.
    """
    published = facts.published
    feeds: set[str] = set()
    for output in published.nodes.values():
        if _needs_feed_record(output) and facts.has_read(output):
            writers = (published.writer(name) for name in published.upstream_topics(output) if name in published.topics)
            feeds.update(_feed_hash(writer, output) for writer in writers if not writer.sources)
    return feeds


def destination_warnings(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a warning for each destination that could not be checked, or that will lack the earlier messages."""
    for id, node in compiled.nodes.items():
        if node.unverified and id in facts.destination_errors:
            message = tr("its destination did not answer: {error}", error=facts.destination_errors[id])
            hint = tr(
                "The node asks again before it loads, and stops if an earlier pipeline of this name has left rows"
            )
            yield Problem(code="unverified", node=id, path="config", message=message, hint=hint)
        before = facts.published.nodes.get(id)
        # Only a node that continues from its committed offsets leaves earlier messages out.
        if before and before.generation == node.generation and facts.has_read(node):
            change = _destination_change(before, node, parsed)
            if change != "none":
                yield _new_destination_warning(node, change == "certain", parsed, compiled, facts)


def _truncation_losses(replays: Sequence[Replay], compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each Output that empties a table with rows that the topics lack, or that did not answer."""
    for output in (compiled.nodes[replay.node] for replay in replays if replay.on_reload):
        if tables := _tables_with_foreign_rows(output, facts):
            message = tr(
                "it would empty {tables}, and the topics cannot bring all of those back",
                tables=_describe_tables(tables),
            )
            hint = tr("Use `on_reload: keep`, or add an Output that loads another table")
            yield Problem(code="cannot_rebuild", node=output.id, path="group_suffix", message=message, hint=hint)
        elif output.id in facts.destination_errors:
            risk = tr("the table would be emptied, and may hold rows that the topics lack")
            yield _no_answer_problem(output, risk, facts)


def _repeats_by_queried_rows(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each appending Output whose destination says that a deleted pipeline has loaded it."""
    for output, input in _outputs_appending_whole_source(parsed, compiled, facts):
        effect = tr(
            "n{input} would read its source from the beginning, and n{output} append the same rows again",
            input=input.id,
            output=output.id,
        )
        if tables := _loaded_by_deleted_pipeline(output, facts):
            message = tr(
                "an earlier pipeline of this name has loaded {tables}: {effect}",
                tables=_describe_tables(tables),
                effect=effect,
            )
            hint = tr("Empty the table, use `mode: upsert`, or set `start: latest` on the Input")
            yield Problem(code="repeats", node=output.id, path="config", message=message, hint=hint)
        elif output.id in facts.destination_errors and not output.unverified:
            # An `unverified` Output asks again itself before it loads. This one does not, so it needs consent.
            risk = tr("if an earlier pipeline of this name has loaded the table, {effect}", effect=effect)
            yield _no_answer_problem(output, risk, facts)


def _repeats_by_version_history(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each added Input that equals one that fed the same destination in an earlier version.

    An added Input has no checkpoints, so it reads everything again. Unlike `_repeats_by_past_feeds`, this guard:
    - searches the versions of this pipeline, whether or not their Outputs delivered anything;
    - checks every Output that repeats would harm, and matches it by its `destination` hash;
    - counts only an Input whose id is not published, whatever the Output's start offsets, and reports each one.
    """
    for output in compiled.nodes.values():
        if output.destination is None:
            continue
        if tolerates_repeats(output, parsed, compiled) or _truncates_now(output, parsed, facts):
            continue
        upstream = _whole_source_inputs(output, parsed, compiled)
        added_inputs = {input.id: input for _, input in upstream if input.id not in facts.published.nodes}
        if not added_inputs:
            continue
        earlier_writers = [
            version.writer(name)
            for version in facts.history
            for earlier_output in version.nodes.values()
            if earlier_output.destination == output.destination
            for name in version.upstream_topics(earlier_output)
        ]
        for input in added_inputs.values():
            equal_inputs = (old for old in earlier_writers if (old.type, old.config) == (input.type, input.config))
            if old_input := next(equal_inputs, None):
                message = tr(
                    "n{input} would read from the beginning what n{old_input} of an earlier version has read, "
                    "and n{output} would deliver it again",
                    input=input.id,
                    old_input=old_input.id,
                    output=output.id,
                )
                yield _reread_problem(input, output, message)


def _repeats_by_past_feeds(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each Output that a deleted pipeline of this name has already fed from an equal Input.

    Unlike `_repeats_by_version_history`, this guard:
    - searches the hashes that `delivered_feeds` recorded at the deletion, so only Outputs that had delivered;
    - checks only an Output that cannot be queried, and matches it by its `destination_settings`;
    - counts any Input that is new to this Output, unless the Output has start offsets there, and reports the first.
    """
    if not facts.past_feeds:
        return
    for output in filter(_needs_feed_record, compiled.nodes.values()):
        inputs = _inputs_new_to_output(output, parsed, compiled, facts)
        if input := next((each for each in inputs if _feed_hash(each, output) in facts.past_feeds), None):
            message = tr(
                "n{input} would read from the beginning what an earlier pipeline of this name has read, "
                "and n{output} would deliver it to the same destination again",
                input=input.id,
                output=output.id,
            )
            yield _reread_problem(input, output, message)


def _outputs_appending_whole_source(
    parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> Iterator[tuple[Node, Node]]:
    """Yields each Output that will begin to append an Input's whole source, together with the first such Input."""
    for output in compiled.nodes.values():
        if parsed.nodes[output.id].traits.on_repeat != "appends":
            continue
        if _truncates_now(output, parsed, facts) or tolerates_repeats(output, parsed, compiled):
            continue
        if input := next(_inputs_new_to_output(output, parsed, compiled, facts), None):
            yield output, input


def _inputs_new_to_output(
    output: Node, parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> Iterator[Node]:
    """Yields the Inputs whose whole sources will reach the Output, for the first time in this pipeline."""
    before = facts.published.nodes.get(output.id)
    # An Output that still waits to check its destination has loaded nothing, so all its Inputs are new to it.
    awaits_check = before is not None and before.unverified and not facts.has_read(output)
    delivered_topics = before.delivered_topics if before else []
    delivered_writers = {topic.node for name, topic in facts.published.topics.items() if name in delivered_topics}
    for topic, input in _whole_source_inputs(output, parsed, compiled):
        skips_old_messages = topic in output.starts
        is_new = awaits_check or input.id not in delivered_writers
        if is_new and not skips_old_messages:
            yield input


def _whole_source_inputs(
    output: Node, parsed: ParsedPipeline, compiled: CompiledPipeline
) -> Iterator[tuple[str, Node]]:
    """Yields each upstream topic whose Input begins with all that its source holds, together with that Input."""
    for topic in sorted(compiled.upstream_topics(output)):
        writer = compiled.writer(topic)
        is_input = not writer.sources
        pulls = writer.endpoint is None  # An Input that listens gets only what is sent to it from now on.
        skips_existing_data = parsed.nodes[writer.id].traits.only_new
        if is_input and pulls and not skips_existing_data:
            yield topic, writer


def _truncates_now(output: Node, parsed: ParsedPipeline, facts: Facts) -> bool:
    """Tells whether this publish replays an Output whose `on_reload` empties its destination."""
    before = facts.published.nodes.get(output.id)
    is_replay = before is not None and before.generation != output.generation
    return is_replay and parsed.nodes[output.id].traits.truncates


def _can_be_found_empty(replay: Replay, parsed: ParsedPipeline) -> bool:
    """Tells whether the destination's answer can show that the replay has no rows to repeat or remove."""
    traits = parsed.nodes[replay.node].traits
    can_be_queried = traits.destination is not None
    has_fixed_table = not traits.row_scope  # A template may name tables that the node has never heard of.
    return replay.reason == "group_suffix" and can_be_queried and has_fixed_table


def _needs_feed_record(node: Node) -> bool:
    """Tells whether the node is an Output that would show repeats, and that cannot be queried for what it holds."""
    if node.destination is None:
        return False
    traits = stored_traits(node)
    can_be_queried = traits.destination is not None
    return not can_be_queried and not traits.upsert


def _feed_hash(input: Node, output: Node) -> str:
    """Identifies an Input together with a destination. It is a hash because it outlives the pipeline's settings.

    The hash is a stored format, so its input must never change.
    """
    settings = stored_traits(output).destination_settings or output.config
    destination = {name: output.config.get(name) for name in settings}
    feed = json.dumps([input.type, input.config, output.type, destination], sort_keys=True)
    return hashlib.sha256(feed.encode()).hexdigest()


def _loaded_by_deleted_pipeline(output: Node, facts: Facts) -> list[Holding]:
    return [holding for holding in facts.holdings.get(output.id, ()) if holding.earlier and holding.rows]


def _tables_with_foreign_rows(output: Node, facts: Facts) -> list[Holding]:
    """Returns the tables that the replay empties, and that hold rows which the topics cannot load again."""
    tables = [holding for holding in _reloaded_tables(output, facts) if holding.rows]
    # A message makes at most one row, so more rows than messages means that the tables have had another writer.
    # The two counts can be compared only if the replay covers all the sources.
    covers_all_sources = not output.reload_only
    has_more_rows_than_messages = sum(holding.rows for holding in tables) > facts.max_messages(output)
    if covers_all_sources and has_more_rows_than_messages:
        return tables
    return [holding for holding in tables if holding.foreign]


def _reloaded_tables(output: Node, facts: Facts) -> Sequence[Holding]:
    """Returns the tables that the replay may empty: those with the replayed table's name, or else all of them."""
    holdings = facts.holdings.get(output.id, ())
    scope = output.replay.scope if output.replay else None
    if not (output.reload_only and scope and scope.table):
        return holdings
    name = _bare_name(scope.table)
    return [holding for holding in holdings if _bare_name(holding.parent or holding.table) == name] or holdings


def _bare_name(table: str) -> str:
    """Drops the schema, the quotes and the letter case."""
    return table.rpartition(".")[2].strip('"').casefold()


def _destination_change(before: Node, node: Node, parsed: ParsedPipeline) -> Literal["none", "possible", "certain"]:
    """Tells whether the node's new settings make it write somewhere else."""
    parsed_node = parsed.nodes[node.id]
    if parsed_node.kind != "output" or before.config == node.config:
        return "none"
    traits = parsed_node.traits
    if traits.destination:
        changed = traits.destination != stored_traits(before).destination
    elif traits.destination_settings:
        changed = any(before.config.get(name) != node.config.get(name) for name in traits.destination_settings)
    else:
        return "possible"  # Its type does not say which of its settings name the destination.
    return "certain" if changed else "none"


def _new_destination_warning(
    output: Node, is_certain: bool, parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts
) -> Problem:
    if all(facts.topics[name].holds_beginning for name in output.sources if name in facts.topics):
        message = tr("only later messages go to its new destination, and not those that it has already delivered")
    else:
        message = tr(
            "only later messages go to its new destination, and not those that it has already delivered, "
            "the oldest of which its topics no longer hold"
        )
    if not is_certain:
        message = tr("if these settings move it, {effect}", effect=message)
    hint = tr(
        "To send what its topics hold, run: duto replay {pipeline} {node}", pipeline=compiled.name, node=output.id
    )
    replay_is_safe = parsed.nodes[output.id].traits.truncates or tolerates_repeats(output, parsed, compiled)
    if not replay_is_safe:
        hint = tr(
            "A later replay repeats what arrives until then, and a new `group_suffix` now does not. {hint}", hint=hint
        )
    return Problem(code="new_destination", node=output.id, path="config", message=message, hint=hint)


def _reread_problem(input: Node, output: Node, message: str) -> Problem:
    hint = tr("Set `start: latest` on n{node} to read only what comes from now on", node=input.id)
    return Problem(code="repeats", node=output.id, path="from", message=message, hint=hint)


def _no_answer_problem(output: Node, risk: str, facts: Facts) -> Problem:
    error = facts.destination_errors[output.id]
    message = tr("{risk}. Its destination could not be asked: {error}", risk=risk, error=error)
    hint = tr("Plan again once it answers")
    return Problem(code="unverified", node=output.id, path="config", message=message, hint=hint)


def _describe_tables(holdings: Sequence[Holding]) -> str:
    """Returns words like `public.orders and 2 more tables (1,200 rows)`."""
    tables = holdings[0].table
    if others := len(holdings) - 1:
        tables = trn("{table} and {count:,} more table", "{table} and {count:,} more tables", others, table=tables)
    rows = sum(holding.rows for holding in holdings)
    return trn("{tables} ({count:,} row)", "{tables} ({count:,} rows)", rows, tables=tables)
