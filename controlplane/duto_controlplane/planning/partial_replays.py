"""Partial replays: which topics one covers, where a version began, and when one cannot be done."""

from collections.abc import Sequence
from typing import NamedTuple

from duto_controlplane.errors import ApiError, Conflict
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, ReplayScope
from duto_controlplane.pipeline.counts import bounded
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.pipeline.progress import replay_progress
from duto_controlplane.pipeline.times import with_zone
from duto_controlplane.pipeline.validation_errors import choices
from duto_i18n import tr

_WHOLE = tr("Replay it without a time, a version or a table")


class _Table(NamedTuple):
    schema: str
    table: str


def covered(scope: ReplayScope, node: Node, parsed: ParsedPipeline, facts: Facts) -> list[str]:
    """The sources that the replay reads again. Raises if it cannot be done."""
    traits = parsed.steps[node.id].traits
    if scope.from_time and scope.from_time > facts.now:
        now = with_zone(facts.now.astimezone(scope.from_time.tzinfo))
        raise ApiError(f"{with_zone(scope.from_time)} is in the future: it is {now}", code="invalid_time")
    if not node.sources:
        raise _refusal(
            tr(
                "n{node} is an Input, and can read only its whole source again. Replay a node that reads it",
                node=node.id,
            )
        )
    if traits.stateful:
        raise _refusal(
            tr(
                "n{node} keeps state, which a replay empties and only all its messages rebuild. {whole}",
                node=node.id,
                whole=_WHOLE,
            )
        )
    _require_settled(scope, node, facts)
    if scope.table is None:
        return node.sources
    tables = _tables(node.sources, parsed, facts.published)
    topics = _topics_of(scope.table, node, tables, parsed, facts.published)
    if traits.truncates and scope.from_beginning:
        for other in (source for source in node.sources if source not in topics):
            if any(_land_together(tables.get(topic), tables.get(other), traits.row_scope) for topic in topics):
                raise _refusal(
                    tr(
                        "n{node} loads {other} into the same table, so its on_reload would remove rows that "
                        "this replay does not bring back. Replay all its tables, or publish it with "
                        "`on_reload: keep` first",
                        node=node.id,
                        other=other,
                    )
                )
    return topics


def since_version(versions: Sequence[CompiledPipeline], node: int, source: str, topic_id: str) -> dict[int, int]:
    """By partition, the offset before which none of these versions has handled a message. One may have gone back."""
    reading = (each for each in versions if node in each.nodes and source in each.nodes[node].sources)
    starts = [each.positions.get(node, {}).get(source) for each in reading]
    offsets = [start.offsets if start and start.topic_id == topic_id else {} for start in starts]
    return {number: min(each.get(number, 0) for each in offsets) for number in offsets[0]}


def kept_sources(versions: Sequence[CompiledPipeline], node: Node, current: CompiledPipeline) -> bool:
    """Whether the node still reads every topic that it read in these versions, and none was made anew."""
    read = ((each, source) for each in versions if node.id in each.nodes for source in each.nodes[node.id].sources)
    return all(source in node.sources and current.survives(each.topics[source]) for each, source in read)


def _require_settled(scope: ReplayScope, node: Node, facts: Facts) -> None:
    """One table's replay takes the other offsets from the last generation, and no new one does the last's reload."""
    progress = replay_progress(node, {topic.id: topic.position(node.id) for topic in facts.topics.values()})
    if progress and not progress.finished and (scope.table or node.id in facts.reloads_to_come):
        raise Conflict(
            f"n{node.id} has read {progress.done:,} of {bounded(progress.total, progress.exact):,} messages "
            f"of its replay {progress.start}. "
            "Let that finish, or replay it from the beginning again",
            code="replay_unfinished",
        )


def _tables(topics: Sequence[str], parsed: ParsedPipeline, published: CompiledPipeline) -> dict[str, _Table]:
    """For the topics that hold one table of an Input."""
    by_route: dict[tuple[int, str], _Table] = {}
    for writer in {published.topics[name].node for name in topics}:
        traits = parsed.steps[writer].traits
        by_route |= {
            (writer, route): _Table(*table) for route, table in zip(traits.routes, traits.tables, strict=False)
        }
    places = {name: (published.topics[name].node, published.topics[name].route) for name in topics}
    return {name: by_route[place] for name, place in places.items() if place in by_route}


def _topics_of(
    asked: str, node: Node, tables: dict[str, _Table], parsed: ParsedPipeline, published: CompiledPipeline
) -> list[str]:
    labels = {name: _label(name, tables, published) for name in node.sources}
    found = _matching(asked, node.sources, tables, published)
    if len(meant := sorted({labels[name] for name in found})) > 1:
        raise _refusal(f'"{asked}" could be {" or ".join(meant)}. Give one of those')
    if found:
        return found
    above = sorted(published.seen_by(node).difference(node.sources))
    for topic in _matching(asked, above, _tables(above, parsed, published), published):
        reader = next(each for each in published.readers(topic) if node in published.at_or_below(each.id))
        raise _refusal(
            f"{asked} reaches n{node.id} through n{reader.id}, in a topic that is not its own. "
            f"Replay n{reader.id} with this table, or all of n{node.id}"
        )
    raise _refusal(f'n{node.id} reads no table or route "{asked}". {choices(asked, set(labels.values()))}')


def _label(topic: str, tables: dict[str, _Table], published: CompiledPipeline) -> str:
    return ".".join(tables[topic]) if topic in tables else topic.removeprefix(f"{published.name}-")


def _matching(asked: str, topics: Sequence[str], tables: dict[str, _Table], published: CompiledPipeline) -> list[str]:
    """By `schema.table` as written, or else in any letter case by that, the table alone, the topic or its suffix."""

    def spellings(topic: str) -> set[str]:
        short = topic.removeprefix(f"{published.name}-")
        names = [topic, short, short.partition("-")[2]]
        names += [".".join(tables[topic]), tables[topic].table] if topic in tables else []
        return {name.casefold() for name in names}

    exact = [topic for topic in topics if _label(topic, tables, published) == asked]
    return exact or [topic for topic in topics if asked.casefold() in spellings(topic)]


def _land_together(one: _Table | None, other: _Table | None, fields: Sequence[str]) -> bool:
    """Whether two topics are sure to fill one table. Where their messages decide, the Output finds out by itself."""

    def is_same(field: str) -> bool:
        if field in _Table._fields and one and other:
            return bool(getattr(one, field).casefold() == getattr(other, field).casefold())
        return field == "date"

    return all(map(is_same, fields))


def _refusal(message: str) -> Conflict:
    return Conflict(message, code="cannot_replay")
