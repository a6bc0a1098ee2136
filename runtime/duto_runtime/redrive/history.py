"""Reading what an upsert has taken since the origin of a redriven message."""

from collections.abc import Callable, Iterator, Sequence

from confluent_kafka import Consumer, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan_all
from duto_runtime.kafka.redrives import redriven_message
from duto_runtime.redrive.letter_index import LetterIndex
from duto_runtime.redrive.marks import unmarked
from duto_runtime.sdk.message import Message, Offsets, Partition, message_of
from duto_runtime.sdk.spec import Source

_CLOCK_SKEW_MS = 60_000
"""Brokers' clocks differ, and can step back, so reading begins this much before the oldest origin."""


class History:
    """The messages of some topics from a time on. Each `advance` goes on from the last."""

    def __init__(
        self,
        cluster: Cluster,
        sources: Sequence[Source],
        since: int,
        letters: LetterIndex,
        redrive_topic: str | None = None,
        *,
        committed: bool = True,
    ) -> None:
        self._cluster = cluster
        self._names = {source.id: source.name for source in sources}
        self._since = max(0, since - _CLOCK_SKEW_MS)
        self._letters = letters
        self._redrive_topic = redrive_topic
        self._committed = committed
        self._reached: Offsets = {}
        self.firsts: Offsets = {}
        """Where each partition began once it had been read."""

    def advance(self, stops: Offsets, beat: Callable[[], None] = lambda: None) -> Iterator[tuple[Message, str]]:
        """Each with its topic's id, up to these offsets, and in other partitions to the end. None that was refused."""
        ids = {name: id for id, name in self._names.items()}
        with self._cluster.scanner(committed=self._committed) as scanner:

            def watermarks(at: Partition) -> tuple[int, int]:
                return scanner.get_watermark_offsets(TopicPartition(self._names[at.topic_id], at.number), TIMEOUT)

            self._reached = self._reached or self._starts(scanner)
            spans = {}
            for at, start in self._reached.items():
                stop = stops[at] if at in stops else watermarks(at)[1]
                spans[self._names[at.topic_id], at.number] = range(start, stop)
                self._reached[at] = max(start, stop)
            for count, record in enumerate(scan_all(scanner, spans)):
                if not count % 10_000:
                    beat()
                id = ids[record.topic() or ""]
                if record.topic() != self._redrive_topic:
                    if message := self._letters.resolve(unmarked(message_of(record), id), id):
                        yield message, id
                elif not self._letters.was_refused(message := redriven_message(record)):
                    yield message, id
            self.firsts = {at: watermarks(at)[0] for at in self._reached}

    def _starts(self, scanner: Consumer) -> Offsets:
        starts = {}
        for id, name in self._names.items():
            numbers = scanner.list_topics(name, TIMEOUT).topics[name].partitions
            # Asked first, so that a message that comes between the two questions is not passed over.
            ends = {n: scanner.get_watermark_offsets(TopicPartition(name, n), TIMEOUT)[1] for n in numbers}
            for at in scanner.offsets_for_times([TopicPartition(name, n, self._since) for n in numbers], TIMEOUT):
                # Where no message is young enough, Kafka answers -1.
                starts[Partition(id, at.partition)] = ends[at.partition] if at.offset < 0 else at.offset
        return starts


def taken_since(
    cluster: Cluster,
    sources: Sequence[Source],
    dead_letter_topic: str,
    redrive_topic: str | None,
    generation: int,
    since: int,
) -> History:
    """What a node's topics have brought it from this time on. `sources` includes the redrive topic."""
    letters = LetterIndex.read(
        cluster, dead_letter_topic, generation, lambda letter: letter.timestamp >= since - _CLOCK_SKEW_MS
    )
    return History(cluster, sources, since, letters, redrive_topic)
