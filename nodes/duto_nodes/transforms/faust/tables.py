"""Implements Faust's tables on the `StateStore`. Values stay serialized, so a restart does not change how they read."""

import time
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from heapq import heapify, heappop, heappush
from typing import Any

import faust

from duto_i18n import tr
from duto_nodes.transforms.faust.serialization import decode, encode
from duto_nodes.transforms.faust.state import StateStore
from duto_runtime.sdk.errors import Rejected

_STREAM_TIMES = ""
"""The name of the internal table that holds each windowed table's stream time, under that table's name."""


class _Store(MutableMapping[Any, Any]):
    """A table's entries in the partition that is being handled."""

    def __init__(self, table: "Table") -> None:
        self._table = table
        self._state = table.state_store

    def __contains__(self, key: object) -> bool:
        return encode(key) in self._state.entries(self._table.name)

    def __getitem__(self, key: Any) -> Any:
        if (value := self._state.entries(self._table.name).get(encode(key))) is None:
            raise KeyError(key)
        return self._table.loads(value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self:
            self._table.track_expiry(key)
        self._state.write(self._table.name, encode(key), self._table.dumps(value))

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self._state.write(self._table.name, encode(key), None)

    def __iter__(self) -> Iterator[Any]:
        return map(decode, list(self._state.entries(self._table.name)))

    def __len__(self) -> int:
        return len(self._state.entries(self._table.name))

    def clear(self) -> None:
        for key in list(self._state.entries(self._table.name)):
            self._state.write(self._table.name, key, None)


class Table(faust.Table[Any, Any]):
    """A Faust table. Its windows expire by stream time, not by the clock, so a replay repeats the first run's results.

    The stream time is the latest message time that was written to the table.
    """

    window: Any

    def __init__(self, app: Any, *, value_serializer: str | None = None, **options: Any) -> None:
        super().__init__(app, **options)
        self.dumps: Callable[[Any], bytes] = encode
        self.loads: Callable[[bytes], Any] = decode
        if value_serializer:
            codecs, kind = app.serializers, self.value_type
            self.dumps = lambda value: bytes(memoryview(codecs.dumps_value(kind, value, serializer=value_serializer)))
            self.loads = partial(codecs.loads_value, kind, serializer=value_serializer)
        if not self.name:
            raise ValueError(tr("a table needs a name"))
        self.state_store: StateStore = app.state_store
        self.expiry_heaps: dict[int, list[tuple[float, bytes]]] = {}
        """By partition, a heap of each window's end and its key. It may hold keys that were already deleted."""

    def pop(self, key: Any, *default: Any) -> Any:
        """Removes a key. Faust's own method fails on a missing key of a table that has a `default`."""
        return self.data.pop(key, *default)

    def track_expiry(self, key: Any) -> None:
        if self._should_expire_keys():
            heappush(self._expiry_heap(), (key[1][1], encode(key)))

    def expire(self) -> Iterator[tuple[Any, Any]]:
        """Deletes and yields each entry whose window has expired."""
        heap, cutoff = self._expiry_heap(), self._stream_time() - self.window.expires
        while heap and heap[0][0] < cutoff:
            if (key := decode(heappop(heap)[1])) in self.data:
                yield key, self.data.pop(key)

    def _expiry_heap(self) -> list[tuple[float, bytes]]:
        if (heap := self.expiry_heaps.get(self.state_store.partition)) is None:
            heap = [(decode(key)[1][1], key) for key in self.state_store.entries(self.name)]
            heapify(heap)
            self.expiry_heaps[self.state_store.partition] = heap
        return heap

    def _stream_time(self) -> float:
        stored = self.state_store.entries(_STREAM_TIMES).get(self.name.encode())
        return float(stored or "-inf")

    def _window_ranges(self, timestamp: float) -> Any:
        """Returns the open windows that a write goes to, and advances the stream time.

        A timestamp in the future advances it no further than the message's broker time.
        """
        ranges: list[tuple[float, float]] = self.window.ranges(timestamp)
        if not self.window.expires:
            return ranges
        stream_time = self._stream_time()
        if (reached := min(timestamp, self._relative_now())) > stream_time:
            self.state_store.write(_STREAM_TIMES, self.name.encode(), repr(float(reached)).encode())
        if ranges and ranges[-1][1] < stream_time - self.window.expires:
            raise Rejected(
                tr("it came too late: its window of table {table} has expired. Raise `expires`", table=self.name)
            )
        return [window for window in ranges if window[1] >= stream_time - self.window.expires]

    def _relative_now(self, event: Any = None) -> float:
        """Returns the message's broker time, so that `now()` finds what was just written, even in a backlog."""
        event = event or faust.current_event()
        return float(event.message.timestamp) if event else time.time()

    def _new_store(self) -> Any:
        return _Store(self)

    def _ignore(self, *_: Any, **__: Any) -> None:
        """Replaces the hooks from which Faust would write its own changelog."""

    on_key_get = on_key_set = on_key_del = on_clear = _ignore
