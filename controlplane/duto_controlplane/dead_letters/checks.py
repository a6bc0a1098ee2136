"""What the pipeline's shape and versions alone say about redriving a letter. Rows are compared at the upsert."""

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
"""A version's processes may go on for this long after the next is published."""


@dataclass(frozen=True)
class RetentionHistory:
    """Both by topic, in milliseconds since 1970."""

    trimmed_until: Mapping[str, int] = field(default_factory=dict)
    """Under a shorter retention than today's, messages before this time may have gone."""
    read_until: Mapping[str, int] = field(default_factory=dict)
    """The node no longer reads the topic, or the topic was made anew, and it did until this time."""


def past_of(node: Node, versions: Iterable[tuple[CompiledPipeline, int]]) -> RetentionHistory:
    """`versions` are newest first, each with the time of its publishing."""
    trimmed: dict[str, int] = {}
    read: dict[str, int] = {}
    for (later, ended), (version, _) in pairwise(versions):
        for name, topic in version.topics.items():
            if topic.retention is not None and name in later.topics and later.topics[name].retention != topic.retention:
                trimmed[name] = max(trimmed.get(name, 0), ended - int(topic.retention * 1000))
        if before := version.nodes.get(node.id):
            for name in before.sources:
                if name not in node.sources:
                    read.setdefault(name, ended + _DRAIN_MS)
                elif not later.survives(version.topics[name]):
                    read.setdefault(name, ended)
    return RetentionHistory(trimmed, read)


class _Upsert(NamedTuple):
    """An Output in which a key's last message wins, seen from a node at or above it."""

    node: Node
    traits: Traits
    through_state: int | None
    """A stateful node on some path to it."""
    past: RetentionHistory


class RedriveChecks:
    def __init__(
        self,
        node: int,
        versions: Sequence[tuple[CompiledPipeline, int]],
        traits: Mapping[int, Traits],
        trimmed_early: Mapping[str, int],
    ) -> None:
        """`versions` are newest first, each with the time of its publishing. `traits` has the nodes at or below.

        `trimmed_early` has the time at which a short disk last cut each topic.
        """
        self._trimmed_early = trimmed_early
        self._published = versions[0][0]
        self._node = self._published.nodes[node]
        self._upserts = list(_upserts(node, versions, traits))
        history = (version.nodes[node] for version, _ in versions if node in version.nodes)
        self._replays = {each.generation: each.rerun for each in history if each.rerun}

    def replay_of(self, letter: DeadLetter) -> int | None:
        """The version of a replay that has come to its message since. One that rejects it again renews its letter."""
        for generation, rerun in self._replays.items():
            read = rerun.stretches.get(letter.topic)
            if generation <= letter.generation or read is None or read.topic_id != letter.topic_id:
                continue
            if read.starts.get(letter.partition, 0) <= letter.offset < read.ends.get(letter.partition, 0):
                return generation
        return None

    def superseded(self, letter: DeadLetter) -> Skip | None:
        """A verdict that no later message changes."""
        if letter.skip and letter.skip.verdict == "superseded":
            return letter.skip
        if not letter.withholds and (version := self.replay_of(letter)):
            return Skip("superseded", tr("the replay of version {version} reads this message again", version=version))
        return None

    def doubt(self, letter: DeadLetter) -> Skip | None:
        """Why no upsert could tell whether its row has come again."""
        message, time = letter.message(), letter.first_origin().timestamp
        for upsert in self._upserts:
            id = upsert.node.id
            if not is_upserted(message, upsert.traits):
                continue
            if (stateful := upsert.through_state) is not None:
                return Skip(
                    "uncertain",
                    tr(
                        "n{stateful} keeps state, so its effect on n{id}'s rows cannot be told",
                        stateful=stateful,
                        id=id,
                    ),
                )
            for name, until in sorted(upsert.past.read_until.items()):
                if until > time:
                    return Skip(
                        "uncertain",
                        tr("n{id} no longer reads the {name} that may have brought a newer message", id=id, name=name),
                    )
        return None

    def origin(self, letter: DeadLetter) -> Origin:
        """What goes with the letter, for the upsert to judge it by."""
        origin = letter.first_origin()
        # A replay has sent the results of older messages again, after the place that was noted for this one's.
        slots = {} if origin.topic_id == letter.topic_id and self.replay_of(letter) else origin.slots
        return replace(
            origin, slots=slots, kept_until=min(self._deadlines(origin.timestamp), default=None), forced=False
        )

    def _deadlines(self, time: int) -> Iterator[int]:
        """For each topic of an upsert, when it may begin to lose the messages of this time."""
        for upsert in self._upserts:
            for name in upsert.node.sources:
                if max(upsert.past.trimmed_until.get(name, 0), self._trimmed_early.get(name, 0)) > time:
                    yield 0
                elif (retention := self._published.topics[name].retention) is not None:
                    yield time + int(retention * 1000)


def _upserts(
    node: int, versions: Sequence[tuple[CompiledPipeline, int]], traits: Mapping[int, Traits]
) -> Iterator[_Upsert]:
    published = versions[0][0]
    stateful: dict[int, int | None] = {}
    for each in published.at_or_below(node):
        above = (stateful.get(published.topics[source].node) for source in each.sources)
        stateful[each.id] = each.id if each.state_partitions else next((id for id in above if id is not None), None)
        if (its := traits[each.id]).upsert or its.mirrors:
            yield _Upsert(each, its, stateful[each.id], past_of(each, versions))
