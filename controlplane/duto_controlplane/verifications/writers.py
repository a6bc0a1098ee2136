"""Finds the topics to which a repair must send no delete, because it could remove another writer's row.

A delete reaches every reader of its topic. So one table with another writer is enough to withhold it from all.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.parsing import stored_traits
from duto_i18n import tr
from duto_runtime.verification.protocol import TableReport


def topics_without_deletes(
    name: str,
    published: Mapping[str, CompiledPipeline],
    shared_destinations: Mapping[int, Sequence[tuple[str, Node]]],
    tables: Sequence[TableReport],
    mirrors: Collection[int],
) -> dict[str, str]:
    """Returns the reason for each of those topics, as a clause.

    `published` has every pipeline by name, `tables` is what was compared, and `mirrors` are the Outputs that can be.
    """
    own = published[name]
    reports = {(table.node, table.topic): table for table in tables if not table.error}

    def reasons(topic: str) -> Iterable[str]:
        for node in own.nodes.values():
            if not node.destination or topic not in own.upstream_topics(node):
                continue
            for pipeline, other in shared_destinations.get(node.id, ()):
                if _may_share_table(own, topic, published[pipeline], other):
                    yield tr(
                        "n{other} of {pipeline} writes to the same table as n{node}",
                        other=other.id,
                        pipeline=pipeline,
                        node=node.id,
                    )
            if report := reports.get((node.id, topic)):
                yield from filter(None, [report.other_writer])
            elif node.id in mirrors:
                yield tr("n{node} reads the same topic, and its table was not compared", node=node.id)

    found = {table.topic: next(iter(reasons(table.topic)), None) for table in tables if table.extra}
    return {topic: reason for topic, reason in found.items() if reason}


def _may_share_table(own: CompiledPipeline, topic: str, pipeline: CompiledPipeline, other: Node) -> bool:
    """Says whether an Output with the same `table` setting may write other rows where this topic's rows go."""
    fields = stored_traits(other).row_scope
    others = set(other.sources) - {topic}
    if "topic" in fields or not others:
        return False
    own_name = _name_parts(own, topic, fields)
    return any(_name_parts(pipeline, each, fields) in (own_name, None) for each in others)


def _name_parts(pipeline: CompiledPipeline, topic: str, fields: Sequence[str]) -> list[str] | None:
    """Returns the values that a topic's messages give to `{schema}` and `{table}`, or None if they are not known."""
    writer = pipeline.writer(topic)
    traits = stored_traits(writer)
    tables = dict(zip(traits.routes, traits.tables, strict=False))
    tables |= {table.route: (table.schema, table.name) for table in writer.found_tables}
    if (table := tables.get(pipeline.topics[topic].route)) is None:
        return None
    return [part.casefold() for field, part in zip(("schema", "table"), table, strict=True) if field in fields]
