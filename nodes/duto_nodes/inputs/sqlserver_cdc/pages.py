"""One page of a snapshot, or of changes. Each returns the checkpoint that follows it."""

import json
import math
from contextlib import closing
from datetime import timezone
from decimal import Decimal

from msgspec.structs import replace

from duto_nodes.connections.kafka import TIMESTAMP_HEADER
from duto_nodes.connections.sqlserver.session import Session
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint, Snapshot, shifted
from duto_nodes.inputs.sqlserver_cdc.events import PAGE_BYTES, Events, Page, position
from duto_nodes.inputs.sqlserver_cdc.layout import LSN, Layout
from duto_runtime.sdk.message import Headers

_DELETE, _INSERT, _BEFORE = 1, 2, 3


class Pages:
    def __init__(self, session: Session, layout: Layout, route: str, limit: int) -> None:
        self.layout = layout
        self._session = session
        self._most = self._limit = limit
        self._current = Events(route, layout.instance.table, layout.current, layout.key)
        self._changed = Events(route, layout.instance.table, layout.changed, layout.key)

    def scan(self, at: Checkpoint, snapshot: Snapshot) -> tuple[Page, Checkpoint]:
        """Pages need no common view of the table: whatever changes meanwhile is in the changes that follow them."""
        page, events, key = Page(), self._current, b""
        headers = events.headers(Op.SNAPSHOT, _handover(at))
        last = json.loads(snapshot.after, parse_float=Decimal) if snapshot.after else None
        after = [column.parameter(last[column.name]) for column in self.layout.key] if last else []
        with closing(self.layout.scan.rows(self._session, after, self._limit)) as rows:
            for count, row in enumerate(rows, 1):
                events.put(page, key := events.key(row), row, headers)
                if count == self._limit or page.size >= PAGE_BYTES:
                    self._resize(count)
                    return page, replace(at, snapshot=replace(snapshot, after=key.decode()))
        return page, replace(at, snapshot=replace(snapshot, scanned=True) if any(snapshot.ends) else None)

    def deletes(self, at: Checkpoint, keys: list[bytes]) -> Page:
        page, place = Page(), _handover(at)
        for key in keys:
            self._current.delete(page, key, place)
        return page

    def changes(self, at: Checkpoint, until: bytes, zone: timezone) -> tuple[Page, Checkpoint]:
        """Up to the commit `until`. A page may end inside a transaction, but not between an update's two rows."""
        page, events = Page(), self._changed
        commit, old_key = b"", None
        time: Headers = []
        # One more than the limit, in case the last is the first row of an update.
        found = self.layout.changes.rows(self._session, self._after(at), self._limit + 1, (f"{LSN} <= ?", [until]))
        with closing(found) as rows:
            for count, row in enumerate(rows, 1):
                lsn, command, sequence, operation, committed = row[-5:]
                key = events.key(row)
                if operation == _BEFORE:
                    old_key = key
                    continue
                if lsn != commit:
                    millis = committed and round(committed.replace(tzinfo=zone).timestamp() * 1000)
                    commit, time = lsn, [(TIMESTAMP_HEADER, b"%d" % millis)] if millis else []
                place: Headers = [position(lsn, command, sequence, operation), *time]
                if operation == _DELETE:
                    events.delete(page, key, place)
                elif operation == _INSERT:
                    events.put(page, key, row, events.headers(Op.INSERT, place))
                elif old_key in (key, None):
                    events.put(page, key, row, events.headers(Op.UPDATE, place))
                else:
                    # To the server 'a' may equal 'A', but in Kafka they are two keys.
                    events.delete(page, old_key or key, [position(lsn, command, sequence, _BEFORE), *time])
                    events.put(page, key, row, events.headers(Op.INSERT, place))
                old_key = None
                if count >= self._limit or page.size >= PAGE_BYTES:
                    self._resize(count)
                    return page, replace(at, lsn=lsn.hex(), within=(command, sequence.hex(), operation))
        return page, replace(at, lsn=shifted(until, 1).hex(), within=None)

    def _resize(self, count: int) -> None:
        """Ask for about twice a full page, as the server also reads the rows that are abandoned.

        A power of two, because each limit is another query in the server's cache of plans.
        """
        self._limit = min(self._most, 2 << round(math.log2(count)))

    def _after(self, at: Checkpoint) -> list[object]:
        lsn = bytes.fromhex(at.lsn)
        if at.within is None:
            return [shifted(lsn, -1)]
        command, sequence, operation = at.within
        return [lsn, *([command] if self.layout.has_command else []), bytes.fromhex(sequence), operation]


def _handover(at: Checkpoint) -> Headers:
    return [position(bytes.fromhex(at.lsn))]
