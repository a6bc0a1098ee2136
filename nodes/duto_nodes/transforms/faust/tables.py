"""Faust's tables, kept in the journal. Values stay serialized, so they read the same before and after a restart."""

import time
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from heapq import heapify, heappop, heappush
from typing import Any

import faust

from duto_i18n import tr
from duto_nodes.transforms.faust.serialization import decode, encode
from duto_nodes.transforms.faust.state import Journal
from duto_runtime.sdk.errors import Rejected

_CLOCKS = ""
"""The table that has each windowed table's time, under its name."""


class _Store(MutableMapping[Any, Any]):
    """A table's entries in the partition that is being handled."""

    def __init__(self, table: "Table") -> None:
        self._table = table
        self._journal = table.journal

    def __contains__(self, key: object) -> bool:
        return encode(key) in self._journal.entries(self._table.name)

    def __getitem__(self, key: Any) -> Any:
        if (value := self._journal.entries(self._table.name).get(encode(key))) is None:
            raise KeyError(key)
        return self._table.loads(value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self:
            self._table.note_new(key)
        self._journal.write(self._table.name, encode(key), self._table.dumps(value))

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self._journal.write(self._table.name, encode(key), None)

    def __iter__(self) -> Iterator[Any]:
        return map(decode, list(self._journal.entries(self._table.name)))

    def __len__(self) -> int:
        return len(self._journal.entries(self._table.name))

    def clear(self) -> None:
        for key in list(self._journal.entries(self._table.name)):
            self._journal.write(self._table.name, key, None)


class Table(faust.Table[Any, Any]):
    """Windows expire by the time of the messages, not the machine's, so a replay gives what the first run gave."""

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
        self.journal: Journal = app.journal
        self.window_ends: dict[int, list[tuple[float, bytes]]] = {}
        """By partition, a heap of the keys that will expire. It may hold keys that have gone."""

    def pop(self, key: Any, *default: Any) -> Any:
        """Faust's own fails on a missing key of a table that has a `default`."""
        return self.data.pop(key, *default)

    def note_new(self, key: Any) -> None:
        if self._should_expire_keys():
            heappush(self._ends(), (key[1][1], encode(key)))

    def expire(self) -> Iterator[tuple[Any, Any]]:
        """Delete and give each entry whose window has expired."""
        ends, horizon = self._ends(), self._clock() - self.window.expires
        while ends and ends[0][0] < horizon:
            if (key := decode(heappop(ends)[1])) in self.data:
                yield key, self.data.pop(key)

    def _ends(self) -> list[tuple[float, bytes]]:
        if (ends := self.window_ends.get(self.journal.partition)) is None:
            ends = [(decode(key)[1][1], key) for key in self.journal.entries(self.name)]
            heapify(ends)
            self.window_ends[self.journal.partition] = ends
        return ends

    def _clock(self) -> float:
        stored = self.journal.entries(_CLOCKS).get(self.name.encode())
        return float(stored or "-inf")

    def _window_ranges(self, timestamp: float) -> Any:
        """The open windows that a write goes to. A date in the future moves the clock no further than the broker's."""
        ranges: list[tuple[float, float]] = self.window.ranges(timestamp)
        if not self.window.expires:
            return ranges
        clock = self._clock()
        if (reached := min(timestamp, self._relative_now())) > clock:
            self.journal.write(_CLOCKS, self.name.encode(), repr(float(reached)).encode())
        if ranges and ranges[-1][1] < clock - self.window.expires:
            raise Rejected(
                tr("it came too late: its window of table {name} has expired. Raise `expires`", name=self.name)
            )
        return [each for each in ranges if each[1] >= clock - self.window.expires]

    def _relative_now(self, event: Any = None) -> float:
        """When the broker took the message, so that `now()` finds what was just written, also in a backlog."""
        event = event or faust.current_event()
        return float(event.message.timestamp) if event else time.time()

    def _new_store(self) -> Any:
        return _Store(self)

    def _unheeded(self, *_: Any, **__: Any) -> None:
        """Faust writes its own changelog from these hooks."""

    on_key_get = on_key_set = on_key_del = on_clear = _unheeded
