"""Finds the risks that a plan points out, but that need no consent."""

from collections.abc import Iterator
from math import inf

from pydantic import ByteSize

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import order_warnings
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validation_errors import dotted_path, plain_credential_warning
from duto_controlplane.planning.destinations import destination_warnings
from duto_controlplane.planning.surveys import survey_warnings
from duto_i18n import tr, trn
from duto_runtime.secrets.redaction import flagged, secret_references


def plan_warnings(parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    path_counts: dict[int, int] = {}
    for id, node in compiled.nodes.items():
        path_counts[id] = _count_paths(node, compiled, path_counts)
        traits = parsed.nodes[id].traits
        if traits.upsert and path_counts[id] > 1:
            message = tr("messages reach this upsert by several paths, and keep their order only within each")
            hint = tr("Make sure that all updates of one row take the same path")
            yield Problem(code="several_paths", node=id, path="from", message=message, hint=hint)
        yield from _setting_warnings(parsed.nodes[id], node)
        if facts.has_services and traits.trusts_loopback:
            message = tr(
                "on Kubernetes `host` does not apply: whatever reaches the node's Service can send it messages"
            )
            hint = tr("Set `auth` to {{type: bearer, token: {{secret: NAME}}}}, or to none if that is meant")
            yield Problem(code="open_endpoint", node=id, path="config.auth", message=message, hint=hint)
    yield from survey_warnings(compiled, facts)
    yield from order_warnings(parsed, compiled, facts)
    yield from _topic_warnings(compiled, facts)
    yield from destination_warnings(parsed, compiled, facts)


def _count_paths(node: Node, compiled: CompiledPipeline, upstream_counts: dict[int, int]) -> int:
    """Counts the paths from the Inputs to the node. One Input's topics hold different rows, so they count as one."""
    writers = [compiled.topics[source].node for source in node.sources]
    inputs = {id for id in writers if not compiled.nodes[id].sources}
    return len(inputs) + sum(upstream_counts[id] for id in writers if id not in inputs)


def _setting_warnings(parsed: ParsedNode, node: Node) -> Iterator[Problem]:
    if parsed.document.scale.min > node.min_copies:
        message = trn(
            "only {count} copy will run, one for each partition",
            "only {count} copies will run, one for each partition",
            node.min_copies,
        )
        yield Problem(code="few_partitions", node=node.id, path="scale", message=message, hint=tr("Lower `scale.min`"))
    for path, value in flagged(parsed.config, "secret") if parsed.config else ():
        if value and path not in secret_references(node.config):
            yield plain_credential_warning(dotted_path(["config", *path]), node.id)


def _topic_warnings(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a warning for each topic setting that will delete messages which were kept until now."""
    for name, topic in compiled.topics.items():
        before, contents = facts.published.topics.get(name), facts.topics.get(name)
        if before and not compiled.keeps_topic(before):
            before = None  # A recreated topic starts empty, like a new one.
        limit, limit_before = _unread_limit(topic), _unread_limit(before) if before else inf
        if limit < limit_before:
            message = tr(
                "once more than {size} of {topic} is unread, messages older than its retention are dropped unread",
                size=ByteSize(int(limit)).human_readable(),
                topic=name,
            )
            hint = tr("Leave it out, and a backlog waits for as long as the disk has room")
            yield Problem(code="drops_unread", node=topic.node, path="topic.max_unread", message=message, hint=hint)
        if before and contents and contents.messages:
            yield from _cleanup_warnings(before, topic)


def _cleanup_warnings(before: Topic, topic: Topic) -> Iterator[Problem]:
    """Yields a warning if a change of compaction or retention deletes messages that the topic already holds."""
    starts_compacting = topic.compact and not before.compact
    # Without a retention, nothing is deleted when compaction stops.
    stops_compacting = before.compact and not topic.compact and bool(topic.retention)
    shortens_retention = (topic.retention or inf) < (before.retention or inf)
    replay_hint = tr("First replay any node that needs them")
    if starts_compacting:
        message = tr(
            "compacting {topic} drops its messages without a key, and all but each key's last, as they expire",
            topic=topic.name,
        )
        hint = tr("Make sure that every reader has caught up by then")
        yield Problem(code="starts_compacting", node=topic.node, path="topic.compact", message=message, hint=hint)
    elif stops_compacting:
        message = tr(
            "{topic} no longer keeps each key's last message: those that have been read are dropped as they expire",
            topic=topic.name,
        )
        yield Problem(code="stops_compacting", node=topic.node, path="topic.compact", message=message, hint=replay_hint)
    elif shortens_retention:
        message = _shorter_retention_message(topic)
        yield Problem(
            code="shorter_retention", node=topic.node, path="topic.retention", message=message, hint=replay_hint
        )


def _shorter_retention_message(topic: Topic) -> str:
    if topic.compact:
        return tr(
            "messages of {topic} that are older than its new retention are dropped, except each key's last",
            topic=topic.name,
        )
    if topic.max_unread:
        return tr(
            "messages of {topic} that are older than its new retention are dropped, read or not, past its max_unread",
            topic=topic.name,
        )
    return tr(
        "messages of {topic} that are older than its new retention are dropped, once they have been read",
        topic=topic.name,
    )


def _unread_limit(topic: Topic) -> float:
    """Returns the bytes of unread messages above which some are dropped. Only an expiring topic has a limit."""
    messages_expire = bool(topic.retention) and not topic.compact
    return topic.max_unread if topic.max_unread and messages_expire else inf
