"""Retention: deleting what is old enough, and is read by every published reader or beyond `max_unread`."""

import time
from collections.abc import Mapping, Sequence

import structlog
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from duto_controlplane.kafka.admin import TIMEOUT, Kafka, Place
from duto_controlplane.kafka.external_readers import followers, next_offsets
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets
from duto_controlplane.kafka.unread import UnreadSizes, size_limits
from duto_controlplane.store.events import Events
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr

log = structlog.get_logger()


def retentions(pipeline: Pipeline) -> dict[str, float]:
    """Seconds, for each topic that is trimmed."""
    topics = pipeline.published.kept | pipeline.published.topics
    seconds = {name: topic.retention for name, topic in topics.items() if topic.retention}
    # What was redriven counts in the verdict on older letters, so it is kept as long as the node's sources are.
    return {name: each for name, each in seconds.items() if not topics[name].compact} | {
        name: max(seconds[source] for source in node.sources)
        for name, node in pipeline.redrive_topics().items()
        if seconds.keys() >= set(node.sources)
    }


def trim_interval(pipeline: Pipeline) -> float:
    return min(max(min(retentions(pipeline).values(), default=3600) / 10, 1), 300)


class Trimmer:
    def __init__(self, kafka: Kafka, sizes: UnreadSizes, events: Events) -> None:
        self._kafka = kafka
        self._sizes = sizes
        self._events = events

    def trim(self, pipeline: Pipeline, owned: Mapping[str, OwnedTopic], others: Sequence[Pipeline]) -> None:
        topics = fetch_offsets(self._kafka, [pipeline], owned, retentions(pipeline), prove=True)
        if not (cuts := self._read_by_followers(pipeline, topics, self._cuts(pipeline, topics), others)):
            return
        self._report_losses(pipeline, topics, cuts)
        doomed = [TopicPartition(*place, cut) for place, cut in cuts.items()]
        for future in self._kafka.admin.delete_records(doomed, request_timeout=TIMEOUT).values():
            future.result()

    def _cuts(self, pipeline: Pipeline, topics: Mapping[str, TopicOffsets]) -> dict[Place, int]:
        """The new first offset of each partition that has something to give up."""
        kept_for, limits, now = retentions(pipeline), size_limits([pipeline]), time.time()
        spare = {
            (name, number): end
            for name, topic in topics.items()
            for number, end in (topic.read_by_all() | self._sizes.excess(topic, limits.get(name))).items()
            if end > topic.extent.spans[number].start
        }
        cutoffs = {at: OffsetSpec.for_timestamp(max(0, int((now - kept_for[at[0]]) * 1000))) for at in spare}
        # Where no message is young enough, Kafka answers -1.
        cuts = {
            at: spare[at] if young < 0 else min(young, spare[at]) for at, young in self._kafka.offsets(cutoffs).items()
        }
        return {at: cut for at, cut in cuts.items() if cut > topics[at[0]].extent.spans[at[1]].start}

    def _read_by_followers(
        self, pipeline: Pipeline, topics: Mapping[str, TopicOffsets], cuts: dict[Place, int], others: Sequence[Pipeline]
    ) -> dict[Place, int]:
        """The cuts, short of what other pipelines' Kafka Inputs have yet to read. `max_unread` waits for none."""
        for name in {name for name, _ in cuts} - size_limits([pipeline]).keys():
            for owner, node in followers(others, name):
                read = next_offsets(self._kafka, owner, node, name, topics[name].extent.id)
                cuts = cuts | {at: min(cut, read.get(at[1], 0)) for at, cut in cuts.items() if at[0] == name}
        return {at: cut for at, cut in cuts.items() if cut > topics[at[0]].extent.spans[at[1]].start}

    def _report_losses(self, pipeline: Pipeline, topics: Mapping[str, TopicOffsets], cuts: Mapping[Place, int]) -> None:
        for name, topic in topics.items():
            for node, starts in topic.readers.items():
                unread = {number: max(span.start, starts[number]) for number, span in topic.extent.spans.items()}
                if lost := sum(max(0, cuts.get((name, number), 0) - start) for number, start in unread.items()):
                    reason = tr(
                        "{lost:,} unread offsets of {name} were older than its retention and past its max_unread",
                        lost=lost,
                        name=name,
                    )
                    log.error(reason, pipeline=pipeline.name, node=node)
                    self._events.record(pipeline.id, node, "dropped", reason, topic=name, offsets=lost)
