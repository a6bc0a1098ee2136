"""Proving a stored position against the log that a partition holds now.

A log that is cut or restored gives its offsets to other messages. So each position is stored with its anchor: the
offset and the broker's timestamp of the last message before it. All that the broker takes later has a later timestamp,
so the first message that a reader has not seen can be found however much has arrived since.
"""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Literal, NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.ends import confirmed_end
from duto_runtime.sdk.message import Anchor, Offsets, Partition, Position
from duto_runtime.sdk.spec import Source

_LOOK_BACK = 4
"""Offsets in which the message before a position is first sought. Markers and aborted messages lie between."""


class Finding(NamedTuple):
    """What has become of the log under a position."""

    state: Literal["intact", "cut", "rewritten"]
    """A rewritten log has another message under the anchor, which is not newer. It proves nothing."""
    offset: int
    """Of the first message that was not seen. In a rewritten log, of the first that surely was not."""
    lost: int = 0
    """How many offsets that were read the log no longer has."""


class Log(ExitStack):
    """Asks Kafka about a node's sources. It remembers their bounds, so it serves one moment, as a context manager."""

    def __init__(self, cluster: Cluster, consumer: Consumer, sources: Collection[Source]) -> None:
        super().__init__()
        self._cluster = cluster
        self._consumer = consumer
        self._names = {source.id: source.name for source in sources}
        self._bounds: dict[Partition, range] = {}

    @cached_property
    def scanner(self) -> Consumer:
        return self.enter_context(self._cluster.scanner())

    def bounds(self, at: Partition, expected: int = 0) -> range:
        """The offsets that it holds. An end before `expected` is confirmed with every broker."""
        name = self._names[at.topic_id]
        if at not in self._bounds:
            self._bounds[at] = range(*self._consumer.get_watermark_offsets(TopicPartition(name, at.number), TIMEOUT))
        if (held := self._bounds[at]).stop < expected:
            end = confirmed_end(self._cluster, name, at.number, expected)
            self._bounds[at] = range(held.start, max(held.stop, end))
        return self._bounds[at]

    def prove(self, positions: Mapping[Partition, Position]) -> dict[Partition, Finding]:
        """An intact log costs two requests, and no message is read."""
        times = {at: position.anchor.timestamp for at, position in positions.items() if position.anchor}
        for at, position in positions.items():
            self.bounds(at, position.offset)
        as_new = self._first_since(times)
        newer = self._first_since({at: time + 1 for at, time in times.items()})
        return {at: self._prove(at, position, as_new.get(at), newer.get(at)) for at, position in positions.items()}

    def anchor_before(self, at: Partition, offset: int) -> Anchor | None:
        """The last message before this offset, if the log still has one."""
        first, length = self.bounds(at).start, _LOOK_BACK
        while offset > first:
            span = range(max(first, offset - length), offset)
            if found := self._anchors(at, span):
                return found[-1]
            offset, length = span.start, min(length * 16, 50_000)
        return None

    def oldest_after(self, offsets: Offsets) -> int | None:
        """The timestamp of the oldest message that lies at or after these offsets."""
        firsts = (self._first_in(at, range(offset, self.bounds(at).stop)) for at, offset in offsets.items())
        return min((first.timestamp for first in firsts if first), default=None)

    def _first_in(self, at: Partition, span: range) -> Anchor | None:
        found = self._anchors(at, span, most=1)
        return found[0] if found else None

    def _prove(self, at: Partition, position: Position, as_new: int | None, newer: int | None) -> Finding:
        """`as_new` and `newer` are the first offsets with the anchor's timestamp or a later one, and with a later."""
        held, (offset, anchor) = self.bounds(at), position
        if anchor is None or anchor.offset < held.start:
            lost = max(0, offset - held.stop)
            return Finding("cut" if lost else "intact", offset - lost, lost)
        unseen = held.stop if newer is None else min(newer, held.stop)
        if as_new is None or not as_new <= anchor.offset < unseen:
            # Compaction, or a clock that was set back, can cause this too.
            there = self._first_in(at, range(anchor.offset, min(anchor.offset + 1, held.stop)))
            is_there = there is not None and there.timestamp == anchor.timestamp
            if not is_there and unseen <= anchor.offset:
                return Finding("cut", unseen, anchor.offset + 1 - unseen)
            if there and not is_there:
                return Finding("rewritten", unseen)
        # Only markers and aborted messages lay between the anchor and the offset. One marker is the usual case.
        between = range(anchor.offset + 1, min(offset, held.stop))
        arrived = self._first_in(at, between) if len(between) > 1 else None
        return Finding("intact", arrived.offset if arrived else min(offset, held.stop))

    def _first_since(self, times: Mapping[Partition, int]) -> dict[Partition, int]:
        """A partition with no message of that time or later is left out."""
        asked = [TopicPartition(self._names[at.topic_id], at.number, time) for at, time in times.items()]
        answers = self._consumer.offsets_for_times(asked, TIMEOUT) if asked else []
        if error := next((answer.error for answer in answers if answer.error), None):
            raise KafkaException(error)
        return {at: answer.offset for at, answer in zip(times, answers, strict=True) if answer.offset >= 0}

    def _anchors(self, at: Partition, span: range, most: int | None = None) -> list[Anchor]:
        found: list[Anchor] = []
        if not span:
            return found
        name = self._names[at.topic_id]
        with closing(scan(self.scanner, name, {at.number: span})) as records:
            for record in records:
                found.append(Anchor(record.offset() or 0, record.timestamp()[1]))
                if len(found) == most:
                    break
        return found
