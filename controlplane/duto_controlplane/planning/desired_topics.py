"""Lists the topics that the stored pipelines need, with their Kafka settings."""

from collections.abc import Iterable, Iterator

from duto_controlplane.kafka.dead_letters import COMPACTION_LAG_MS
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.clients import DEAD_LETTER_MAX_BYTES, TOPIC_MAX_BYTES
from duto_runtime.kafka.delivery_ids import RETENTION_MS
from duto_runtime.sdk.duration import LONGEST

_MIB = 1024 * 1024
# Kafka's own retention is off. The reconciler applies the retention, because it knows what has been read.
_COMMON = {
    "message.timestamp.type": "LogAppendTime",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "max.message.bytes": str(TOPIC_MAX_BYTES),
    "cleanup.policy": "delete",
    "segment.bytes": str(128 * _MIB),
}
_SMALL_SEGMENTS = _COMMON | {"segment.bytes": str(50 * _MIB)}  # This is the least that Confluent Cloud accepts.
_BUNDLED_SMALL_SEGMENT = 16 * _MIB
_TOMBSTONE_MS = 60_566_400_000  # This is 701 days, the most that Confluent Cloud accepts.
_COMPACT = _SMALL_SEGMENTS | {"cleanup.policy": "compact"}
_FITS_DEAD_LETTERS = {"max.message.bytes": str(DEAD_LETTER_MAX_BYTES)}
_EXPIRES_IDS = {"retention.ms": str(RETENTION_MS)}  # No group reads this topic, so Kafka may expire it.
_SOON_COMPACTED = {"max.compaction.lag.ms": str(COMPACTION_LAG_MS)}


def desired_topics(pipelines: Iterable[Pipeline], largest_segment: int | None = None) -> dict[str, OwnedTopic]:
    """Returns the topics by name. `largest_segment` is for the bundled broker, which frees disk by whole segments."""
    return {
        name: OwnedTopic(
            name=name,
            pipeline_id=pipeline.id,
            pipeline=pipeline.name,
            node=node,
            partitions=partitions,
            config=_with_segment_limit(config, largest_segment) if largest_segment else config,
        )
        for pipeline in pipelines
        for name, node, partitions, config in _topics(pipeline)
    }


def internal_topics(pipeline: CompiledPipeline, node: Node) -> dict[str, dict[str, str]]:
    """Returns the settings of the node's topics other than changelogs and redrives, by name. Each has one partition."""
    topics = {}
    # An Input that listens claims a slot only if it dedupes, and answers the sender in place of writing a dead letter.
    if node.endpoint is None or node.dedupes:
        topics[names.state_topic(pipeline.name, node.id)] = _COMPACT
    if node.dedupes:
        topics[names.delivery_ids_topic(pipeline.name, node.id)] = _SMALL_SEGMENTS | _EXPIRES_IDS
    if node.endpoint is None:
        topics[names.dead_letter_topic(pipeline.name, node.id)] = _COMPACT | _FITS_DEAD_LETTERS | _SOON_COMPACTED
    if node.build:
        topics[names.build_topic(pipeline.name, node.id)] = _SMALL_SEGMENTS
    return topics


def is_same_topic(owned: OwnedTopic, wanted: OwnedTopic | None) -> bool:
    """Tells whether an existing topic can stay. If not, it must be deleted or recreated."""
    return wanted is not None and (owned.pipeline_id, owned.partitions) == (wanted.pipeline_id, wanted.partitions)


def _topics(pipeline: Pipeline) -> Iterator[tuple[str, int, int, dict[str, str]]]:
    """Yields the name, node, partition count and settings of each of the pipeline's topics."""
    for topic in pipeline.topics().values():
        yield topic.name, topic.node, topic.partitions, _data_topic_config(topic)
    for node in pipeline.published.nodes.values():
        for name, config in internal_topics(pipeline.published, node).items():
            yield name, node.id, 1, config
        if changelog := pipeline.published.changelog(node):
            yield changelog, node.id, node.state_partitions, _COMPACT
    for name, node in pipeline.redrive_topics().items():
        yield name, node.id, node.state_partitions or 1, _SMALL_SEGMENTS | _FITS_DEAD_LETTERS


def _with_segment_limit(config: dict[str, str], largest: int) -> dict[str, str]:
    """Limits the segment size, but never to less than a batch, since Kafka refuses a batch that does not fit."""
    usual = (
        _BUNDLED_SMALL_SEGMENT
        if config["segment.bytes"] == _SMALL_SEGMENTS["segment.bytes"]
        else config["segment.bytes"]
    )
    return config | {"segment.bytes": str(max(min(int(usual), largest), int(config["max.message.bytes"])))}


def _data_topic_config(topic: Topic) -> dict[str, str]:
    if not topic.compact:
        return _COMMON
    # Kafka adds the lag to the time of day, so "for ever" must not be the largest integer.
    return _COMMON | {
        "cleanup.policy": "compact",
        "min.compaction.lag.ms": str(int((topic.retention or LONGEST) * 1000)),
        "delete.retention.ms": str(_TOMBSTONE_MS),
    }
