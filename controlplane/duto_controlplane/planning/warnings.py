"""What a plan points out without refusing."""

from collections.abc import Iterator
from math import inf

from pydantic import ByteSize

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import order_warnings
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validation_errors import dotted, written_out
from duto_controlplane.planning.destinations import destination_warnings
from duto_i18n import tr
from duto_runtime.secrets.redaction import flagged, secret_references


def warnings(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    paths: dict[int, int] = {}
    for id, node in compiled.nodes.items():
        paths[id] = _paths(node, compiled, paths)
        step = parsed.steps[id]
        if step.traits.upsert:
            yield from _order(node, paths[id])
        yield from _settings(step, node)
        if facts.services and step.traits.trusts_loopback:
            message = tr(
                "on Kubernetes `host` does not apply: whatever reaches the node's Service can send it messages"
            )
            hint = tr("Set `auth` to {{type: bearer, token: {{secret: NAME}}}}, or to none if that is meant")
            yield Problem(code="open_endpoint", node=id, path="config.auth", message=message, hint=hint)
    yield from order_warnings(parsed, compiled, facts)
    yield from _dropping(compiled, facts)
    yield from destination_warnings(parsed, compiled, facts)


def _paths(node: Node, compiled: CompiledPipeline, paths: dict[int, int]) -> int:
    """The ways from an Input to this node. An Input's own topics hold different things, so they count as one."""
    writers = [compiled.topics[source].node for source in node.sources]
    inputs = {id for id in writers if not compiled.nodes[id].sources}
    return len(inputs) + sum(paths[id] for id in writers if id not in inputs)


def _order(node: Node, paths: int) -> Iterator[Problem]:
    if paths > 1:
        message = tr("messages reach this upsert by several paths, and keep their order only within each")
        hint = tr("See that all updates of one row take the same path")
        yield Problem(code="several_paths", node=node.id, path="from", message=message, hint=hint)


def _settings(step: ParsedNode, node: Node) -> Iterator[Problem]:
    if step.node.scale.min > node.min_copies:
        message = tr("only {min_copies} copies will run, one for each partition", min_copies=node.min_copies)
        yield Problem(code="few_partitions", node=node.id, path="scale", message=message, hint="Lower `scale.min`")
    for at, value in flagged(step.config, "secret") if step.config else ():
        if value and at not in secret_references(node.config):
            yield written_out(dotted(["config", *at]), node.id)


def _dropping(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """The settings of topics that let go of messages which were kept until now."""
    for name, topic in compiled.topics.items():
        before, known = facts.published.topics.get(name), facts.topics.get(name)
        before = before if before and compiled.survives(before) else None
        if (limit := _unread_limit(topic)) < (_unread_limit(before) if before else inf):
            size = ByteSize(int(limit)).human_readable()
            message = tr(
                "once more than {size} of {name} is unread, messages older than its retention are dropped unread",
                size=size,
                name=name,
            )
            hint = tr("Leave it out, and a backlog waits for as long as the disk has room")
            yield Problem(code="drops_unread", node=topic.node, path="topic.max_unread", message=message, hint=hint)
        if not (before and known and known.messages):
            continue
        hint = tr("Replay first whatever needs them")
        if topic.compact and not before.compact:
            message = tr(
                "compacting {name} drops its messages without a key, and all but each key's last, as they expire",
                name=name,
            )
            hint = tr("See that every reader has caught up by then")
            yield Problem(code="starts_compacting", node=topic.node, path="topic.compact", message=message, hint=hint)
        elif before.compact and not topic.compact and topic.retention:
            message = tr(
                "{name} no longer keeps each key's last message: those that have been read go as they expire", name=name
            )
            yield Problem(code="stops_compacting", node=topic.node, path="topic.compact", message=message, hint=hint)
        elif (topic.retention or inf) < (before.retention or inf):
            which = tr("read or not, past its max_unread") if topic.max_unread else tr("once they have been read")
            which = tr("but for each key's last") if topic.compact else which
            message = tr(
                "messages of {name} that are older than its new retention are dropped, {which}", name=name, which=which
            )
            yield Problem(code="shorter_retention", node=topic.node, path="topic.retention", message=message, hint=hint)


def _unread_limit(topic: Topic) -> float:
    return topic.max_unread if topic.max_unread and topic.retention and not topic.compact else inf
