"""How full the pipelines' topics are, and how far each published reader has come."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from confluent_kafka.admin import OffsetSpec

from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka, TopicRange
from duto_controlplane.kafka.message_counts import Counting
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_i18n import tr
from duto_runtime.kafka.groups import Commit


@dataclass(frozen=True)
class TopicOffsets:
    """One topic, with the next offsets of each published node that reads it."""

    extent: TopicRange
    readers: dict[int, dict[int, int]]
    gapless: bool
    """Written outside transactions and never compacted, so each offset is a message."""
    compact: bool = False

    def read_by_all(self) -> dict[int, int]:
        """By partition, the first retained offset that some reader has yet to read, or else the end."""
        return {
            number: max(span.start, min([span.stop, *(starts.get(number, 0) for starts in self.readers.values())]))
            for number, span in self.extent.spans.items()
        }

    def position(self, node: int) -> dict[int, int]:
        """By partition, where the node would go on reading."""
        return {number: max(span.start, self.readers[node][number]) for number, span in self.extent.spans.items()}

    def messages(self, counting: Counting) -> tuple[int, bool]:
        return counting.count(self.extent, {}, gapless=self.gapless)

    def lags(self, counting: Counting) -> dict[int, int]:
        return {
            node: counting.count(self.extent, starts, gapless=self.gapless).messages
            for node, starts in self.readers.items()
        }


def read_ahead(counting: Counting, topics: Collection[TopicOffsets]) -> None:
    """For their lags."""
    for compacted in (each for each in topics if each.compact):
        counting.expire(compacted.extent)
    counting.read_ahead(
        (each.extent, starts) for each in topics if not each.gapless for starts in each.readers.values()
    )


def fetch_offsets(
    kafka: Kafka,
    pipelines: Sequence[Pipeline],
    owned: Mapping[str, OwnedTopic],
    names: Collection[str],
    *,
    prove: bool = False,
) -> dict[str, TopicOffsets]:
    """Of those named topics that exist and belong to these pipelines.

    A reader that runs moves its own offsets back over a cut in the log. For one that is paused, and with `prove` for
    all, that is worked out here.
    """
    if kafka.away:
        raise ServiceUnavailable(tr("Kafka does not answer. Try again when it is back"))
    by_id = {pipeline.id: pipeline for pipeline in pipelines}
    homes = {
        name: by_id[owned[name].pipeline_id] for name in names if name in owned and owned[name].pipeline_id in by_id
    }
    groups = {
        (home.published.group(node) or "", node.generation)
        for name, home in homes.items()
        for node in home.readers(name)
    }
    # Groups first: a message that arrives between the two questions then shows as unread, and is not missed.
    with ThreadPoolExecutor(1) as beside:
        asking = beside.submit(kafka.groups.committed, groups)
        existing = kafka.existing({name: owned[name].topic_id for name in homes})
        committed = asking.result()
    found = {}
    for name, extent in kafka.measure(existing).items():
        home, readers = homes[name].published, {}
        for node in homes[name].readers(name):
            group = committed[home.group(node) or ""]
            commits = {n: group[name, n] for n in extent.spans if (name, n) in group}
            start = node.start(name, extent.id)
            readers[node.id] = {n: _next_offset(commits.get(n), start.get(n, 0)) for n in extent.spans}
            if prove or homes[name].is_paused(node.id):
                readers[node.id] |= _cuts(kafka, extent, commits)
        topic = home.topics.get(name)
        gapless = topic is not None and not topic.compact and home.nodes[topic.node].endpoint is not None
        found[name] = TopicOffsets(extent, readers, gapless, owned[name].config.get("cleanup.policy") == "compact")
    return found


def _next_offset(commit: Commit | None, start: int) -> int:
    if commit is None:
        return start
    return commit.offset if commit.stamp.start == start else max(start, commit.offset)


def _cuts(kafka: Kafka, extent: TopicRange, commits: Mapping[int, Commit]) -> dict[int, int]:
    """By partition, the first message that is newer than the reader's last, if it lies under the reader's offset."""
    anchors = {number: commit.stamp.anchor for number, commit in commits.items() if commit.stamp.anchor}
    later = {(extent.name, n): OffsetSpec.for_timestamp(anchor.timestamp + 1) for n, anchor in anchors.items()}
    # Where no message is that young, Kafka answers -1.
    return {n: offset for (_, n), offset in kafka.offsets(later).items() if 0 <= offset <= anchors[n].offset}
