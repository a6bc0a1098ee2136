"""Reads a node's redrive topic, whose values are dead letters that are to be tried again."""

from confluent_kafka import Message as Record

from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message


def redriven(records: list[Record], topic: str) -> dict[int, Message]:
    """Returns, by index, the messages that the records from this redrive topic stand for."""
    return {at: redriven_message(records[at]) for at, name in enumerate(map(Record.topic, records)) if name == topic}


def redriven_message(record: Record) -> Message:
    """Decodes one record of a redrive topic."""
    place = record.topic() or "", record.partition() or 0, record.offset() or 0
    return DeadLetter.decode(record.value() or b"").redriven(place)
