"""Turns a published node into the spec that its copies run, and tells when they cannot run yet."""

from collections.abc import Mapping

from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.planning.desired_topics import internal_topics
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr
from duto_runtime.sdk.spec import Address, Report, Source, Spec, Target


def blocking_report(pipeline: Pipeline, node: Node, owned: Mapping[str, OwnedTopic]) -> Report | None:
    """Returns the status of a node whose topics are not ready, or None if it can run. A failure comes first."""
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
            error = tr(
                "the node's state is lost: {topic} was deleted outside Duto. "
                "Give the node a new group suffix, and it builds its state again",
                topic=name,
            )
            return Report("failing", error)
        else:
            is_created = topic.topic_id is not None
            awaits_executable = name == names.build_topic(pipeline.name, node.id) and topic.build != node.build
            if not is_created or awaits_executable:
                waiting = Report("starting")
    return waiting


def _depth(published: CompiledPipeline, node: Node) -> int:
    """Returns the most nodes that a message passes before it reaches this one."""
    depth, level = 0, {node.id}
    while level := {published.topics[name].node for id in level for name in published.nodes[id].sources}:
        depth += 1
    return depth


def build_spec(pipeline: Pipeline, node: Node, owned: Mapping[str, OwnedTopic]) -> Spec:
    """Returns the spec of the node's copies. Before its topics exist, the spec only holds its endpoint open."""
    topic_ids = {name: owned[name].topic_id or "" for name in pipeline.published.topics if name in owned}
    state = owned.get(names.state_topic(pipeline.name, node.id))
    changelog = owned.get(pipeline.published.changelog(node) or "")
    ids = owned.get(names.delivery_ids_topic(pipeline.name, node.id)) if node.dedupes else None
    # A redrive topic joins the spec once it exists, so that a failure to create it never stops the node.
    redrive = owned.get(pipeline.redrive_topic(node.id) or "")
    if redrive and redrive.topic_id and redrive.pipeline_id == pipeline.id:
        topic_ids[redrive.name] = redrive.topic_id
    sources = [name for name in pipeline.sources(node) if name in topic_ids]
    total_order = {name for name in node.sources if pipeline.published.topics[name].ordering == "total"}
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
        sources=[
            Source(name, topic_ids[name], node.start(name, topic_ids[name]), name in total_order) for name in sources
        ],
        targets={
            topic.route: Target(topic.name, topic_ids[topic.name], topic.compact, topic.ordering, topic.partitions)
            for topic in pipeline.published.targets(node.id)
            if topic.name in topic_ids
        },
        state_topic=names.state_topic(pipeline.name, node.id),
        epoch_base=int(state.created_at or 0) << 30 if state else 0,
        dead_letter_topic=names.dead_letter_topic(pipeline.name, node.id),
        redrive_topic=redrive.name if redrive and redrive.name in sources else None,
        reads_origins=_reads_origins(pipeline, node),
        changelog=Target(changelog.name, changelog.topic_id or "", compact=True) if changelog else None,
        delivery_ids=Target(ids.name, ids.topic_id or "") if ids else None,
        build_topic=names.build_topic(pipeline.name, node.id) if node.build else None,
        build=node.build,
        listen=Address(node.endpoint.host, node.endpoint.port) if node.endpoint else None,
    )


def _reads_origins(pipeline: Pipeline, node: Node) -> bool:
    """Tells whether the node's sources may hold messages that a Transform made of redriven dead letters."""
    published = pipeline.published
    reads_transform = any(published.writer(name).sources for name in node.sources)
    # A node that has been removed since its redrive may have been a Transform.
    transform_was_redriven = any(id not in published.nodes or published.targets(id) for id in pipeline.redriven)
    return reads_transform and transform_was_redriven
