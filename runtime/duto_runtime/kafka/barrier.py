"""Pauses some of a copy's partitions until older messages in other partitions have been handled, by any copy."""

from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka import groups
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.end_offsets import fetch_end_offsets
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.spec import Source, Spec

_Place = tuple[str, int]


class _Wait(NamedTuple):
    """The `paused` partitions stay paused until the group has handled `source` up to the end offsets `ends`."""

    source: Source
    ends: Offsets
    paused: set[_Place]


class Barrier:
    """Keeps two kinds of messages from overtaking older ones.

    The redrive topic waits for the other sources. After a restore or in a replay, they hold older messages of the same
    rows, which would otherwise overwrite the redriven ones.

    In a topic with total order, partition 0 waits for the other partitions. They hold only what was written before the
    topic had that order.
    """

    def __init__(self, cluster: Cluster, consumer: Consumer, spec: Spec) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._spec = spec
        self._waits: list[_Wait] = []
        self.paused: set[_Place] = set()

    def on_assign(self, assigned: list[TopicPartition], starts: Offsets) -> None:
        """Pauses the partitions that must wait. Call it in the assignment's callback, before any message is read."""
        places = {(at.topic, at.partition) for at in assigned}
        self._set_waits([wait for wait in self._find_waits(places) if not self._is_over(wait, starts)])

    def check(self, handled: Offsets) -> None:
        """Resumes the partitions whose wait is over. `handled` has the position of each of this copy's partitions."""
        self._set_waits([wait for wait in self._waits if not self._is_over(wait, handled)])

    def on_revoke(self) -> None:
        """Resumes every partition, because a pause would outlast the assignment."""
        self._set_waits([])

    def _find_waits(self, assigned: set[_Place]) -> Iterator[_Wait]:
        redrives = {place for place in assigned if place[0] == self._spec.redrive_topic}
        for source in self._spec.sources:
            if redrives and source.name != self._spec.redrive_topic:
                yield _Wait(source, fetch_end_offsets(self._cluster, [source]), redrives)
            if source.total_order and (source.name, 0) in assigned:
                # An open transaction counts: its writer may have died while committing it.
                ends = fetch_end_offsets(self._cluster, [source], committed=False)
                ends.pop(Partition(source.id, 0), None)
                yield _Wait(source, ends, {(source.name, 0)})

    def _set_waits(self, waits: list[_Wait]) -> None:
        before, self._waits = self.paused, waits
        self.paused = {place for wait in waits for place in wait.paused}
        if to_pause := self.paused - before:
            self._consumer.pause([TopicPartition(*place) for place in to_pause])
        if to_resume := before - self.paused:
            self._consumer.resume([TopicPartition(*place) for place in to_resume])

    def _is_over(self, wait: _Wait, handled: Offsets) -> bool:
        """Checks this copy's partitions by `handled`, and those of other copies by the group's commits."""
        if any(handled[at] < end for at, end in wait.ends.items() if at in handled):
            return False
        others = {at.number: end for at, end in wait.ends.items() if at not in handled}
        partitions = [TopicPartition(wait.source.name, number) for number in others]
        commits = groups.fetch_committed(self._consumer, partitions)
        return all((groups.committed_offset(at, self._spec.generation) or 0) >= others[at.partition] for at in commits)
