"""Indexes a node's dead letters, to tell what the node should take when it reads their messages again."""

from collections.abc import Callable
from typing import NamedTuple

from confluent_kafka import TopicPartition
from msgspec.structs import replace

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message, Redrive


class _Entry(NamedTuple):
    """What is known of one message that has been a dead letter."""

    is_rejected: bool
    """Its dead letter replaces the message, so the node must not take the message from its topic again."""
    corrected: bool
    redrives: int
    rejected_at: float
    correction: Message | None


class DeadLetterIndex:
    """A node's dead letters, by the place of their messages.

    Within a generation, a rejected message reaches the node again only by a redrive, and so only once. In a later
    generation it is read again, or its correction is read in its place.
    """

    def __init__(self, generation: int) -> None:
        self._generation = generation
        self._entries: dict[tuple[str, int, int, int], _Entry] = {}

    @classmethod
    def read(
        cls, cluster: Cluster, topic: str, generation: int, wanted: Callable[[DeadLetter], bool]
    ) -> "DeadLetterIndex":
        """Reads the dead-letter topic, and indexes the latest record of each key if it is `wanted`."""
        index = cls(generation)
        places: dict[bytes | None, tuple[str, int, int, int]] = {}
        with cluster.scanner() as scanner:
            offsets = range(*scanner.get_watermark_offsets(TopicPartition(topic, 0), TIMEOUT))
            for record in scan(scanner, topic, {0: offsets}):
                if place := places.pop(record.key(), None):
                    index._entries.pop(place, None)
                if (value := record.value()) and wanted(dead_letter := DeadLetter.decode(value)):
                    places[record.key()] = index.add(dead_letter)
        return index

    def add(self, dead_letter: DeadLetter) -> tuple[str, int, int, int]:
        """Indexes a dead letter, and returns the place of its message."""
        # One that was only held back from an upsert was not rejected by the node.
        was_held_back = dead_letter.judged
        replaces_message = dead_letter.generation == self._generation or dead_letter.withholds
        is_rejected = replaces_message and not was_held_back
        was_redriven = was_held_back or dead_letter.closed == "redriven"
        corrects = dead_letter.corrected and was_redriven and not is_rejected
        place = dead_letter.topic_id, dead_letter.partition, dead_letter.offset, dead_letter.timestamp
        self._entries[place] = _Entry(
            is_rejected,
            dead_letter.corrected,
            dead_letter.redrives,
            dead_letter.rejected_at,
            dead_letter.message() if corrects else None,
        )
        return place

    def places(self) -> list[tuple[str, int, int]]:
        """Returns the topic's id, the partition and the offset of each indexed message."""
        return [place[:3] for place in self._entries]

    def resolve(self, message: Message, topic_id: str, before: float = float("inf")) -> Message | None:
        """Returns what the node takes for a message of a source topic: the message, its correction, or None.

        Only rejections `before` this time count, unless the dead letter was corrected.
        """
        entry = self._entries.get((topic_id, message.partition, message.offset, message.timestamp))
        if entry is None:
            return message
        if entry.correction:
            origin = message.redrive.origin if message.redrive else None
            return replace(entry.correction, redrive=Redrive(message.place, topic_id, 0, True, origin))
        stays_dead_letter = entry.is_rejected and (entry.corrected or entry.rejected_at < before)
        return None if stays_dead_letter else message

    def was_rejected(self, message: Message, before: float = float("inf")) -> bool:
        """Returns whether this message of the redrive topic has already been tried, and is a dead letter again."""
        if (redrive := message.redrive) is None:
            return False
        entry = self._entries.get((redrive.origin_id, message.partition, message.offset, message.timestamp))
        if entry is None or not entry.is_rejected:
            return False
        includes_this_redrive = entry.redrives >= redrive.count
        was_rejected_since = redrive.rejected_at < entry.rejected_at < before
        return includes_this_redrive and was_rejected_since
