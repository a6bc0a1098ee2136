"""Does a Transform's part of a redrive.

When a message is rejected, it records where the results would have gone. When the message is redriven, it gives the
results that origin.
"""

import sys
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from confluent_kafka import IsolationLevel, KafkaError, TopicPartition
from confluent_kafka import Message as Record
from confluent_kafka.admin import AdminClient, OffsetSpec
from msgspec.structs import replace

from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.kafka.dead_letters import DeadLetter, Skip
from duto_runtime.kafka.writer import Writer
from duto_runtime.process.node_copy import Copy
from duto_runtime.redrive.conflicts import ConflictChecker
from duto_runtime.redrive.dead_letter_index import DeadLetterIndex
from duto_runtime.redrive.history import History
from duto_runtime.redrive.origin_header import add_origin_headers, extract_origin
from duto_runtime.sdk.message import Batch, Message, Redrive, Result
from duto_runtime.sdk.node import Rejections
from duto_runtime.sdk.origin import Origin, Slots
from duto_runtime.sdk.settings import Traits
from duto_runtime.sdk.spec import Source

_EndOffsets = dict[tuple[str, int], int]
"""End offsets, by topic and partition."""
_COMPACTION = Traits(upsert=True, row_scope=("topic",))


class ResultSender:
    """Sends the results of a batch that has rejected or redriven messages. No other batch needs it."""

    def __init__(self, copy: Copy, writer: Writer) -> None:
        self._copy = copy
        self._spec = copy.spec
        self._writer = writer
        self._source_ids = {source.name: source.id for source in copy.spec.sources}
        self._target_ids = {target.name: target.id for target in copy.spec.targets.values()}

    def send(self, batch: Batch, results: Sequence[Result]) -> list[tuple[bytes, bytes | None]]:
        """Sends the results in the open transaction, and returns the records of the batch's dead letters."""
        add_origin_headers(results, batch, self._spec.targets)
        results, skips = self._check_compacted(batch, results)
        held_back = [DeadLetter.held_back(batch[index], skip, self._spec).record() for index, skip in skips.items()]
        return [*self._copy.dead_letters(self._send_and_record_origins(batch, results)), *held_back]

    def _send_and_record_origins(self, batch: Batch, results: Sequence[Result]) -> Rejections:
        """Sends the results, and returns the rejected messages, each with its origin.

        Results are sent in the order in which their sources arrived. So in each partition, one offset separates the
        results that are older than a rejected message from those that are newer.
        """
        rejected = {index: batch[index] for index in sorted(batch.rejections) if index < batch.handled}
        without_origin = [
            index for index, message in rejected.items() if not (message.redrive and message.redrive.origin)
        ]
        if without_origin:
            times, ties = _arrival_times(batch)
            results = sorted(results, key=lambda result: times[result.source])
            order = [(times[result.source], result.source) for result in results]
            ends_before = self._fetch_ends()
            reached: list[_EndOffsets] = []
            sent = 0
            without_origin.sort(key=times.__getitem__)
            for index in without_origin:
                stop = bisect_left(order, (times[index], index))
                reached.append(self._send_tracking_ends(results[sent:stop]))
                sent = stop
            results = results[sent:]
            self._writer.producer.flush()
            ends = ends_before
            for index, new_ends in zip(without_origin, reached, strict=True):
                ends = ends | new_ends
                # If two partitions have messages of the same time, no result of this batch is known to be older.
                self._set_origin(rejected[index], ends if times[index] in ties else ends_before, ends)
        self._writer.send(results)
        return [(message, batch.rejections[index]) for index, message in rejected.items()]

    def _send_tracking_ends(self, results: Sequence[Result]) -> _EndOffsets:
        """Sends results. Once they are delivered, the returned dict has the offset after the last in each partition."""
        ends: _EndOffsets = {}

        def delivered(error: KafkaError | None, record: Record) -> None:
            if error is None:  # An error fails the transaction anyway.
                ends[record.topic() or "", record.partition() or 0] = (record.offset() or 0) + 1

        self._writer.send(results, delivered)
        return ends

    def _set_origin(self, message: Message, older_from: _EndOffsets, newer_from: _EndOffsets) -> None:
        slots: Slots = defaultdict(dict)
        for (topic, number), end in newer_from.items():
            slots[self._target_ids[topic]][number] = older_from[topic, number], end
        source, *others = (each for each in self._spec.sources if each.name != self._spec.redrive_topic)
        in_one_partition = not others and (source.total_order or message.key is None)
        topic_id = self._source_ids[message.topic]
        place = topic_id, message.partition, message.offset, message.timestamp
        origin = Origin(*place, dict(slots), "all" if in_one_partition else "key", time.time_ns() // 1_000_000)
        message.redrive = replace(message.redrive or Redrive(message.place, topic_id, 0, False), origin=origin)

    @cached_property
    def _admin(self) -> AdminClient:
        return self._copy.cluster.admin()

    @cached_property
    def _partitions(self) -> list[TopicPartition]:
        described = ((name, self._admin.list_topics(name, TIMEOUT).topics[name]) for name in self._target_ids)
        return [TopicPartition(name, number) for name, topic in described for number in topic.partitions]

    def _fetch_ends(self) -> _EndOffsets:
        wanted = dict.fromkeys(self._partitions, OffsetSpec.latest())
        futures = self._admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=TIMEOUT
        )
        return {(at.topic, at.partition): future.result().offset for at, future in futures.items()}

    def _check_compacted(self, batch: Batch, results: Sequence[Result]) -> tuple[Sequence[Result], dict[int, Skip]]:
        """Holds back late results that would erase a newer message of their key in a compacted topic.

        Returns the results that may be sent and, by index in the batch, why a message stays a dead letter.
        """
        targets, checker = self._spec.targets, ConflictChecker(_COMPACTION)
        if not batch.redrives or not any(target.compact for target in targets.values()):
            return results, {}
        messages = {}
        for number, result in enumerate(results):
            if (target := targets[result.route]).compact:
                unsent = Message(result.key, result.value, result.headers, "", target.name, -1, number, sys.maxsize)
                messages[number] = extract_origin(unsent, target.id), target.id
        arrivals = {}
        for number, (message, topic_id) in messages.items():
            if message.redrive and (arrival := checker.arrival(message, topic_id)):
                arrivals[number] = arrival
        if not arrivals:
            return results, {}
        for arrival in arrivals.values():
            checker.watch(arrival)
        topics = [Source(target.name, target.id) for target in targets.values() if target.compact]
        since = min(arrival.origin.timestamp for arrival in arrivals.values())
        # The markers of this node's last transaction may not be written yet, so this reads uncommitted messages.
        history = History(self._copy.cluster, topics, since, DeadLetterIndex(0), committed=False)
        for sent in history.advance({}, self._copy.status.meter.beat):
            checker.observe(*sent)
        skips: dict[int, Skip] = {}
        for number, (message, topic_id) in messages.items():
            if number in arrivals and (skip := checker.decide(arrivals[number], {}).skip):
                skips[number] = skip
            checker.observe(message, topic_id)
        # An uncertain message may be redriven again, so none of its results is sent now.
        uncertain = {results[number].source: skip for number, skip in skips.items() if skip.verdict == "uncertain"}
        kept = [
            result for number, result in enumerate(results) if number not in skips and result.source not in uncertain
        ]
        return kept, {results[number].source: skip for number, skip in skips.items()} | uncertain


def _arrival_times(batch: Batch) -> tuple[list[int], set[int]]:
    """Returns each message's time, raised so that it never falls in a partition, and the times of any ties."""
    times: list[int] = []
    latest: dict[tuple[str, int], int] = {}
    owners: dict[int, tuple[str, int]] = {}
    ties = set()
    for partition, timestamp in zip(zip(batch.topics, batch.partitions, strict=True), batch.timestamps, strict=True):
        if timestamp != (before := latest.get(partition, 0)):
            timestamp = latest[partition] = max(timestamp, before)
            if owners.setdefault(timestamp, partition) != partition:
                ties.add(timestamp)
        times.append(timestamp)
    return times, ties
