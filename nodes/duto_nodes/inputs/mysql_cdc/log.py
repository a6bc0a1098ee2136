"""Reads the binary log as a series of transactions, and turns their rows into change events."""

import struct
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from duto_i18n import tr
from duto_nodes.connections.kafka import TIMESTAMP_HEADER
from duto_nodes.formats.changes import POSITION_HEADER
from duto_nodes.inputs.cdc.events import PAGE_BYTES, EventBuilder
from duto_nodes.inputs.cdc.log_source import Changes, Gap, Log, Position
from duto_nodes.inputs.mysql_cdc import binlog, table_map
from duto_nodes.inputs.mysql_cdc.charsets import Charsets
from duto_nodes.inputs.mysql_cdc.config import MySqlSettings
from duto_nodes.inputs.mysql_cdc.exclusions import Exclusions
from duto_nodes.inputs.mysql_cdc.gtids import Gtid, GtidSet
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout
from duto_nodes.inputs.mysql_cdc.position import (
    Anchor,
    BinlogPosition,
    as_gap,
    find_anchor,
    require_gtids,
    require_history,
    reused_gtid,
    seen_gtids,
)
from duto_nodes.inputs.mysql_cdc.row_decoder import Change, RowDecoder
from duto_nodes.inputs.mysql_cdc.server import Server
from duto_nodes.inputs.mysql_cdc.session import TIMEOUT_SECONDS
from duto_nodes.inputs.mysql_cdc.sql_tokens import tokenize
from duto_nodes.inputs.mysql_cdc.statements import Tables
from duto_nodes.inputs.mysql_cdc.table_map import Unreadable
from duto_nodes.inputs.mysql_cdc.uncommitted import UncommittedChanges
from duto_nodes.inputs.mysql_cdc.xa import PreparedTransactions

_READ_SECONDS = 0.5
"""After this long, a read returns what it has, even if all of the log so far was for other tables."""
_MAX_DECODERS = 2000
_DECODING_ERRORS = (LookupError, ValueError, StopIteration, RuntimeError, struct.error, zlib.error)
_STANDALONE, _PREPARED_XA = 1, 64
"""Flags of MariaDB's GTID event, which stands for BEGIN unless it is standalone."""


class _Postpone(Exception):
    """The event must wait for the next read."""


@dataclass
class _Transaction:
    gtid: Gtid
    name: str
    first_event: bytes
    has_begun: bool
    """Whether it ends at a commit. Otherwise it is a single statement."""
    is_xa: bool
    xid: str = ""
    changes: UncommittedChanges = field(default_factory=UncommittedChanges)
    table_maps: dict[bytes, bytes] = field(default_factory=dict)


def _savepoint_name(query: binlog.Query) -> str:
    *_, name = tokenize(query.sql.decode(errors="replace"))
    return name.text.lower()


class MySqlLog(Log[MySqlLayout]):
    def __init__(self, settings: MySqlSettings, server: Server, charsets: Charsets) -> None:
        self._settings, self._server, self._charsets = settings, server, charsets
        self._binlog: binlog.Binlog | None = None
        self._layouts: Mapping[str, MySqlLayout] = {}
        self._tables = Tables([], ignores_case=False)
        self._decoders: dict[bytes, RowDecoder | None] = {}
        """By table map. It is None for a table that is not mirrored."""
        self._transaction: _Transaction | None = None
        self._postponed: bytes | None = None
        self._awaits_catalog = self._is_described = False
        """Whether the postponed event has asked for the tables to be described, and whether they have been."""
        self._behind_since: float | None = None
        """When the server was found to have more transactions, if no event has come since."""
        self._lifted_at: GtidSet | None = None
        """The end of the log when columns were found to have left `exclude`. Changes lack them until there."""
        self._handlers = {
            **dict.fromkeys(binlog.GTIDS, self._on_gtid),
            **dict.fromkeys(binlog.ROWS, self._on_rows),
            **dict.fromkeys((binlog.QUERY, binlog.COMPRESSED_QUERY, binlog.LOAD_QUERY), self._on_query),
            binlog.PARTIAL_UPDATE: self._on_rows,
            binlog.TABLE_MAP: self._on_table_map,
            binlog.XID: self._finish,
            binlog.XA_PREPARE: self._on_prepare,
        }

    def close(self) -> None:
        if self._binlog:
            self._binlog.close()
            self._binlog = None

    def reset(self) -> None:
        server = self._server
        gtids = server.committed()
        anchor = None
        if own := next((gtid for gtid in gtids.last() if gtid[0].endswith(server.identity)), None):
            with suppress(Gap):  # The snapshots cover whatever follows it.
                anchor = find_anchor(self._settings, server, own, was_read=True)
        # Fewer than a million events are sent in a second, so the numbers rise also across a gap.
        sequence = time.time_ns() // 1000
        checked = (server.identity, server.log_end()) if server.is_mariadb else None
        self._start(
            BinlogPosition(
                mariadb=server.is_mariadb, gtids=str(gtids), sequence=sequence, anchor=anchor, checked=checked
            )
        )

    def resume(self, position: Position) -> None:
        stored = msgspec.convert(position, BinlogPosition)
        require_history(self._settings, self._server, stored)
        self._start(stored)

    def follow(self, layouts: Mapping[str, MySqlLayout]) -> Mapping[str, str]:
        if layouts != self._layouts:
            self._layouts = layouts
            self._tables = Tables(
                layouts.values(), ignores_case=self._server.variables["lower_case_table_names"] != "0"
            )
            self._decoders.clear()
            self._lifted_at = None
        self._exclusions.follow(layouts)
        if self._lifted_at is None and any(map(self._exclusions.lifted, layouts.values())):
            self._lifted_at = self._server.logged()
        self._is_described = self._awaits_catalog
        # A server whose log is reset tells its readers nothing, and may send them nothing more.
        require_gtids(self._server, self._gtids)
        if self._behind_since is None and not self._gtids.includes(self._server.committed()):
            self._behind_since = time.monotonic()
        return {}

    def read(self, limit: int, wait: float) -> Changes:
        assert self._binlog
        changes = self._changes = Changes()
        page, deadline = changes.page, time.monotonic() + wait + _READ_SECONDS
        self._is_done = False
        with as_gap():
            while not self._is_done and len(page.messages) < limit and page.size < PAGE_BYTES:
                if not (event := self._postponed or self._binlog.next(wait)):
                    self._require_live_stream()
                    break
                self._behind_since = None
                try:
                    self._handlers.get(event[4], self._on_unknown)(event)
                except _Postpone:
                    self._postponed = event
                    break
                if self._postponed:
                    self._postponed, self._awaits_catalog, self._is_described = None, False, False
                if self._transaction and self._transaction.changes.fills_page(limit):
                    self._send_uncommitted(self._transaction)
                wait = 0
                if time.monotonic() > deadline:
                    break
        if self._lifted_at is not None and self._gtids.includes(self._lifted_at):
            self._lifted_at = None
            self._exclusions.forget_lifted(self._layouts)
            self._decoders.clear()
        return changes

    @property
    def position(self) -> Position:
        position = BinlogPosition(
            mariadb=self._server.is_mariadb,
            gtids=str(self._gtids),
            sequence=self._sequence,
            unfinished=self._unfinished,
            anchor=self._anchor,
            checked=self._checked,
            prepared=self._xa.prepared,
            hidden=self._exclusions.hidden,
            renamed=self._exclusions.renamed,
        )
        return msgspec.json.decode(msgspec.json.encode(position))

    def position_header(self) -> tuple[str, bytes]:
        return POSITION_HEADER, b"%016x" % (self._sequence + 1)

    def is_visible(self, layout: MySqlLayout) -> bool:
        assert self._binlog
        # GTIDs do not show whether an incident is still to come, and one that follows a page would stop the node again.
        if self._postponed or self._binlog.place < self._first_end or self._exclusions.lifted(layout):
            return False
        return self._server.is_visible(seen_gtids(self._server, str(self._gtids), self._unfinished))

    def _start(self, position: BinlogPosition) -> None:
        self.close()
        self._gtids: GtidSet = self._server.gtids(position.gtids)
        self._sequence, self._unfinished = position.sequence, position.unfinished
        self._anchor, self._checked = position.anchor, position.checked
        self._first_end = self._server.log_end() if self._server.is_mariadb else (0, 0)
        self._xa = PreparedTransactions(position.prepared)
        self._exclusions = Exclusions(position.hidden, position.renamed)
        self._lifted_at = None
        self._decoders.clear()
        self._transaction = self._postponed = self._behind_since = None
        self._awaits_catalog = self._is_described = False
        with as_gap():
            self._binlog = binlog.Binlog(self._settings, self._server, self._gtids, follow=True)

    def _require_live_stream(self) -> None:
        """Raises if no more events will come. The next attempt finds out whether that is a gap."""
        assert self._binlog
        is_stalled = self._behind_since is not None and time.monotonic() > self._behind_since + TIMEOUT_SECONDS
        if is_stalled or self._binlog.has_ended:
            raise ConnectionError(tr("it has stopped sending its binary log"))

    def _on_gtid(self, event: bytes) -> None:
        self._finish()
        gtid = binlog.read_gtid(event)
        if self._gtids.has(gtid):
            raise reused_gtid(self._gtids.name(gtid))
        flags = event[binlog.HEADER_BYTES + 12] if event[4] == binlog.MARIADB_GTID else _STANDALONE
        has_begun, is_xa = not flags & _STANDALONE, bool(flags & _PREPARED_XA)
        self._transaction = _Transaction(gtid, self._gtids.name(gtid), event, has_begun, is_xa)
        self._anchor = Anchor(self._server.identity, gtid, zlib.crc32(event))

    def _finish(self, _: bytes = b"") -> None:
        if transaction := self._transaction:
            self._send_uncommitted(transaction)
            self._gtids.add(transaction.gtid)
            self._unfinished.pop(transaction.name, None)
            self._transaction = None

    def _current(self) -> _Transaction:
        if self._transaction is None:
            raise Gap(tr("the binary log has a transaction without a GTID"))
        return self._transaction

    def _on_table_map(self, event: bytes) -> None:
        body = event[binlog.HEADER_BYTES :]
        self._current().table_maps[body[:6]] = body

    def _on_rows(self, event: bytes) -> None:
        transaction = self._current()
        body = transaction.table_maps[event[binlog.HEADER_BYTES : binlog.HEADER_BYTES + 6]]
        try:
            if (decoder := self._decoders[body] if body in self._decoders else self._make_decoder(body)) is None:
                if transaction.is_xa:
                    self._xa.lose(table_map.read_name(body)[0])
                return
            if event[4] == binlog.PARTIAL_UPDATE:
                raise Unreadable(
                    tr("a session logged only part of a JSON value, since its binlog_row_value_options was set")
                )
            changes = list(decoder.decode(binlog.ROWS[event[4]], binlog.read_rows(event)))
        except (Unreadable, *_DECODING_ERRORS) as error:
            layout = self._tables.find(table_map.read_name(body)[0])
            assert layout
            # Another error's text may quote a value.
            other = tr("a row in the binary log could not be decoded ({error})", error=type(error).__name__)
            self._report_gaps({layout.entry.route: error.args[0] if isinstance(error, Unreadable) else other})
            return
        if transaction.is_xa:
            self._xa.hold(decoder, changes)
        else:
            transaction.changes.add(decoder.events, changes, self._unfinished.get(transaction.name, {}))

    def _send_uncommitted(self, transaction: _Transaction) -> None:
        for events, changes, end in transaction.changes.take():
            if events.route in self._layouts:
                self._unfinished.setdefault(transaction.name, {})[events.route] = end
                self._send(events, changes)

    def _make_decoder(self, body: bytes) -> RowDecoder | None:
        decoder = None
        if layout := self._tables.find(table_map.read_name(body)[0]):
            assert self._binlog
            logged = table_map.read_columns(
                body, self._charsets, self._binlog.version, is_mariadb=self._server.is_mariadb
            )
            decoder = RowDecoder(logged, layout, self._charsets, self._exclusions.lifted(layout))
            if decoder.has_other_columns or not decoder.has_same_key:
                self._require_fresh_catalog()
            if not decoder.has_same_key:
                self._changes.to_snapshot[layout.entry.route] = tr("the log has rows from when it had another key")
                decoder = None
        if len(self._decoders) >= _MAX_DECODERS:  # A table gets a new id whenever the server opens it again.
            self._decoders.clear()
        self._decoders[body] = decoder
        return decoder

    def _send(self, events: EventBuilder, changes: Iterable[Change]) -> None:
        transaction = self._current()
        template = b"%016x/" + transaction.name.encode()
        committed = TIMESTAMP_HEADER, b"%d" % binlog.read_commit_millis(transaction.first_event)
        keys, values, headers, json_nulls = [], [], [], {}
        for index, (op, key, value, nulls) in enumerate(changes):
            if nulls:
                json_nulls[index] = list(nulls)
            self._sequence += 1
            keys.append(key)
            values.append(value)
            headers.append(events.headers(op, [(POSITION_HEADER, template % self._sequence), committed]))
        events.add_json(self._changes.page, keys, values, headers, json_nulls)

    def _on_query(self, event: bytes) -> None:
        transaction, query = self._current(), binlog.read_query(event)
        if query.sql == b"BEGIN":
            transaction.has_begun = True
            return
        if query.sql.startswith(b"XA "):
            self._on_xa(*query.sql.decode().split(maxsplit=2)[1:])
        elif query.sql == b"ROLLBACK" or query.sql.startswith(b"ROLLBACK TO "):
            savepoint = None if query.sql == b"ROLLBACK" else _savepoint_name(query)
            routes = transaction.changes.roll_back(savepoint, self._unfinished.get(transaction.name, {}))
            cause = tr("the log holds changes to it that were rolled back")
            self._changes.to_snapshot |= dict.fromkeys(routes & self._layouts.keys(), cause)
            self._xa.lose_all()
        elif query.sql.startswith(b"SAVEPOINT "):
            transaction.changes.set_savepoint(_savepoint_name(query))
        elif query.sql != b"COMMIT":
            self._on_statement(query)
            # MySQL logs CREATE TABLE ... SELECT with this ending, and then the rows.
            transaction.has_begun |= query.sql.endswith(b" START TRANSACTION")
        if query.sql in (b"COMMIT", b"ROLLBACK") or not transaction.has_begun:
            self._finish()

    def _on_statement(self, query: binlog.Query) -> None:
        try:
            effects = query.statement(self._charsets).effects(self._tables)
        except _DECODING_ERRORS:
            self._report_gaps(dict.fromkeys(self._layouts, tr("a statement in the binary log could not be decoded")))
            return
        if effects.altered:
            self._require_fresh_catalog()
        for route, renames in effects.renames.items():
            self._exclusions.rename(self._layouts[route], renames)
        self._report_gaps(effects.gaps)
        self._changes.to_snapshot |= effects.to_snapshot
        self._changes.truncated += effects.truncated
        self._is_done |= bool(effects.truncated)

    def _on_xa(self, verb: str, xid: str) -> None:
        transaction = self._current()
        if verb == "START":
            transaction.has_begun = transaction.is_xa = True
        elif verb == "END":
            transaction.xid = xid
        elif verb == "COMMIT":
            self._commit_xa(xid)
        else:
            self._xa.roll_back(xid)

    def _on_prepare(self, event: bytes) -> None:
        xid = self._current().xid
        self._xa.prepare(xid)
        is_one_phase = event[binlog.HEADER_BYTES]
        if is_one_phase:
            self._commit_xa(xid)
        self._finish()

    def _commit_xa(self, xid: str) -> None:
        for layout, changes in self._xa.commit(xid, self._tables):
            if changes:
                self._send(layout.events, changes)
            else:
                self._changes.to_snapshot[layout.entry.route] = tr(
                    "an XA transaction was committed whose changes the node does not hold"
                )

    def _on_unknown(self, event: bytes) -> None:
        if event[4] == binlog.ANONYMOUS_GTID:
            raise Gap(tr("the binary log has a transaction without a GTID"))
        assert self._binlog
        here = self._server.identity, self._binlog.place
        if self._checked and self._checked[0] == here[0] and here <= self._checked:
            return
        if event[4] == binlog.INCIDENT:
            cause = tr("the server has noted in its binary log that it could not log some changes")
        else:
            cause = tr("the binary log has an event of the unknown type {code}", code=event[4])
        self._report_gaps(dict.fromkeys(self._layouts, cause))
        if self._transaction is None:
            self._checked = here
        elif not self._transaction.has_begun:
            self._finish()

    def _report_gaps(self, gaps: dict[str, str]) -> None:
        """Gives a gap a read of its own, so that a node which stops at it has sent everything before it."""
        if gaps and not self._postponed:
            raise _Postpone
        if self._transaction and self._transaction.is_xa:
            for route in gaps:
                self._xa.lose(self._layouts[route].name)
        self._changes.gaps |= gaps
        self._is_done |= bool(gaps)

    def _require_fresh_catalog(self) -> None:
        """Postpones the event until the tables have been described at a moment when queries saw its transaction."""
        if self._is_described:
            return
        gtids = self._server.gtids(self._current().name)
        self._awaits_catalog = self._changes.is_catalog_stale = self._server.is_visible(gtids)
        raise _Postpone
