"""Verifies a stored position against the log that a partition holds now.

A log that is truncated or restored gives its offsets to other messages. So each position is stored with its anchor: the
offset and the broker's timestamp of the last message before it. Everything that the broker appends later has a later
timestamp, so the first unread message can be found however much has arrived since.
"""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Literal, NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.end_offsets import confirm_end_offset
from duto_runtime.sdk.message import Anchor, Offsets, Partition, Position
from duto_runtime.sdk.spec import Source

_LOOK_BACK = 4
"""How many offsets before a position are searched first for its anchor.

Markers and aborted messages may lie between.
"""


class Verification(NamedTuple):
    """Says what has happened to the log under a stored position."""

    state: Literal["intact", "truncated", "rewritten"]
    """A truncated log has lost messages that were read.

    A rewritten log has a different message, which is not newer, at the anchor's offset, so it is unknown which of its
    messages were read.
    """
    offset: int
    """The offset of the first unread message. In a rewritten log, that of the first that is surely unread."""
    lost: int = 0
    """How many of the offsets that were read the log no longer has."""


class Log(ExitStack):
    """Asks Kafka about a node's source topics. It caches their watermarks, so use it briefly, as a context manager."""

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
        """Returns the offsets that the partition holds. An end before `expected` is confirmed with every broker."""
        name = self._names[at.topic_id]
        if at not in self._bounds:
            self._bounds[at] = range(*self._consumer.get_watermark_offsets(TopicPartition(name, at.number), TIMEOUT))
        if (bounds := self._bounds[at]).stop < expected:
            end = confirm_end_offset(self._cluster, name, at.number, expected)
            self._bounds[at] = range(bounds.start, max(bounds.stop, end))
        return self._bounds[at]

    def verify(self, positions: Mapping[Partition, Position]) -> dict[Partition, Verification]:
        """Checks each position against its partition's log.

        An intact log costs two requests, and no message is read.
        """
        times = {at: position.anchor.timestamp for at, position in positions.items() if position.anchor}
        for at, position in positions.items():
            self.bounds(at, position.offset)
        not_older = self._first_since(times)
        newer = self._first_since({at: time + 1 for at, time in times.items()})
        return {at: self._verify(at, position, not_older.get(at), newer.get(at)) for at, position in positions.items()}

    def anchor_before(self, at: Partition, offset: int) -> Anchor | None:
        """Returns the last message before this offset, if the log still has one."""
        first, length = self.bounds(at).start, _LOOK_BACK
        while offset > first:
            offsets = range(max(first, offset - length), offset)
            if anchors := self._anchors(at, offsets):
                return anchors[-1]
            offset, length = offsets.start, min(length * 16, 50_000)
        return None

    def oldest_after(self, offsets: Offsets) -> int | None:
        """Returns the timestamp of the oldest message at or after these offsets."""
        firsts = (self._first_in(at, range(offset, self.bounds(at).stop)) for at, offset in offsets.items())
        return min((first.timestamp for first in firsts if first), default=None)

    def _first_in(self, at: Partition, offsets: range) -> Anchor | None:
        anchors = self._anchors(at, offsets, most=1)
        return anchors[0] if anchors else None

    def _verify(self, at: Partition, position: Position, not_older: int | None, newer: int | None) -> Verification:
        """Checks one position, given the first offsets that are `not_older` and `newer` than its anchor."""
        bounds = self.bounds(at)
        offset, anchor = position
        if anchor is None or anchor.offset < bounds.start:
            # There is no message to compare, so only a log that ends too early shows a truncation.
            lost = max(0, offset - bounds.stop)
            return Verification("truncated" if lost else "intact", offset - lost, lost)

        # A message that is newer than the anchor cannot have been read, whatever its offset.
        first_unread = bounds.stop if newer is None else min(newer, bounds.stop)
        timestamps_fit_anchor = not_older is not None and not_older <= anchor.offset < first_unread
        if not timestamps_fit_anchor:
            # Compaction, or a clock that was set back, can cause this too. So read the message at the anchor.
            message = self._first_in(at, range(anchor.offset, min(anchor.offset + 1, bounds.stop)))
            anchor_is_there = message is not None and message.timestamp == anchor.timestamp
            if not anchor_is_there and first_unread <= anchor.offset:
                return Verification("truncated", first_unread, anchor.offset + 1 - first_unread)
            if not anchor_is_there and message is not None:
                return Verification("rewritten", first_unread)

        # Only markers and aborted messages lay between the anchor and the offset, so a message there is unread.
        # The usual case is a single marker, which is not worth a read.
        between = range(anchor.offset + 1, min(offset, bounds.stop))
        unread = self._first_in(at, between) if len(between) > 1 else None
        return Verification("intact", unread.offset if unread else min(offset, bounds.stop))

    def _first_since(self, times: Mapping[Partition, int]) -> dict[Partition, int]:
        """Returns each partition's first offset at or after its time, and leaves out a partition that has none."""
        asked = [TopicPartition(self._names[at.topic_id], at.number, time) for at, time in times.items()]
        answers = self._consumer.offsets_for_times(asked, TIMEOUT) if asked else []
        if error := next((answer.error for answer in answers if answer.error), None):
            raise KafkaException(error)
        return {at: answer.offset for at, answer in zip(times, answers, strict=True) if answer.offset >= 0}

    def _anchors(self, at: Partition, offsets: range, most: int | None = None) -> list[Anchor]:
        """Reads the offset and timestamp of each message in a range, up to `most` of them."""
        anchors: list[Anchor] = []
        if not offsets:
            return anchors
        name = self._names[at.topic_id]
        with closing(scan(self.scanner, name, {at.number: offsets})) as records:
            for record in records:
                anchors.append(Anchor(record.offset() or 0, record.timestamp()[1]))
                if len(anchors) == most:
                    break
        return anchors
