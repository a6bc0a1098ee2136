"""Weighing a topic's unread messages. Kafka tells a client no sizes, so each message is read, once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from confluent_kafka import Consumer

from duto_controlplane.kafka.admin import TopicRange
from duto_runtime import Headers
from duto_runtime.kafka.clients import scan

_BLOCKS_IN_LIMIT = 100
_MOST_BLOCKS = 1000


@dataclass(slots=True)
class _Block:
    start: int
    stop: int
    bytes: int = 0
    time: int = 0
    """Of its last message."""


@dataclass
class _Partition:
    start: int
    stop: int
    blocks: list[_Block] = field(default_factory=list)

    def add(self, offset: int, size: int, timestamp: int, block_bytes: int) -> None:
        if not self.blocks or self.blocks[-1].bytes >= block_bytes:
            self._coarsen()
            self.blocks.append(_Block(offset, offset))
        last = self.blocks[-1]
        last.bytes += size
        last.stop = self.stop = offset + 1
        last.time = timestamp

    def _coarsen(self) -> None:
        if len(self.blocks) >= _MOST_BLOCKS:
            half = _MOST_BLOCKS // 2
            pairs = zip(self.blocks[:half:2], self.blocks[1:half:2], strict=True)
            self.blocks[:half] = [_Block(a.start, b.stop, a.bytes + b.bytes, b.time) for a, b in pairs]


class Backlog:
    """Of one topic. It may weigh too little, never too much, so nothing is dropped below the limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._partitions: dict[int, _Partition] = {}

    def begin_at(self, starts: Mapping[int, int]) -> None:
        """Forget what every reader has read, and start over where one has gone back."""
        for number, start in starts.items():
            known = self._partitions.get(number)
            if known is None or not known.start <= start < known.stop:
                self._partitions[number] = _Partition(start, start)
            else:
                known.start, known.blocks = start, [block for block in known.blocks if block.start >= start]

    def unweighed(self, topic: TopicRange) -> dict[int, range]:
        spans = {number: range(known.stop, topic.spans[number].stop) for number, known in self._partitions.items()}
        return {number: span for number, span in spans.items() if span}

    def weigh(self, scanner: Consumer, topic: TopicRange, deadline: float) -> None:
        spans = self.unweighed(topic)
        for record in scan(scanner, topic.name, spans):
            pairs = cast(Headers, record.headers() or [])
            headers = sum(len(name) + len(value or b"") for name, value in pairs)
            size = len(record.key() or b"") + len(record.value() or b"") + headers
            self.add(record.partition() or 0, record.offset() or 0, size, record.timestamp()[1])
            if time.monotonic() > deadline:
                return
        for number, span in spans.items():
            self._partitions[number].stop = span.stop

    def add(self, partition: int, offset: int, size: int, timestamp: int) -> None:
        block_bytes = self.limit // (_BLOCKS_IN_LIMIT * len(self._partitions))
        self._partitions[partition].add(offset, size, timestamp, block_bytes)

    def bytes(self, starts: Mapping[int, int] = {}) -> int:
        """From `starts` on."""
        return sum(block.bytes for number, block in self._blocks() if block.start >= starts.get(number, 0))

    def excess(self) -> dict[int, int]:
        """By partition, the offset before which messages lie outside the newest `limit` bytes."""
        spare = self.bytes() - self.limit
        ends = {}
        for number, block in sorted(self._blocks(), key=lambda each: each[1].time):
            if (spare := spare - block.bytes) < 0:
                break
            ends[number] = block.stop
        return ends

    def _blocks(self) -> list[tuple[int, _Block]]:
        return [(number, block) for number, known in self._partitions.items() for block in known.blocks]
