"""Builds the status of each topic: its messages, and the lag of its readers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.message_counts import MessageCounter
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets, read_ahead
from duto_controlplane.pipeline.counts import is_exact
from duto_controlplane.status import COUNT_SECONDS
from duto_controlplane.status.models import GroupLag, PartitionLag, PartitionStatus, TopicDetail, TopicStatus
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipelines


@dataclass(frozen=True, kw_only=True)
class TopicStatusService:
    """Builds the status of topics, as the API gives it."""

    pipelines: Pipelines
    kafka: Kafka
    counter: MessageCounter

    def for_topics(self, topics: Sequence[OwnedTopic]) -> list[TopicStatus]:
        """Returns the status of each of these topics that Kafka has."""
        return self._fetch_statuses(topics)[0]

    def detail(self, topic: OwnedTopic) -> TopicDetail | None:
        """Returns the topic's status with that of each partition, or None if Kafka does not have the topic."""
        statuses, offsets = self._fetch_statuses([topic])
        if not statuses:
            return None
        status, whole = statuses[0], offsets[topic.name]
        partitions = []
        with kafka_errors(), self.counter.counting(COUNT_SECONDS) as counting:
            for number, retained in whole.retained.ranges.items():
                partition = replace(whole, retained=replace(whole.retained, ranges={number: retained}))
                lags = partition.lags(counting)
                messages, exact = partition.messages(counting)
                groups = [
                    PartitionLag(
                        group=group.name,
                        offset=partition.position(group.node)[number],
                        lag=lags[group.node],
                        lag_exact=is_exact(lags[group.node]),
                    )
                    for group in status.groups
                ]
                partitions.append(
                    PartitionStatus(
                        partition=number,
                        start=retained.start,
                        end=retained.stop,
                        messages=messages,
                        exact=exact,
                        groups=groups,
                    )
                )
        return TopicDetail(**dict(status), by_partition=partitions)

    def _fetch_statuses(self, topics: Sequence[OwnedTopic]) -> tuple[list[TopicStatus], dict[str, TopicOffsets]]:
        pipelines = {pipeline.id: pipeline for pipeline in self.pipelines.all()}
        owned = {topic.name: topic for topic in topics}
        with kafka_errors():
            offsets = fetch_offsets(self.kafka, list(pipelines.values()), owned, owned)
            with self.counter.counting(COUNT_SECONDS) as counting:
                read_ahead(counting, offsets.values())
                counting.read_ahead((topic.retained, {}) for topic in offsets.values() if not topic.gapless)
                lags = {name: topic.lags(counting) for name, topic in offsets.items()}
                messages = {name: topic.messages(counting) for name, topic in offsets.items()}
        statuses = []
        for topic in (topic for topic in topics if topic.name in offsets):
            pipeline = pipelines[topic.pipeline_id]
            published, declared = pipeline.published, pipeline.topics().get(topic.name)
            statuses.append(
                TopicStatus(
                    name=topic.name,
                    pipeline=topic.pipeline,
                    node=topic.node,
                    partitions=len(offsets[topic.name].retained.ranges),
                    messages=messages[topic.name][0],
                    exact=messages[topic.name][1],
                    published=declared is None or topic.name in published.topics,
                    retention_seconds=declared.retention if declared else None,
                    compact=topic.config["cleanup.policy"] == "compact",
                    groups=[
                        GroupLag(
                            name=published.group(published.nodes[id]) or "", node=id, lag=lag, lag_exact=is_exact(lag)
                        )
                        for id, lag in sorted(lags[topic.name].items())
                    ],
                )
            )
        return statuses, offsets
