"""From a published node to what a runner runs."""

from collections.abc import Mapping

from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.planning.desired_topics import internal_topics
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr
from duto_runtime.sdk.spec import Address, Report, Source, Spec, Target


def obstacle(pipeline: Pipeline, node: Node, owned: Mapping[str, OwnedTopic]) -> Report | None:
    """What keeps the node from running, if anything does."""
    published = pipeline.published
    topics = [*published.targets(node.id), *(published.topics[name] for name in node.sources)]
    needed = {topic.name: topic.partitions for topic in topics} | dict.fromkeys(internal_topics(published, node), 1)
    if changelog := published.changelog(node):
        needed[changelog] = node.state_partitions
    waiting = None
    for name, partitions in needed.items():
        topic = owned.get(name)
        if topic is None or (topic.pipeline_id, topic.partitions) != (pipeline.id, partitions):
            waiting = Report("starting")
        elif topic.error:
            return Report("failing", topic.error)
        elif name == changelog and topic.topic_id and not topic.intact:
            lost = tr("the node's state is lost: {name} was deleted outside Duto", name=name)
            return Report(
                "failing", tr("{lost}. Give the node a new group suffix, and it builds its state again", lost=lost)
            )
        elif topic.topic_id is None or (
            name == names.build_topic(pipeline.name, node.id) and topic.build != node.build
        ):
            waiting = Report("starting")
    return waiting


def _depth(published: CompiledPipeline, node: Node) -> int:
    depth, readers = 0, {node.id}
    while readers := {published.topics[name].node for id in readers for name in published.nodes[id].sources}:
        depth += 1
    return depth


def spec_of(pipeline: Pipeline, node: Node, owned: Mapping[str, OwnedTopic]) -> Spec:
    """With no topics `owned` yet, the spec serves only to hold the node's endpoint open."""
    ids = {name: owned[name].topic_id or "" for name in pipeline.published.topics if name in owned}
    state = owned.get(names.state_topic(pipeline.name, node.id))
    changelog = owned.get(pipeline.published.changelog(node) or "")
    # A redrive topic joins the spec once it has been made, so that trouble in making it never stops the node.
    redrives = owned.get(pipeline.redrive_topic(node.id) or "")
    if redrives and redrives.topic_id and redrives.pipeline_id == pipeline.id:
        ids[redrives.name] = redrives.topic_id
    reads = [name for name in pipeline.sources(node) if name in ids]
    total = {name for name in node.sources if pipeline.published.topics[name].ordering == "total"}
    return Spec(
        pipeline=pipeline.name,
        pipeline_id=pipeline.id,
        node=node.id,
        type=node.type,
        config=node.config,
        on_error=node.on_error,
        group=pipeline.published.group(node),
        generation=node.generation,
        reload=node.reload,
        unverified=node.unverified,
        reload_only=node.reload_only,
        hung_after=node.hung_after,
        memory=node.memory,
        depth=_depth(pipeline.published, node) if pipeline.published.targets(node.id) else 0,
        sources=[Source(name, ids[name], node.start(name, ids[name]), name in total) for name in reads],
        targets={
            topic.route: Target(topic.name, ids[topic.name], topic.compact, topic.ordering, topic.partitions)
            for topic in pipeline.published.targets(node.id)
            if topic.name in ids
        },
        state_topic=names.state_topic(pipeline.name, node.id),
        epoch_base=int(state.created_at or 0) << 30 if state else 0,
        dead_letter_topic=names.dead_letter_topic(pipeline.name, node.id),
        redrive_topic=redrives.name if redrives and redrives.name in reads else None,
        reads_origins=_reads_origins(pipeline, node),
        changelog=Target(changelog.name, changelog.topic_id or "", compact=True) if changelog else None,
        build_topic=names.build_topic(pipeline.name, node.id) if node.build else None,
        build=node.build,
        listen=Address(node.endpoint.host, node.endpoint.port) if node.endpoint else None,
    )


def _reads_origins(pipeline: Pipeline, node: Node) -> bool:
    """Whether it reads a Transform, and letters have ever been redriven to one, or to a node that is gone."""
    published = pipeline.published
    return any(published.nodes[published.topics[name].node].sources for name in node.sources) and any(
        id not in published.nodes or published.targets(id) for id in pipeline.redriven
    )
