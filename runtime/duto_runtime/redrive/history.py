"""Reads the messages that an upsert has taken since the origin of a redriven message."""

from collections.abc import Callable, Iterator, Sequence

from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan_all
from duto_runtime.kafka.dead_letters import redriven_message
from duto_runtime.redrive.dead_letter_index import DeadLetterIndex
from duto_runtime.redrive.origin_header import extract_origin
from duto_runtime.sdk.message import Message, Offsets, Partition, message_of
from duto_runtime.sdk.spec import Source

_CLOCK_SKEW_MS = 60_000
"""How long before the oldest origin reading begins, since brokers' clocks differ and can be set back."""


class History:
    """Reads some topics from a given time on. Each `advance` continues from the last."""

    def __init__(
        self,
        cluster: Cluster,
        sources: Sequence[Source],
        since: int,
        dead_letters: DeadLetterIndex,
        redrive_topic: str | None = None,
        *,
        committed: bool = True,
    ) -> None:
        self._cluster = cluster
        self._names = {source.id: source.name for source in sources}
        self._since = max(0, since - _CLOCK_SKEW_MS)
        self._dead_letters = dead_letters
        self._redrive_topic = redrive_topic
        self._committed = committed
        self._reached: Offsets = {}
        self.start_offsets: Offsets = {}
        """The first offset that each partition held when the last `advance` ended."""

    def advance(self, stops: Offsets, beat: Callable[[], None] = lambda: None) -> Iterator[tuple[Message, str]]:
        """Yields each message with its topic's id, except those that the node rejected.

        It reads up to the offsets in `stops`, and to the end in other partitions.
        """
        ids = {name: id for id, name in self._names.items()}
        with self._cluster.scanner(committed=self._committed) as scanner:

            def watermarks(at: Partition) -> tuple[int, int]:
                return scanner.get_watermark_offsets(TopicPartition(self._names[at.topic_id], at.number), TIMEOUT)

            self._reached = self._reached or self._starts(scanner)
            ranges = {}
            for at, start in self._reached.items():
                stop = stops[at] if at in stops else watermarks(at)[1]
                ranges[self._names[at.topic_id], at.number] = range(start, stop)
                self._reached[at] = max(start, stop)
            for count, record in enumerate(scan_all(scanner, ranges)):
                if not count % 10_000:
                    beat()
                id = ids[record.topic() or ""]
                if record.topic() != self._redrive_topic:
                    if message := self._dead_letters.resolve(extract_origin(message_of(record), id), id):
                        yield message, id
                elif not self._dead_letters.was_rejected(message := redriven_message(record)):
                    yield message, id
            self.start_offsets = {at: watermarks(at)[0] for at in self._reached}

    def _starts(self, scanner: Consumer) -> Offsets:
        starts = {}
        for id, name in self._names.items():
            numbers = scanner.list_topics(name, TIMEOUT).topics[name].partitions
            # The ends are fetched first, so that a message that arrives between the two requests is not skipped.
            ends = {n: scanner.get_watermark_offsets(TopicPartition(name, n), TIMEOUT)[1] for n in numbers}
            for at in scanner.offsets_for_times([TopicPartition(name, n, self._since) for n in numbers], TIMEOUT):
                # Kafka answers -1 for a partition with no message from that time or later.
                starts[Partition(id, at.partition)] = ends[at.partition] if at.offset < 0 else at.offset
        return starts


def history_since(
    cluster: Cluster,
    sources: Sequence[Source],
    dead_letter_topic: str,
    redrive_topic: str | None,
    generation: int,
    since: int,
) -> History:
    """Returns the history of a node's sources from this time on. `sources` includes the redrive topic."""
    dead_letters = DeadLetterIndex.read(
        cluster, dead_letter_topic, generation, lambda dead_letter: dead_letter.timestamp >= since - _CLOCK_SKEW_MS
    )
    return History(cluster, sources, since, dead_letters, redrive_topic)
