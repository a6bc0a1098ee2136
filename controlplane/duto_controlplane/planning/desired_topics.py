"""The topics that the store asks for, with their Kafka settings."""

from collections.abc import Iterable, Iterator

from duto_controlplane.kafka.dead_letters import COMPACTION_LAG_MS
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.clients import DEAD_LETTER_MAX_BYTES, TOPIC_MAX_BYTES
from duto_runtime.sdk.duration import LONGEST

_MIB = 1024 * 1024
_COMMON = {
    "message.timestamp.type": "LogAppendTime",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "max.message.bytes": str(TOPIC_MAX_BYTES),
    "cleanup.policy": "delete",
    "segment.bytes": str(128 * _MIB),
}
_SMALL = _COMMON | {"segment.bytes": str(50 * _MIB)}  # the least that Confluent Cloud takes
_BUNDLED_SMALL_SEGMENT = 16 * _MIB
_TOMBSTONE_MS = 60_566_400_000  # 701 days, the most that Confluent Cloud takes
_COMPACT = _SMALL | {"cleanup.policy": "compact"}
_ROOMY = {"max.message.bytes": str(DEAD_LETTER_MAX_BYTES)}
_SOON_COMPACTED = {"max.compaction.lag.ms": str(COMPACTION_LAG_MS)}


def desired_topics(pipelines: Iterable[Pipeline], largest_segment: int | None = None) -> dict[str, OwnedTopic]:
    """`largest_segment` is for the bundled broker: Kafka frees its disk only by whole segments."""
    return {
        name: OwnedTopic(
            name=name,
            pipeline_id=pipeline.id,
            pipeline=pipeline.name,
            node=node,
            partitions=partitions,
            config=_with_segments(config, largest_segment) if largest_segment else config,
        )
        for pipeline in pipelines
        for name, node, partitions, config in _topics(pipeline)
    }


def internal_topics(pipeline: CompiledPipeline, node: Node) -> dict[str, dict[str, str]]:
    """An Input that listens keeps no state, and answers the sender in place of a dead letter."""
    topics = {}
    if node.endpoint is None:
        topics[names.state_topic(pipeline.name, node.id)] = _COMPACT
        topics[names.dead_letter_topic(pipeline.name, node.id)] = _COMPACT | _ROOMY | _SOON_COMPACTED
    if node.build:
        topics[names.build_topic(pipeline.name, node.id)] = _SMALL
    return topics


def is_same_topic(owned: OwnedTopic, wanted: OwnedTopic | None) -> bool:
    """Otherwise it has to go: it is not wanted, or wanted anew."""
    return wanted is not None and (owned.pipeline_id, owned.partitions) == (wanted.pipeline_id, wanted.partitions)


def _topics(pipeline: Pipeline) -> Iterator[tuple[str, int, int, dict[str, str]]]:
    for topic in pipeline.topics().values():
        yield topic.name, topic.node, topic.partitions, _config(topic)
    for node in pipeline.published.nodes.values():
        for name, config in internal_topics(pipeline.published, node).items():
            yield name, node.id, 1, config
        if changelog := pipeline.published.changelog(node):
            yield changelog, node.id, node.state_partitions, _COMPACT
    for name, node in pipeline.redrive_topics().items():
        yield name, node.id, node.state_partitions or 1, _SMALL | _ROOMY


def _with_segments(config: dict[str, str], largest: int) -> dict[str, str]:
    """Kafka refuses a batch that is larger than a segment."""
    usual = _BUNDLED_SMALL_SEGMENT if config["segment.bytes"] == _SMALL["segment.bytes"] else config["segment.bytes"]
    return config | {"segment.bytes": str(max(min(int(usual), largest), int(config["max.message.bytes"])))}


def _config(topic: Topic) -> dict[str, str]:
    if not topic.compact:
        return _COMMON
    # Kafka adds the lag to the time of day, so "for ever" must not be the largest integer.
    return _COMMON | {
        "cleanup.policy": "compact",
        "min.compaction.lag.ms": str(int((topic.retention or LONGEST) * 1000)),
        "delete.retention.ms": str(_TOMBSTONE_MS),
    }
