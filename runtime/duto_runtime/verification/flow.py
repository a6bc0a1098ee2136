"""Follows one table's changes on their way from the source, through its topic, to the destination."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, scan
from duto_runtime.kafka.groups import committed_offset, fetch_committed
from duto_runtime.kafka.state import CheckpointReader
from duto_runtime.sdk.comparison import SourcePage, SourceSide, TableChanged
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.spec import Source, Spec
from duto_runtime.verification.pace import Pace

Ends = Mapping[int, int]
"""An offset for each partition of a topic."""

_BATCH_MESSAGES = 5000
_BATCH_BYTES = 4 * 1024 * 1024


@dataclass(kw_only=True)
class Flow:
    """One source table, and the nodes and the topic that carry it."""

    table: SourceSide
    route: str
    input: Spec
    output: Spec
    topic: Source
    checkpoints: CheckpointReader
    scanner: Consumer
    """Reads committed messages."""
    group: Consumer
    """Has the Output's group id without joining the group, and counts open transactions in end offsets."""
    pace: Pace
    loaded: Ends = field(default_factory=dict)
    """The offsets that the Output had passed at the last `catch_up`."""

    def catch_up(self, watermark: Any = None) -> None:
        """Waits until the destination has all that the Input has sent, and every change before the watermark."""
        self.pace.wait(partial(self._input_backlog, watermark))
        ends = {each.partition: self.group.get_watermark_offsets(each, TIMEOUT)[1] for each in self._partitions}
        self.pace.wait(partial(self._output_backlog, ends))
        self.loaded = ends

    def read_topic(self, starts: Ends, ends: Ends, *, only_keys: bool = False) -> Iterator[list[Message]]:
        """Yields the messages between these offsets, in batches."""
        ranges = {partition: range(starts.get(partition, 0), end) for partition, end in ends.items()}
        batch: list[Message] = []
        size = 0
        with closing(scan(self.scanner, self.topic.name, ranges)) as records:
            for record in records:
                content: Any = () if only_keys else (record.value(), record.headers())
                batch.append(Message(record.key(), *content))
                size += len(record)
                if len(batch) >= _BATCH_MESSAGES or size >= _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def read_page(self, after: bytes | None, limit: int) -> SourcePage:
        page = self._when_unlocked(partial(self.table.read_page, after, self.pace.limit(limit)))
        self.pace.charge(len(page.messages))
        return page

    def read_keys(self, keys: Sequence[bytes]) -> Iterator[list[Message]]:
        """Yields the source's rows that have these keys, in batches that fit in memory."""
        size = self.pace.limit(len(keys))
        while keys:
            page = self._when_unlocked(partial(self.table.read_keys, keys[:size]))
            self.pace.charge(len(keys[:size]))
            if page.last_key is None or size == 1:
                keys = keys[size:]
                yield page.messages
            else:
                size //= 2

    def _when_unlocked(self, read: Callable[[], SourcePage | None]) -> SourcePage:
        pages: list[SourcePage] = []

        def obstacle() -> str | None:
            if page := read():
                pages.append(page)
                return None
            if not self.table.is_unchanged():
                raise TableChanged
            return tr("{table} is locked by a transaction", table=self.table.name)

        self.pace.wait(obstacle)
        return pages[0]

    @cached_property
    def _partitions(self) -> list[TopicPartition]:
        name = self.topic.name
        return [TopicPartition(name, each) for each in self.scanner.list_topics(name, TIMEOUT).topics[name].partitions]

    def _input_backlog(self, watermark: Any) -> str | None:
        checkpoints = self.checkpoints.read()
        if work := self.table.unfinished_work(checkpoints):
            if not self.table.is_unchanged():
                raise TableChanged
            return work
        if watermark is None or self.table.has_passed(checkpoints, watermark):
            return None
        return tr("n{node} has not read the latest changes to {table}", node=self.input.node, table=self.table.name)

    def _output_backlog(self, ends: Ends) -> str | None:
        for commit in fetch_committed(self.group, self._partitions):
            partition = commit.partition
            position = committed_offset(commit, self.output.generation) or self.topic.start.get(partition, 0)
            if self._has_unread(partition, range(position, ends[partition])):
                return tr(
                    "n{node} has not loaded the latest changes to {table}", node=self.output.node, table=self.table.name
                )
        return None

    def _has_unread(self, partition: int, offsets: range) -> bool:
        """Says whether these offsets hold a message or an open transaction. They may hold only markers."""
        if self.scanner.get_watermark_offsets(TopicPartition(self.topic.name, partition), TIMEOUT)[1] < offsets.stop:
            return True
        if not offsets:
            return False
        with closing(scan(self.scanner, self.topic.name, {partition: offsets})) as records:
            return next(records, None) is not None
