"""Measures how close each reader's backlog is to its topic's `max_unread`."""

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

_WARNING_RATIO = 0.5
"""A reader gets a warning when its backlog reaches this part of the limit."""
_READ_SECONDS = 0.5
"""The time allowed for one refresh of every topic."""


class UnreadSizes:
    """The unread bytes of the topics that have a limit. The reconciler refreshes them, and statuses read them."""

    def __init__(self) -> None:
        self.warnings: dict[tuple[str, int], str] = {}
        """The warnings, by pipeline id and reading node."""
        self.bytes: dict[str, int] = {}
        """For each topic, the size of the messages that some reader has not read."""
        self._backlogs: dict[str, Backlog] = {}
        """The backlogs by topic id, with the most recently measured last."""

    def refresh(self, kafka: Kafka, pipelines: Sequence[Pipeline], owned: Mapping[str, OwnedTopic]) -> bool:
        """Measures the new messages. Returns False if the time ran out first."""
        limits = unread_limits(pipelines)
        topics = fetch_offsets(kafka, pipelines, owned, limits)
        # The least recently measured topic goes first, so that one large backlog starves no other.
        ranks = {id: rank for rank, id in enumerate(self._backlogs)}
        ordered = sorted(topics.values(), key=lambda topic: ranks.get(topic.retained.id, -1))
        self._backlogs = {topic.retained.id: self._backlog(topic, limits[topic.retained.name]) for topic in ordered}
        finished = self._measure(kafka, ordered)
        self.bytes = {name: self._backlogs[topic.retained.id].bytes() for name, topic in topics.items()}
        warnings = {}
        for name, topic in topics.items():
            for node, starts in topic.readers.items():
                unread = self._backlogs[topic.retained.id].bytes(starts)
                if unread >= limits[name] * _WARNING_RATIO:
                    warnings[owned[name].pipeline_id, node] = _warning(name, unread, limits[name])
        self.warnings = warnings
        return finished

    def excess(self, topic: TopicOffsets, limit: int | None) -> dict[int, int]:
        """Returns, for each partition, the offset before which even unread messages may be deleted once old enough."""
        return self._backlog(topic, limit).excess() if limit else {}

    def _backlog(self, topic: TopicOffsets, limit: int) -> Backlog:
        """Returns the topic's backlog, without what every reader has read by now."""
        backlog = self._backlogs.get(topic.retained.id)
        if backlog is None or backlog.limit != limit:
            backlog = Backlog(limit)
        backlog.begin_at(topic.read_by_all())
        return backlog

    def _measure(self, kafka: Kafka, topics: Sequence[TopicOffsets]) -> bool:
        deadline = time.monotonic() + _READ_SECONDS
        scanner: Consumer | None = None
        with ExitStack() as cleanup:
            for retained in (topic.retained for topic in topics):
                if self._backlogs[retained.id].unmeasured(retained):
                    # Inserting it again makes it the most recently measured.
                    backlog = self._backlogs[retained.id] = self._backlogs.pop(retained.id)
                    scanner = cleanup.enter_context(kafka.cluster.scanner()) if scanner is None else scanner
                    backlog.measure(scanner, retained, deadline)
                    if time.monotonic() > deadline:
                        return False
        return True


def unread_limits(pipelines: Sequence[Pipeline]) -> dict[str, int]:
    """Returns the `max_unread` of each topic in which unread messages may be deleted."""
    return {
        name: topic.max_unread
        for pipeline in pipelines
        for name, topic in pipeline.published.topics.items()
        if topic.max_unread  # Without a limit, unread messages wait for their reader.
        and topic.retention  # Only messages older than the retention are ever deleted.
        and not topic.compact  # A compacted topic is never trimmed.
    }


def _warning(topic: str, unread: int, limit: int) -> str:
    return tr(
        "{size} of {topic} is unread. Above its max_unread of {limit}, messages older than its "
        "retention are dropped. Let this node catch up, or raise the limit",
        size=ByteSize(unread).human_readable(),
        topic=topic,
        limit=ByteSize(limit).human_readable(),
    )
