"""Divides a batch of Meta's events, which can be larger than a message, into batches of the same shape."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw

_HOLD_EVENTS = ("entry", "changes", "messaging", "value", "messages", "statuses")
"""The fields that lead to the events. Every part gets a copy of the other fields."""


def divide(text: bytes, room: int) -> Iterator[bytes]:
    """Yields parts of this JSON that fit in `room` bytes, in order. One that cannot be divided comes out too large."""
    if len(text) <= room:
        yield text
    elif text.startswith(b"["):
        items: list[bytes] = []
        size = 1
        for item in msgspec.json.decode(text, type=list[Raw]):
            for part in divide(bytes(item), room - 2):
                if items and size + len(part) + 1 > room:
                    yield b"[%s]" % b",".join(items)
                    items, size = [], 1
                items.append(part)
                size += len(part) + 1
        yield b"[%s]" % b",".join(items)
    else:
        fields = msgspec.json.decode(text, type=dict[str, Raw])
        nested = {name: fields.pop(name) for name in _HOLD_EVENTS if name in fields}
        if not nested:
            yield text
        for name, value in nested.items():
            around = len(msgspec.json.encode(fields | {name: 0}))
            for part in divide(bytes(value), room - around):
                yield msgspec.json.encode(fields | {name: Raw(part)})
