"""Measures the size of a topic's unread messages. Kafka tells a client no sizes, so each message is read once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from confluent_kafka import Consumer

from duto_controlplane.kafka.admin import TopicRange
from duto_runtime import Headers
from duto_runtime.kafka.clients import scan

_BLOCKS_PER_LIMIT = 100
"""Sizes are kept by block. A block holds about the limit divided by this, and by the number of partitions."""
_MAX_BLOCKS = 1000


@dataclass(slots=True)
class _Block:
    """A run of consecutive offsets, with the total size of its messages."""

    start: int
    stop: int
    bytes: int = 0
    time: int = 0
    """The timestamp of its last message."""


@dataclass
class _Partition:
    """The offsets of one partition that have been measured, in blocks."""

    start: int
    stop: int
    blocks: list[_Block] = field(default_factory=list)

    def add(self, offset: int, size: int, timestamp: int, block_bytes: int) -> None:
        if not self.blocks or self.blocks[-1].bytes >= block_bytes:
            self._merge_oldest_blocks()
            self.blocks.append(_Block(offset, offset))
        last = self.blocks[-1]
        last.bytes += size
        last.stop = self.stop = offset + 1
        last.time = timestamp

    def _merge_oldest_blocks(self) -> None:
        if len(self.blocks) >= _MAX_BLOCKS:
            half = _MAX_BLOCKS // 2
            pairs = zip(self.blocks[:half:2], self.blocks[1:half:2], strict=True)
            self.blocks[:half] = [_Block(a.start, b.stop, a.bytes + b.bytes, b.time) for a, b in pairs]


class Backlog:
    """The size of one topic's unread messages.

    It may be too low, but never too high, so nothing is dropped while the topic is below its limit.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._partitions: dict[int, _Partition] = {}

    def begin_at(self, starts: Mapping[int, int]) -> None:
        """Forgets what lies before `starts`, which every reader has read. Starts again if a reader has moved back."""
        for number, start in starts.items():
            partition = self._partitions.get(number)
            if partition is None or not partition.start <= start < partition.stop:
                self._partitions[number] = _Partition(start, start)
            else:
                partition.start = start
                partition.blocks = [block for block in partition.blocks if block.start >= start]

    def unmeasured(self, topic: TopicRange) -> dict[int, range]:
        ranges = {
            number: range(partition.stop, topic.ranges[number].stop) for number, partition in self._partitions.items()
        }
        return {number: offsets for number, offsets in ranges.items() if offsets}

    def measure(self, scanner: Consumer, topic: TopicRange, deadline: float) -> None:
        """Reads the messages that have not been measured yet, until the deadline."""
        ranges = self.unmeasured(topic)
        for record in scan(scanner, topic.name, ranges):
            pairs = cast(Headers, record.headers() or [])
            headers = sum(len(name) + len(value or b"") for name, value in pairs)
            size = len(record.key() or b"") + len(record.value() or b"") + headers
            self.add(record.partition() or 0, record.offset() or 0, size, record.timestamp()[1])
            if time.monotonic() > deadline:
                return
        for number, offsets in ranges.items():
            self._partitions[number].stop = offsets.stop

    def add(self, partition: int, offset: int, size: int, timestamp: int) -> None:
        block_bytes = self.limit // (_BLOCKS_PER_LIMIT * len(self._partitions))
        self._partitions[partition].add(offset, size, timestamp, block_bytes)

    def bytes(self, starts: Mapping[int, int] = {}) -> int:
        """Returns the size of the messages from `starts` on."""
        return sum(block.bytes for number, block in self._blocks() if block.start >= starts.get(number, 0))

    def excess(self) -> dict[int, int]:
        """Returns, for each partition, the offset before which messages lie outside the newest `limit` bytes."""
        over_limit = self.bytes() - self.limit
        ends = {}
        for number, block in sorted(self._blocks(), key=lambda each: each[1].time):
            over_limit -= block.bytes
            if over_limit < 0:
                break
            ends[number] = block.stop
        return ends

    def _blocks(self) -> list[tuple[int, _Block]]:
        return [(number, block) for number, partition in self._partitions.items() for block in partition.blocks]
