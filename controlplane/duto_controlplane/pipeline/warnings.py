"""What a plan points out without refusing."""

from collections.abc import Iterator

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import Compiled, Node
from duto_controlplane.pipeline.explain import dotted, written_out
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import order_warnings
from duto_controlplane.pipeline.outline import Outline, Step
from duto_runtime.secrets import flagged, secret_references


def warnings(outline: Outline, compiled: Compiled, facts: Facts) -> Iterator[Problem]:
    paths: dict[int, int] = {}
    for id, node in compiled.nodes.items():
        paths[id] = _paths(node, compiled, paths)
        step = outline.steps[id]
        if step.traits.upsert:
            yield from _order(node, paths[id])
        yield from _settings(step, node)
        if facts.services and step.traits.trusts_loopback:
            message = "on Kubernetes `host` does not apply: whatever reaches the node's Service can send it messages"
            hint = "Set `auth` to {type: bearer, token: {secret: NAME}}, or to none if that is meant"
            yield Problem(code="open_endpoint", node=id, path="config.auth", message=message, hint=hint)
    yield from order_warnings(outline, compiled, facts)
    yield from _left_behind(compiled, facts)


def _paths(node: Node, compiled: Compiled, paths: dict[int, int]) -> int:
    """The ways from an Input to this node. An Input's own topics hold different things, so they count as one."""
    writers = [compiled.topics[source].node for source in node.sources]
    inputs = {id for id in writers if not compiled.nodes[id].sources}
    return len(inputs) + sum(paths[id] for id in writers if id not in inputs)


def _order(node: Node, paths: int) -> Iterator[Problem]:
    if paths > 1:
        message = "messages reach this upsert by several paths, and keep their order only within each"
        hint = "See that all updates of one row take the same path"
        yield Problem(code="several_paths", node=node.id, path="from", message=message, hint=hint)


def _settings(step: Step, node: Node) -> Iterator[Problem]:
    if step.node.scale.min > node.min_copies:
        message = f"only {node.min_copies} copies will run, one for each partition"
        yield Problem(code="few_partitions", node=node.id, path="scale", message=message, hint="Lower `scale.min`")
    for at, value in flagged(step.config, "secret") if step.config else ():
        if value and at not in secret_references(node.config):
            yield written_out(dotted(["config", *at]), node.id)


def _left_behind(compiled: Compiled, facts: Facts) -> Iterator[Problem]:
    for name, topic in facts.published.topics.items():
        known = facts.topics.get(name)
        if known is None or not compiled.survives(topic):
            continue
        readers = {node.id for node in compiled.readers(name)}
        for id, lag in known.lags.items():
            if lag and id not in readers:
                message = f"it stops reading {name} with {lag:,} messages unread, which stay until they expire"
                yield Problem(code="left_unread", node=id, path="from", message=message, hint="Let it catch up first")
        if known.messages and compiled.topics[name].compact and not topic.compact:
            message = f"compacting {name} drops its messages without a key, and all but each key's last, as they expire"
            hint = "See that every reader has caught up by then"
            yield Problem(code="starts_compacting", node=topic.node, path="topic.compact", message=message, hint=hint)
