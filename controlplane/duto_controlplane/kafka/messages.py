"""Reads messages to show them to people, without joining a group or moving its offsets."""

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
    """A message as the API gives it.

    Bytes that are not UTF-8 are under `key_base64`, `value_base64` or `headers_base64`, with null in their place.
    """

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


def shown_fields(message: Message) -> dict[str, Any]:
    """Returns the fields of a `ShownMessage` for this message."""
    timestamp = datetime.fromtimestamp(max(0, message.timestamp) / 1000, UTC)
    position = {"topic": message.topic, "partition": message.partition, "offset": message.offset, "time": timestamp}
    body, encoded = _decode([("key", message.key), ("value", message.value)])
    headers, encoded_headers = _decode(message.headers or [])
    binary: dict[str, Any] = encoded | ({"headers": encoded_headers} if encoded_headers else {})
    return position | body | {"headers": headers} | {f"{name}_base64": content for name, content in binary.items()}


def _decode(pairs: Headers) -> tuple[dict[str, str | None], dict[str, str]]:
    """Returns the values as text, and separately, in base64, those that are not UTF-8."""
    texts: dict[str, str | None] = {}
    encoded = {}
    for name, content in dict(pairs).items():
        try:
            texts[name] = None if content is None else content.decode()
        except UnicodeDecodeError:
            texts[name], encoded[name] = None, b64encode(content or b"").decode()
    return texts, encoded


def read_oldest(scanner: Consumer, topic: TopicRange, limit: int) -> tuple[list[Message], dict[int, int]]:
    """Returns the oldest messages, and the offsets at which the next page starts."""
    messages, first_left_out = _read_page(scanner, topic, limit, 1)
    return messages, {number: first_left_out.get(number, offsets.stop) for number, offsets in topic.ranges.items()}


def read_newest(scanner: Consumer, topic: TopicRange, limit: int) -> tuple[list[Message], dict[int, int]]:
    """Returns the newest messages, and the offsets at which the older page ends."""
    messages, first_left_out = _read_page(scanner, topic, limit, -1)
    return messages, {n: first_left_out.get(n, offsets.start - 1) + 1 for n, offsets in topic.ranges.items()}


def search_key(
    scanner: Consumer, topic: TopicRange, limit: int, key: bytes, seconds: float
) -> tuple[list[Message], dict[int, int]]:
    """Returns the oldest messages with this key that are found in `seconds`, and the offsets to continue from."""
    reached = {number: offsets.start for number, offsets in topic.ranges.items()}
    records: list[Record] = []
    size, deadline = 0, time.monotonic() + seconds
    for record in scan(scanner, topic.name, topic.ranges):
        reached[record.partition() or 0] = (record.offset() or 0) + 1
        if record.key() == key:
            records.append(record)
            size += len(record)
        if len(records) == limit or size > PAGE_BYTES or time.monotonic() > deadline:
            break
    else:
        reached = {number: offsets.stop for number, offsets in topic.ranges.items()}
    return list(Batch(sorted(records, key=_time_order))), reached


def _read_page(
    scanner: Consumer, topic: TopicRange, limit: int, step: Literal[1, -1]
) -> tuple[list[Message], dict[int, int]]:
    """Reads a page from the topic's start (`step` 1) or end (`step` -1), with each partition's first offset left out.

    Partitions are merged by time, but each gives consecutive messages, so paging misses nothing whatever their
    timestamps.
    """
    runs: dict[int, list[Record]] = {number: [] for number in topic.ranges}
    first_left_out: dict[int, int] = {}
    count = size = 0
    remaining = {number: offsets[::step] for number, offsets in topic.ranges.items() if offsets}
    window = max(16, 2 * limit // max(1, len(remaining)))
    # Markers and aborted records can fill a window, so it widens until each partition has given more than fits.
    while remaining := {n: offsets for n, offsets in remaining.items() if offsets and n not in first_left_out}:
        windows = {number: offsets[:window][::step] for number, offsets in remaining.items()}
        for record in scan(scanner, topic.name, windows):
            number = record.partition() or 0
            if number in first_left_out and step * (record.offset() or 0) > step * first_left_out[number]:
                continue
            insort(runs[number], record, key=lambda each: step * (each.offset() or 0))
            count, size = count + 1, size + len(record)
            while count > limit or (size > PAGE_BYTES and count > 1):
                # The page is too large, so the message farthest from its end of the topic is left out.
                farthest_of = max if step == 1 else min
                farthest = farthest_of(filter(None, runs.values()), key=lambda run: _time_order(run[-1])).pop()
                first_left_out[farthest.partition() or 0] = farthest.offset() or 0
                count, size = count - 1, size - len(farthest)
        remaining = {number: offsets[window:] for number, offsets in remaining.items()}
        window *= 4
    return list(Batch(list(heapq.merge(*(run[::step] for run in runs.values()), key=_time_order)))), first_left_out


def _time_order(record: Record) -> tuple[int, int, int]:
    return record.timestamp()[1], record.partition() or 0, record.offset() or 0
