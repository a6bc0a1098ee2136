"""Checks whether a dead letter is safe to redrive, using only the pipeline's shape and its versions.

The danger is that a redriven message overwrites a newer row. The rows themselves are compared by the upsert: an Output
in which the last message of a key wins.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_i18n import tr
from duto_runtime import Traits
from duto_runtime.kafka.dead_letters import DeadLetter, Skip
from duto_runtime.redrive.rows import is_upserted
from duto_runtime.sdk.origin import Origin

_DRAIN_MS = 60_000
"""How long a version's copies may keep running after the next version is published."""


@dataclass(frozen=True)
class RetentionHistory:
    """Records what earlier versions removed from a node's sources. Times are in milliseconds since 1970."""

    trimmed_until: Mapping[str, int] = field(default_factory=dict)
    """For each topic, the time before which messages may have been deleted under an earlier retention."""
    read_until: Mapping[str, int] = field(default_factory=dict)
    """For each topic that the node no longer reads, or that was recreated, the time until which it read it."""


def retention_history(node: Node, versions: Iterable[tuple[CompiledPipeline, int]]) -> RetentionHistory:
    """Returns the history of the node's topics. `versions` are newest first, each with the time it was published."""
    trimmed_until: dict[str, int] = {}
    read_until: dict[str, int] = {}
    for (successor, replaced_at), (version, _) in pairwise(versions):
        for name, topic in version.topics.items():
            retention_changed = name in successor.topics and successor.topics[name].retention != topic.retention
            if topic.retention is not None and retention_changed:
                trimmed_until[name] = max(trimmed_until.get(name, 0), replaced_at - int(topic.retention * 1000))
        if earlier_node := version.nodes.get(node.id):
            for name in earlier_node.sources:
                if name not in node.sources:
                    read_until.setdefault(name, replaced_at + _DRAIN_MS)
                elif not successor.keeps_topic(version.topics[name]):  # The topic was recreated.
                    read_until.setdefault(name, replaced_at)
    return RetentionHistory(trimmed_until, read_until)


class _Upsert(NamedTuple):
    """An upsert that the redriven node feeds, or that is that node itself."""

    node: Node
    traits: Traits
    stateful_upstream: int | None
    """A stateful node on some path from the redriven node to the upsert."""
    history: RetentionHistory


class RedriveChecks:
    """The checks for the dead letters of one node."""

    def __init__(
        self,
        node: int,
        versions: Sequence[tuple[CompiledPipeline, int]],
        traits: Mapping[int, Traits],
        trimmed_early: Mapping[str, int],
    ) -> None:
        """Takes the pipeline's `versions` newest first, each with the time it was published.

        `traits` covers the node and those downstream of it. `trimmed_early` has the time at which each topic was last
        trimmed because the disk was short.
        """
        self._trimmed_early = trimmed_early
        self._published = versions[0][0]
        self._node = self._published.nodes[node]
        self._downstream_upserts = list(_downstream_upserts(node, versions, traits))
        history = (version.nodes[node] for version, _ in versions if node in version.nodes)
        self._replays = {each.generation: each.replay for each in history if each.replay}

    def replayed_by(self, dead_letter: DeadLetter) -> int | None:
        """Returns the version of a later replay that covers this message, if there is one.

        A replay that rejects the message again writes a new dead letter, of its own generation.
        """
        partition = dead_letter.partition
        for generation, replay in self._replays.items():
            covered = replay.offset_ranges.get(dead_letter.topic)
            is_later = generation > dead_letter.generation
            if not is_later or covered is None or covered.topic_id != dead_letter.topic_id:
                continue
            if covered.starts.get(partition, 0) <= dead_letter.offset < covered.ends.get(partition, 0):
                return generation
        return None

    def check_superseded(self, dead_letter: DeadLetter) -> Skip | None:
        """Returns why the dead letter is superseded, if it is so whatever messages arrive later."""
        if dead_letter.skip and dead_letter.skip.verdict == "superseded":
            return dead_letter.skip
        # A replay skips the original of a corrected dead letter, and so does not supersede it.
        if not dead_letter.withholds and (version := self.replayed_by(dead_letter)):
            return Skip("superseded", tr("the replay of version {version} reads this message again", version=version))
        return None

    def check_uncertain(self, dead_letter: DeadLetter) -> Skip | None:
        """Returns why some upsert could not tell whether it has had a newer message for the row, if that is so."""
        message, timestamp = dead_letter.message(), dead_letter.first_origin().timestamp
        for upsert in self._downstream_upserts:
            id = upsert.node.id
            if not is_upserted(message, upsert.traits):
                continue
            if upsert.stateful_upstream is not None:
                reason = tr(
                    "n{node} keeps state, so its effect on the rows of n{output} cannot be predicted",
                    node=upsert.stateful_upstream,
                    output=id,
                )
                return Skip("uncertain", reason)
            for name, read_until in sorted(upsert.history.read_until.items()):
                if read_until > timestamp:
                    reason = tr(
                        "n{output} no longer reads the {topic} that may have brought a newer message",
                        output=id,
                        topic=name,
                    )
                    return Skip("uncertain", reason)
        return None

    def origin(self, dead_letter: DeadLetter) -> Origin:
        """Returns the origin to send with the dead letter, by which the upsert checks it for conflicts."""
        origin = dead_letter.first_origin()
        # A replay has sent the results of older messages again, after the positions that were noted for this one's.
        positions_are_stale = origin.topic_id == dead_letter.topic_id and self.replayed_by(dead_letter)
        slots = {} if positions_are_stale else origin.slots
        kept_until = min(self._expiry_times(origin.timestamp), default=None)
        return replace(origin, slots=slots, kept_until=kept_until, forced=False)

    def _expiry_times(self, timestamp: int) -> Iterator[int]:
        """Yields, for each topic that an upsert reads, when it may begin to lose messages with this timestamp."""
        for upsert in self._downstream_upserts:
            for name in upsert.node.sources:
                trimmed_by_earlier_version = upsert.history.trimmed_until.get(name, 0) > timestamp
                trimmed_for_disk_space = self._trimmed_early.get(name, 0) > timestamp
                if trimmed_by_earlier_version or trimmed_for_disk_space:
                    yield 0
                elif (retention := self._published.topics[name].retention) is not None:
                    yield timestamp + int(retention * 1000)


def _downstream_upserts(
    node: int, versions: Sequence[tuple[CompiledPipeline, int]], traits: Mapping[int, Traits]
) -> Iterator[_Upsert]:
    published = versions[0][0]
    stateful: dict[int, int | None] = {}
    for current in published.node_and_downstream(node):
        upstream = (stateful.get(published.topics[source].node) for source in current.sources)
        if current.state_partitions:
            stateful[current.id] = current.id
        else:
            stateful[current.id] = next((id for id in upstream if id is not None), None)
        if traits[current.id].upsert or traits[current.id].mirrors:
            yield _Upsert(current, traits[current.id], stateful[current.id], retention_history(current, versions))
