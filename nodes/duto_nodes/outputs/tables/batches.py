"""Splits a batch for loading: by table, into chunks, and around the messages that the database refuses."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from duto_nodes.formats.changes import JSON_NULLS_HEADER, OP_HEADER, TYPES_HEADER
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Batch, Headers

CHUNK_BYTES = 2 * 1024 * 1024
MAX_LOAD_SIZE = 10_000
"""The most messages that one attempt to load takes, by default."""
_RESIZE_FACTOR = 4


class Messages(NamedTuple):
    """Holds the parts of a batch's messages that make rows, as parallel lists."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    type_headers: Sequence[bytes | None] = ()
    """The `duto-types` header of each message, or no items if the batch cannot have change events.

    An item is empty for a change event without that header, and None for a message that is not a change event.
    """
    json_nulls: Sequence[bytes | None] = ()
    """The `duto-json-nulls` header of each message, or no items if none has a `json` column."""
    reread: Sequence[bool] = ()
    """Whether the node had loaded each message before a replay, or no items if that does not matter."""

    @classmethod
    def from_batch(cls, batch: Batch, reread: Sequence[bool] = ()) -> "Messages":
        # Reading headers is slow, and a change event's key is a JSON object.
        may_have_changes = b"{" in b"".join(filter(None, batch.keys))
        types = list(map(_type_header, batch.headers)) if may_have_changes else []
        has_json = any(b'"json"' in header for header in set(types) if header)
        json_nulls = [dict(headers or ()).get(JSON_NULLS_HEADER) for headers in batch.headers] if has_json else ()
        return cls(batch.keys, batch.values, types, json_nulls, reread)

    def slice(self, start: int, stop: int) -> "Messages":
        return Messages._make(column[start:stop] for column in self)

    def take(self, indexes: Sequence[int]) -> "Messages":
        return Messages._make(list(map(column.__getitem__, indexes)) if column else () for column in self)

    def chunks(self, size: int) -> Iterator["Messages"]:
        """Splits the messages, in order, into chunks that each have a single type header.

        A chunk has at most `size` messages, and at most `CHUNK_BYTES` of values unless one message is larger.
        """
        run_lengths = [len(list(run)) for _, run in groupby(self.type_headers)] or [len(self.values)]
        end = 0
        for length in run_lengths:
            end += length
            for start in range(end - length, end, size):
                chunk = self.slice(start, min(start + size, end))
                if size > 1 and sum(map(len, filter(None, chunk.values))) > CHUNK_BYTES:
                    yield from chunk.chunks(max(size // 4, 1))
                else:
                    yield chunk


def _type_header(headers: Headers | None) -> bytes | None:
    by_name = dict(headers or ())
    return by_name.get(TYPES_HEADER) or (b"" if OP_HEADER in by_name else None)


def route_messages(
    batch: Batch, template: TableTemplate, look_up: Callable[[TableName], TableName]
) -> list[tuple[int, TableName]]:
    """Returns each message's index and table, and rejects a message that names no usable table.

    `look_up` turns the name that the template gives into the name under which the table is loaded.
    """
    look_up = cache(look_up)
    routes = []
    for index, message in enumerate(batch):
        try:
            routes.append((index, look_up(template.render(message))))
        except Rejected as error:
            batch.reject(index, str(error))
    return routes


def load_or_reject(
    count: int, load: Callable[[int, int], None], reject: Callable[[int, str], None], max_size: int = MAX_LOAD_SIZE
) -> None:
    """Loads `count` messages in order, and passes to `reject` the index of each one that fails when loaded alone.

    `load(start, stop)` loads a whole range, or loads nothing and raises `Rejected`. The database does not say which
    message failed, so the ranges shrink around a failure and grow again after it. One bad message costs a few loads,
    and a batch of only bad messages costs one load for each.
    """
    start = 0
    failed_until = 0  # The end of the last range that failed. Until then, a bad message is still ahead.
    size = max_size
    while start < count:
        stop = min(start + size, failed_until if start < failed_until else count)
        try:
            load(start, stop)
        except Rejected as error:
            failed_until = stop
            if stop - start > 1:
                size = max((stop - start) // _RESIZE_FACTOR, 1)
                continue
            reject(start, str(error))
            size = 1
        else:
            if stop >= failed_until:
                size = min(size * _RESIZE_FACTOR, max_size)
        start = stop
