"""Reading messages for people, without joining or moving any group."""

import heapq
import time
from base64 import b64encode
from bisect import insort
from datetime import UTC, datetime
from typing import Any, Literal

from confluent_kafka import Consumer
from confluent_kafka import Message as Record
from pydantic import BaseModel

from duto_controlplane.kafka.admin import TopicRange
from duto_runtime import Batch, Headers, Message
from duto_runtime.kafka.clients import scan

PAGE_BYTES = 16 * 1024 * 1024
"""A page stops growing at this size, whatever its limit."""


class ShownMessage(BaseModel):
    """Bytes that are not UTF-8 are under `key_base64`, `value_base64` or `headers_base64`, with null in their place."""

    topic: str
    partition: int
    offset: int
    time: datetime
    key: str | None
    value: str | None
    headers: dict[str, str | None]
    key_base64: str | None = None
    value_base64: str | None = None
    headers_base64: dict[str, str] | None = None


def shown(message: Message) -> dict[str, Any]:
    """The fields of a `ShownMessage`."""
    moment = datetime.fromtimestamp(max(0, message.timestamp) / 1000, UTC)
    place = {"topic": message.topic, "partition": message.partition, "offset": message.offset, "time": moment}
    body, encoded = _texts([("key", message.key), ("value", message.value)])
    headers, encoded_headers = _texts(message.headers or [])
    binary: dict[str, Any] = encoded | ({"headers": encoded_headers} if encoded_headers else {})
    return place | body | {"headers": headers} | {f"{name}_base64": content for name, content in binary.items()}


def _texts(pairs: Headers) -> tuple[dict[str, str | None], dict[str, str]]:
    texts: dict[str, str | None] = {}
    encoded = {}
    for name, content in dict(pairs).items():
        try:
            texts[name] = None if content is None else content.decode()
        except UnicodeDecodeError:
            texts[name], encoded[name] = None, b64encode(content or b"").decode()
    return texts, encoded


def read_on(scanner: Consumer, topic: TopicRange, limit: int) -> tuple[list[Message], dict[int, int]]:
    """The oldest messages, and where to go on from."""
    messages, beyond = _read_nearest(scanner, topic, limit, 1)
    return messages, {number: beyond.get(number, span.stop) for number, span in topic.spans.items()}


def read_last(scanner: Consumer, topic: TopicRange, limit: int) -> tuple[list[Message], dict[int, int]]:
    """The newest messages, and where the older ones end."""
    messages, beyond = _read_nearest(scanner, topic, limit, -1)
    return messages, {number: beyond.get(number, span.start - 1) + 1 for number, span in topic.spans.items()}


def read_key(
    scanner: Consumer, topic: TopicRange, limit: int, key: bytes, seconds: float
) -> tuple[list[Message], dict[int, int]]:
    """The oldest messages with this key that can be found in that time, and where to go on from."""
    reached = {number: span.start for number, span in topic.spans.items()}
    records: list[Record] = []
    size, deadline = 0, time.monotonic() + seconds
    for record in scan(scanner, topic.name, topic.spans):
        reached[record.partition() or 0] = (record.offset() or 0) + 1
        if record.key() == key:
            records.append(record)
            size += len(record)
        if len(records) == limit or size > PAGE_BYTES or time.monotonic() > deadline:
            break
    else:
        reached = {number: span.stop for number, span in topic.spans.items()}
    return list(Batch(sorted(records, key=_age))), reached


def _read_nearest(
    scanner: Consumer, topic: TopicRange, limit: int, step: Literal[1, -1]
) -> tuple[list[Message], dict[int, int]]:
    """A page from one end of the topic, and by partition the nearest offset that did not fit.

    Partitions are merged by time, but each gives an unbroken run, so paging misses nothing whatever the clocks did.
    """
    runs: dict[int, list[Record]] = {number: [] for number in topic.spans}
    beyond: dict[int, int] = {}
    count = size = 0
    left = {number: span[::step] for number, span in topic.spans.items() if span}
    window = max(16, 2 * limit // max(1, len(left)))
    # Markers and aborted records can fill a window, so it widens until each partition has given more than fits.
    while left := {number: span for number, span in left.items() if span and number not in beyond}:
        for record in scan(scanner, topic.name, {number: span[:window][::step] for number, span in left.items()}):
            number = record.partition() or 0
            if number in beyond and step * (record.offset() or 0) > step * beyond[number]:
                continue
            insort(runs[number], record, key=lambda each: step * (each.offset() or 0))
            count, size = count + 1, size + len(record)
            while count > limit or (size > PAGE_BYTES and count > 1):
                farthest = (max if step == 1 else min)(filter(None, runs.values()), key=lambda run: _age(run[-1])).pop()
                beyond[farthest.partition() or 0] = farthest.offset() or 0
                count, size = count - 1, size - len(farthest)
        left, window = {number: span[window:] for number, span in left.items()}, window * 4
    return list(Batch(list(heapq.merge(*(run[::step] for run in runs.values()), key=_age)))), beyond


def _age(record: Record) -> tuple[int, int, int]:
    return record.timestamp()[1], record.partition() or 0, record.offset() or 0
