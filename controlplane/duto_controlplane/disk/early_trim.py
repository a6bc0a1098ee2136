"""Freeing a short disk: deleting what every reader has read before its retention ends, oldest first."""

from collections.abc import Iterable, Mapping, Sequence

import structlog
from confluent_kafka import TopicPartition

from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.disk.segments import Segment, segments
from duto_controlplane.kafka.admin import TIMEOUT, Kafka, Place
from duto_controlplane.kafka.external_readers import followers
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_i18n import tr

log = structlog.get_logger()


class Relief:
    def __init__(self, gauge: DiskGauge, store: Store, kafka: Kafka, locks: PipelineLocks) -> None:
        self._gauge = gauge
        self._store = store
        self._kafka = kafka
        self._locks = locks
        self._told: set[str] = set()
        """The ids of the topics that have had their event in this shortage."""

    def step(self, pipelines: Sequence[Pipeline]) -> None:
        if not self._gauge.short:
            self._told.clear()
            return
        sources = {name for each in Medallions(self._store).all() if each.published for name in each.published.topics}
        topics = fetch_offsets(
            self._kafka, pipelines, OwnedResources(self._store).topics(), expendable(pipelines) - sources
        )
        cuts = oldest_read(segments(self._gauge.folder), topics, self._gauge.lacking)
        for pipeline in pipelines:
            if own := {place: cut for place, cut in cuts.items() if place[0] in pipeline.published.topics}:
                self._cut(pipeline, own)

    def _cut(self, surveyed: Pipeline, cuts: Mapping[Place, int]) -> None:
        """Under the pipeline's lock, as for retention, and only if nothing was published since the survey."""
        with self._locks.if_free(surveyed.name) as free:
            pipeline = Pipelines(self._store).find(surveyed.name) if free else None
            if pipeline is None or (pipeline.id, pipeline.version) != (surveyed.id, surveyed.version):
                return
            names = {name for name, _ in cuts}
            topics = fetch_offsets(
                self._kafka, [pipeline], OwnedResources(self._store).topics(pipeline.name), names, prove=True
            )
            OwnedResources(self._store).note_early_trim(topics.keys())
            doomed = []
            for name, topic in topics.items():
                self._tell(pipeline, name, topic.extent.id)
                ends = topic.read_by_all().items()
                doomed += [TopicPartition(name, n, min(end, cuts[name, n])) for n, end in ends if (name, n) in cuts]
            for future in self._kafka.admin.delete_records(doomed, request_timeout=TIMEOUT).values() if doomed else ():
                future.result()

    def _tell(self, pipeline: Pipeline, topic: str, topic_id: str) -> None:
        if topic_id in self._told:
            return
        reason = tr(
            "Kafka's disk is short, so the oldest messages of {topic} that every reader has read are "
            "deleted before their retention ends. A replay no longer brings them back",
            topic=topic,
        )
        log.warning(reason, pipeline=pipeline.name)
        node = pipeline.published.topics[topic].node
        Events(self._store).record(pipeline.id, node, "disk", reason, state="trimmed", topic=topic)
        self._told.add(topic_id)


def expendable(pipelines: Sequence[Pipeline]) -> set[str]:
    """The topics that expire, and that only their own pipeline reads."""
    return {
        name
        for pipeline in pipelines
        for name, topic in pipeline.published.topics.items()
        if topic.retention and not topic.compact and pipeline.published.readers(name)
        if not followers(pipelines, name)
    }


def oldest_read(found: Iterable[Segment], topics: Mapping[str, TopicOffsets], lacking: int) -> dict[Place, int]:
    """New first offsets that free `lacking` bytes, or as many as can be. Only whole segments free any."""
    read = {(name, number): end for name, topic in topics.items() for number, end in topic.read_by_all().items()}
    candidates = []
    for written, size, place, end in found:
        if place is None:
            lacking -= size
        elif end is not None and end <= read.get(place, 0):
            if end <= topics[place[0]].extent.spans[place[1]].start:
                lacking -= size
            else:
                candidates.append((written, end, place, size))
    cuts: dict[Place, int] = {}
    for _, end, place, size in sorted(candidates):
        if lacking <= 0:
            break
        cuts[place] = max(end, cuts.get(place, 0))
        lacking -= size
    return cuts
