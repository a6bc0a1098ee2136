"""Gives each Input with patterns the tables that they select. From then on, those count like named tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline, stored_traits
from duto_controlplane.pipeline.wiring import split_reference
from duto_i18n import join, tr
from duto_runtime import SourceTable, Survey

_ANY_TABLE = "table"
"""The route that stands for all of an Input's tables, where none is known."""


def with_found_tables(
    parsed: ParsedPipeline, published: CompiledPipeline, surveys: Mapping[int, Survey]
) -> ParsedPipeline:
    """Adds the tables that these surveys have found, and the published ones that keep their topics."""
    nodes = dict(parsed.nodes)
    for id, node in parsed.nodes.items():
        if node.traits.patterns:
            survey, before = surveys.get(id), published.nodes.get(id)
            named = set(node.traits.tables)
            kept = _kept_tables(node, before, is_surveyed=survey is not None) if before else []
            kept = [table for table in kept if (table.schema, table.name) not in named]
            nodes[id] = _with_tables(node, [*kept, *(survey.tables if survey else ())])
    return replace(parsed, nodes=nodes)


def with_published_tables(parsed: ParsedPipeline, published: CompiledPipeline) -> ParsedPipeline:
    """Adds the tables that the same patterns have found in the published version."""
    return with_found_tables(parsed, published, dict.fromkeys(parsed.nodes, Survey()))


def with_assumed_tables(parsed: ParsedPipeline, references: Iterable[str | None] = ()) -> ParsedPipeline:
    """Assumes that the patterns select every table that `from` or `references` names, where no source can be asked."""
    reads = [reference for node in parsed.nodes.values() for reference in node.document.reads]
    reads += (reference.removeprefix(f"{parsed.name}-") for reference in references if reference)
    named = list(filter(None, map(split_reference, reads)))
    nodes = dict(parsed.nodes)
    for id, node in parsed.nodes.items():
        if node.traits.patterns:
            routes = [suffix for writer, suffix in named if writer == id and suffix]
            routes = routes or ([] if node.suffixes else [_ANY_TABLE])
            assumed = (SourceTable(route, "", route, "") for route in routes)
            nodes[id] = _with_tables(node, [*assumed, *node.found_tables])
    return replace(parsed, nodes=nodes)


def missing_table_problems(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each reader that needs a table which no survey has found, with the survey's cause."""
    for reader in parsed.nodes.values():
        references = [
            (parsed.nodes[id], suffix)
            for id, suffix in filter(None, map(split_reference, reader.document.reads))
            if id in parsed.nodes
        ]
        has_topic = any(writer.suffixes for writer, _ in references)
        for writer, suffix in references:
            is_missing = suffix not in writer.suffixes.values() if suffix else not has_topic
            if is_missing and writer.traits.patterns:
                yield _missing_table(reader.id, writer.id, suffix, facts)


def _missing_table(reader: int, writer: int, suffix: str | None, facts: Facts) -> Problem:
    if suffix:
        message = tr('n{node} has found no table for the topic "{suffix}"', node=writer, suffix=suffix)
    else:
        message = tr("it would have no topic to read, because n{node} has found no table", node=writer)
    survey = facts.surveys.get(writer)
    cause = join("; ", survey.warnings) if survey else facts.survey_errors.get(writer)
    hint = tr("Make sure that the table exists and can be read, or name it in the settings of n{node}", node=writer)
    message = join(": ", filter(None, [message, cause]))
    return Problem(code="no_table", node=reader, path="from", message=message, hint=hint)


def _kept_tables(node: ParsedNode, before: Node, *, is_surveyed: bool) -> list[SourceTable]:
    """Returns the published tables that keep their topics, whether or not they still exist."""
    if is_surveyed:
        return [table for table in before.found_tables if table.pattern in node.traits.patterns]
    # Only the source can tell which of them the patterns select now, so all stay until a plan reaches it.
    traits = stored_traits(before)
    named = (SourceTable(route, *table, "") for route, table in zip(traits.routes, traits.tables, strict=False))
    return [*named, *before.found_tables]


def _with_tables(node: ParsedNode, tables: Iterable[SourceTable]) -> ParsedNode:
    """Sets the node's found tables, less the routes that its settings have. Of two with one route, the later counts."""
    routes = set(replace(node, found_tables=()).traits.routes)
    found = {each.route: each for each in tables if each.route not in routes}
    return replace(node, found_tables=tuple(found[route] for route in sorted(found)))
