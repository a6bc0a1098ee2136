"""Reading a node's redrive topic, whose values are dead letters that are to be tried again."""

from confluent_kafka import Message as Record

from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.message import Message, Redrive


def redriven(records: list[Record], topic: str) -> dict[int, Message]:
    """By index, the messages that the records of this redrive topic stand for."""
    found = {}
    for index, name in enumerate(map(Record.topic, records)):
        if name == topic:
            record = records[index]
            letter = DeadLetter.decode(record.value() or b"")
            place = topic, record.partition() or 0, record.offset() or 0
            message = found[index] = letter.message()
            message.redrive = Redrive(place, letter.topic_id, letter.redrives + 1, letter.corrected)
    return found
