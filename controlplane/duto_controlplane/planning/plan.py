"""Builds the plan: what a publish does to nodes and topics, and which data it would lose or repeat."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.pipeline.counts import Counted
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import order_losses, order_notes, split_state_losses
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.planning.desired_topics import desired_topics
from duto_controlplane.planning.destinations import destination_losses, outputs_found_empty
from duto_controlplane.planning.replays import Replay, find_replays, replay_losses
from duto_controlplane.planning.stateful import state_losses
from duto_controlplane.planning.surveys import removal_notes
from duto_controlplane.planning.warnings import plan_warnings
from duto_controlplane.planning.workloads import build_spec
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr, trn
from duto_i18n.fields import Translatable
from duto_runtime.sdk.spec import Spec

_SETTING_OF_SPEC_FIELD = {
    **dict.fromkeys(["group", "generation", "reload", "reload_only", "changelog"], "group_suffix"),
    "listen": "config",
    "delivery_ids": "config",
    "build_topic": "build",
    "sources": "from",
    "targets": "topic",
    "hung_after": "health",
}
"""The name that a user knows, for each field of a copy's spec that has another name in the document."""

_CATCH_UP_HINT = tr("Pause the pipeline's Inputs and let its readers catch up first")


class NodeChange(BaseModel):
    id: int
    type: str
    action: Literal["start", "restart", "stop", "stay"]
    reasons: list[str] = []
    """The names of the settings whose change restarts the node."""
    copies: int
    notes: list[Translatable] = []
    """Remarks on the node's settings, such as a schedule's next ticks, or how its topics keep order."""


class TopicChange(Counted):
    name: str
    action: Literal["create", "recreate", "alter", "delete", "retire"]
    """A retired topic leaves the published pipeline, and is kept while the draft has it."""
    unread: int = 0
    """The number of messages that the pipeline gives up with the topic, and that its slowest reader has not read."""


class Plan(BaseModel):
    plan_id: str
    """It changes with the document, the published version, a replay's scope and what is at risk, not with counts."""
    version: int
    nodes: list[NodeChange]
    topics: list[TopicChange]
    replays: list[Replay]
    warnings: list[Problem]
    data_loss: list[Problem]
    """Unless this is empty, publishing needs `allow_data_loss`."""


def plan(document: dict[str, Any], parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Plan:
    """Compares the compiled pipeline with the published one, and runs every guard."""
    replays = list(find_replays(parsed, compiled, facts))
    backlogs = list(_abandoned_backlogs(compiled, facts))

    losses = [*handover_losses(compiled, facts), *removal_losses(compiled, facts)]
    losses += (problem for problem in backlogs if problem.code == "unread_messages")
    losses += replay_losses(replays, parsed, compiled, facts, outputs_found_empty(replays, parsed, compiled, facts))
    # Both the topics and the destination may show that a table cannot be rebuilt. It is reported once.
    reported = {(loss.code, loss.node) for loss in losses if loss.code == "cannot_rebuild"}
    at_destinations = destination_losses(replays, parsed, compiled, facts)
    losses += (loss for loss in at_destinations if (loss.code, loss.node) not in reported)
    losses += state_losses(replays, compiled, facts)
    losses += [*order_losses(compiled, facts), *split_state_losses(compiled, facts)]

    ordering = order_notes(parsed, compiled)
    identity = [document, facts.next_version, [(loss.code, loss.node, loss.path) for loss in losses]]
    identity += _scope_identities(replays, compiled)
    return Plan(
        plan_id=hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16],
        version=facts.next_version,
        nodes=[_with_notes(change, parsed, facts, ordering) for change in _node_changes(compiled, facts.published)],
        topics=list(_topic_changes(compiled, facts)),
        replays=replays,
        warnings=[*plan_warnings(parsed, compiled, facts), *(each for each in backlogs if each not in losses)],
        data_loss=losses,
    )


def dropped_topics(compiled: CompiledPipeline, published: CompiledPipeline) -> list[Topic]:
    """Returns the published topics that the new version deletes, recreates or retires."""
    return [topic for topic in published.topics.values() if not compiled.keeps_topic(topic)]


def handovers(compiled: CompiledPipeline, published: CompiledPipeline) -> dict[Topic, set[int]]:
    """Returns each topic that some readers leave while a new reader starts at its end, with the readers that leave."""
    leaving_by_topic = {}
    for topic in published.topics.values():
        before = {node.id for node in published.readers(topic.name)}
        after = {node.id for node in compiled.readers(topic.name)}
        leaving = before - after
        successor_starts_at_end = any(topic.name in compiled.nodes[id].starts for id in after - before)
        if leaving and successor_starts_at_end:
            leaving_by_topic[topic] = leaving
    return leaving_by_topic


def handover_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each handover with messages that neither the old reader nor its successor would read."""
    for topic, leaving in handovers(compiled, facts.published).items():
        contents = facts.topics.get(topic.name)
        if contents and (unread := max(contents.lags.get(id, 0) for id in leaving)):
            message = trn(
                "one reader leaves {count:,} message unread, and its successor starts after it",
                "one reader leaves {count:,} messages unread, and its successor starts after them",
                unread,
            )
            yield Problem(
                code="unread_messages", node=topic.node, path=topic.name, message=message, hint=_CATCH_UP_HINT
            )


def removal_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for the unread messages of each dropped topic, and for the dead letters that would be lost."""
    for topic in dropped_topics(compiled, facts.published):
        if unread := _unread_messages(topic, facts):
            message = trn(
                "{count:,} unread message goes with this topic", "{count:,} unread messages go with this topic", unread
            )
            yield Problem(
                code="unread_messages", node=topic.node, path=topic.name, message=message, hint=_CATCH_UP_HINT
            )
    for id in facts.published.nodes:
        is_removed = id not in compiled.nodes
        if is_removed and (count := facts.dead_letters.get(id)):
            message = trn(
                "{count:,} dead letter goes with this node", "{count:,} dead letters go with this node", count
            )
            yield Problem(
                code="dead_letters", node=id, message=message, hint=tr("Save them with `duto dead-letters --json`")
            )
    for id, count in facts.redriven.items():
        if not count:
            continue
        # A redrive topic belongs to one generation of one node, so a replay drops it as a removal does.
        is_removed = id not in compiled.nodes
        is_replayed = not is_removed and compiled.nodes[id].generation != facts.published.nodes[id].generation
        if is_removed or is_replayed:
            message = trn(
                "{count:,} redriven dead letter that it has not read yet would be dropped",
                "{count:,} redriven dead letters that it has not read yet would be dropped",
                count,
            )
            yield Problem(code="unread_redrives", node=id, message=message, hint=tr("Let the node catch up first"))


def _abandoned_backlogs(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each node that stops reading a surviving topic while it has unread messages there.

    The code is `unread_messages`, a loss, if they never reach one of its Outputs. Otherwise it is only a warning.
    """
    published, handed_over = facts.published, handovers(compiled, facts.published)
    for name, topic in published.topics.items():
        contents = facts.topics.get(name)
        # `removal_losses` checks a topic that is dropped, and `handover_losses` one that is handed over.
        if contents is None or not compiled.keeps_topic(topic) or topic in handed_over:
            continue
        readers = {node.id for node in compiled.readers(name)}
        # A new reader starts at the beginning, so it takes the unread messages to the Outputs downstream of it.
        new_readers = readers - contents.lags.keys()
        served = [output for id in new_readers for output in _outputs_fed_by(compiled, id)]
        for id, lag in contents.lags.items():
            if lag and id not in readers:
                unserved = (output for output in _outputs_fed_by(published, id) if not _is_among(output, served))
                yield _backlog_problem(id, name, lag, next(unserved, None))


def _outputs_fed_by(version: CompiledPipeline, id: int) -> list[Node]:
    """Returns the Outputs downstream of the node, or the node itself if it is one."""
    return [node for node in version.node_and_downstream(id) if node.destination]


def _is_among(output: Node, others: list[Node]) -> bool:
    """Tells whether one of `others` is the same node, or writes to the same destination."""
    return any(output.id == other.id or output.destination == other.destination for other in others)


def _backlog_problem(node: int, topic: str, unread: int, unserved: Node | None) -> Problem:
    hint = tr("Let it catch up first")
    if unserved is None:
        message = trn(
            "it stops reading {topic} with {count:,} message unread",
            "it stops reading {topic} with {count:,} messages unread",
            unread,
            topic=topic,
        )
        return Problem(code="left_unread", node=node, path=topic, message=message, hint=hint)
    message = trn(
        "it stops reading {topic} with {count:,} message unread, which never reaches n{output}'s destination",
        "it stops reading {topic} with {count:,} messages unread, which never reach n{output}'s destination",
        unread,
        topic=topic,
        output=unserved.id,
    )
    return Problem(code="unread_messages", node=node, path=topic, message=message, hint=hint)


def _unread_messages(topic: Topic, facts: Facts) -> int:
    """Returns the lag of the topic's slowest reader, or all its messages if it has no reader."""
    contents = facts.topics.get(topic.name)
    # The unread messages of a retired topic were counted by the plan that retired it.
    if contents is None or topic.name not in facts.published.topics:
        return 0
    return max(contents.lags.values(), default=contents.messages)


def _scope_identities(replays: list[Replay], compiled: CompiledPipeline) -> Iterator[list[object]]:
    """Yields what each partial replay adds to the plan id. The time is left out, since `2h` differs at each request."""
    for replay in replays:
        spec = compiled.nodes[replay.node].replay
        if spec and (scope := spec.scope):
            yield [replay.node, scope.table, scope.from_version, scope.from_time is not None]


def _topic_changes(compiled: CompiledPipeline, facts: Facts) -> Iterator[TopicChange]:
    earlier = facts.earlier_topics
    for name, topic in compiled.topics.items():
        if name not in earlier:
            yield TopicChange(name=name, action="create")
        elif not compiled.keeps_topic(earlier[name]):
            yield TopicChange(name=name, action="recreate", unread=_unread_messages(earlier[name], facts))
        elif _alterable_settings(topic) != _alterable_settings(earlier[name]):
            yield TopicChange(name=name, action="alter")
    for name, topic in earlier.items():
        if name not in compiled.topics and name not in compiled.retired_topics:
            yield TopicChange(name=name, action="delete", unread=_unread_messages(topic, facts))
        elif name in compiled.retired_topics and name in facts.published.topics:
            yield TopicChange(name=name, action="retire", unread=_unread_messages(topic, facts))


def _alterable_settings(topic: Topic) -> tuple[object, ...]:
    return topic.retention, topic.compact, topic.max_unread, topic.ordering


def _node_changes(compiled: CompiledPipeline, published: CompiledPipeline) -> Iterator[NodeChange]:
    old_specs, new_specs = _specs(published), _specs(compiled)
    for id in sorted(compiled.nodes | published.nodes):
        node = compiled.nodes.get(id)
        if node is None:
            yield NodeChange(id=id, type=published.nodes[id].type, action="stop", copies=0)
        elif id not in published.nodes:
            yield NodeChange(id=id, type=node.type, action="start", copies=node.min_copies)
        else:
            reasons = _changed_settings(old_specs[id], new_specs[id])
            action: Literal["restart", "stay"] = "restart" if reasons else "stay"
            yield NodeChange(id=id, type=node.type, action=action, reasons=reasons, copies=node.min_copies)


def _with_notes(change: NodeChange, parsed: ParsedPipeline, facts: Facts, ordering: dict[int, list[str]]) -> NodeChange:
    node = parsed.nodes.get(change.id)
    config_notes = node.config.notes(facts.now) if node and node.config else []
    notes = [*config_notes, *ordering.get(change.id, []), *removal_notes(change.id, parsed, facts)]
    return change.model_copy(update={"notes": notes})


def _specs(compiled: CompiledPipeline) -> dict[int, Spec]:
    """Returns the spec that each node's copies would start from. A node restarts exactly when its spec changes."""
    pipeline = replace(Pipeline.empty(compiled.name), id="", published=compiled)
    # The partition count is the placeholder for a topic's id, because another count recreates the topic.
    owned = {name: replace(topic, topic_id=str(topic.partitions)) for name, topic in desired_topics([pipeline]).items()}
    return {id: build_spec(pipeline, node, owned) for id, node in compiled.nodes.items()}


def _changed_settings(old: Spec, new: Spec) -> list[str]:
    changed = (name for name in Spec.__struct_fields__ if getattr(old, name) != getattr(new, name))
    return list(dict.fromkeys(_SETTING_OF_SPEC_FIELD.get(name, name) for name in changed))
