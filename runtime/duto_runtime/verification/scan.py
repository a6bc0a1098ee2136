"""Walks a table in the source's key order, and finds the rows that seem to differ.

A range of keys whose hash is the same in both databases is passed over. Another is narrowed, and then read row by row.

The two databases may sort keys differently. So the destination's ranges only ever move forward in its own order, which
makes them cover each of its rows once. If they then hold other rows than the source's, that only costs time.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from duto_i18n import tr
from duto_runtime.sdk.comparison import DestinationSide, Row, RowId
from duto_runtime.sdk.message import Message
from duto_runtime.verification.flow import Flow
from duto_runtime.verification.suspects import Suspects

_MIN_ROWS = 250
_MAX_ROWS = 16_000
_NARROWING = 8
_QUERY_SECONDS = 0.5
"""A range grows only while hashing it takes less than this."""
_NO_ID = "!"
"""Begins the stand-in for the id of a key that the destination cannot hold."""


@dataclass
class Pair:
    """One source table, and the destination as that table's messages see it."""

    flow: Flow
    destination: DestinationSide
    rows: int = 0
    """How many rows of the source the scan has passed."""

    def identify(self, messages: Sequence[Message]) -> list[RowId]:
        keys = [message.key or b"" for message in messages]
        return [id or _NO_ID + key.decode() for id, key in zip(self.destination.identify(keys), keys, strict=True)]

    def convert(self, messages: Sequence[Message]) -> list[Row | None]:
        """Returns the row that each message should leave in the destination, which is None for a delete."""
        rows = iter(self.destination.convert([message for message in messages if message.value]))
        return [next(rows) if message.value else None for message in messages]

    def fetch(self, ids: Sequence[RowId]) -> dict[RowId, Row]:
        return self.destination.fetch([id for id in ids if not id.startswith(_NO_ID)])


def scan_table(pairs: Sequence[Pair], suspects: Suspects) -> None:
    """Scans the source tables of one destination table. If there are several, no range can have the same hash."""
    for pair in pairs:
        scan = _Scan(pair, suspects, is_only_source=len(pairs) == 1)
        for _ in scan.steps():
            pair.flow.pace.show(tr("{table}: compared {rows:,} rows", table=pair.flow.table.name, rows=pair.rows))
    if len(pairs) > 1:
        scan.list_destination(None)
    suspects.add_unmatched()


class _Scan:
    def __init__(self, pair: Pair, suspects: Suspects, *, is_only_source: bool) -> None:
        self._pair, self._suspects, self._is_only_source = pair, suspects, is_only_source
        self._flow, self._destination = pair.flow, pair.destination
        self._key: bytes | None = None
        """The last key that was passed in the source. It is None at the start and at the end."""
        self._id: RowId | None = None
        """How far the destination has been covered."""

    def steps(self) -> Iterator[None]:
        range_rows = page_rows = _MIN_ROWS
        while True:
            started = time.monotonic()
            if self._is_only_source and self._pass_equal_range(range_rows):
                is_quick = time.monotonic() - started < _QUERY_SECONDS
                range_rows, page_rows = min(range_rows * 2, _MAX_ROWS) if is_quick else range_rows, _MIN_ROWS
            elif range_rows > _MIN_ROWS:
                range_rows = max(range_rows // _NARROWING, _MIN_ROWS)
                continue
            else:
                self._compare_page(page_rows)
                page_rows = min(page_rows * 2, _MAX_ROWS)
            yield
            if self._key is None:
                return

    def list_destination(self, until: RowId | None) -> None:
        """Records the destination's rows up to `until`, or to its end."""
        while ids := self._destination.list_ids(self._id, until, _MAX_ROWS):
            self._suspects.saw_in_destination(ids)
            self._id = ids[-1]
            if len(ids) < _MAX_ROWS:
                break
        self._id = until

    def _pass_equal_range(self, rows: int) -> bool:
        pace = self._flow.pace
        if (hashed := self._flow.table.hash_range(self._destination.columns, self._key, pace.limit(rows))) is None:
            return False
        expected, last_key = hashed
        pace.charge(expected.rows)
        until = last_key and self._destination.later(self._id, last_key)
        if last_key and until == self._id:
            return False
        if self._destination.hash_range(self._id, until or None, expected.rows + 1) != expected:
            return False
        self._pair.rows += expected.rows
        self._key, self._id = last_key, until or None
        return True

    def _compare_page(self, rows: int) -> None:
        messages, self._key = self._flow.read_page(self._key, rows)
        ids = self._pair.identify(messages)
        held = self._pair.fetch(ids)
        expected = zip(ids, messages, self._pair.convert(messages), strict=True)
        self._suspects.add((id, message.key) for id, message, row in expected if held.get(id) != row)
        self._suspects.saw_in_source(ids)
        self._pair.rows += len(messages)
        if not self._is_only_source:
            return
        if self._key is None:
            self.list_destination(None)
        elif (until := self._destination.later(self._id, self._key)) != self._id:
            self.list_destination(until)
