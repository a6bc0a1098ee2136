"""Enforces retention, by deleting records from the start of each topic.

A message is deleted when it is older than its topic's retention, and either every published reader has read it or it
lies beyond the topic's `max_unread`.
"""

import time
from collections.abc import Mapping, Sequence

import structlog
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from duto_controlplane.kafka.admin import TIMEOUT, Kafka, TopicAndPartition
from duto_controlplane.kafka.external_readers import external_readers, next_offsets
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets
from duto_controlplane.kafka.unread import UnreadSizes, unread_limits
from duto_controlplane.store.events import Events
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import trn

log = structlog.get_logger()

_StartOffsets = dict[TopicAndPartition, int]
"""For each partition, the offset before which every record is to be deleted."""


def retention_seconds(pipeline: Pipeline) -> dict[str, float]:
    """Returns the retention of each topic that is trimmed."""
    topics = pipeline.published.retired_topics | pipeline.published.topics
    finite = {name: topic.retention for name, topic in topics.items() if topic.retention}
    retentions = {name: seconds for name, seconds in finite.items() if not topics[name].compact}
    # A redriven message can supersede an older dead letter, so it is kept as long as the node's sources are.
    for name, node in pipeline.redrive_topics().items():
        if all(source in finite for source in node.sources):
            retentions[name] = max(finite[source] for source in node.sources)
    return retentions


def trim_interval(pipeline: Pipeline) -> float:
    """Returns the seconds between trims: a tenth of the shortest retention, between 1 second and 5 minutes."""
    shortest = min(retention_seconds(pipeline).values(), default=3600)
    return min(max(shortest / 10, 1), 300)


class Trimmer:
    """Deletes a pipeline's expired messages, and records an event if any of them was unread."""

    def __init__(self, kafka: Kafka, sizes: UnreadSizes, events: Events) -> None:
        self._kafka = kafka
        self._sizes = sizes
        self._events = events

    def trim(self, pipeline: Pipeline, owned: Mapping[str, OwnedTopic], others: Sequence[Pipeline]) -> None:
        """Trims the pipeline's topics. `others` are the pipelines whose Kafka Inputs may read them."""
        topics = fetch_offsets(self._kafka, [pipeline], owned, retention_seconds(pipeline), verify=True)
        starts = self._new_start_offsets(pipeline, topics)
        starts = self._wait_for_external_readers(pipeline, topics, starts, others)
        if not starts:
            return
        self._report_losses(pipeline, topics, starts)
        request = [TopicPartition(*partition, start) for partition, start in starts.items()]
        for future in self._kafka.admin.delete_records(request, request_timeout=TIMEOUT).values():
            future.result()

    def _new_start_offsets(self, pipeline: Pipeline, topics: Mapping[str, TopicOffsets]) -> _StartOffsets:
        """Returns the offsets before which messages are both no longer needed and old enough."""
        retentions, limits, now = retention_seconds(pipeline), unread_limits([pipeline]), time.time()
        first_needed: _StartOffsets = {}
        for name, topic in topics.items():
            read_by_all = topic.read_by_all()
            beyond_max_unread = self._sizes.excess(topic, limits.get(name))
            first_needed |= {(name, number): offset for number, offset in (read_by_all | beyond_max_unread).items()}
        first_needed = _after_log_start(first_needed, topics)
        cutoffs = {
            (name, number): OffsetSpec.for_timestamp(max(0, int((now - retentions[name]) * 1000)))
            for name, number in first_needed
        }
        starts = {}
        for partition, first_unexpired in self._kafka.offsets(cutoffs).items():
            all_expired = first_unexpired < 0  # Kafka answers -1 if no message is new enough.
            needed = first_needed[partition]
            starts[partition] = needed if all_expired else min(first_unexpired, needed)
        return _after_log_start(starts, topics)

    def _wait_for_external_readers(
        self, pipeline: Pipeline, topics: Mapping[str, TopicOffsets], starts: _StartOffsets, others: Sequence[Pipeline]
    ) -> _StartOffsets:
        """Lowers the offsets, so as to keep what the Kafka Inputs of other pipelines have not read."""
        # A topic with `max_unread` does not wait for them.
        waiting = {name for name, _ in starts} - unread_limits([pipeline]).keys()
        for name in waiting:
            for owner, node in external_readers(others, name):
                read = next_offsets(self._kafka, owner, node, name, topics[name].retained.id)
                starts = starts | {
                    (topic, number): min(start, read.get(number, 0))
                    for (topic, number), start in starts.items()
                    if topic == name
                }
        return _after_log_start(starts, topics)

    def _report_losses(self, pipeline: Pipeline, topics: Mapping[str, TopicOffsets], starts: _StartOffsets) -> None:
        """Records an event for each reader that is about to lose unread messages."""
        for name, topic in topics.items():
            for node in topic.readers:
                positions = topic.position(node).items()
                if lost := sum(max(0, starts.get((name, number), 0) - position) for number, position in positions):
                    reason = trn(
                        "{count:,} unread offset of {topic} was older than its retention and past its max_unread",
                        "{count:,} unread offsets of {topic} were older than its retention and past its max_unread",
                        lost,
                        topic=name,
                    )
                    log.error(reason, pipeline=pipeline.name, node=node)
                    self._events.record(pipeline.id, node, "dropped", reason, topic=name, offsets=lost)


def _after_log_start(starts: _StartOffsets, topics: Mapping[str, TopicOffsets]) -> _StartOffsets:
    """Leaves out the partitions that already start at or after the given offset."""
    return {
        (name, number): start
        for (name, number), start in starts.items()
        if start > topics[name].retained.ranges[number].start
    }
