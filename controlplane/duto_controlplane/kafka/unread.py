"""How near each reader's backlog is to its topic's `max_unread`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from confluent_kafka import Consumer
from pydantic import ByteSize

from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.kafka.backlog import Backlog
from duto_controlplane.kafka.offsets import TopicOffsets, fetch_offsets
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr

_WARNING_SHARE = 0.5
_READ_SECONDS = 0.5
"""Of one look, for all topics."""


class UnreadSizes:
    """The reconciler weighs the topics that have a limit, and status reads what it found."""

    def __init__(self) -> None:
        self.warnings: dict[tuple[str, int], str] = {}
        """By pipeline id and reading node."""
        self.bytes: dict[str, int] = {}
        """By topic, what some reader has not read."""
        self._backlogs: dict[str, Backlog] = {}

    def look(self, kafka: Kafka, pipelines: Sequence[Pipeline], owned: Mapping[str, OwnedTopic]) -> bool:
        """False if time ran out before all was weighed."""
        limits = size_limits(pipelines)
        topics = fetch_offsets(kafka, pipelines, owned, limits)
        # Least recently weighed first, so that one large backlog starves no other.
        ranks = {id: rank for rank, id in enumerate(self._backlogs)}
        turns = sorted(topics.values(), key=lambda topic: ranks.get(topic.extent.id, -1))
        self._backlogs = {topic.extent.id: self._backlog(topic, limits[topic.extent.name]) for topic in turns}
        finished = self._weigh(kafka, turns)
        self.bytes = {name: self._backlogs[topic.extent.id].bytes() for name, topic in topics.items()}
        self.warnings = {
            (owned[name].pipeline_id, node): _warning(name, unread, limits[name])
            for name, topic in topics.items()
            for node, starts in topic.readers.items()
            if (unread := self._backlogs[topic.extent.id].bytes(starts)) >= limits[name] * _WARNING_SHARE
        }
        return finished

    def excess(self, topic: TopicOffsets, limit: int | None) -> dict[int, int]:
        """By partition, the offset before which even unread messages may go, once they are old enough."""
        return self._backlog(topic, limit).excess() if limit else {}

    def _backlog(self, topic: TopicOffsets, limit: int) -> Backlog:
        backlog = self._backlogs.get(topic.extent.id)
        if backlog is None or backlog.limit != limit:
            backlog = Backlog(limit)
        backlog.begin_at(topic.read_by_all())
        return backlog

    def _weigh(self, kafka: Kafka, topics: Sequence[TopicOffsets]) -> bool:
        deadline = time.monotonic() + _READ_SECONDS
        scanner: Consumer | None = None
        with ExitStack() as cleanup:
            for extent in (topic.extent for topic in topics):
                if self._backlogs[extent.id].unweighed(extent):
                    backlog = self._backlogs[extent.id] = self._backlogs.pop(extent.id)
                    scanner = cleanup.enter_context(kafka.cluster.scanner()) if scanner is None else scanner
                    backlog.weigh(scanner, extent, deadline)
                    if time.monotonic() > deadline:
                        return False
        return True


def size_limits(pipelines: Sequence[Pipeline]) -> dict[str, int]:
    return {
        name: topic.max_unread
        for pipeline in pipelines
        for name, topic in pipeline.published.topics.items()
        if topic.max_unread and topic.retention and not topic.compact
    }


def _warning(topic: str, unread: int, limit: int) -> str:
    used, most = (ByteSize(size).human_readable() for size in (unread, limit))
    return tr(
        "{used} of {topic} is unread, and past its max_unread of {most} the messages older than its "
        "retention are dropped. Let this node catch up, or raise the limit",
        used=used,
        topic=topic,
        most=most,
    )
