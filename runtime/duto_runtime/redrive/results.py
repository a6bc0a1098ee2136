"""A Transform's part in a redrive: noting where a rejected message's results belong, and marking them later."""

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
from duto_runtime.redrive.history import History
from duto_runtime.redrive.letter_index import LetterIndex
from duto_runtime.redrive.marks import mark, unmarked
from duto_runtime.sdk.message import Batch, Message, Redrive, Result
from duto_runtime.sdk.node import Rejections
from duto_runtime.sdk.origin import Origin, Slots
from duto_runtime.sdk.settings import Traits
from duto_runtime.sdk.spec import Source

_Ends = dict[tuple[str, int], int]
"""By topic and partition."""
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
        """Call within the transaction. Returns the records of the batch's dead letters."""
        mark(results, batch, self._spec.targets)
        results, skips = self._check_compacted(batch, results)
        held = [DeadLetter.held_back(batch[index], skip, self._spec).record() for index, skip in skips.items()]
        return [*self._copy.dead_letters(self._send_around(batch, results)), *held]

    def _send_around(self, batch: Batch, results: Sequence[Result]) -> Rejections:
        """Returns the rejected messages, each with its origin.

        Results go in the order in which their sources arrived, so one offset parts the older from the newer.
        """
        rejected = {index: batch[index] for index in sorted(batch.rejections) if index < batch.handled}
        if new := [index for index, each in rejected.items() if not (each.redrive and each.redrive.origin)]:
            times, ties = _arrival_times(batch)
            results = sorted(results, key=lambda result: times[result.source])
            order = [(times[result.source], result.source) for result in results]
            firsts, reached, sent = self._ends(), list[_Ends](), 0
            new.sort(key=times.__getitem__)
            for index in new:
                stop = bisect_left(order, (times[index], index))
                reached.append(self._send_noting(results[sent:stop]))
                sent = stop
            results = results[sent:]
            self._writer.producer.flush()
            ends = firsts
            for index, more in zip(new, reached, strict=True):
                ends = ends | more
                self._give_origin(rejected[index], ends if times[index] in ties else firsts, ends)
        self._writer.send(results)
        return [(message, batch.rejections[index]) for index, message in rejected.items()]

    def _send_noting(self, results: Sequence[Result]) -> _Ends:
        """Once they are delivered, what it returns has the offset after the last of them in each partition."""
        ends: _Ends = {}

        def delivered(error: KafkaError | None, record: Record) -> None:
            if error is None:  # Any other fails the transaction.
                ends[record.topic() or "", record.partition() or 0] = (record.offset() or 0) + 1

        self._writer.send(results, delivered)
        return ends

    def _give_origin(self, message: Message, firsts: _Ends, ends: _Ends) -> None:
        slots: Slots = defaultdict(dict)
        for (topic, number), end in ends.items():
            slots[self._target_ids[topic]][number] = firsts[topic, number], end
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

    def _ends(self) -> _Ends:
        wanted = dict.fromkeys(self._partitions, OffsetSpec.latest())
        found = self._admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=TIMEOUT
        )
        return {(at.topic, at.partition): future.result().offset for at, future in found.items()}

    def _check_compacted(self, batch: Batch, results: Sequence[Result]) -> tuple[Sequence[Result], dict[int, Skip]]:
        """A compacted topic is an upsert too: a result that came late would erase a newer message of its key.

        Returns the results that may go and, by index, why a message stays a dead letter.
        """
        targets, checker = self._spec.targets, ConflictChecker(_COMPACTION)
        if not batch.redrives or not any(target.compact for target in targets.values()):
            return results, {}
        messages = {}
        for number, result in enumerate(results):
            if (target := targets[result.route]).compact:
                unsent = Message(result.key, result.value, result.headers, "", target.name, -1, number, sys.maxsize)
                messages[number] = unmarked(unsent, target.id), target.id
        arrivals = {n: found for n, each in messages.items() if each[0].redrive and (found := checker.arrival(*each))}
        if not arrivals:
            return results, {}
        for arrival in arrivals.values():
            checker.watch(arrival)
        topics = [Source(target.name, target.id) for target in targets.values() if target.compact]
        since = min(arrival.origin.timestamp for arrival in arrivals.values())
        # The markers of this node's last transaction may not be written yet.
        history = History(self._copy.cluster, topics, since, LetterIndex(0), committed=False)
        for sent in history.advance({}, self._copy.status.meter.beat):
            checker.see(*sent)
        skips: dict[int, Skip] = {}
        for number, message in messages.items():
            if number in arrivals and (skip := checker.decide(arrivals[number], {}).skip):
                skips[number] = skip
            checker.see(*message)
        # An uncertain message may be redriven again, so none of its results goes now.
        uncertain = {results[number].source: skip for number, skip in skips.items() if skip.verdict == "uncertain"}
        kept = [each for number, each in enumerate(results) if number not in skips and each.source not in uncertain]
        return kept, {results[number].source: skip for number, skip in skips.items()} | uncertain


def _arrival_times(batch: Batch) -> tuple[list[int], set[int]]:
    """Each message's time, which never falls within a partition; and the times that two partitions share."""
    times: list[int] = []
    latest: dict[tuple[str, int], int] = {}
    owners: dict[int, tuple[str, int]] = {}
    ties = set()
    for partition, moment in zip(zip(batch.topics, batch.partitions, strict=True), batch.timestamps, strict=True):
        if moment != (before := latest.get(partition, 0)):
            moment = latest[partition] = max(moment, before)
            if owners.setdefault(moment, partition) != partition:
                ties.add(moment)
        times.append(moment)
    return times, ties
