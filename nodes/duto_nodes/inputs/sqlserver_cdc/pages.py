"""Reads one page of a table's snapshot or of its changes, and returns it with the checkpoint that follows it."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from datetime import timezone
from decimal import Decimal

from msgspec.structs import replace

from duto_nodes.connections.kafka import TIMESTAMP_HEADER
from duto_nodes.connections.sqlserver.session import Session
from duto_nodes.formats.changes import POSITION_HEADER, Op
from duto_nodes.inputs.cdc.events import PAGE_BYTES, EventBuilder, Page
from duto_nodes.inputs.cdc.log_source import Rows
from duto_nodes.inputs.cdc.table import Snapshot
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint, add_to_lsn
from duto_nodes.inputs.sqlserver_cdc.columns import key_of
from duto_nodes.inputs.sqlserver_cdc.layout import LSN, TableLayout
from duto_runtime.sdk.message import Headers

_KEYS_IN_A_QUERY = 50
"""A query takes 2,100 parameters at most, and a key has up to 32 columns."""
_DELETE, _INSERT, _BEFORE_UPDATE = 1, 2, 3
"""Values of the column `__$operation`. The fourth is the row after an update."""


class PageReader:
    """Reads the pages of one capture instance, and adapts their number of rows to the size of the rows."""

    def __init__(self, session: Session, layout: TableLayout, route: str, limit: int) -> None:
        self.layout = layout
        self._session = session
        self._max_limit = self._limit = limit
        self.snapshot_events, self._change_events = (
            EventBuilder(
                route, layout.instance.table, {each.name: each.source_type for each in columns}, key_of(layout.key)
            )
            for columns in (layout.table_columns, layout.change_columns)
        )

    def read_snapshot(self, checkpoint: Checkpoint, snapshot: Snapshot) -> tuple[Page, Checkpoint]:
        """Reads the next rows of the table.

        Pages need no consistent view of the table, because the changes that are read after the snapshot cover whatever
        changed during it.
        """
        headers = self.snapshot_events.headers(Op.SNAPSHOT, snapshot_position(checkpoint))
        page, last_key = self.read_rows(snapshot.last_key, headers, self._limit)
        return page, replace(checkpoint, snapshot=snapshot.after_page(last_key))

    def read_rows(self, after: str | None, headers: Headers, limit: int) -> Rows:
        """Reads the rows that follow a key."""
        page, events, limit = Page(), self.snapshot_events, min(limit, self._limit)
        with closing(self.layout.snapshot_query.rows(self._session, self._key_values(after), limit)) as rows:
            for count, row in enumerate(rows, 1):
                events.add_row(page, key := events.key(row), row, headers)
                if count == limit or page.size >= PAGE_BYTES:
                    self._adjust_limit(count)
                    return Rows(page, key.decode())
        return Rows(page)

    def read_keys(self, keys: Sequence[bytes], headers: Headers) -> tuple[Page, int]:
        """Reads the rows of the first of these keys, until the page is full. Returns it and the number of keys."""
        page, events, query = Page(), self.snapshot_events, self.layout.snapshot_query
        step = max(1, min(_KEYS_IN_A_QUERY, PAGE_BYTES // sum(column.width for column in query.columns)))
        count = 0
        while count < len(keys) and page.size < PAGE_BYTES:
            wanted = [self._key_values(key) for key in keys[count : count + step]]
            with closing(query.rows(self._session, [], step, query.matching(wanted))) as rows:
                for row in rows:
                    events.add_row(page, events.key(row), row, headers)
            count += len(wanted)
        return page, count

    def read_changes(self, checkpoint: Checkpoint, until: bytes, zone: timezone) -> tuple[Page, Checkpoint]:
        """Reads the next changes, up to and including the commit `until`.

        A page may end inside a transaction, but never between the two rows of an update.
        """
        page, events = Page(), self._change_events
        current_lsn, old_key = b"", None
        time_headers: Headers = []
        # It asks for one more than the limit, in case the last row is the first of an update.
        changes = self.layout.changes_query.rows(
            self._session, self._last_position(checkpoint), self._limit + 1, (f"{LSN} <= ?", [until])
        )
        with closing(changes) as rows:
            for count, row in enumerate(rows, 1):
                lsn, command, sequence, operation, commit_time = row[-5:]
                key = events.key(row)
                if operation == _BEFORE_UPDATE:
                    old_key = key
                    continue
                if lsn != current_lsn:
                    millis = commit_time and round(commit_time.replace(tzinfo=zone).timestamp() * 1000)
                    current_lsn = lsn
                    time_headers = [(TIMESTAMP_HEADER, b"%d" % millis)] if millis else []
                position: Headers = [position_header(lsn, command, sequence, operation), *time_headers]
                if operation == _DELETE:
                    events.add_delete(page, key, position)
                elif operation == _INSERT:
                    events.add_row(page, key, row, events.headers(Op.INSERT, position))
                elif old_key in (key, None):
                    events.add_row(page, key, row, events.headers(Op.UPDATE, position))
                else:
                    # The server may treat 'a' and 'A' as one key. In Kafka they are two, so the old one is deleted.
                    old_position = position_header(lsn, command, sequence, _BEFORE_UPDATE)
                    events.add_delete(page, old_key or key, [old_position, *time_headers])
                    events.add_row(page, key, row, events.headers(Op.INSERT, position))
                old_key = None
                if count >= self._limit or page.size >= PAGE_BYTES:
                    self._adjust_limit(count)
                    return page, replace(checkpoint, lsn=lsn.hex(), last_row=(command, sequence.hex(), operation))
        return page, replace(checkpoint, lsn=add_to_lsn(until, 1).hex(), last_row=None)

    def _key_values(self, key: str | bytes | None) -> list[object]:
        fields = json.loads(key, parse_float=Decimal) if key else None
        return [column.parameter(fields[column.name]) for column in self.layout.key] if fields else []

    def _adjust_limit(self, count: int) -> None:
        """Sets the next limit to about twice a full page, because the server also reads the rows that go unused.

        It is a power of two, because each limit is another query in the server's plan cache.
        """
        self._limit = min(self._max_limit, 2 << round(math.log2(count)))

    def _last_position(self, checkpoint: Checkpoint) -> list[object]:
        """Returns the position in the change table after which the next page starts."""
        lsn = bytes.fromhex(checkpoint.lsn)
        if checkpoint.last_row is None:
            return [add_to_lsn(lsn, -1)]
        command, sequence, operation = checkpoint.last_row
        return [lsn, *([command] if self.layout.has_command_id else []), bytes.fromhex(sequence), operation]


def position_header(
    lsn: bytes, command: int | None = 0, sequence: bytes = bytes(10), operation: int = 0
) -> tuple[str, bytes]:
    """Returns an event's position. As text, positions sort in commit order across a database's tables."""
    return POSITION_HEADER, f"{lsn.hex()}:{command or 0:08x}:{sequence.hex()}:{operation}".encode()


def snapshot_position(checkpoint: Checkpoint) -> Headers:
    """Returns the position of a snapshot's events, which is just before the first change that will be read."""
    return [position_header(bytes.fromhex(checkpoint.lsn))]
