"""Resolves each node's `from` to the topics that it reads, and checks the graph that results."""

import re
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validation_errors import suggest_choice
from duto_i18n import tr

_REFERENCE = re.compile(r"n(0|[1-9]\d{0,8})(?:-(.+))?")
_READS_NOTHING = {"transform": tr("this Transform reads nothing"), "output": tr("this Output reads nothing")}


def source_topics(parsed: ParsedPipeline, node: ParsedNode) -> list[str]:
    """Returns the names of the topics that a node of a valid pipeline reads."""
    topics: set[str] = set()
    for writer, suffix in _references(node):
        suffixes = [suffix] if suffix else parsed.nodes[writer].suffixes.values()
        topics.update(names.qualified(parsed.name, writer, each) for each in suffixes)
    return sorted(topics)


def writers(parsed: ParsedPipeline, node: ParsedNode) -> list[ParsedNode]:
    """Returns the nodes that a node reads, as far as they exist."""
    return [parsed.nodes[writer] for writer, _ in _references(node) if writer in parsed.nodes]


def node_and_upstream(
    parsed: ParsedPipeline, node: ParsedNode, through: Callable[[ParsedNode], bool] = lambda node: True
) -> list[ParsedNode]:
    """Returns the node and those that feed it, nearest first. It follows only the nodes that `through` accepts."""
    reached = [node]
    for each in reached:
        for writer in writers(parsed, each) if through(each) else ():
            if writer not in reached:
                reached.append(writer)
    return reached


def topological_order(parsed: ParsedPipeline) -> list[ParsedNode]:
    """Returns the nodes, each after those that it reads. Raises `CycleError`."""
    graph = {id: {writer.id for writer in writers(parsed, node)} for id, node in parsed.nodes.items()}
    return [parsed.nodes[id] for id in TopologicalSorter(graph).static_order()]


def wiring_problems(parsed: ParsedPipeline) -> Iterator[Problem]:
    """Yields the problems of the graph: a missing Input or Output, a wrong `from`, or a cycle."""
    kinds = {node.kind for node in parsed.nodes.values()}
    if "input" not in kinds:
        hint = tr("Add one, such as {type}", type="input.http")
        yield Problem(code="no_input", path="nodes", message=tr("the pipeline has no Input"), hint=hint)
    if "output" not in kinds:
        hint = tr("Add one, such as {type}", type="output.postgres")
        yield Problem(code="no_output", path="nodes", message=tr("the pipeline has no Output"), hint=hint)
    for id, node in parsed.nodes.items():
        for code, message, hint in _check_from(parsed, node):
            yield Problem(code=code, node=id, path="from", message=message, hint=hint)
    try:
        topological_order(parsed)
    except CycleError as error:
        cycle = error.args[1]
        message = tr("messages would go round for ever: {cycle}", cycle=" → ".join(f"n{id}" for id in cycle))
        yield Problem(code="cycle", node=cycle[0], path="from", message=message, hint=tr("Remove one of these links"))


def split_reference(reference: str) -> tuple[int, str | None] | None:
    """Returns the node id and the topic suffix, if any, of a name like `n1-out`. Returns None for any other text."""
    match = _REFERENCE.fullmatch(reference)
    return (int(match[1]), match[2]) if match else None


def _references(node: ParsedNode) -> Iterator[tuple[int, str | None]]:
    """Yields the node id and the topic suffix, if any, of each well-formed entry of `from`."""
    return filter(None, map(split_reference, node.document.reads))


def _check_from(parsed: ParsedPipeline, node: ParsedNode) -> Iterator[tuple[str, str, str]]:
    """Yields the code, message and hint of each problem with the node's `from`."""
    if node.kind == "input":
        if node.document.reads:
            yield "input_reads", tr("an Input reads no other node"), tr("Remove `from`")
        return
    if not node.document.reads and node.kind in _READS_NOTHING:
        yield "reads_nothing", _READS_NOTHING[node.kind], tr("Name the nodes that feed it, as `from: [n1]`")
    for reference in node.document.reads:
        if not _REFERENCE.fullmatch(reference):
            message = tr('"{reference}" names no node', reference=reference)
            yield "bad_reference", message, tr("Write n1 for all topics of node 1, or n1-out for one")
    for id, suffix in _references(node):
        writer = parsed.nodes.get(id)
        if writer is None:
            message = tr("there is no node n{node}", node=id)
            yield "missing_node", message, tr("Add that node, or remove it from `from`")
        elif writer.kind == "output":
            message = tr("n{node} is an Output, and has no topic to read", node=id)
            yield "reads_output", message, tr("Read what n{node} reads instead", node=id)
        elif suffix and writer.config and not writer.traits.patterns and suffix not in writer.suffixes.values():
            message = tr('n{node} has no topic "{suffix}"', node=id, suffix=suffix)
            topics = [f"n{id}-{each}" for each in writer.suffixes.values()]
            yield "missing_topic", message, suggest_choice(f"n{id}-{suffix}", topics)
