"""Parses the messages of `pgoutput`, version 1, as the replication protocol wraps them."""

from struct import Struct
from typing import Any, NamedTuple

KEEPALIVE = ord("k")
"""The first byte of a message that has only the server's position. Any other holds one of the following, at `BODY`."""
BODY = 25
BEGIN, COMMIT, ORIGIN, RELATION, TYPE, INSERT, UPDATE, DELETE, TRUNCATE = b"BCORYIUDT"

UNCHANGED = b"\0"
"""Stands in a row for a large value that the update did not change, and that the server did not send."""

Row = list[Any]
"""The text of each column, or None, or `UNCHANGED`."""

_TEXT, _NULL, _NEW = b"tnN"
_FIRST_TUPLE = BODY + 5
_POSTGRES_EPOCH_MILLIS = 946_684_800_000
_uint32 = Struct("!I").unpack_from
_uint64 = Struct("!Q").unpack_from
_begin = Struct("!QqI").unpack_from
_column_type = Struct("!Ii").unpack_from
_status = Struct("!cQQQq?").pack


class Transaction(NamedTuple):
    lsn: int
    """Where its commit record begins."""
    time: int
    """When it committed, in microseconds since 2000."""
    xid: int

    @property
    def millis(self) -> int:
        return self.time // 1000 + _POSTGRES_EPOCH_MILLIS


class RelationColumn(NamedTuple):
    name: str
    is_identity: bool
    """Whether deletes have its old value."""
    type_oid: int
    modifier: int


def read_keepalive(data: bytes) -> int:
    """Returns the LSN before which the server has sent every commit."""
    return int(_uint64(data, 1)[0])


def read_begin(data: bytes) -> Transaction:
    return Transaction(*_begin(data, BODY + 1))


def read_commit(data: bytes) -> int:
    """Returns where the commit record ends."""
    return int(_uint64(data, BODY + 10)[0])


def read_oid(data: bytes) -> int:
    """Returns the oid with which a relation, a type, an insert, an update or a delete begins."""
    oid: int = _uint32(data, BODY + 1)[0]
    return oid


def read_relation(data: bytes) -> list[RelationColumn]:
    at = data.index(0, data.index(0, BODY + 5) + 1) + 4  # This skips two names, the identity and the column count.
    columns = []
    while at < len(data):
        end = data.index(0, at + 1)
        columns.append(RelationColumn(data[at + 1 : end].decode(), bool(data[at] & 1), *_column_type(data, end + 1)))
        at = end + 9
    return columns


def read_type(data: bytes) -> tuple[int, str | None]:
    """Returns a type's oid and, if it is a domain of a built-in type, the name of that."""
    schema, name, _ = data[BODY + 5 :].split(b"\0")
    return read_oid(data), None if schema else name.decode()


def read_truncate(data: bytes) -> list[int]:
    return [_uint32(data, at)[0] for at in range(BODY + 6, len(data), 4)]


def read_rows(data: bytes, width: int) -> tuple[Row | None, Row | None]:
    """Returns the old and the new row of an insert, an update or a delete. An old row may hold only its key."""
    first, end = _read_tuple(data, _FIRST_TUPLE, width)
    if data[_FIRST_TUPLE] == _NEW:
        return None, first
    return first, _read_tuple(data, end, width)[0] if end < len(data) else None


def _read_tuple(data: bytes, at: int, width: int) -> tuple[Row, int]:
    row: Row = []
    at += 3
    is_short = len(data) < 256
    for _ in range(width):
        if data[at] == _TEXT:
            start = at + 5
            at = start + (data[at + 4] if is_short else _uint32(data, at + 1)[0])
            row.append(data[start:at])
        else:
            row.append(None if data[at] == _NULL else UNCHANGED)
            at += 1
    return row, at


def status_update(received: int, flushed: int) -> bytes:
    """Returns the message that confirms a position, and asks for the server's own."""
    return _status(b"r", received, flushed, flushed, 0, True)
