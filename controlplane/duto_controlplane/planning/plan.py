"""What publishing does to processes and to data."""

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
from duto_controlplane.pipeline.ordering import order_losses, order_notes, split_state
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.planning.desired_topics import desired_topics
from duto_controlplane.planning.destinations import destination_losses, found_empty
from duto_controlplane.planning.replays import Replay, replay_losses, replays
from duto_controlplane.planning.stateful import state_losses
from duto_controlplane.planning.warnings import warnings
from duto_controlplane.planning.workloads import spec_of
from duto_controlplane.store.pipelines import Pipeline
from duto_controlplane.wording import counted
from duto_i18n import tr
from duto_runtime.sdk.spec import Spec

_SETTINGS = {
    **dict.fromkeys(["group", "generation", "reload", "reload_only", "changelog"], "group_suffix"),
    "listen": "config",
    "build_topic": "build",
    "sources": "from",
    "targets": "topic",
    "hung_after": "health",
}
"""The fields of a copy's spec that a user knows under another name."""


class NodeChange(BaseModel):
    id: int
    type: str
    action: Literal["start", "restart", "stop", "stay"]
    reasons: list[str] = []
    copies: int
    notes: list[str] = []
    """What the node's type has to say of these settings, such as a schedule's next ticks."""


class TopicChange(Counted):
    name: str
    action: Literal["create", "recreate", "alter", "delete", "retire"]
    """A retired topic leaves the published pipeline, and is kept while the draft has it."""
    unread: int = 0
    """Messages that go with it, and that some reader has not read."""


class Plan(BaseModel):
    plan_id: str
    """Changes with the document, the published version, a replay's scope and what is at risk; not with counts."""
    version: int
    nodes: list[NodeChange]
    topics: list[TopicChange]
    replays: list[Replay]
    warnings: list[Problem]
    data_loss: list[Problem]
    """Unless this is empty, publishing needs `allow_data_loss`."""


def plan(document: dict[str, Any], parsed: ParsedPipeline, compiled: CompiledPipeline, facts: Facts) -> Plan:
    topics = list(_topic_changes(compiled, facts))
    replayed = list(replays(parsed, compiled, facts))
    losses = [*handover_losses(compiled, facts), *removal_losses(compiled, facts)]
    abandoned = list(_abandoned(compiled, facts))
    losses += (problem for problem in abandoned if problem.code == "unread_messages")
    losses += replay_losses(replayed, parsed, compiled, facts, found_empty(replayed, parsed, compiled, facts))
    refused = {(loss.code, loss.node) for loss in losses if loss.code == "cannot_rebuild"}
    at_destinations = destination_losses(replayed, parsed, compiled, facts)
    losses += (loss for loss in at_destinations if (loss.code, loss.node) not in refused)
    losses += state_losses(replayed, compiled, facts)
    losses += [*order_losses(compiled, facts), *split_state(compiled, facts)]
    order = order_notes(parsed, compiled)
    identity = [document, facts.next_version, [(loss.code, loss.node, loss.path) for loss in losses]]
    identity += _scopes(replayed, compiled)
    return Plan(
        plan_id=hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16],
        version=facts.next_version,
        nodes=[_noted(change, parsed, facts, order) for change in _node_changes(compiled, facts.published)],
        topics=topics,
        replays=replayed,
        warnings=[*warnings(parsed, compiled, facts), *(each for each in abandoned if each not in losses)],
        data_loss=losses,
    )


def _scopes(replayed: list[Replay], compiled: CompiledPipeline) -> Iterator[list[object]]:
    """Of a start in time, only that there is one: "2h" is another instant at every request."""
    for replay in replayed:
        if (rerun := compiled.nodes[replay.node].rerun) and (scope := rerun.scope):
            yield [replay.node, scope.table, scope.from_version, scope.from_time is not None]


def leaving(compiled: CompiledPipeline, published: CompiledPipeline) -> list[Topic]:
    """The published topics whose messages are no part of the new version."""
    return [topic for topic in published.topics.values() if not compiled.survives(topic)]


def handed_over(compiled: CompiledPipeline, published: CompiledPipeline) -> dict[Topic, set[int]]:
    """The topics that some readers leave while another takes them up at their end, with those that leave."""

    def readers(version: CompiledPipeline, topic: Topic) -> set[int]:
        return {node.id for node in version.readers(topic.name)}

    found = {}
    for topic in published.topics.values():
        before, after = readers(published, topic), readers(compiled, topic)
        if before - after and any(topic.name in compiled.nodes[id].starts for id in after - before):
            found[topic] = before - after
    return found


def handover_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    for topic, readers in handed_over(compiled, facts.published).items():
        known = facts.topics.get(topic.name)
        if unread := max(known.lags.get(id, 0) for id in readers) if known else 0:
            yield Problem(
                code="unread_messages",
                node=topic.node,
                path=topic.name,
                message=tr(
                    "one reader leaves {unread:,} messages unread, and its successor starts after them", unread=unread
                ),
                hint=tr("Pause the pipeline's Inputs and let its readers catch up first"),
            )


def removal_losses(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    for topic in leaving(compiled, facts.published):
        if unread := _unread(topic, facts):
            yield Problem(
                code="unread_messages",
                node=topic.node,
                path=topic.name,
                message=tr("{unread:,} unread messages go with this topic", unread=unread),
                hint=tr("Pause the pipeline's Inputs and let its readers catch up first"),
            )
    for id in facts.published.nodes:
        if id not in compiled.nodes and (count := facts.dead_letters.get(id)):
            message, hint = (
                tr("{count:,} dead letters go with this node", count=count),
                tr("Save them with `duto dead-letters --json`"),
            )
            yield Problem(code="dead_letters", node=id, message=message, hint=hint)
    for id, count in facts.redriven.items():
        if count and (
            id not in compiled.nodes or compiled.nodes[id].generation != facts.published.nodes[id].generation
        ):
            message = tr("{count:,} redriven dead letters that it has not read yet would be dropped", count=count)
            yield Problem(code="unread_redrives", node=id, message=message, hint=tr("Let the node catch up first"))


def _abandoned(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """A reader leaves a topic that stays. What it has not read is lost if no new reader takes that to its Outputs."""
    published, successions = facts.published, handed_over(compiled, facts.published)
    for name, topic in published.topics.items():
        known = facts.topics.get(name)
        if known is None or not compiled.survives(topic) or topic in successions:
            continue
        readers = {node.id for node in compiled.readers(name)}
        served = [each for id in readers - known.lags.keys() for each in _outputs(compiled, id)]
        for id, lag in known.lags.items():
            if not lag or id in readers:
                continue
            code, message = "left_unread", f"it stops reading {name} with {counted(lag, 'message')} unread"
            for output in _outputs(published, id):
                if not any(output.id == each.id or output.destination == each.destination for each in served):
                    code, message = (
                        "unread_messages",
                        tr("{message}, which never reach n{node}'s destination", message=message, node=output.id),
                    )
                    break
            yield Problem(code=code, node=id, path=name, message=message, hint=tr("Let it catch up first"))


def _outputs(version: CompiledPipeline, node: int) -> list[Node]:
    return [each for each in version.at_or_below(node) if each.destination]


def _unread(topic: Topic, facts: Facts) -> int:
    known = facts.topics.get(topic.name)
    if known is None or topic.name not in facts.published.topics:
        return 0
    return max(known.lags.values(), default=known.messages)


def _settings(topic: Topic) -> tuple[object, ...]:
    return topic.retention, topic.compact, topic.max_unread, topic.ordering


def _topic_changes(compiled: CompiledPipeline, facts: Facts) -> Iterator[TopicChange]:
    earlier = facts.published.kept | facts.published.topics
    for name, topic in compiled.topics.items():
        if name not in earlier:
            yield TopicChange(name=name, action="create")
        elif not compiled.survives(earlier[name]):
            yield TopicChange(name=name, action="recreate", unread=_unread(earlier[name], facts))
        elif _settings(topic) != _settings(earlier[name]):
            yield TopicChange(name=name, action="alter")
    for name, topic in earlier.items():
        if name not in compiled.topics and name not in compiled.kept:
            yield TopicChange(name=name, action="delete", unread=_unread(topic, facts))
        elif name in compiled.kept and name in facts.published.topics:
            yield TopicChange(name=name, action="retire", unread=_unread(topic, facts))


def _node_changes(compiled: CompiledPipeline, published: CompiledPipeline) -> Iterator[NodeChange]:
    old, new = _specs(published), _specs(compiled)
    for id in sorted(compiled.nodes | published.nodes):
        node = compiled.nodes.get(id)
        if node is None:
            yield NodeChange(id=id, type=published.nodes[id].type, action="stop", copies=0)
        elif id not in published.nodes:
            yield NodeChange(id=id, type=node.type, action="start", copies=node.min_copies)
        else:
            reasons = _reasons(old[id], new[id])
            action: Literal["restart", "stay"] = "restart" if reasons else "stay"
            yield NodeChange(id=id, type=node.type, action=action, reasons=reasons, copies=node.min_copies)


def _noted(change: NodeChange, parsed: ParsedPipeline, facts: Facts, order: dict[int, list[str]]) -> NodeChange:
    step = parsed.steps.get(change.id)
    own = step.config.notes(facts.now) if step and step.config else []
    return change.model_copy(update={"notes": own + order.get(change.id, [])})


def _specs(compiled: CompiledPipeline) -> dict[int, Spec]:
    """What each node's copies start from. A topic's id stands for its partitions, since another count makes it anew."""
    pipeline = replace(Pipeline.blank(compiled.name), id="", published=compiled)
    owned = {name: replace(topic, topic_id=str(topic.partitions)) for name, topic in desired_topics([pipeline]).items()}
    return {id: spec_of(pipeline, node, owned) for id, node in compiled.nodes.items()}


def _reasons(old: Spec, new: Spec) -> list[str]:
    changed = (name for name in Spec.__struct_fields__ if getattr(old, name) != getattr(new, name))
    return list(dict.fromkeys(_SETTINGS.get(name, name) for name in changed))
