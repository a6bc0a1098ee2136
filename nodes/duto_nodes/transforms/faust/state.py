"""The state and the results of the agents, with what it takes to undo one message."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from duto_i18n import tr
from duto_runtime.kafka.writer import unsendable
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Result, record_size
from duto_runtime.sdk.spec import Target
from duto_runtime.sdk.stateful import Changes

_Place = tuple[int, str, bytes]
"""Partition, table and key."""

_OVERHEAD = 200
"""About what a result or a change weighs in memory, apart from its bytes."""


class Journal:
    """A changelog record's key is the table's name and the entry's key, as a MessagePack array."""

    def __init__(self, targets: Mapping[str, Target]) -> None:
        self.targets = targets
        self.partitions: list[int] = []
        self.tables: defaultdict[tuple[int, str], dict[bytes, bytes]] = defaultdict(dict)
        self.weight = 0
        """Bytes that wait for a commit, at most."""
        self._partition: int | None = None
        self._source = 0
        self._results: list[Result] = []
        self._kept_results = 0
        self._undo: dict[_Place, bytes | None] = {}
        self._changed: set[_Place] = set()

    def restore(self, state: dict[int, dict[bytes, bytes]]) -> None:
        self.partitions = sorted(state)
        self.tables.clear()
        decode = msgspec.msgpack.Decoder(tuple[str, bytes]).decode
        for partition, entries in state.items():
            while entries:
                record_key, value = entries.popitem()
                table, key = decode(record_key)
                self.tables[partition, table][key] = value

    @property
    def partition(self) -> int:
        if self._partition is None:
            raise Rejected(tr("use tables and outputs only while handling a message, a timer or a window's close"))
        return self._partition

    def begin(self, partition: int, source: int) -> None:
        self._partition, self._source = partition, source

    def keep(self) -> None:
        self._changed.update(self._undo)
        self._undo.clear()
        self._partition, self._kept_results = None, len(self._results)

    def undo(self) -> None:
        for place, value in self._undo.items():
            self._set(place, value)
        self._undo.clear()
        del self._results[self._kept_results :]
        self._partition = None

    def entries(self, table: str) -> dict[bytes, bytes]:
        return self.tables[self.partition, table]

    def write(self, table: str, key: bytes, value: bytes | None) -> None:
        if (size := len(table) + len(key) + len(value or b"")) > MAX_MESSAGE_BYTES:
            raise Rejected(
                tr(
                    "an entry of table {table} has {size:,} bytes, and the limit is {max_message_bytes:,}",
                    table=table,
                    size=size,
                    max_message_bytes=MAX_MESSAGE_BYTES,
                )
            )
        place = self.partition, table, key
        self._undo.setdefault(place, self.entries(table).get(key))
        self._set(place, value)
        self.weight += size + _OVERHEAD

    def send(self, result: Result) -> None:
        _, result.source = self.partition, self._source
        for _, reason in unsendable([result], self.targets):
            raise Rejected(tr("the result cannot be sent: {reason}", reason=reason))
        self._results.append(result)
        self.weight += record_size(result.key, result.value, result.headers) + _OVERHEAD

    def take_results(self) -> list[Result]:
        results, self._results, self._kept_results, self.weight = self._results, [], 0, 0
        return results

    def take_changes(self) -> Changes:
        """Only the last value of each entry."""
        changes: defaultdict[int, dict[bytes, bytes | None]] = defaultdict(dict)
        for partition, table, key in self._changed:
            changes[partition][msgspec.msgpack.encode((table, key))] = self.tables[partition, table].get(key)
        self._changed.clear()
        return changes

    def _set(self, place: _Place, value: bytes | None) -> None:
        partition, table, key = place
        if value is None:
            self.tables[partition, table].pop(key, None)
        else:
            self.tables[partition, table][key] = value
