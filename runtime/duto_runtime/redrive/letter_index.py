"""What a node's dead-letter topic says about messages that the node reads a second time."""

from collections.abc import Callable
from typing import NamedTuple

from confluent_kafka import TopicPartition
from msgspec.structs import replace

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message, Redrive


class _Entry(NamedTuple):
    refused: bool
    """Its letter stands for the message, so the node does not take that from its topic again."""
    corrected: bool
    redrives: int
    rejected_at: float
    correction: Message | None


class LetterIndex:
    """Within a generation, a message that was refused reaches the node again only by a redrive, and so only once.

    In a later generation it is read again, or its correction is read in its place.
    """

    def __init__(self, generation: int) -> None:
        self._generation = generation
        self._entries: dict[tuple[str, int, int, int], _Entry] = {}

    @classmethod
    def read(cls, cluster: Cluster, topic: str, generation: int, wanted: Callable[[DeadLetter], bool]) -> "LetterIndex":
        index = cls(generation)
        places: dict[bytes | None, tuple[str, int, int, int]] = {}
        with cluster.scanner() as scanner:
            span = range(*scanner.get_watermark_offsets(TopicPartition(topic, 0), TIMEOUT))
            for record in scan(scanner, topic, {0: span}):
                if place := places.pop(record.key(), None):
                    index._entries.pop(place, None)
                if (value := record.value()) and wanted(letter := DeadLetter.decode(value)):
                    places[record.key()] = index.add(letter)
        return index

    def add(self, letter: DeadLetter) -> tuple[str, int, int, int]:
        refused = not letter.judged and (letter.generation == self._generation or letter.withholds)
        corrects = letter.corrected and not refused and (letter.judged or letter.closed == "redriven")
        place = letter.topic_id, letter.partition, letter.offset, letter.timestamp
        self._entries[place] = _Entry(
            refused, letter.corrected, letter.redrives, letter.rejected_at, letter.message() if corrects else None
        )
        return place

    def places(self) -> list[tuple[str, int, int]]:
        """The topic's id, the partition and the offset of each message that has an entry."""
        return [place[:3] for place in self._entries]

    def resolve(self, message: Message, topic_id: str, before: float = float("inf")) -> Message | None:
        """What the node takes for a message of one of its topics, if anything. Only refusals `before` a time count."""
        entry = self._entries.get((topic_id, message.partition, message.offset, message.timestamp))
        if entry is None:
            return message
        if entry.correction:
            origin = message.redrive.origin if message.redrive else None
            return replace(entry.correction, redrive=Redrive(message.place, topic_id, 0, True, origin))
        return None if entry.refused and (entry.corrected or entry.rejected_at < before) else message

    def was_refused(self, message: Message, before: float = float("inf")) -> bool:
        """Whether this message of the redrive topic has already been tried, and has become a letter again."""
        if (redrive := message.redrive) is None:
            return False
        entry = self._entries.get((redrive.origin_id, message.partition, message.offset, message.timestamp))
        if entry is None or not entry.refused:
            return False
        return entry.redrives >= redrive.count and redrive.rejected_at < entry.rejected_at < before
