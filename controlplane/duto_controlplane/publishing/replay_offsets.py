"""Finds the offsets of a partial replay, from Kafka's timestamps or from the version history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from confluent_kafka.admin import OffsetSpec

from duto_controlplane.errors import Conflict
from duto_controlplane.kafka.admin import Kafka, TopicRange, kafka_errors
from duto_controlplane.kafka.message_counts import MessageCounter
from duto_controlplane.pipeline.compiled import Node, OffsetRange, ReplayScope, ReplaySpec
from duto_controlplane.pipeline.counts import is_exact
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.pipeline.progress import describe_scope
from duto_controlplane.planning.partial_replays import earliest_offsets, keeps_all_sources, topics_to_replay
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_i18n import tr

_COUNT_SECONDS = 5.0
"""The time allowed for counting messages exactly. After it, the counts are upper bounds."""

Offsets = dict[str, dict[int, int]]
"""Offsets by topic name and partition."""


class PartialReplay(NamedTuple):
    """Requests a replay of one node that is limited to a table, a time or a version."""

    node: int
    scope: ReplayScope


@dataclass(frozen=True, kw_only=True)
class ReplayOffsets:
    """Finds where a partial replay starts in each partition."""

    pipelines: Pipelines
    owned: OwnedResources
    kafka: Kafka
    counter: MessageCounter

    def with_partial_replay(
        self, pipeline: Pipeline, parsed: ParsedPipeline, facts: Facts, request: PartialReplay
    ) -> Facts:
        """Adds the offset ranges of the requested replay to the facts. Raises `ApiError` if it cannot be done."""
        node, scope = pipeline.published.nodes[request.node], request.scope
        topics = topics_to_replay(scope, node, parsed, facts)
        if missing := [name for name in node.sources if name not in facts.topics]:
            message = tr(
                "the topic {topic} is not ready. See why with: duto status {pipeline}",
                topic=missing[0],
                pipeline=pipeline.name,
            )
            raise Conflict(message)
        with kafka_errors():
            if scope.from_time:
                starts, holds_start = self._offsets_at_time(topics, scope.from_time, facts)
            elif scope.from_version is not None:
                starts, holds_start = self._offsets_at_version(pipeline, node, topics, scope, facts)
            else:
                starts = {name: {} for name in topics}
                holds_start = all(facts.topics[name].holds_beginning for name in topics)
            ranges, repeated = self._count_ranges(node, starts, facts)
        if not repeated and not scope.from_beginning:
            raise _nothing_to_replay(node.id, scope, holds_start)
        replay = ReplaySpec(offset_ranges=ranges, scope=scope, repeated=repeated, holds_start=holds_start)
        return replace(facts, partial_replays={node.id: replay})

    def _offsets_at_time(self, topics: Sequence[str], time: datetime, facts: Facts) -> tuple[Offsets, bool]:
        """Returns the first offsets at or after the time, and whether the topics still hold every message since."""
        spec = OffsetSpec.for_timestamp(max(0, int(time.timestamp() * 1000)))
        query = {(name, partition): spec for name in topics for partition in facts.topics[name].end_offsets}
        starts: Offsets = {name: {} for name in topics}
        for (name, partition), offset in self.kafka.offsets(query).items():
            # Kafka answers -1 for a partition that has no message at or after the time.
            starts[name][partition] = facts.topics[name].end_offsets[partition] if offset < 0 else offset

        owned = self.owned.topics(facts.published.name)

        def holds_all_since(name: str) -> bool:
            contents, retention = facts.topics[name], facts.published.topics[name].retention
            truncated = {partition: offset for partition, offset in contents.start_offsets.items() if offset}
            if not truncated:
                return contents.holds_beginning
            # Messages within the retention are all there, unless low disk space truncated the topic since.
            within_retention = retention is not None and (facts.now - time).total_seconds() <= retention
            if within_retention and (owned[name].trimmed_early_at or 0) < time.timestamp():
                return True
            # A partition that still holds a message from before the time holds all the later ones too.
            return all(starts[name][partition] > first_retained for partition, first_retained in truncated.items())

        return starts, all(map(holds_all_since, topics))

    def _offsets_at_version(
        self, pipeline: Pipeline, node: Node, topics: Sequence[str], scope: ReplayScope, facts: Facts
    ) -> tuple[Offsets, bool]:
        """Returns the first offsets handled since the version, and whether the topics still hold all those messages."""
        first = self.pipelines.version(pipeline, scope.from_version or 0).version
        versions = list(islice(self.pipelines.history(pipeline), facts.next_version - first))
        starts = {name: earliest_offsets(versions, node.id, name, facts.topics[name].id) for name in topics}
        starts_are_retained = all(
            starts[name].get(partition, 0) >= first_retained
            for name in topics
            for partition, first_retained in facts.topics[name].start_offsets.items()
        )
        # A replay of one table does not need the node's other sources, but a replay of all tables needs each of them.
        has_needed_sources = scope.table is not None or keeps_all_sources(versions, node, facts.published)
        return starts, starts_are_retained and has_needed_sources

    def _count_ranges(self, node: Node, requested: Offsets, facts: Facts) -> tuple[dict[str, OffsetRange], int]:
        """Returns the offset range to replay in each topic, and how many of those messages the node has read before."""
        ranges, repeated = {}, 0
        with self.counter.counting(_COUNT_SECONDS) as counting:
            for name, offsets in requested.items():
                contents = facts.topics[name]
                committed = contents.position(node.id)
                starts = {}
                for partition in contents.end_offsets:
                    # A replay never starts after the committed offset, because it would skip unread messages.
                    start = min(offsets.get(partition, 0), committed[partition])
                    starts[partition] = max(start, contents.start_offsets[partition])
                whole = _topic_range(name, contents.id, starts, contents.end_offsets)
                already_read = _topic_range(name, contents.id, starts, committed)
                messages = counting.count(whole, {}, gapless=contents.gapless).messages
                repeated += counting.count(already_read, {}, gapless=contents.gapless).messages
                ranges[name] = OffsetRange(
                    topic_id=contents.id,
                    starts=starts,
                    ends=contents.end_offsets,
                    messages=messages,
                    exact=is_exact(messages),
                )
        return ranges, repeated


def _topic_range(name: str, topic_id: str, starts: dict[int, int], ends: dict[int, int]) -> TopicRange:
    return TopicRange(name, topic_id, {partition: range(start, ends[partition]) for partition, start in starts.items()})


def _nothing_to_replay(node: int, scope: ReplayScope, holds_start: bool) -> Conflict:
    if holds_start:
        reason = tr("n{node} has handled no message since then", node=node)
    else:
        reason = tr("n{node} has handled no message since then that its topics still hold", node=node)
    message = tr("a replay {from_start} would redo nothing: {reason}", from_start=describe_scope(scope), reason=reason)
    return Conflict(message, code="nothing_to_replay")
