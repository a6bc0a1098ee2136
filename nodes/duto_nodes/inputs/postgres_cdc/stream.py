"""Follows the replication stream, and knows how far it has come.

Transactions arrive whole and in commit order, so a place in the stream is a commit and a count of its messages.
"""

import time
from collections.abc import Iterator

import msgspec

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.cdc.log_source import Gap
from duto_nodes.inputs.postgres_cdc import pgoutput
from duto_nodes.inputs.postgres_cdc.pgoutput import BEGIN, BODY, COMMIT, KEEPALIVE, ORIGIN, RELATION, TYPE, Transaction
from duto_nodes.inputs.postgres_cdc.session import end_copy, receive, start_copy
from duto_runtime.sdk.errors import Unavailable

_FRAMING = frozenset((KEEPALIVE, BEGIN, COMMIT, ORIGIN))
_CHANGES = frozenset((pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE))
_DESCRIPTIONS = frozenset((RELATION, TYPE))
_STATUS_SECONDS = 1.0
_LINGER_SECONDS = 0.003
"""How long to wait for more after a message. The server sends each by itself, and reading many at once is cheaper."""
_BATCH_SECONDS = 0.05
"""After this long, a batch ends as soon as the node has caught up with the server."""


class Place(msgspec.Struct, frozen=True, kw_only=True):
    lsn: int
    """Every transaction that committed before this has been read. The slot is never confirmed past it."""
    transaction: Transaction | None = None
    """The last transaction of which any change was read."""
    changes: int = 0
    """How many of its changes were read."""


class Stream:
    def __init__(self, connection: Connection, slot: str, start: Place, confirmed_lsn: int, xids: list[int]) -> None:
        """Starts after `start`. It adds the id of each transaction that it reads to `xids`."""
        self._connection, self._xids, self._start = connection, xids, start
        self._lsn = confirmed_lsn
        self.transaction, self.changes = start.transaction, start.changes
        self._open: Transaction | None = None
        self._confirmed, self._status_at = 0, 0.0
        # The last transaction is asked for again while the slot has it. If another comes, the log's history changed.
        last = start.transaction
        self._expected = last if last and last.lsn >= confirmed_lsn else None
        self._to_skip = 0
        lsn = self._expected.lsn if self._expected else confirmed_lsn
        options = f"proto_version '1', publication_names '{slot}'"  # verbatim
        start_copy(connection, f'START_REPLICATION SLOT "{slot}" LOGICAL {format_lsn(lsn)} ({options})'.encode())

    @property
    def place(self) -> Place:
        return Place(lsn=max(self._lsn, self._start.lsn), transaction=self.transaction, changes=self.changes)

    def confirm(self, lsn: int) -> None:
        """Lets the server remove the WAL before this LSN."""
        if self._expected:  # Confirming would hide from the next attempt that the transaction is missing.
            lsn = 0
        if lsn != self._confirmed or time.monotonic() >= self._status_at:
            self._confirmed, self._status_at = lsn, time.monotonic() + _STATUS_SECONDS
            self._connection.pgconn.put_copy_data(pgoutput.status_update(self._lsn, lsn))
            self._connection.pgconn.flush()

    def messages(self, wait: float) -> Iterator[bytes]:
        """Yields descriptions and changes until the server has no more. The caller may stop after any of them."""
        next_message = self._connection.pgconn.get_copy_data
        started, lsn_before = time.monotonic(), self._lsn
        has_yielded = False
        while True:
            size, view = next_message(True)
            if size <= 0:
                if size or not self._receive(started, 0 if has_yielded or self._lsn > lsn_before else wait):
                    break
                continue
            data = view.tobytes()
            kind = KEEPALIVE if data[0] == KEEPALIVE else data[BODY]
            if kind in _CHANGES and self._open is self.transaction and not self._to_skip:  # The usual case, inlined.
                self.changes += 1
                has_yielded = True
                yield data
            elif kind in _FRAMING:
                self._advance(kind, data)
                if time.monotonic() > started + 1:  # PostgreSQL 14 also sends every transaction of other tables.
                    return
            elif kind in _DESCRIPTIONS or self._count_change():
                has_yielded = True
                yield data
        if size:
            end_copy(self._connection)
            raise Unavailable(tr("PostgreSQL has ended the replication stream"))

    def _receive(self, started: float, wait: float) -> bool:
        if receive(self._connection, 0):
            return True
        elapsed = time.monotonic() - started
        if wait:
            return elapsed < wait and receive(self._connection, wait - elapsed)
        if elapsed > _BATCH_SECONDS:
            return False
        time.sleep(_LINGER_SECONDS)
        return receive(self._connection, 0)

    def _count_change(self) -> bool:
        """Counts a change, and says whether it is new."""
        if self._to_skip:
            self._to_skip -= 1
            return False
        if self._open is self.transaction:
            self.changes += 1
        else:
            self.transaction, self.changes = self._open, 1
        return True

    def _advance(self, kind: int, data: bytes) -> None:
        if kind == BEGIN:
            self._open = begun = pgoutput.read_begin(data)
            self._xids.append(begun.xid)
            if self._expected:
                if begun != self._expected:
                    raise self._rewound(self._expected)
                self._expected, self._to_skip, self.transaction = None, self.changes, begun
            self._lsn = max(self._lsn, begun.lsn)
        elif kind == COMMIT:
            self._open, self._lsn = None, max(self._lsn, pgoutput.read_commit(data))
        elif kind == KEEPALIVE and self._open is None:
            lsn = pgoutput.read_keepalive(data)
            if self._expected and lsn > self._expected.lsn:
                raise self._rewound(self._expected)
            self._lsn = max(self._lsn, lsn)

    @staticmethod
    def _rewound(transaction: Transaction) -> Gap:
        return Gap(
            tr("the log lacks the commit {lsn}, which it once had, as after a restore", lsn=format_lsn(transaction.lsn))
        )


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"
