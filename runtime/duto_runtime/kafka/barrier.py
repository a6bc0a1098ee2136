"""Holding some of a copy's partitions back until older messages in others have been handled, by any copy."""

from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka import groups, seals
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.ends import source_ends
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.spec import Source, Spec

_Place = tuple[str, int]


class _Wait(NamedTuple):
    """`held` stay paused until the group has handled `source` up to `ends`."""

    source: Source
    ends: Offsets
    held: set[_Place]


class Barrier:
    """Two things come first.

    The other sources come before what was redriven. After a restore or in a replay they hold older messages of the
    same rows, which would overwrite it.

    In a topic with total order, every other partition comes before the first. They hold only what was written before
    the topic had that order.
    """

    def __init__(self, cluster: Cluster, consumer: Consumer, spec: Spec) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._spec = spec
        self._waits: list[_Wait] = []
        self.held: set[_Place] = set()

    def lower(self, assigned: list[TopicPartition], starts: Offsets) -> None:
        """Call within the assignment's callback, before any message is read."""
        places = {(at.topic, at.partition) for at in assigned}
        self._hold([wait for wait in self._find_waits(places) if not self._is_over(wait, starts)])

    def check(self, handled: Offsets) -> None:
        """`handled` is where each of this copy's partitions stands."""
        self._hold([wait for wait in self._waits if not self._is_over(wait, handled)])

    def lift(self) -> None:
        """Call on losing the partitions, because a pause outlasts an assignment."""
        self._hold([])

    def _find_waits(self, assigned: set[_Place]) -> Iterator[_Wait]:
        redrives = {place for place in assigned if place[0] == self._spec.redrive_topic}
        for source in self._spec.sources:
            if redrives and source.name != self._spec.redrive_topic:
                yield _Wait(source, source_ends(self._cluster, [source]), redrives)
            if source.total_order and (source.name, 0) in assigned:
                # An open transaction counts: its writer may have died while committing it.
                ends = source_ends(self._cluster, [source], committed=False)
                ends.pop(Partition(source.id, 0), None)
                yield _Wait(source, ends, {(source.name, 0)})

    def _hold(self, waits: list[_Wait]) -> None:
        before, self._waits = self.held, waits
        self.held = {place for wait in waits for place in wait.held}
        if paused := self.held - before:
            self._consumer.pause([TopicPartition(*place) for place in paused])
        if resumed := before - self.held:
            self._consumer.resume([TopicPartition(*place) for place in resumed])

    def _is_over(self, wait: _Wait, handled: Offsets) -> bool:
        if any(handled[at] < end for at, end in wait.ends.items() if at in handled):
            return False
        others = {at.number: end for at, end in wait.ends.items() if at not in handled}
        found = seals.committed(self._consumer, [TopicPartition(wait.source.name, number) for number in others])
        return all((groups.committed_offset(at, self._spec.generation) or 0) >= others[at.partition] for at in found)
