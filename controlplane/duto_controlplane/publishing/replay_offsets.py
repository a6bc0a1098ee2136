"""Finding the offsets of a partial replay in Kafka and in the version history."""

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
from duto_controlplane.pipeline.progress import in_words
from duto_controlplane.planning.partial_replays import covered, kept_sources, since_version
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_i18n import tr

_COUNT_SECONDS = 5.0

Starts = dict[str, dict[int, int]]
"""By topic and partition."""


class PartialReplay(NamedTuple):
    node: int
    scope: ReplayScope


@dataclass(frozen=True, kw_only=True)
class ReplayOffsets:
    """Finds where a partial replay starts in each partition."""

    pipelines: Pipelines
    owned: OwnedResources
    kafka: Kafka
    counter: MessageCounter

    def with_rewind(self, pipeline: Pipeline, parsed: ParsedPipeline, facts: Facts, rewind: PartialReplay) -> Facts:
        """No start lies past what the node has committed, so a replay never skips an unread message."""
        node, scope = pipeline.published.nodes[rewind.node], rewind.scope
        topics = covered(scope, node, parsed, facts)
        if missing := [name for name in node.sources if name not in facts.topics]:
            raise Conflict(f"the topic {missing[0]} is not ready. See why with: duto status {pipeline.name}")
        with kafka_errors():
            if scope.from_time:
                starts, whole = self._at_time(topics, scope.from_time, facts)
            elif scope.from_version is not None:
                starts, whole = self._at_version(pipeline, node, topics, scope, facts)
            else:
                starts, whole = (
                    {name: {} for name in topics},
                    all(facts.topics[name].holds_beginning for name in topics),
                )
            stretches, repeated = self._measured(node, starts, facts)
        if not repeated and not scope.from_beginning:
            gone = "" if whole else tr(" that its topics still hold")
            raise Conflict(
                f"a replay {in_words(scope)} would redo nothing: n{node.id} has handled no message since then{gone}",
                code="nothing_to_replay",
            )
        return replace(
            facts, reruns={node.id: ReplaySpec(stretches=stretches, scope=scope, repeated=repeated, holds_start=whole)}
        )

    def _at_time(self, topics: Sequence[str], time: datetime, facts: Facts) -> tuple[Starts, bool]:
        """The offsets, and whether every message since then is still there."""
        spec = OffsetSpec.for_timestamp(max(0, int(time.timestamp() * 1000)))
        found = self.kafka.offsets({(name, number): spec for name in topics for number in facts.topics[name].ends})
        starts: Starts = {name: {} for name in topics}
        for (name, number), offset in found.items():
            # Where no message is that young, Kafka answers -1.
            starts[name][number] = facts.topics[name].ends[number] if offset < 0 else offset

        owned = self.owned.topics(facts.published.name)

        def is_whole(name: str) -> bool:
            known, retention = facts.topics[name], facts.published.topics[name].retention
            trimmed = {number: oldest for number, oldest in known.oldest.items() if oldest}
            if not trimmed:
                return known.holds_beginning
            young = retention is not None and (facts.now - time).total_seconds() <= retention
            if young and (owned[name].trimmed_early_at or 0) < time.timestamp():
                return True
            return all(starts[name][number] > oldest for number, oldest in trimmed.items())

        return starts, all(map(is_whole, topics))

    def _at_version(
        self, pipeline: Pipeline, node: Node, topics: Sequence[str], scope: ReplayScope, facts: Facts
    ) -> tuple[Starts, bool]:
        first = self.pipelines.version(pipeline, scope.from_version or 0).version
        versions = list(islice(self.pipelines.history(pipeline), facts.next_version - first))
        starts = {name: since_version(versions, node.id, name, facts.topics[name].id) for name in topics}
        kept = all(
            starts[name].get(n, 0) >= oldest for name in topics for n, oldest in facts.topics[name].oldest.items()
        )
        return starts, kept and (scope.table is not None or kept_sources(versions, node, facts.published))

    def _measured(self, node: Node, wanted: Starts, facts: Facts) -> tuple[dict[str, OffsetRange], int]:
        """The stretches, and how many of their messages the node has read."""
        stretches, repeated = {}, 0
        with self.counter.counting(_COUNT_SECONDS) as counting:
            for name, offsets in wanted.items():
                known = facts.topics[name]
                read = known.position(node.id)
                starts = {n: max(known.oldest[n], min(offsets.get(n, 0), read[n])) for n in known.ends}
                messages, again = (
                    counting.count(
                        TopicRange(name, known.id, {n: range(start, ends[n]) for n, start in starts.items()}),
                        {},
                        gapless=known.gapless,
                    ).messages
                    for ends in (known.ends, read)
                )
                stretches[name] = OffsetRange(
                    topic_id=known.id, starts=starts, ends=known.ends, messages=messages, exact=is_exact(messages)
                )
                repeated += again
        return stretches, repeated
