"""How far a table has been read. It is stored under the table's route, and every later release must read it."""

import msgspec


class Snapshot(msgspec.Struct, kw_only=True):
    """A snapshot under way: first the scan, and then deletes for the keys that it did not find."""

    ends: list[int]
    """Where each partition of the topic ended when it began."""
    after: str | None = None
    """The last key that was read, as in its message."""
    scanned: bool = False


class Checkpoint(msgspec.Struct, kw_only=True):
    topic_id: str
    snapshot_number: int
    source: str
    """The database and the table's object id, which a rename keeps."""
    instance: str
    """The capture instance's name and time of creation."""
    key: list[str]
    """The `spelling` of its key."""
    lsn: str
    """The first commit that has not been read to its end, in hexadecimal."""
    within: tuple[int | None, str, int] | None = None
    """The command, sequence value and operation of the last row that was read of that commit."""
    seen: str | None = None
    """A commit that the database had captured, no earlier than any that was read."""
    seen_time: str | None = None
    """When it was committed. A database that has been restored gives its LSNs to other commits."""
    snapshot: Snapshot | None = None


def shifted(lsn: bytes, by: int) -> bytes:
    """An LSN is an unsigned big-endian number, and none lies between two that differ by 1."""
    return (int.from_bytes(lsn) + by).to_bytes(10)
