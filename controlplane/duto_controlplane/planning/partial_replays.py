"""Decides which topics a partial replay covers and where it starts, and refuses one that cannot be done safely.

A partial replay is limited to one table, or to the messages since a time or a version.
"""

from collections.abc import Sequence
from typing import NamedTuple

from duto_controlplane.errors import ApiError, Conflict
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplayScope
from duto_controlplane.pipeline.counts import bounded
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.pipeline.progress import replay_progress
from duto_controlplane.pipeline.times import format_time
from duto_controlplane.pipeline.validation_errors import suggest_choice
from duto_i18n import tr, trn


class _Table(NamedTuple):
    """Names a source table. The field names are those of an Output's table template."""

    schema: str
    table: str


def topics_to_replay(scope: ReplayScope, node: Node, parsed: ParsedPipeline, facts: Facts) -> list[str]:
    """Returns the source topics that the replay reads again. Raises `ApiError` if it cannot be done."""
    traits = parsed.nodes[node.id].traits
    if scope.from_time and scope.from_time > facts.now:
        now = format_time(facts.now.astimezone(scope.from_time.tzinfo))
        message = tr("{time} is in the future: it is {now}", time=format_time(scope.from_time), now=now)
        raise ApiError(message, code="invalid_time")
    if not node.sources:
        message = tr(
            "n{node} is an Input, and can read only its whole source again. Replay a node that reads it", node=node.id
        )
        raise _cannot_replay(message)
    if traits.stateful:
        message = tr(
            "n{node} keeps state, which a replay empties and only all its messages rebuild. "
            "Replay it without a time, a version or a table",
            node=node.id,
        )
        raise _cannot_replay(message)
    _require_last_replay_finished(scope, node, facts)
    if scope.table is None:
        return node.sources
    tables = _tables_by_topic(node.sources, parsed, facts.published)
    topics = _topics_of_table(scope.table, node, tables, parsed, facts.published)
    # The reload empties the destination table, so no topic that the replay leaves out may have rows there.
    empties_table = traits.truncates and scope.from_beginning
    if empties_table:
        for other in (source for source in node.sources if source not in topics):
            if any(_load_same_table(tables.get(topic), tables.get(other), traits.row_scope) for topic in topics):
                message = tr(
                    "n{node} loads {topic} into the same table, so its on_reload would remove rows that this replay "
                    "does not bring back. Replay all its tables, or publish it with `on_reload: keep` first",
                    node=node.id,
                    topic=other,
                )
                raise _cannot_replay(message)
    return topics


def earliest_offsets(versions: Sequence[CompiledPipeline], node: int, source: str, topic_id: str) -> dict[int, int]:
    """Returns the offsets before which the node has handled no message in any of these versions, by partition.

    They are the lowest of all the versions, because a replay in a later version may have gone back.
    """
    offsets_by_version = []
    for version in versions:
        if node in version.nodes and source in version.nodes[node].sources:
            position = version.positions.get(node, {}).get(source)
            offsets_by_version.append(position.offsets if position and position.topic_id == topic_id else {})
    return {
        partition: min(offsets.get(partition, 0) for offsets in offsets_by_version)
        for partition in offsets_by_version[0]
    }


def keeps_all_sources(versions: Sequence[CompiledPipeline], node: Node, current: CompiledPipeline) -> bool:
    """Tells whether the node still reads every topic that it read in these versions, and none was recreated."""
    return all(
        source in node.sources and current.keeps_topic(version.topics[source])
        for version in versions
        if node.id in version.nodes
        for source in version.nodes[node.id].sources
    )


def _require_last_replay_finished(scope: ReplayScope, node: Node, facts: Facts) -> None:
    """Refuses a partial replay that would abandon a part of the node's unfinished replay."""
    progress = replay_progress(node, {topic.id: topic.position(node.id) for topic in facts.topics.values()})
    if progress is None or progress.finished:
        return
    # The other tables would continue from the unfinished replay's offsets, but outside that replay.
    leaves_tables_out = bool(scope.table)
    # The unfinished replay has not applied its `on_reload` yet, and a new generation would not apply it either.
    skips_reload = node.id in facts.pending_reloads
    if leaves_tables_out or skips_reload:
        message = trn(
            "n{node} has read {done:,} of {count:,} message of its replay {from_start}. "
            "Let that finish, or replay it from the beginning again",
            "n{node} has read {done:,} of {count:,} messages of its replay {from_start}. "
            "Let that finish, or replay it from the beginning again",
            bounded(progress.total, progress.exact),
            node=node.id,
            done=progress.done,
            from_start=progress.start,
        )
        raise Conflict(message, code="replay_unfinished")


def _tables_by_topic(topics: Sequence[str], parsed: ParsedPipeline, published: CompiledPipeline) -> dict[str, _Table]:
    """Returns the source table of each of these topics that holds one table of an Input."""
    tables = {}
    for name in topics:
        topic = published.topics[name]
        traits = parsed.nodes[topic.node].traits
        by_route = dict(zip(traits.routes, traits.tables, strict=False))
        if topic.route in by_route:
            tables[name] = _Table(*by_route[topic.route])
    return tables


def _topics_of_table(
    table: str, node: Node, tables: dict[str, _Table], parsed: ParsedPipeline, published: CompiledPipeline
) -> list[str]:
    """Returns the node's sources that hold the table or route that the user named, or raises to say why none does."""
    labels = {name: _label(name, tables, published) for name in node.sources}
    matches = _matching_topics(table, node.sources, tables, published)
    candidates = sorted({labels[name] for name in matches})
    if len(candidates) > 1:
        message = tr(
            '"{table}" could be {tables} or {last_table}. Give one of those',
            table=table,
            tables=", ".join(candidates[:-1]),
            last_table=candidates[-1],
        )
        raise _cannot_replay(message)
    if matches:
        return matches
    upstream = sorted(published.upstream_topics(node).difference(node.sources))
    if matches := _matching_topics(table, upstream, _tables_by_topic(upstream, parsed, published), published):
        reader = next(each for each in published.readers(matches[0]) if node in published.node_and_downstream(each.id))
        message = tr(
            "{table} reaches n{node} through n{transform}, in a topic that is not its own. "
            "Replay n{transform} with this table, or all of n{node}",
            table=table,
            node=node.id,
            transform=reader.id,
        )
        raise _cannot_replay(message)
    hint = suggest_choice(table, set(labels.values()))
    raise _cannot_replay(tr('n{node} reads no table or route "{table}". {hint}', node=node.id, table=table, hint=hint))


def _label(topic: str, tables: dict[str, _Table], published: CompiledPipeline) -> str:
    """Returns `schema.table` for a table's topic, and a name like `n2-out` for any other."""
    return ".".join(tables[topic]) if topic in tables else topic.removeprefix(f"{published.name}-")


def _matching_topics(
    name: str, topics: Sequence[str], tables: dict[str, _Table], published: CompiledPipeline
) -> list[str]:
    """Returns the topics with exactly this label, or else those with this table, name or suffix in any letter case."""

    def spellings(topic: str) -> set[str]:
        short = topic.removeprefix(f"{published.name}-")
        names = [topic, short, short.partition("-")[2]]
        names += [".".join(tables[topic]), tables[topic].table] if topic in tables else []
        return {each.casefold() for each in names}

    exact = [topic for topic in topics if _label(topic, tables, published) == name]
    return exact or [topic for topic in topics if name.casefold() in spellings(topic)]


def _load_same_table(one: _Table | None, other: _Table | None, template_fields: Sequence[str]) -> bool:
    """Tells whether two topics are sure to load one table, because each field of its template is equal for both."""

    def is_equal(field: str) -> bool:
        if field in _Table._fields and one and other:
            return bool(getattr(one, field).casefold() == getattr(other, field).casefold())
        # A date never separates two topics. Any other field depends on the messages, so the Output checks it itself.
        return field == "date"

    return all(map(is_equal, template_fields))


def _cannot_replay(message: str) -> Conflict:
    return Conflict(message, code="cannot_replay")
