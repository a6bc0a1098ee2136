"""A batch's messages on their way to tables: routed, cut into chunks, and told apart from change events."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from duto_nodes.formats.changes import OP_HEADER, TYPES_HEADER
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Batch, Headers

CHUNK_BYTES = 2 * 1024 * 1024


class Messages(NamedTuple):
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    types: Sequence[bytes | None] = ()
    """For each, its `duto-types`: empty for a change event without any, None for another message. Or else no items."""

    @classmethod
    def of(cls, batch: Batch) -> "Messages":
        # Reading headers is slow, and a change event's key is a JSON object.
        may_have_changes = b"{" in b"".join(filter(None, batch.keys))
        return cls(batch.keys, batch.values, list(map(_types, batch.headers)) if may_have_changes else ())

    def span(self, start: int, stop: int) -> "Messages":
        return Messages(*(column[start:stop] for column in self))

    def pick(self, indexes: Sequence[int]) -> "Messages":
        return Messages(*(list(map(column.__getitem__, indexes)) if column else () for column in self))

    def chunks(self, size: int) -> Iterator["Messages"]:
        """In order, each with one value of `types`, at most `size` messages, and about `CHUNK_BYTES` at most."""
        lengths = [len(list(run)) for _, run in groupby(self.types)] or [len(self.values)]
        end = 0
        for length in lengths:
            end += length
            for start in range(end - length, end, size):
                chunk = self.span(start, min(start + size, end))
                if size > 1 and sum(map(len, filter(None, chunk.values))) > CHUNK_BYTES:
                    yield from chunk.chunks(max(size // 4, 1))
                else:
                    yield chunk


def _types(headers: Headers | None) -> bytes | None:
    named = dict(headers or ())
    return named.get(TYPES_HEADER) or (b"" if OP_HEADER in named else None)


def route(
    batch: Batch, template: TableTemplate, look_up: Callable[[TableName], TableName]
) -> list[tuple[int, TableName]]:
    """Each message's index and table, by the name that `look_up` gives it. A message that has none is rejected."""
    look_up = cache(look_up)
    routes = []
    for index, message in enumerate(batch):
        try:
            routes.append((index, look_up(template.render(message))))
        except Rejected as error:
            batch.reject(index, str(error))
    return routes


MAX_SPAN = 10_000
_STEP = 4


def load_isolating(
    count: int, load: Callable[[int, int], None], reject: Callable[[int, str], None], most: int = MAX_SPAN
) -> None:
    """Pass `range(count)` to `load(start, stop)` in order, and to `reject` each message that fails by itself.

    `load` takes all of a span, or nothing and raises `Rejected`. Spans shrink around a failure and grow after it, so
    one bad message costs a few loads, and a batch of nothing else costs one load each.
    """
    start = suspect_until = 0
    span = most
    while start < count:
        stop = min(start + span, suspect_until if start < suspect_until else count)
        try:
            load(start, stop)
        except Rejected as error:
            if stop - start > 1:
                span, suspect_until = max((stop - start) // _STEP, 1), stop
                continue
            reject(start, str(error))
            span, suspect_until = 1, stop
        else:
            if stop >= suspect_until:
                span = min(span * _STEP, most)
        start = stop
