"""Makes Kafka delete what is left of dead letters that were corrected, discarded or redriven."""

import time
from collections.abc import Mapping
from contextlib import closing

from duto_controlplane.kafka.admin import Kafka, TopicRange
from duto_controlplane.kafka.dead_letters import COMPACTION_LAG_MS, ROLL_KEY, ClosedEntry, DeadLetterReader
from duto_controlplane.pipeline import names
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.clients import deliver, scan

_CLOCK_SKEW_MS = 60_000


def clean_up_dead_letters(
    kafka: Kafka, reader: DeadLetterReader, pipeline: Pipeline, owned: Mapping[str, OwnedTopic]
) -> None:
    """Writes tombstones to the dead-letter topics. Hold the pipeline's lock, so that nothing is redriven meanwhile."""
    ids = {name: topic.topic_id for name, topic in owned.items() if topic.pipeline_id == pipeline.id and topic.topic_id}
    topics = kafka.fetch_ranges(ids)
    # A topic that Kafka did not describe would look as if all its messages were gone.
    sees_every_topic = topics.keys() == ids.keys()
    now_ms = time.time() * 1000
    for node in pipeline.published.nodes:
        if (topic := topics.get(names.dead_letter_topic(pipeline.name, node))) is None:
            continue
        keys: list[bytes] = []
        if sees_every_topic:
            redrive_topic = topics.get(pipeline.redrive_topic(node) or "")
            keys += _obsolete_keys(kafka, reader.closed(topic), topics, redrive_topic, now_ms)
        # Kafka compacts only closed segments, and closes an old segment only when another record arrives.
        replaced_at = reader.replaced_at(topic)
        if replaced_at and now_ms > replaced_at + COMPACTION_LAG_MS + _CLOCK_SKEW_MS:
            keys.append(ROLL_KEY)
        if keys:
            deliver(kafka.cluster.producer(), topic.name, [(key, None) for key in keys])


def _obsolete_keys(
    kafka: Kafka,
    closed: list[ClosedEntry],
    topics: Mapping[str, TopicRange],
    redrive_topic: TopicRange | None,
    now_ms: float,
) -> list[bytes]:
    """Returns the keys of the closed dead letters whose messages the node can never read again."""
    starts = {(topic.id, n): offsets.start for topic in topics.values() for n, offsets in topic.ranges.items()}

    def original_is_gone(entry: ClosedEntry) -> bool:
        partition, offset = entry.origin
        return partition not in starts or offset < starts[partition]

    # While a replay could read the original, the record must say that it was corrected or discarded.
    candidates = list(filter(original_is_gone, closed))
    # The record also says which redrive is current, so it stays until it is older than all of the redrive topic.
    oldest_redrive_ms = _oldest_timestamp(kafka, redrive_topic, now_ms) if candidates and redrive_topic else now_ms
    return [entry.key for entry in candidates if entry.time < oldest_redrive_ms - _CLOCK_SKEW_MS]


def _oldest_timestamp(kafka: Kafka, topic: TopicRange, now_ms: float) -> float:
    """Returns the earliest timestamp among the partitions' first records, and at most `now_ms`."""
    oldest = now_ms
    with kafka.cluster.scanner(committed=False) as scanner:
        for number, offsets in topic.ranges.items():
            with closing(scan(scanner, topic.name, {number: offsets})) as records:
                oldest = min(oldest, next((record.timestamp()[1] for record in records), now_ms))
    return oldest
