"""Frees space when the disk is short, by deleting the oldest messages that every reader has read.

It does not wait for their retention to end.
"""

from collections.abc import Iterable, Mapping, Sequence

import structlog
from confluent_kafka import TopicPartition

from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.disk.segments import Segment, list_segments
from duto_controlplane.kafka.admin import TIMEOUT, Kafka, TopicAndPartition
from duto_controlplane.kafka.external_readers import external_readers
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_i18n import tr

log = structlog.get_logger()


class EarlyTrimmer:
    """Deletes as many read segments as are needed to end a shortage, and records an event for each topic."""

    def __init__(self, gauge: DiskGauge, store: Store, kafka: Kafka, locks: PipelineLocks) -> None:
        self._gauge = gauge
        self._store = store
        self._kafka = kafka
        self._locks = locks
        self._reported: set[str] = set()
        """The ids of the topics that have had their event in this shortage."""

    def step(self, pipelines: Sequence[Pipeline]) -> None:
        if not self._gauge.short:
            self._reported.clear()
            return
        # How far a medallion project has read is not known here, so its topics keep their retention.
        projects = Medallions(self._store).all()
        medallion_sources = {name for project in projects if project.published for name in project.published.topics}
        owned = OwnedResources(self._store).topics()
        topics = fetch_offsets(self._kafka, pipelines, owned, trimmable_topics(pipelines) - medallion_sources)
        starts = oldest_read_segments(list_segments(self._gauge.folder), topics, self._gauge.bytes_to_free)
        for pipeline in pipelines:
            its_starts = {(name, n): start for (name, n), start in starts.items() if name in pipeline.published.topics}
            if its_starts:
                self._trim(pipeline, its_starts)

    def _trim(self, cached: Pipeline, starts: Mapping[TopicAndPartition, int]) -> None:
        """Deletes the records before `starts`. Like retention, it holds the pipeline's lock."""
        with self._locks.if_free(cached.name) as free:
            pipeline = Pipelines(self._store).find(cached.name) if free else None
            # A version published since `starts` were chosen may have new readers, or may replay.
            if pipeline is None or (pipeline.id, pipeline.version) != (cached.id, cached.version):
                return
            owned = OwnedResources(self._store)
            names = {name for name, _ in starts}
            topics = fetch_offsets(self._kafka, [pipeline], owned.topics(pipeline.name), names, verify=True)
            owned.note_early_trim(topics.keys())
            request = []
            for name, topic in topics.items():
                self._report(pipeline, name, topic.retained.id)
                for number, first_unread in topic.read_by_all().items():
                    if (name, number) in starts:
                        # A verified position may be lower than the one that `starts` was chosen by.
                        request.append(TopicPartition(name, number, min(first_unread, starts[name, number])))
            if request:
                for future in self._kafka.admin.delete_records(request, request_timeout=TIMEOUT).values():
                    future.result()

    def _report(self, pipeline: Pipeline, topic: str, topic_id: str) -> None:
        if topic_id in self._reported:
            return
        reason = tr(
            "Kafka's disk is short of space, so the oldest messages of {topic} that every reader has read are "
            "deleted before their retention ends. A replay no longer brings them back",
            topic=topic,
        )
        log.warning(reason, pipeline=pipeline.name)
        node = pipeline.published.topics[topic].node
        Events(self._store).record(pipeline.id, node, "disk", reason, state="trimmed", topic=topic)
        self._reported.add(topic_id)


def trimmable_topics(pipelines: Sequence[Pipeline]) -> set[str]:
    """Returns the topics whose messages may be deleted early, once they are read."""
    return {
        name
        for pipeline in pipelines
        for name, topic in pipeline.published.topics.items()
        if topic.retention  # Otherwise it is to be kept for ever.
        and not topic.compact  # A compacted topic keeps the last message of each key.
        and pipeline.published.readers(name)  # With no reader, messages would count as read although nobody has.
        and not external_readers(pipelines, name)  # Another pipeline's position is not checked here.
    }


def oldest_read_segments(
    segments: Iterable[Segment], topics: Mapping[str, TopicOffsets], bytes_to_free: int
) -> dict[TopicAndPartition, int]:
    """Returns new start offsets that free this many bytes, or as many as possible. Only whole segments free any."""
    first_unread = {(name, n): offset for name, topic in topics.items() for n, offset in topic.read_by_all().items()}
    candidates = []
    for modified_at, size, partition, end in segments:
        if partition is None:  # Kafka is already deleting it.
            bytes_to_free -= size
            continue
        if end is None:  # It is the partition's newest, which Kafka never deletes.
            continue
        if end > first_unread.get(partition, 0):  # Some reader still needs it, or its topic may not be trimmed.
            continue
        name, number = partition
        if end <= topics[name].retained.ranges[number].start:  # It is already trimmed, and Kafka will delete it.
            bytes_to_free -= size
        else:
            candidates.append((modified_at, end, partition, size))
    starts: dict[TopicAndPartition, int] = {}
    for _, end, partition, size in sorted(candidates):
        if bytes_to_free <= 0:
            break
        starts[partition] = max(end, starts.get(partition, 0))
        bytes_to_free -= size
    return starts
