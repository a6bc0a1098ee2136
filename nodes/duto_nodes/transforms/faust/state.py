"""Holds the agents' tables and results in memory, and can roll back the effects of one message."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from duto_i18n import tr
from duto_runtime.kafka.writer import unsendable
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Result, record_size
from duto_runtime.sdk.node import Changes
from duto_runtime.sdk.spec import Target

_EntryId = tuple[int, str, bytes]
"""The partition, table name and key of one entry."""

_OVERHEAD_BYTES = 200
"""The approximate memory that a result or a change takes, beyond its own bytes."""


class StateStore:
    """The tables of each partition, and the results and table changes that wait for a commit.

    Each message or timer runs between `begin` and either `accept` or `roll_back`. The key of a changelog record is the
    table's name and the entry's key, as a MessagePack array.
    """

    def __init__(self, targets: Mapping[str, Target]) -> None:
        self.targets = targets
        self.partitions: list[int] = []
        self.tables: defaultdict[tuple[int, str], dict[bytes, bytes]] = defaultdict(dict)
        self.weight = 0
        """An upper bound on the bytes that wait for a commit."""
        self._partition: int | None = None
        self._source = 0
        self._results: list[Result] = []
        self._accepted_results = 0
        self._previous_values: dict[_EntryId, bytes | None] = {}
        self._changed: set[_EntryId] = set()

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
        """Starts work in a partition. `source` is the index of the message in its batch."""
        self._partition, self._source = partition, source

    def accept(self) -> None:
        """Keeps the table changes and results since `begin`, for the next commit."""
        self._changed.update(self._previous_values)
        self._previous_values.clear()
        self._partition, self._accepted_results = None, len(self._results)

    def roll_back(self) -> None:
        """Undoes the table changes and results since `begin`."""
        for entry_id, value in self._previous_values.items():
            self._set(entry_id, value)
        self._previous_values.clear()
        del self._results[self._accepted_results :]
        self._partition = None

    def entries(self, table: str) -> dict[bytes, bytes]:
        return self.tables[self.partition, table]

    def write(self, table: str, key: bytes, value: bytes | None) -> None:
        if (size := len(table) + len(key) + len(value or b"")) > MAX_MESSAGE_BYTES:
            raise Rejected(
                tr(
                    "an entry of table {table} has {size:,} bytes, and the limit is {limit:,}",
                    table=table,
                    size=size,
                    limit=MAX_MESSAGE_BYTES,
                )
            )
        entry_id = self.partition, table, key
        self._previous_values.setdefault(entry_id, self.entries(table).get(key))
        self._set(entry_id, value)
        self.weight += size + _OVERHEAD_BYTES

    def send(self, result: Result) -> None:
        _ = self.partition  # It raises if no message or timer is being handled.
        result.source = self._source
        for _, reason in unsendable([result], self.targets):
            raise Rejected(tr("the result cannot be sent: {reason}", reason=reason))
        self._results.append(result)
        self.weight += record_size(result.key, result.value, result.headers) + _OVERHEAD_BYTES

    def take_results(self) -> list[Result]:
        results, self._results, self._accepted_results, self.weight = self._results, [], 0, 0
        return results

    def take_changes(self) -> Changes:
        """Returns the changelog records since the last call, with only the last value of each entry."""
        changes: defaultdict[int, dict[bytes, bytes | None]] = defaultdict(dict)
        for partition, table, key in self._changed:
            changes[partition][msgspec.msgpack.encode((table, key))] = self.tables[partition, table].get(key)
        self._changed.clear()
        return changes

    def _set(self, entry_id: _EntryId, value: bytes | None) -> None:
        partition, table, key = entry_id
        if value is None:
            self.tables[partition, table].pop(key, None)
        else:
            self.tables[partition, table][key] = value
