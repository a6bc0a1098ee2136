"""Which topics each node reads."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validation_errors import choices
from duto_i18n import tr

_REFERENCE = re.compile(r"n(0|[1-9]\d{0,8})(?:-(.+))?")


def sources(parsed: ParsedPipeline, step: ParsedNode) -> list[str]:
    """The topics that a node of a valid pipeline reads."""
    found: set[str] = set()
    for node, suffix in _references(step):
        suffixes = [suffix] if suffix else parsed.steps[node].suffixes.values()
        found.update(names.qualified(parsed.name, node, each) for each in suffixes)
    return sorted(found)


def in_order(parsed: ParsedPipeline) -> list[ParsedNode]:
    """Each node after those that it reads. Raises `CycleError`."""
    graph = {id: {node for node, _ in _references(step) if node in parsed.steps} for id, step in parsed.steps.items()}
    return [parsed.steps[id] for id in TopologicalSorter(graph).static_order()]


def wiring_problems(parsed: ParsedPipeline) -> Iterator[Problem]:
    kinds = {step.kind for step in parsed.steps.values()}
    for kind, example in (("input", "input.http"), ("output", "output.postgres")):
        if kind not in kinds:
            message = f"the pipeline has no {kind.title()}"
            yield Problem(
                code=f"no_{kind}", path="nodes", message=message, hint=tr("Add one, such as {example}", example=example)
            )
    for id, step in parsed.steps.items():
        for code, message, hint in _reading(parsed, step):
            yield Problem(code=code, node=id, path="from", message=message, hint=hint)
    try:
        in_order(parsed)
    except CycleError as error:
        circle = error.args[1]
        message = f"messages would go round for ever: {' → '.join(f'n{id}' for id in circle)}"
        yield Problem(code="cycle", node=circle[0], path="from", message=message, hint=tr("Remove one of these links"))


def _references(step: ParsedNode) -> Iterator[tuple[int, str | None]]:
    return ((int(match[1]), match[2]) for match in map(_REFERENCE.fullmatch, step.node.reads) if match)


def _reading(parsed: ParsedPipeline, step: ParsedNode) -> Iterator[tuple[str, str, str]]:
    if step.kind == "input":
        if step.node.reads:
            yield "input_reads", tr("an Input reads no other node"), "Remove `from`"
        return
    if not step.node.reads and step.kind in ("transform", "output"):
        yield (
            "reads_nothing",
            f"this {step.kind.title()} reads nothing",
            tr("Name the nodes that feed it, as `from: [n1]`"),
        )
    for text in step.node.reads:
        if not _REFERENCE.fullmatch(text):
            yield (
                "bad_reference",
                tr('"{text}" names no node', text=text),
                tr("Write n1 for all topics of node 1, or n1-out for one"),
            )
    for id, suffix in _references(step):
        writer = parsed.steps.get(id)
        if writer is None:
            yield "missing_node", tr("there is no node n{id}", id=id), tr("Add that node, or remove it from `from`")
        elif writer.kind == "output":
            yield (
                "reads_output",
                tr("n{id} is an Output, and has no topic to read", id=id),
                tr("Read what n{id} reads instead", id=id),
            )
        elif suffix and writer.config and suffix not in writer.suffixes.values():
            known = [f"n{id}-{each}" for each in writer.suffixes.values()]
            yield (
                "missing_topic",
                tr('n{id} has no topic "{suffix}"', id=id, suffix=suffix),
                choices(f"n{id}-{suffix}", known),
            )
