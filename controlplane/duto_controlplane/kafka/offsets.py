"""Fetches the offset ranges of the pipelines' topics, and the position of each published node that reads them."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from confluent_kafka.admin import OffsetSpec

from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, TopicRange
from duto_controlplane.kafka.message_counts import CountingSession
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr
from duto_runtime.kafka.groups import Commit


@dataclass(frozen=True)
class TopicOffsets:
    """One topic's retained offsets, with the positions of the published nodes that read it."""

    retained: TopicRange
    readers: dict[int, dict[int, int]]
    """For each reading node, its next offset in each partition."""
    gapless: bool
    """Whether each offset holds a message, because the topic is written outside transactions and never compacted."""
    compact: bool = False

    def read_by_all(self) -> dict[int, int]:
        """Returns, for each partition, the first retained offset that some reader has not read, or else the end."""
        first_unread = {}
        for number, offsets in self.retained.ranges.items():
            slowest = min([offsets.stop, *(starts.get(number, 0) for starts in self.readers.values())])
            first_unread[number] = max(offsets.start, slowest)
        return first_unread

    def position(self, node: int) -> dict[int, int]:
        """Returns, for each partition, the offset at which the node would continue reading."""
        return {
            number: max(offsets.start, self.readers[node][number]) for number, offsets in self.retained.ranges.items()
        }

    def messages(self, counting: CountingSession) -> tuple[int, bool]:
        """Returns the number of retained messages, and whether that number is exact."""
        return counting.count(self.retained, {}, gapless=self.gapless)

    def lags(self, counting: CountingSession) -> dict[int, int]:
        """Returns the number of unread messages of each reading node."""
        return {
            node: counting.count(self.retained, starts, gapless=self.gapless).messages
            for node, starts in self.readers.items()
        }


def read_ahead(counting: CountingSession, topics: Collection[TopicOffsets]) -> None:
    """Reads in one go what is needed to count the lags of these topics."""
    for topic in topics:
        if topic.compact:
            counting.expire_cache(topic.retained)
    counting.read_ahead(
        (topic.retained, starts) for topic in topics if not topic.gapless for starts in topic.readers.values()
    )


def fetch_offsets(
    kafka: Kafka,
    pipelines: Sequence[Pipeline],
    owned: Mapping[str, OwnedTopic],
    names: Collection[str],
    *,
    verify: bool = False,
) -> dict[str, TopicOffsets]:
    """Returns the offsets of the named topics that exist and belong to these pipelines.

    A running reader moves its own offsets back after the log was truncated. This does the same for a paused reader,
    and with `verify` for every reader.
    """
    if kafka.unavailable:
        raise ServiceUnavailable(tr("Kafka does not answer. Try again when it is back"))
    by_id = {pipeline.id: pipeline for pipeline in pipelines}
    owners = {
        name: by_id[owned[name].pipeline_id] for name in names if name in owned and owned[name].pipeline_id in by_id
    }
    groups = {
        (pipeline.published.group(node) or "", node.generation)
        for name, pipeline in owners.items()
        for node in pipeline.readers(name)
    }
    # Commits are fetched before end offsets, so a message that arrives in between shows as unread and is not missed.
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(kafka.groups.committed, groups)
        existing = kafka.describe_matching({name: owned[name].topic_id for name in owners})
        committed = future.result()
    topics = {}
    for name, retained in kafka.ranges_of(existing).items():
        pipeline, published = owners[name], owners[name].published
        readers = {}
        for node in pipeline.readers(name):
            group = committed[published.group(node) or ""]
            commits = {n: group[name, n] for n in retained.ranges if (name, n) in group}
            start = node.start(name, retained.id)
            readers[node.id] = {n: _next_offset(commits.get(n), start.get(n, 0)) for n in retained.ranges}
            if verify or pipeline.is_paused(node.id):
                readers[node.id] |= _offsets_after_truncation(kafka, retained, commits)
        declared = published.topics.get(name)
        writer = published.nodes[declared.node] if declared and not declared.compact else None
        # Only a node with an endpoint writes outside transactions, unless it dedupes.
        gapless = writer is not None and writer.endpoint is not None and not writer.dedupes
        compact = owned[name].config.get("cleanup.policy") == "compact"
        topics[name] = TopicOffsets(retained, readers, gapless, compact)
    return topics


def _next_offset(commit: Commit | None, start: int) -> int:
    """Returns where a reader continues. The published `start` counts until a commit has taken account of it."""
    if commit is None:
        return start
    return commit.offset if commit.metadata.start == start else max(start, commit.offset)


def _offsets_after_truncation(kafka: Kafka, topic: TopicRange, commits: Mapping[int, Commit]) -> dict[int, int]:
    """Returns where a reader must continue in each partition that was truncated and then written again.

    There, a message that is newer than the reader's last one (its anchor) lies at or before that one's offset.
    """
    anchors = {number: commit.metadata.anchor for number, commit in commits.items() if commit.metadata.anchor}
    later = {(topic.name, n): OffsetSpec.for_timestamp(anchor.timestamp + 1) for n, anchor in anchors.items()}
    # Where no message is that new, Kafka answers -1.
    return {n: offset for (_, n), offset in kafka.offsets(later).items() if 0 <= offset <= anchors[n].offset}
